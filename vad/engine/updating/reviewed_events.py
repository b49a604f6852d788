"""Scoring the video around a verdict again, to learn from it and to check a model against it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vad.core.errors import UnreadableClipError
from vad.core.log import logger
from vad.detectors.common.state import DetectorState
from vad.detectors.maps.inference import BATCH_SIZE, stabilize_timesteps
from vad.detectors.maps.postprocessing import FLOAT16_MAX
from vad.detectors.maps.records import CueRecord, Record, TimestepInfo
from vad.engine.results.index import open_results
from vad.engine.results.tracks import find_nearest_point
from vad.engine.review.source_videos import SourceVideo, VideoFinder
from vad.engine.review.verdicts import MATCH_MARGIN_S, Verdict, read_verdicts
from vad.engine.scoring.shards import resample_for_detector
from vad.events.event import Event
from vad.events.regions import scale_box
from vad.model.model import Model
from vad.video.processing.resampling import Timestep

LEAD_S = 3.0
STATIONARY_LEAD_S = 20.0  # the monitor must see the background, and then the arrival
TRAIL_S = 2.0
MAX_INCIDENT_RADIUS_S = 20.0  # around the peak
MAX_STATIONARY_S = 600.0
MASK_MARGIN_S = 1.0  # a score is smoothed over earlier and later timesteps
NO_SCORES = np.full((1, 1), -FLOAT16_MAX, np.float16)


def _get_interval_s(verdict: Verdict) -> tuple[float, float]:
    event = verdict.event
    if verdict.is_stationary:
        return event.start_s - STATIONARY_LEAD_S, min(event.end_s, event.peak_s + MAX_STATIONARY_S) + TRAIL_S
    radius_s = MAX_INCIDENT_RADIUS_S if verdict.label == "incident" else np.inf
    return max(event.start_s, event.peak_s - radius_s) - LEAD_S, min(event.end_s, event.peak_s + radius_s) + TRAIL_S


@dataclass(eq=False)
class ReviewedEvent:
    verdict: Verdict
    videos: list[SourceVideo]
    # The incidents of the same video, each with the time at which this verdict's clock starts on its own.
    incidents: list[tuple[Verdict, float]] = field(default_factory=list)

    def read_timesteps(self, state: DetectorState) -> Iterator[Timestep]:
        """Each file keeps the timesteps that scoring gives it. Frames and times count as the verdict's do."""
        start_s, end_s = _get_interval_s(self.verdict)
        for video, (entry, offset_s, frame_offset) in self.videos:
            period_s = state.get_period_s(video.get_fps(entry.rate))
            frames = video.read_intervals(entry.rate, [(start_s - offset_s, end_s - offset_s)])
            for index, timestep in enumerate(resample_for_detector(state, frames, period_s)):
                timestep.frames = [(frame + frame_offset, time_s + offset_s) for frame, time_s in timestep.frames]
                timestep.follows_gap |= index == 0
                yield timestep

    def compute_mask(self, info: TimestepInfo, shape: tuple[int, ...]) -> np.ndarray:
        """Return the event's box at that timestep, without the boxes of incidents."""
        mask = np.zeros(shape, bool)
        for verdict, offset_s in [(self.verdict, 0.0), *self.incidents] if info.frames else ():
            time_s = info.frames[-1][1] + offset_s
            if verdict.event.start_s - MASK_MARGIN_S <= time_s <= verdict.event.end_s + MASK_MARGIN_S:
                box = find_nearest_point(verdict.track, "time_s", time_s).box
                x, y, width, height = scale_box(box, (info.source_height, info.source_width), (shape[1], shape[0]))
                mask[y : y + height + 1, x : x + width + 1] = verdict is self.verdict
        return mask

    def find_event(self, model: Model, cue_records: Iterable[CueRecord]) -> bool:
        """Return whether `model` raises the event. A stationary one needs no `cue_records`."""
        model = model.adjusted(self.verdict.alarms_per_hour)
        records = model.postprocessor.apply(cue_records, BATCH_SIZE)
        if self.verdict.is_stationary:
            records = (
                Record(step.info, step.thumbnail, NO_SCORES, NO_SCORES[:0], NO_SCORES[:0], step.snapshot)
                for step in stabilize_timesteps(model.state, self.read_timesteps(model.state))
            )
        period_s = model.state.get_period_s(self.videos[0].video.get_fps(self.videos[0].source.entry.rate))
        events = _monitor_records(model, records, period_s)
        return any(map(self.verdict.covers_event, events))


def _monitor_records(model: Model, records: Iterable[Record], period_s: float) -> Iterator[Event]:
    """Yield each anomaly twice: with its peak until it is reported, and with its final one."""
    monitor = model.create_monitor(period_s)
    step_offset = previous_index = 0
    for position, record in enumerate(records):
        if position and record.info.step_index <= previous_index:  # the next file counts from 0 again
            step_offset += previous_index + 1 - record.info.step_index
        previous_index = record.info.step_index
        updates = monitor.update(record._replace(info=replace(record.info, step_index=previous_index + step_offset)))
        yield from (update.event for update in updates if update.event.kind == "anomaly")
    yield from (update.event for update in monitor.close() if update.event.kind == "anomaly")


def _list_overlapping_incidents(verdict: Verdict, incidents: list[Verdict]) -> list[tuple[Verdict, float]]:
    offsets_s = {source.entry.path: source.offset_s for source in verdict.sources}
    overlapping = []
    for incident in incidents:
        if shared := next((source for source in incident.sources if source.entry.path in offsets_s), None):
            shift_s = shared.offset_s - offsets_s[shared.entry.path]
            if max(incident.event.start_s, verdict.event.start_s + shift_s) <= MATCH_MARGIN_S + min(
                incident.event.end_s, verdict.event.end_s + shift_s
            ):
                overlapping.append((incident, shift_s))
    return overlapping


def load_reviewed_events(directory: Path) -> tuple[list[ReviewedEvent], list[str]]:
    """Return the labelled verdicts of a results directory, and a message for each one whose video is unavailable."""
    finder = VideoFinder(directory, open_results(directory))
    verdicts = [verdict for verdict in read_verdicts(directory) if verdict.label]
    if not verdicts:
        logger.warning(f"{directory} has no verdicts; `vad review {directory}` records them")
    incidents = [verdict for verdict in verdicts if verdict.label == "incident"]
    events, failures = [], []
    for verdict in sorted(verdicts, key=lambda verdict: (verdict.entry.name, verdict.event.start_s)):
        try:
            videos = finder.find_videos(verdict.sources, *_get_interval_s(verdict))
            events.append(ReviewedEvent(verdict, videos, _list_overlapping_incidents(verdict, incidents)))
        except UnreadableClipError as error:
            action = "checked" if verdict.label == "incident" else "learned"
            failures.append(f"{verdict.describe()} was not {action}: {error}")
    return events, failures
