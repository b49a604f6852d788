"""What the report shows of one model's results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from vad.core.digests import hash_json
from vad.engine.results.detected_events import DetectedEvents, EventKey
from vad.engine.scoring.scored_clip import ScoredBatch, ScoredClip
from vad.evaluation.scene import Evaluation
from vad.events.event import Event
from vad.video.files.clips import Clip


@dataclass(frozen=True)
class Run:
    name: str
    batch: ScoredBatch
    detected: DetectedEvents
    evaluation: Evaluation | None
    find_video: Callable[[ScoredClip], Clip | None]  # gives None if the video is gone or has changed
    get_similar_crops: Callable[[ScoredClip, list[Event]], dict[str, bytes]]  # by `name_similar_crop`
    verdicts: dict[str, Any] = field(default_factory=dict)  # from `describe_verdicts`

    def list_shown_events(self, clip: ScoredClip) -> dict[EventKey, Event]:
        """Return the events that overlap the clip, and its labelled intervals that none overlaps."""
        rows = self.evaluation.metrics["missed_intervals"] if self.evaluation else []
        position_keys = [f"{name}_{unit}" for name in ("start", "end", "peak") for unit in ("frame", "s")]
        return self.detected.find_overlapping(clip.name) | {
            (clip.name, -number): Event(
                "miss", **{key: row[key] for key in (*position_keys, "peak_score")}, reason=", ".join(row["kinds"])
            )
            for number, row in enumerate((row for row in rows if row["clip"] == clip.name), 1)
        }


def get_event_id(clip: ScoredClip, event: Event) -> str:
    """A link to an event keeps working when more clips are scored."""
    return hash_json([clip.name, clip.entry.video_id, event.kind, event.start_frame, event.end_frame, event.box])[:12]
