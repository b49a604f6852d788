"""Running the monitor on stored records. It is sequential, so it starts while later shards are still being scored."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vad.detectors.maps.records import Record
from vad.engine.results.recordings import Segment, predict_segment
from vad.engine.scoring.record_store import StoredShard
from vad.engine.scoring.scored_clip import ClipEntry, ScoredClip, load_shards
from vad.events.event import Event, EventUpdate
from vad.model.model import Model

type SegmentKey = tuple[tuple[str, ...], float, int, str]  # everything that a segment contributes to the events


def _create_key(segment: Segment, gap_reason: str) -> SegmentKey:
    return tuple(segment.clip.entry.shard_names), segment.offset_s, segment.frame_offset, gap_reason


class _RecordingMonitor:
    def __init__(self, model: Model, period_s: float) -> None:
        self.keys: list[SegmentKey] = []
        self.last_segment: Segment | None = None
        self._monitor = model.create_monitor(period_s)
        self._updates: list[EventUpdate] = []
        self._step_offset = 0

    def add_shards(self, segment: Segment, shards: Iterable[StoredShard], gap_reason: str) -> None:
        _, offset_s, frame_offset = segment
        for record in (record for shard in shards for record in shard.read_records(Record)):
            if frame_offset:
                frames = [(index + frame_offset, time_s + offset_s) for index, time_s in record.info.frames]
                record = record._replace(
                    info=replace(record.info, step_index=record.info.step_index + self._step_offset, frames=frames)
                )
            self._updates += self._monitor.update(record, gap_reason)
        self._step_offset = record.info.step_index + 1

    def end_segment(self, segment: Segment, gap_reason: str) -> None:
        end_index, end_s = segment.clip.end
        self._updates += self._monitor.skip_to((end_index + segment.frame_offset, end_s + segment.offset_s), gap_reason)
        self.keys.append(_create_key(segment, gap_reason))
        self.last_segment = segment

    def close(self) -> list[Event]:
        events = [update.event for update in self._updates + self._monitor.close() if update.phase == "end"]
        return sorted(events, key=lambda event: event.start_frame)


class RecordingMonitors:
    """`follow_clip` predicts the recordings. A wrong prediction costs only time: `find_events` then starts over."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._current: _RecordingMonitor | None = None
        self._events: dict[tuple[SegmentKey, ...], list[Event]] = {}

    def _close_current(self) -> None:
        if self._current:
            self._events[tuple(self._current.keys)] = self._current.close()
        self._current = None

    def follow_clip(self, directory: Path, entry: ClipEntry, wait_for_shard: Callable[[str], None]) -> None:
        wait_for_shard(entry.shard_names[0])
        first_part = ScoredClip(directory, replace(entry, shard_names=entry.shard_names[:1]))
        segment = Segment(first_part, 0.0, 0)
        with suppress(FileNotFoundError):  # the previous clip's shards are renamed if its video has changed
            segment = predict_segment(self._current.last_segment if self._current else None, first_part)
        if not segment.frame_offset:
            self._close_current()
        # If a later shard fails, the monitor has seen a part of the clip, and must be dropped.
        monitor, self._current = self._current or _RecordingMonitor(self._model, entry.period_s), None
        gap_reason = first_part.diagnostics.gap_reason
        monitor.add_shards(segment, load_shards(directory, entry, wait_for_shard), gap_reason)
        monitor.end_segment(segment._replace(clip=ScoredClip(directory, entry)), gap_reason)
        self._current = monitor

    def find_events(self, segments: list[Segment]) -> list[Event]:
        """Return one recording's events, timed from its start."""
        self._close_current()
        keys = tuple(_create_key(segment, segment.clip.diagnostics.gap_reason) for segment in segments)
        if keys in self._events:
            return self._events[keys]
        monitor = _RecordingMonitor(self._model, segments[0].clip.entry.period_s)
        for segment in segments:
            monitor.add_shards(segment, segment.clip.shards, segment.clip.diagnostics.gap_reason)
            monitor.end_segment(segment, segment.clip.diagnostics.gap_reason)
        return monitor.close()
