"""Showing each `appearance` event beside the most similar crop of the normal video."""

from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np

from vad.detectors.common.registry import get_declaration
from vad.detectors.common.state import DetectorState
from vad.engine.scoring.scored_clip import ScoredClip
from vad.events.event import Box, Event
from vad.events.regions import scale_box
from vad.model.model import Model
from vad.video.files.clips import Clip
from vad.video.files.frames import FrameScaler

CROP_PATTERN = "similar-*.jpg"
CROP_PX = 144
MARGIN_RATIO = 1.4


def name_similar_crop(event: Event) -> str:
    return CROP_PATTERN.replace("*", "-".join(map(str, [event.peak_frame, *(event.box or ())])))


def _crop_square(image: np.ndarray, center: np.ndarray, side: int) -> np.ndarray:
    x, y = (center - side / 2).clip(0, np.subtract(image.shape[1::-1], side)).astype(int)
    return cv2.resize(image[y : y + side, x : x + side], (CROP_PX, CROP_PX), interpolation=cv2.INTER_CUBIC)


def _render_pair(state: DetectorState, extracted_image: np.ndarray, box: Box, source_size: tuple[int, int]) -> bytes:
    stabilized = state.stabilizer.stabilize(extracted_image)
    image, size = stabilized.image, stabilized.image.shape[1::-1]
    x, y, width, height = scale_box(box, source_size[::-1], size)
    region = np.zeros(image.shape[:2], bool)
    region[y : y + height + 1, x : x + width + 1] = True
    if not (match := state.detector.find_similar_image(image, region)):
        return b""
    normal_image, offset = match
    side = min(round(MARGIN_RATIO * max(width, height, state.sampling_spec.object_px)), *size)
    center = np.array([x + width / 2, y + height / 2])
    crops = _crop_square(image, center, side), _crop_square(normal_image, center + offset * size, side)
    return cv2.imencode(".jpg", np.hstack(crops))[1].tobytes()


def render_similar_crops(
    model: Model, clip: ScoredClip, video: Clip, events: list[Event]
) -> Iterator[tuple[str, bytes]]:
    """Yield a file name and a JPEG of two crops, for each event that peaks in the clip and has a similar one."""
    state = next(
        (item for item in model.state.scoring_states if get_declaration(item.detector_name).stores_images), None
    )
    events_by_time = defaultdict(list)
    for event in events:
        if event.reason == "appearance" and 0 <= event.peak_frame <= clip.end[0]:
            events_by_time[float(clip.times_s[clip.locate_frame(event.peak_s)])].append(event)
    if not (state and events_by_time):
        return
    spec = state.extraction_spec
    scaler = FrameScaler(spec.width, spec.height, spec.color)
    for frame in video.read_intervals(clip.entry.rate, [(time_s, time_s) for time_s in events_by_time]):
        for event in events_by_time.pop(float(clip.times_s[clip.locate_frame(frame.time_s)]), []):
            if event.box and (content := _render_pair(state, scaler.convert(frame), event.box, frame.size)):
                yield name_similar_crop(event), content
