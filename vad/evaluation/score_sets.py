"""One method's scores on a scene's test clips, whether they come from this package or from elsewhere."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vad.datasets.ground_truth import list_intervals
from vad.engine.results.detected_events import DetectedEvents
from vad.engine.scoring.scored_clip import ScoredClip
from vad.events.event import Event

type MapReader = Callable[[], Iterable[np.ndarray]]  # gives float32 [h, w] for each frame


@dataclass(frozen=True)
class ClipScores:
    scores: np.ndarray
    times_s: np.ndarray
    frame_indices: np.ndarray
    is_monitored: np.ndarray
    events: Mapping[Any, Event] = field(default_factory=dict)  # an event that spans clips has one key in all of them
    read_maps: MapReader | None = None
    cue_scores: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoreSet:
    name: str
    clips: dict[str, ClipScores]
    monitored_fraction: float
    threshold: float | None = None  # without one there are no events
    has_times: bool = True  # if false, `times_s` counts frames
    delay_s: float | None = None
    promised_alarms_per_hour: float | None = None

    @property
    def times_s(self) -> dict[str, np.ndarray]:
        return {name: clip.times_s for name, clip in self.clips.items()}


def collect_scores(clips: list[ScoredClip], detected: DetectedEvents) -> ScoreSet:
    return ScoreSet(
        detected.detector,
        {
            clip.name: ClipScores(
                clip.scores,
                clip.times_s,
                clip.frame_indices,
                detected.find_monitored_frames(clip),
                detected.find_overlapping(clip.name),
                clip.maps,
                dict(zip(detected.cue_names, clip.cue_scores.T, strict=False)) if detected.cue_names else {},
            )
            for clip in clips
        },
        detected.compute_monitored_fraction(clips),
        detected.threshold.level,
        delay_s=detected.delay_s,
        promised_alarms_per_hour=detected.threshold.alarms_per_hour,
    )


def find_threshold_events(name: str, scores: np.ndarray, times_s: np.ndarray, threshold: float) -> dict[Any, Event]:
    """Return one event for each run of frames that score at least `threshold`."""
    events = {}
    for indices in list_intervals(scores >= threshold):
        start, end, peak = indices[0], indices[-1], indices[scores[indices].argmax()]
        start_s, end_s, peak_s = times_s[[start, end, peak]].tolist()
        events[name, start] = Event("anomaly", start, end, start_s, end_s, peak, peak_s, float(scores[peak]))
    return events
