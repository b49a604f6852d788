"""Events, and the updates with which the monitor reports their start and end."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

import numpy as np

from vad.detectors.maps.records import TimestepInfo
from vad.video.processing.resampling import TIME_TOLERANCE_S, FrameTimestamp

type Box = tuple[int, int, int, int]  # x, y, width, height
type EventKind = Literal["anomaly", "scene_changed", "gap", "miss"]  # only the report creates a miss


@dataclass
class Event:
    kind: EventKind
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float
    peak_frame: int
    peak_s: float
    peak_score: float | None = None
    box: Box | None = None
    reason: str = ""
    start_time: str = ""  # ISO 8601, if the clip's is known

    def shift(self, offset_s: float, frame_offset: int) -> "Event":
        times_s = {name: getattr(self, name) + offset_s for name in ("start_s", "end_s", "peak_s")}
        frames = {name: getattr(self, name) + frame_offset for name in ("start_frame", "end_frame", "peak_frame")}
        return replace(self, **times_s, **frames)

    def select_frames(self, times_s: np.ndarray) -> slice:
        """Return the positions in `times_s` of the event's frames."""
        return slice(
            *np.searchsorted(times_s, [self.start_s - TIME_TOLERANCE_S, self.end_s + TIME_TOLERANCE_S]).tolist()
        )


def add_seconds(iso_time: str, seconds: float) -> str:
    """Return an empty string for an empty `iso_time`, or for a result past the year 9999."""
    with suppress(ValueError, OverflowError):
        return (datetime.fromisoformat(iso_time) + timedelta(seconds=round(seconds, 3))).isoformat(
            timespec="milliseconds"
        )
    return ""


@dataclass(frozen=True)
class EventUpdate:
    """Each event is reported twice, with the same `event_id`."""

    phase: Literal["start", "end"]
    event_id: int
    event: Event


class ActiveEvent:
    """An event that has not ended. It gets an ID, and is reported, once it has lasted long enough."""

    def __init__(self, kind: EventKind, start: FrameTimestamp, event_ids: Iterator[int], reason: str = "") -> None:
        frame, time_s = start
        self.event = Event(kind, frame, frame, time_s, time_s, frame, time_s, reason=reason)
        self.event_id: int | None = None
        self.last_step_index = 0
        self._event_ids = event_ids

    def start(self) -> EventUpdate:
        self.event_id = next(self._event_ids)
        return EventUpdate("start", self.event_id, replace(self.event))

    def extend(self, info: TimestepInfo, period_s: float, min_duration_s: float) -> list[EventUpdate]:
        self.event.end_frame, self.event.end_s = info.frames[-1]
        self.last_step_index = info.step_index
        is_long_enough = self.event.end_s - self.event.start_s + period_s >= min_duration_s + 1e-3
        return [self.start()] if is_long_enough and not self.event_id else []

    def end(self) -> list[EventUpdate]:
        return [EventUpdate("end", self.event_id, self.event)] if self.event_id else []
