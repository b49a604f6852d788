"""Turning a fitted detector into a model, by scoring the normal video with it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from vad.core.errors import VadError
from vad.core.locks import create_temporary_directory
from vad.core.log import logger
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.settings import DetectorSettings
from vad.detectors.common.state import DetectorState
from vad.detectors.common.steps import limit_steps_after
from vad.detectors.maps.inference import BATCH_SIZE
from vad.detectors.maps.local_normalization import LocalScoreNormalizer
from vad.detectors.maps.postprocessing import Postprocessor, apply_gain
from vad.detectors.maps.records import MOTION_THRESHOLD, CueRecord
from vad.engine.scoring.record_store import StoredShard, write_records
from vad.events.camera_health import HealthBaseline
from vad.events.settings import EventSettings
from vad.events.stationary import NormalDwell
from vad.events.threshold import CalibrationScores
from vad.model.model import Model, ScorePeak, log_blind_regions
from vad.video.files.ignore_mask import read_ignore_mask
from vad.video.processing.frame_store import StoredTimestamp

PEAK_COUNT = 5
MIN_PEAK_DISTANCE_S = 10.0


def _find_peaks(scores: np.ndarray, timestamps: list[StoredTimestamp]) -> list[ScorePeak]:
    peaks: list[ScorePeak] = []
    for index in np.argsort(-scores, kind="stable"):
        clip_name, time_s, *_ = timestamps[index]
        if all(peak.clip != clip_name or abs(peak.time_s - time_s) > MIN_PEAK_DISTANCE_S for peak in peaks):
            peaks.append(ScorePeak(clip_name, round(time_s, 2), float(scores[index])))
            if len(peaks) == PEAK_COUNT:
                break
    return peaks


def _create_postprocessor(state: DetectorState, settings: DetectorSettings, ignore_path: Path | None) -> Postprocessor:
    spec, smoothing = state.sampling_spec, settings.smoothing
    steps_after = limit_steps_after(smoothing.steps_after, smoothing.max_delay_s, state.temporal_radius, spec.period_s)
    if steps_after < smoothing.steps_after:
        key = f"smoothing.{state.detector_name}"
        logger.warning(
            f"{key}.steps_after is reduced from {smoothing.steps_after} to {steps_after} to keep the delay within "
            f"{smoothing.max_delay_s:g} s; raise {key}.max_delay_s to allow more"
        )
    return Postprocessor(
        spec,
        smoothing.model_copy(update={"steps_after": steps_after}),
        get_declaration(state.detector_name).list_cues(settings),
        read_ignore_mask(ignore_path, spec) if ignore_path else None,
    )


def _compute_member_weights(state: DetectorState, settings: DetectorSettings) -> list[float]:
    """A member that gets fewer pixels than it asks for is less reliable, so it weighs less."""
    factors = np.array([member.pixel_fraction for member in state.members]) ** 2
    return (get_declaration(state.detector_name).list_member_weights(settings) * factors / factors.max()).tolist()


def _scale_members(
    state: DetectorState,
    postprocessor: Postprocessor,
    shard: StoredShard,
    timestamps: list[StoredTimestamp],
    weights: list[float],
) -> tuple[Postprocessor, list[CalibrationScores]]:
    """Scale each member's cues, so that its background score is 0 and its own threshold is its weight."""
    cues, offsets, calibrations = [], [], []
    event_settings = EventSettings(alarms_per_hour=EventSettings().alarms_per_hour / len(weights))
    for index, (member, weight) in enumerate(zip(state.members, weights, strict=True)):
        own_postprocessor, records = postprocessor.select_member(index, shard.read_records(CueRecord))
        model = fit_calibration(member, own_postprocessor, event_settings, records, timestamps, shard.directory)
        threshold = model.threshold
        scale = weight / threshold.height
        cues += [cue._replace(weight=cue.weight * scale) for cue in own_postprocessor.cues]
        offsets.append(threshold.background_score * scale)
        calibrations.append(model.calibration.rescale(scale))
    return replace(postprocessor, cues=cues, member_offsets=offsets), calibrations


def calibrate(
    state: DetectorState,
    settings: DetectorSettings,
    ignore_path: Path | None,
    event_settings: EventSettings,
    cue_records: Iterable[CueRecord],
    timestamps: list[StoredTimestamp],
    spool_directory: Path,
) -> Model:
    """`cue_records` and `timestamps` have one item for each timestep of the normal video."""
    postprocessor = _create_postprocessor(state, settings, ignore_path)
    if not state.members:
        return fit_calibration(state, postprocessor, event_settings, cue_records, timestamps, spool_directory)
    weights = _compute_member_weights(state, settings)
    with create_temporary_directory(spool_directory) as directory:
        write_records(directory / "cues", cue_records)
        shard = StoredShard(directory / "cues")
        postprocessor, calibrations = _scale_members(state, postprocessor, shard, timestamps, weights)
        model = fit_calibration(
            state, postprocessor, event_settings, shard.read_records(CueRecord), timestamps, directory
        )
    return replace(model, member_calibrations=calibrations)


def fit_calibration(
    state: DetectorState,
    postprocessor: Postprocessor,
    event_settings: EventSettings,
    cue_records: Iterable[CueRecord],
    timestamps: list[StoredTimestamp],
    spool_directory: Path,
) -> Model:
    strength = postprocessor.smoothing.local_normalization
    normalizer = LocalScoreNormalizer()
    normal_dwell = NormalDwell(state.backgrounds, state.sampling_spec)
    valid_timestamps, infos, background_scores = [], [], []
    # The gain is known only after the last map, so the maps are spooled to disk.
    with TemporaryFile(dir=spool_directory) as spool_file:
        for record, timestamp in zip(postprocessor.apply(cue_records, BATCH_SIZE), timestamps, strict=True):
            anomaly_map = record.anomaly_map
            if record.info.matches_background:
                valid_timestamps.append(timestamp)
                infos.append(record.info)
                normal_dwell.add(record)
                background_scores.append(float(anomaly_map.astype(np.float32).min()))
                spool_file.write(anomaly_map.tobytes())
                if strength and not timestamp.is_held_out:
                    normalizer.add(anomaly_map)
        if not valid_timestamps:
            raise VadError("the normal video has no stable background; the camera must be fixed")
        gain = (
            normalizer.compute_gain(strength, state.sampling_spec.get_object_cells(len(anomaly_map)))
            if strength
            else None
        )
        spool_file.seek(0)
        maps = (np.frombuffer(spool_file.read(anomaly_map.nbytes), np.float16) for _ in valid_timestamps)
        scores = np.array([apply_gain(map_.reshape(anomaly_map.shape).astype(np.float32), gain).max() for map_ in maps])
    if not np.isfinite(scores).all():
        raise VadError(f"the detector {state.detector_name} gives scores that are not finite on its own normal video")
    calibration = CalibrationScores(
        scores,
        is_held_out=np.array([timestamp.is_held_out for timestamp in valid_timestamps]),
        has_motion=np.array([info.change > MOTION_THRESHOLD for info in infos]),
        period_s=state.sampling_spec.period_s,
        background_score=float(np.median(background_scores)),
        min_level=get_declaration(state.detector_name).min_threshold if state.is_scene_empty else None,
    )
    return Model(
        state.select_fold(None),
        replace(postprocessor, gain=gain),
        calibration,
        HealthBaseline.fit(infos),
        normal_dwell.compute_map(),
        event_settings,
        _find_peaks(scores, valid_timestamps),
    )


def log_model_summary(model: Model) -> None:
    spec = model.state.sampling_spec
    logger.info(
        f"{model.detector} works at {spec.width}x{spec.height} and {1 / spec.period_s:.3g} timesteps per second, "
        f"with a delay of {model.delay_s:.2f} s"
    )
    logger.info("The highest scores in the normal video. If one is an incident, cut it out and fit again:")
    for peak in model.highest_normal:
        logger.info(f"  {peak.score:7.3f}  {peak.clip} at {peak.time_s:.1f} s")
    logger.info(model.threshold.describe())
    log_blind_regions(model)
