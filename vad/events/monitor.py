"""The one stateful component of scoring. The stages, `vad score`, `vad watch` and the Python API all use it."""

import math
from collections.abc import Iterator

from vad.detectors.maps.records import Record
from vad.events.camera_health import CameraHealth
from vad.events.event import ActiveEvent, EventUpdate
from vad.events.stationary import StationaryTracker
from vad.events.tracking import AnomalyTracker
from vad.video.processing.resampling import FrameTimestamp, get_max_gap_s


class Monitor:
    def __init__(
        self,
        anomalies: AnomalyTracker,
        stationary: StationaryTracker | None,
        health: CameraHealth,
        period_s: float,
        event_ids: Iterator[int],
    ) -> None:
        self._anomalies = anomalies
        self._stationary = stationary
        self._trackers: list[AnomalyTracker | StationaryTracker] = (
            [anomalies, stationary] if stationary else [anomalies]
        )
        self._health = health
        self._event_ids = event_ids
        self._max_gap_s = get_max_gap_s(period_s)
        self._gap: ActiveEvent | None = None
        self._resuming_record: Record | None = None  # the first after the gap, while it has the only frame
        self._last_frame: FrameTimestamp = (0, 0.0)

    def update(self, record: Record, gap_reason: str = "missing") -> list[EventUpdate]:
        """Process the next record, and return the events that it starts or ends."""
        info = record.info
        if not info.frames:
            return []
        updates = self.skip_to(info.frames[0], gap_reason)
        self._last_frame = info.frames[-1]
        if self._gap and not self._resuming_record and len(info.frames) == 1:
            self._resuming_record = record
            return updates
        return updates + self._end_gap(info.frames[0]) + self._add_record(record)

    def _add_record(self, record: Record) -> list[EventUpdate]:
        updates, sound_records = self._health.update(record)
        if self._health.is_faulty:
            return self._anomalies.end_tracks(math.inf) + updates
        return updates + self._track_records(sound_records)

    def _track_records(self, records: list[Record]) -> list[EventUpdate]:
        return [update for record in records for tracker in self._trackers for update in tracker.update(record)]

    def skip_to(self, frame: FrameTimestamp | None, gap_reason: str) -> list[EventUpdate]:
        """Start a gap if `frame` is too long after the last one. The gap lasts at least until `frame`."""
        if not frame or frame[1] - self._last_frame[1] <= self._max_gap_s:
            return []
        updates = self.start_gap(gap_reason)
        self._last_frame = frame
        return updates

    def start_gap(self, reason: str) -> list[EventUpdate]:
        """Report that the video has stopped. The gap lasts from the last frame to the next one."""
        if self._gap:
            if self._resuming_record and reason == "missing":  # single frames between gaps are one slow video
                self._gap.event.reason = "low_fps"
            self._resuming_record = None
            return []
        updates = self._interrupt()
        self._gap = ActiveEvent("gap", self._last_frame, self._event_ids, reason)
        return [*updates, self._gap.start()]

    def _end_gap(self, next_frame: FrameTimestamp) -> list[EventUpdate]:
        gap, record, self._gap, self._resuming_record = self._gap, self._resuming_record, None, None
        if not gap:
            return []
        gap.event.end_frame, gap.event.end_s = record.info.frames[0] if record else next_frame
        return gap.end() + (self._add_record(record) if record else [])

    def close(self, gap_end: FrameTimestamp | None = None) -> list[EventUpdate]:
        """End every active event."""
        return self._interrupt(gap_end) + (self._stationary.close() if self._stationary else [])

    def _interrupt(self, gap_end: FrameTimestamp | None = None) -> list[EventUpdate]:
        """End every event but those of stationary objects, which may still be there when the video resumes."""
        updates = self._end_gap(max(self._last_frame, gap_end or self._last_frame, key=lambda frame: frame[1]))
        health_updates, sound_records = self._health.close()
        updates += health_updates + self._track_records(sound_records)
        return updates + self._anomalies.end_tracks(math.inf)
