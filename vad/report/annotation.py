"""Drawing heat maps and boxes on video."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from vad.core.digests import hash_json
from vad.engine.scoring.scored_clip import ScoredClip
from vad.events.event import Event
from vad.events.regions import find_regions, scale_box
from vad.events.threshold import Threshold
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.frames import Frame

BOX_COLOR = (255, 64, 64)
MIN_HEAT_FRACTION = 0.6  # of the threshold's height above the map's minimum


def annotate_image(image: np.ndarray, anomaly_map: np.ndarray, threshold: Threshold, draw_boxes: bool) -> np.ndarray:
    size, minimum = image.shape[1::-1], float(anomaly_map.min())
    relative_scores = (anomaly_map - minimum) / max(threshold.level - minimum, 1e-6)
    heat = cv2.resize((255 * np.clip(relative_scores - MIN_HEAT_FRACTION, 0, 1)).astype(np.uint8), size)
    colors = cv2.cvtColor(cv2.applyColorMap(255 - heat, cv2.COLORMAP_AUTUMN), cv2.COLOR_BGR2RGB)
    alpha = np.minimum(heat, 100).astype(np.float32) / 230
    annotated = cv2.blendLinear(colors, image, alpha, 1 - alpha)
    for region in find_regions(anomaly_map, threshold.low_level) if draw_boxes else []:
        cv2.rectangle(annotated, scale_box(region.box, anomaly_map.shape, size), BOX_COLOR, max(1, size[0] // 240))
    return annotated


@dataclass(frozen=True)
class ClipAnnotator:
    clip: ScoredClip
    events: list[Event]  # all that overlap the clip
    threshold: Threshold

    @property
    def video_id(self) -> str:
        return self.clip.entry.video_id[:16]

    @cached_property
    def key(self) -> str:
        """Changes with anything that changes the annotations."""
        intervals = [(event.kind, event.start_frame, event.end_frame) for event in self.events]
        return hash_json([self.video_id, self.clip.entry.shard_names, intervals, self.threshold.level])[:8]

    def read_frames(self, video: Clip) -> Iterator[tuple[Frame, np.ndarray, bool]]:
        """Yield each frame, its anomaly map, and whether it lies in an anomaly event."""
        is_in_anomaly = np.zeros(len(self.clip.times_s), bool)
        for event in self.events:
            is_in_anomaly[event.select_frames(self.clip.times_s)] |= event.kind == "anomaly"
        return zip(
            ClipReader(video, self.clip.entry.rate),
            self.clip.maps(),
            is_in_anomaly,
            strict=False,
        )
