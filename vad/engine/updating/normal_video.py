"""Adding normal video to a model: its backgrounds, its detectors' statistics and its calibration."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress, groupby
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import binary_dilation, convolve1d

from vad.core.errors import UsageError
from vad.core.log import logger
from vad.detectors.maps.inference import compute_calibration_records, compute_cue_records
from vad.detectors.maps.postprocessing import Postprocessor
from vad.detectors.maps.records import CueRecord, TimestepInfo
from vad.engine.fitting.calibration import PEAK_COUNT, fit_calibration
from vad.engine.scoring.frame_rates import check_frame_rates, get_frame_rate
from vad.engine.scoring.record_store import StoredShard, write_records
from vad.engine.updating.attenuation import FalseAlarm
from vad.engine.updating.detectors import NormalVideo, extend_backgrounds, extend_detectors
from vad.events.threshold import BLOCK_S, CalibrationScores
from vad.model.model import Model
from vad.video.extraction.extraction import extract_more_frames
from vad.video.files.clips import Clip
from vad.video.files.timeline import FrameRate
from vad.video.processing.frame_store import FrameStore
from vad.video.processing.resampling import Timestep

MIN_KNOWN_FRACTION = 0.75


def extract_normal_video(
    model: Model, clips: list[Clip], fps: float | None, directory: Path
) -> tuple[FrameStore, list[str]]:
    """Sample the clips as scoring does. Also return a message for each one that could not be read in full."""
    state = model.state
    rate = get_frame_rate(state, fps)
    for message in check_frame_rates(state, clips, rate).values():
        raise UsageError(message)
    rate = FrameRate(state.source_fps, is_forced=True) if state.is_fps_assumed else rate
    spec = replace(state.extraction_spec, period_s=state.sampling_spec.period_s)
    failures = extract_more_frames(clips, rate, spec, list(state.backgrounds), directory)
    return FrameStore(directory), failures


def _create_window(period_s: float) -> np.ndarray:
    return np.ones(2 * round(BLOCK_S / period_s) + 1)


def _dilate_in_time(is_marked: np.ndarray, period_s: float) -> np.ndarray:
    return binary_dilation(is_marked, _create_window(period_s))


def _find_alarms(model: Model, scores: np.ndarray) -> np.ndarray:
    """A score that passes the threshold too briefly for an event is no reason to lower the sensitivity."""
    threshold, period_s = model.threshold, model.calibration.period_s
    excess = (scores.astype(float) - threshold.level) / threshold.height
    evidence_s = convolve1d(excess.clip(0), _create_window(period_s), mode="constant") * period_s
    return (excess >= 0) & (evidence_s >= model.event_settings.min_evidence_s)


def _append_scores(earlier: CalibrationScores, scores: np.ndarray, has_motion: np.ndarray) -> CalibrationScores:
    return replace(
        earlier,
        scores=np.concatenate([earlier.scores, scores.astype(earlier.scores.dtype)]),
        is_held_out=np.concatenate([earlier.is_held_out, np.ones(len(scores), bool)]),
        has_motion=np.concatenate([earlier.has_motion, has_motion]),
    )


def _merge_calibrations(model: Model, added: Model, member_scores: list[np.ndarray]) -> Model:
    """Alarms are left out of the tail: they are attenuated locally, and must not raise the global threshold."""
    scores = added.calibration.scores
    is_alarm = _dilate_in_time(scores >= model.threshold.level, added.calibration.period_s)
    has_motion = added.calibration.has_motion & ~is_alarm
    scores, *member_scores = (np.where(is_alarm, item.min(), item) for item in (scores, *member_scores))
    merged = replace(
        model,
        calibration=_append_scores(model.calibration, scores, has_motion),
        member_calibrations=[
            _append_scores(*pair, has_motion) for pair in zip(model.member_calibrations, member_scores, strict=True)
        ],
    )
    # Quiet video must not lower the threshold, or the first video's normal activity would become an alarm.
    return merged if merged.threshold.level >= model.threshold.level else model


def _match_known_backgrounds(model: Model, store: FrameStore) -> np.ndarray:
    """Return whether each timestep matches the model. Learning another camera's activity would hide anomalies."""
    state = model.state
    timesteps = store.read_timesteps(state.sampling_spec, "comparing the normal video")
    matches = np.array([state.stabilizer.stabilize(timestep.image).matches_background for timestep in timesteps])
    # A similar scene matches intermittently, so a chunk is classified as a whole. Its frames are timesteps.
    chunk_matches = np.split(matches, np.cumsum([chunk.frame_count for chunk in store.chunks])[:-1])
    is_known = np.concatenate([values & (values.mean() >= MIN_KNOWN_FRACTION) for values in chunk_matches])
    if len(store.backgrounds) > len(state.backgrounds) and not is_known.all():
        logger.warning(
            f"the model did not recognize {1 - is_known.mean():.1%} of the normal video, so it learns that part's "
            "background and not its activity. If it shows this camera, update the new model with the same video"
        )
    return is_known


def learn_normal_video(model: Model, store: FrameStore, directory: Path) -> tuple[Model, list[FalseAlarm]]:
    """Return the extended model, and the parts of the video that may still pass its threshold."""
    spec = model.state.sampling_spec
    timestamps = store.list_timestamps(spec)

    is_known = _match_known_backgrounds(model, store)

    def select_known_image(info: TimestepInfo, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, is_known[info.step_index])

    def read_folds() -> Iterator[NormalVideo]:
        pairs = zip(timestamps, store.read_timesteps(spec, "learning the normal video"), strict=True)
        for fold, group in groupby(pairs, lambda pair: pair[0].fold):
            yield NormalVideo((timestep for _, timestep in group), select_known_image, fold)

    state = extend_detectors(extend_backgrounds(model.state, store.backgrounds), read_folds)
    write_records(directory / "cues", compute_calibration_records(state, store))
    shard = StoredShard(directory / "cues")

    def calibrate_cues(postprocessor: Postprocessor, records: Iterator[CueRecord]) -> Model:
        smoothing = postprocessor.smoothing.model_copy(update={"local_normalization": 0.0})  # its gain is fitted
        return fit_calibration(
            state, replace(postprocessor, smoothing=smoothing), model.event_settings, records, timestamps, directory
        )

    added = calibrate_cues(model.postprocessor, shard.read_records(CueRecord))
    member_scores = [
        calibrate_cues(*model.postprocessor.select_member(index, shard.read_records(CueRecord))).calibration.scores
        - offset
        for index, offset in enumerate(model.postprocessor.member_offsets)
    ]
    matches_background = shard.columns["matches_background"]
    if not matches_background.all():
        logger.warning(
            f"{1 - matches_background.mean():.1%} of the normal video has no stable background, and is not learned"
        )
    model = replace(
        _merge_calibrations(model, added, member_scores),
        state=added.state,
        health_baseline=model.health_baseline.merge(added.health_baseline),
        normal_dwell_s=np.maximum(
            cv2.resize(model.normal_dwell_s, added.normal_dwell_s.shape[::-1]), added.normal_dwell_s
        ),
        highest_normal=sorted(model.highest_normal + added.highest_normal, key=lambda peak: -peak.score)[:PEAK_COUNT],
    )
    is_alarm = np.zeros(len(timestamps), bool)
    is_alarm[matches_background] = _find_alarms(model, added.calibration.scores)
    is_alarm &= is_known
    if not is_alarm.any():
        return model, []
    is_selected = _dilate_in_time(is_alarm, spec.period_s)
    write_records(directory / "alarms", compute_cue_records(model.state, _select_timesteps(store, model, is_selected)))
    read_records = partial(StoredShard(directory / "alarms").read_records, CueRecord)
    return model, [FalseAlarm(read_records, select_known_image, model.event_settings.alarms_per_hour)]


def _select_timesteps(store: FrameStore, model: Model, is_selected: np.ndarray) -> Iterator[Timestep]:
    timesteps = store.read_timesteps(model.state.sampling_spec, "scoring the remaining alarms")
    for timestep in compress(timesteps, is_selected):
        timestep.follows_gap |= not is_selected[timestep.step_index - 1]
        yield timestep
