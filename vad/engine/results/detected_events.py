"""The events of stored clips, each timed from the clip in which it starts."""

import bisect
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vad.core.files import read_json
from vad.engine.results.monitoring import RecordingMonitors
from vad.engine.results.recordings import group_recordings
from vad.engine.scoring.scored_clip import ScoredClip
from vad.events.event import Event, add_seconds
from vad.events.threshold import Threshold
from vad.model.model import Model, ScorePeak

DETECTED_FILE = "events.json"

type EventKey = tuple[str, int]  # the clip in which an event starts, and its index there


class Continuation(NamedTuple):
    """An event that started in an earlier file of the same recording, `offset_s` before this one."""

    clip_name: str
    event_index: int
    offset_s: float
    frame_offset: int


@dataclass(frozen=True)
class DetectedEvents:
    """One model's events at one threshold."""

    detector: str
    threshold: Threshold
    highest_normal: list[ScorePeak]
    events: dict[str, list[Event]]  # by the name of the clip in which they start, and timed from its start
    continuations: dict[str, list[Continuation]] = field(default_factory=dict)
    cue_names: list[str] = field(default_factory=list)
    delay_s: float | None = None

    def find_overlapping(self, clip_name: str) -> dict[EventKey, Event]:
        """Return every event that overlaps the clip, timed from the clip's start."""
        continued = {
            (name, index): self.events[name][index].shift(-offset_s, -frame_offset)
            for name, index, offset_s, frame_offset in self.continuations.get(clip_name, [])
        }
        return continued | {(clip_name, index): event for index, event in enumerate(self.events[clip_name])}

    def list_once(self, clip_names: list[str]) -> dict[str, list[Event]]:
        """Return the events that overlap these clips, each under the first of them that it overlaps."""
        seen_keys = {(name, index) for name in clip_names for index in range(len(self.events[name]))}
        events = {}
        for name in clip_names:
            continued = {key: event for key, event in self.find_overlapping(name).items() if key not in seen_keys}
            seen_keys.update(continued)
            events[name] = [*continued.values(), *self.events[name]]
        return events

    def find_monitored_frames(self, clip: ScoredClip) -> np.ndarray:
        is_monitored = np.ones(len(clip.times_s), bool)
        for event in self.find_overlapping(clip.name).values():
            frames = event.select_frames(clip.times_s)
            if event.kind == "gap" and event.reason != "low_fps":  # its first and last frames border the loss
                frames = slice(frames.start + (event.start_s >= 0), max(frames.stop - 1, 0))
            is_monitored[frames] &= event.kind == "anomaly"
        return is_monitored

    def compute_monitored_fraction(self, clips: list[ScoredClip]) -> float:
        """Return the fraction of the clips' time, and of lost video after them, that is in no gap or scene change."""
        total_s = sum(clip.duration_s for clip in clips)
        unmonitored_s = 0.0
        lost_s: dict[EventKey, float] = {}  # the part of each gap that lies in no clip
        for clip in clips:
            for key, event in self.find_overlapping(clip.name).items():
                end_s = event.end_s + clip.frame_period_s * (event.kind == "scene_changed")
                overlap_s = max(min(end_s, clip.duration_s) - max(event.start_s, 0), 0)
                unmonitored_s += overlap_s * (event.kind != "anomaly")
                if event.kind == "gap":
                    lost_s[key] = lost_s.get(key, 0) + (event.end_s - event.start_s) * (key[0] == clip.name) - overlap_s
        total_lost_s = sum(max(duration_s, 0) for duration_s in lost_s.values())
        total_s += total_lost_s
        unmonitored_s += total_lost_s
        return min(max(1 - unmonitored_s / total_s, 0.0), 1.0)

    def serialize(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def deserialize(cls, stored: dict[str, Any]) -> "DetectedEvents":
        return cls(
            stored["detector"],
            Threshold(**stored["threshold"]),
            [ScorePeak(**peak) for peak in stored["highest_normal"]],
            {
                name: [Event(**event | {"box": event["box"] and tuple(event["box"])}) for event in events]
                for name, events in stored["events"].items()
            },
            {
                name: [Continuation(*values) for values in items]
                for name, items in stored.get("continuations", {}).items()
            },
            stored.get("cue_names", []),
            stored.get("delay_s"),
        )

    @classmethod
    def load(cls, directory: Path) -> "DetectedEvents":
        return cls.deserialize(read_json(directory / DETECTED_FILE))


def detect_events(model: Model, clips: list[ScoredClip], monitors: RecordingMonitors | None = None) -> DetectedEvents:
    monitors = monitors or RecordingMonitors(model)
    detected = DetectedEvents(
        model.detector,
        model.threshold,
        model.highest_normal,
        {clip.name: [] for clip in clips},
        cue_names=[cue.name for cue in model.postprocessor.cues],
        delay_s=model.delay_s,
    )
    for segments in group_recordings(clips):
        frame_offsets = [segment.frame_offset for segment in segments]
        for event in monitors.find_events(segments):
            start, stop = (bisect.bisect_right(frame_offsets, frame) for frame in (event.start_frame, event.end_frame))
            clip, offset_s, frame_offset = segments[start - 1]
            event = event.shift(-offset_s, -frame_offset)
            event.start_time = add_seconds(clip.entry.start_time, event.start_s)
            for later in segments[start:stop]:
                continuation = Continuation(
                    clip.name,
                    len(detected.events[clip.name]),
                    later.offset_s - offset_s,
                    later.frame_offset - frame_offset,
                )
                detected.continuations.setdefault(later.clip.name, []).append(continuation)
            detected.events[clip.name].append(event)
    return detected
