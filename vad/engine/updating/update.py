"""Updating a model, and checking the result against every verdict."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from vad import __version__
from vad.core.errors import UsageError, VadError
from vad.core.locks import create_temporary_directory, remove_abandoned_files
from vad.core.log import track_progress
from vad.detectors.maps.inference import compute_cue_records
from vad.detectors.maps.records import CueRecord
from vad.detectors.maps.snapshots import resize_to_snapshot
from vad.engine.review.zones import find_mask
from vad.engine.scoring.record_store import StoredShard, write_records
from vad.engine.updating.attenuation import FalseAlarm, Generalization, attenuate_alarms
from vad.engine.updating.detectors import NormalVideo, extend_detectors, require_updatable
from vad.engine.updating.normal_video import extract_normal_video, learn_normal_video
from vad.engine.updating.reviewed_events import ReviewedEvent, load_reviewed_events
from vad.events.regions import scale_box
from vad.events.stationary import NORMAL_DWELL_FACTOR
from vad.model.model import Model
from vad.video.files.clips import Clip
from vad.video.processing.stabilization import BACKGROUND_MISMATCH_MESSAGE

# The second is used if the first would lose a confirmed incident.
GENERALIZATIONS = (Generalization(0.85, 1.2), Generalization(0.93, 0.3))
DWELL_MARGIN = 1.5  # a later object may stay this many times as long as a dismissed one
DWELL_RADIUS = 0.5  # object heights around its box


@dataclass(frozen=True)
class Update:
    """The new model, and a description of each reviewed event by what that model does with it."""

    model: Model
    stopped: list[str]  # dismissed, and no longer raised
    persisting: list[str]  # dismissed, and still raised
    confirmed: list[str]  # incidents that are still found
    failures: list[str]  # a message for each video or verdict that could not be used in full


class _CueCache:
    """The cue records of reviewed events, on disk, so that trying a postprocessor decodes nothing."""

    def __init__(self, model: Model, events: list[ReviewedEvent], directory: Path) -> None:
        self._shards = {}
        for index, event in enumerate(track_progress(events, "scoring the reviewed events")):
            if not event.verdict.is_stationary:
                write_records(
                    directory / str(index), compute_cue_records(model.state, event.read_timesteps(model.state))
                )
                self._shards[event] = shard = StoredShard(directory / str(index))
                if not shard.columns["matches_background"].any():
                    raise UsageError(f"{event.verdict.describe()} cannot be used: {BACKGROUND_MISMATCH_MESSAGE}")

    def read_records(self, event: ReviewedEvent) -> Iterator[CueRecord]:
        if event in self._shards:
            yield from self._shards[event].read_records(CueRecord)


def _raise_normal_dwell(model: Model, event: ReviewedEvent) -> Model:
    dismissed, spec = event.verdict.event, model.state.sampling_spec
    shape = resize_to_snapshot(model.state.backgrounds[0]).shape
    width, height = next(event.read_timesteps(model.state)).source_size
    x, y, box_width, box_height = scale_box(event.verdict.track[0].box, (height, width), shape[::-1])
    margin = round(DWELL_RADIUS * spec.get_object_cells(shape[0]))
    dwell_s = cv2.resize(model.normal_dwell_s, shape[::-1])
    window = dwell_s[max(y - margin, 0) : y + box_height + margin, max(x - margin, 0) : x + box_width + margin]
    np.maximum(window, DWELL_MARGIN * (dismissed.end_s - dismissed.start_s) / NORMAL_DWELL_FACTOR, out=window)
    return replace(model, normal_dwell_s=dwell_s)


def _learn_dismissed_events(model: Model, events: list[ReviewedEvent]) -> Model:
    for event in events:
        model = _raise_normal_dwell(model, event) if event.verdict.is_stationary else model
    if not (moving_events := [event for event in events if not event.verdict.is_stationary]):
        return model

    def read_videos() -> Iterable[NormalVideo]:
        for event in track_progress(moving_events, "learning the dismissed events"):
            yield NormalVideo(event.read_timesteps(model.state), event.compute_mask)

    return replace(model, state=extend_detectors(model.state, read_videos).select_fold(None))


def _is_found_by(model: Model, event: ReviewedEvent) -> bool:
    return event.find_event(model, compute_cue_records(model.state, event.read_timesteps(model.state)))


def _describe_events(events: Iterable[ReviewedEvent]) -> list[str]:
    return [event.verdict.describe() for event in events]


def update_model(
    original: Model, clips: list[Clip], reviewed: list[Path], fps: float | None, temporary_parent: Path
) -> Update:
    require_updatable(original.state)
    model = replace(original, vad_version=__version__)
    events, failures = [], []
    for directory in reviewed:
        directory_events, directory_failures = load_reviewed_events(directory)
        events += directory_events
        failures += directory_failures
        model = model.adjusted(ignore=find_mask(directory))
    dismissed, incidents = (
        [item for item in events if item.verdict.label == key] for key in ("false_alarm", "incident")
    )
    if not (clips or dismissed or any(map(find_mask, reviewed))):
        raise UsageError(
            "; ".join([*failures[:5], "there is nothing to learn: give normal video, or --reviewed with false alarms"])
        )
    remove_abandoned_files(temporary_parent)
    with create_temporary_directory(temporary_parent) as directory:
        alarms: list[FalseAlarm] = []
        if clips:
            store, incomplete_messages = extract_normal_video(model, clips, fps, directory / "frames")
            model, alarms = learn_normal_video(model, store, directory)
            failures += incomplete_messages
        model = _learn_dismissed_events(model, dismissed)
        cache = _CueCache(model, events, directory)
        alarms += [
            FalseAlarm(partial(cache.read_records, event), event.compute_mask, event.verdict.alarms_per_hour)
            for event in dismissed
        ]
        for generalization in GENERALIZATIONS:
            updated = attenuate_alarms(model, alarms, generalization)
            missed = [event for event in incidents if not event.find_event(updated, cache.read_records(event))]
            lost = [event for event in missed if _is_found_by(original, event)]
            if not lost:
                break
        else:
            raise VadError(
                f"the new model would miss these confirmed incidents: {'; '.join(_describe_events(lost))}. Remove the "
                "false alarm verdicts, normal video or ignore zones that resemble them, and update again"
            )
        persisting = [event for event in dismissed if event.find_event(updated, cache.read_records(event))]
    return Update(
        updated,
        _describe_events(event for event in dismissed if event not in persisting),
        _describe_events(persisting),
        _describe_events(event for event in incidents if event not in missed),
        failures
        + [f"the incident {text} is found by neither the new model nor the old" for text in _describe_events(missed)],
    )
