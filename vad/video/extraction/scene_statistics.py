"""Measuring the size and speed of objects in normal video. The working resolution and period follow from them."""

import math
from collections.abc import Iterator
from itertools import batched, pairwise
from statistics import mode
from typing import NamedTuple

import cv2
import numpy as np

from vad.core.errors import UsageError
from vad.video.files.clips import ClipReader
from vad.video.files.frames import FrameScaler
from vad.video.processing.image_ops import compute_optical_flow
from vad.video.processing.sampling_spec import SamplingSpec

MAX_ANALYSIS_PIXELS = 480 * 270
WINDOW_FRAMES = 120
MIN_WINDOW_FRAMES = 8
TARGET_WINDOW_COUNT = 12
TARGET_OBJECT_COUNT = 60
SAMPLES_PER_WINDOW = 5
MIN_OBJECT_COUNT = 3
MAX_CLUTTER_HEIGHT = 0.1  # as a fraction of the image's
MAX_CLUTTERED_OBJECT_HEIGHT = 0.25
MIN_RESTLESS_CHANGE = 2.0  # gray levels
MAX_RESIDUAL_FRACTION = 0.6
GRID_SIDE = 12
MIN_OCCUPIED_CELL_COUNT = 4
# An empty scene is sampled for a walker of this fraction of the image's height, at this many heights per second.
EMPTY_SCENE_OBJECT_HEIGHT = 1 / 6
EMPTY_SCENE_SPEED = 0.4


class MovingObject(NamedTuple):
    height_px: float
    speed_px: float  # per second
    is_restless: bool  # the image changes at its location nearly all the time
    is_coherent: bool  # optical flow explains its change
    cell: tuple[int, int]


class SceneStatistics(NamedTuple):
    source_spec: SamplingSpec
    duplication_factor: int
    is_empty: bool  # nothing moves but clutter


def _measure_objects(window: np.ndarray, times_s: np.ndarray, lag: int) -> Iterator[MovingObject]:
    """Yield each moving object in a few frames."""
    changes = [
        cv2.blur(cv2.absdiff(window[index], window[index + lag]), (9, 9))
        for index in np.linspace(0, len(window) - 1 - lag, 12).astype(int)
    ]
    is_restless = np.sort(changes, axis=0, kind="stable")[2] >= MIN_RESTLESS_CHANGE
    background = np.median(window[:: max(1, len(window) // 15)], axis=0).astype(np.uint8)
    brightness = float(np.clip(background.mean(), 20, 110)) / 110
    for index in np.linspace(0, len(window) - 1 - lag, SAMPLES_PER_WINDOW).astype(int):
        image, later_image = window[index], window[index + lag]
        difference = cv2.GaussianBlur(cv2.absdiff(image, background), (3, 3), 0)
        noise = float(np.median(difference))
        foreground_mask = (difference > max(20 * brightness, 5 * noise)).astype(np.uint8)
        motion_mask = cv2.GaussianBlur(cv2.absdiff(image, later_image), (3, 3), 0) > max(12 * brightness, 3 * noise)
        if not motion_mask.any():
            continue
        closed_mask = cv2.morphologyEx(foreground_mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        label_count, labels, stats, _ = cv2.connectedComponentsWithStats(closed_mask)
        flow = compute_optical_flow(image, later_image)
        speed = np.linalg.norm(flow, axis=2) / (times_s[index + lag] - times_s[index])
        warped_image = cv2.remap(later_image, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP)
        for label in range(1, label_count):
            left, top, width, height, area = stats[label]
            box = np.s_[top : top + height, left : left + width]
            moving_pixels = (labels[box] == label) & motion_mask[box]
            if area >= 12 and moving_pixels.sum() > 0.2 * area:
                row, column = top + height // 2, left + width // 2
                cell = row * GRID_SIDE // image.shape[0], column * GRID_SIDE // image.shape[1]
                residual, change = (
                    cv2.absdiff(image[box], other[box])[moving_pixels].sum() for other in (warped_image, later_image)
                )
                is_coherent = residual < MAX_RESIDUAL_FRACTION * change
                yield MovingObject(
                    height, np.median(speed[box][moving_pixels]), is_restless[row, column], is_coherent, cell
                )


def _remove_clutter(objects: list[MovingObject], image_height: int) -> list[MovingObject]:
    """Drop small things that never come to rest, such as ripples and leaves, or never travel, such as a clock."""
    max_height_px = MAX_CLUTTER_HEIGHT * image_height
    small_objects = [item for item in objects if item.height_px <= max_height_px]
    large_objects = [item for item in objects if item.height_px > max_height_px]
    if len({item.cell for item in small_objects}) < MIN_OCCUPIED_CELL_COUNT and len(small_objects) > len(large_objects):
        return large_objects
    clutter = [
        item for item in objects if item.is_restless and not (item.height_px > max_height_px and item.is_coherent)
    ]
    if 3 * len(clutter) <= 2 * len(objects):
        return objects
    min_height_px = 2 * np.quantile([item.height_px for item in clutter], 0.9)
    # Some clutter is coherent by chance, so restless objects count only if most of them are.
    has_traffic = 2 * sum(item.is_coherent for item in large_objects) > len(large_objects)
    return [item for item in large_objects if (item.is_coherent and has_traffic) or not item.is_restless] + [
        item for item in small_objects if item.height_px > min_height_px and not item.is_restless
    ]


def _estimate_fps(times_s: np.ndarray) -> float:
    intervals_s = np.diff(times_s)
    fps = float(1 / intervals_s[intervals_s < 3 * np.median(intervals_s)].mean())
    return float(round(fps)) if abs(fps - round(fps)) < 0.0005 * fps else round(fps, 2)


def _estimate_duplication_factor(window: np.ndarray) -> int:
    """Return how many times each image is stored. Recorders pad a slow camera to a fixed rate this way."""
    changes = np.array([cv2.norm(first, second, cv2.NORM_L2SQR) for first, second in pairwise(window)])
    run_lengths = np.diff(np.flatnonzero(changes > 0.15 * np.quantile(changes, 0.95)))
    return int(run_lengths[0]) if len(run_lengths) >= 8 and (run_lengths == run_lengths[0]).all() else 1


def _read_windows(reader: ClipReader, scaler: FrameScaler) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for window in batched(((scaler.convert(frame), frame.time_s) for frame in reader), WINDOW_FRAMES):
        if len(window) >= MIN_WINDOW_FRAMES:
            images, times_s = zip(*window, strict=True)
            yield np.stack(images), np.array(times_s)


def measure_scene(readers: list[ClipReader]) -> SceneStatistics:
    width, height = next(iter(readers[0])).size
    scale = min(1.0, math.sqrt(MAX_ANALYSIS_PIXELS / (width * height)))
    scaler = FrameScaler(max(32, round(width * scale)), max(32, round(height * scale)))
    # Evenly spaced clips come first, since the loop stops when it has enough samples.
    clip_stride = math.ceil(len(readers) / TARGET_WINDOW_COUNT)
    objects: list[MovingObject] = []
    frame_rates: list[float] = []
    duplication_factors: list[int] = []  # one for each window with motion
    for index in sorted(range(len(readers)), key=lambda index: index % clip_stride):
        max_window_count = len(duplication_factors) + math.ceil(TARGET_WINDOW_COUNT / len(readers))
        for window, times_s in _read_windows(readers[index], scaler):
            frame_rates.append(_estimate_fps(times_s))
            lag = min(MIN_WINDOW_FRAMES - 1, max(1, round(frame_rates[-1] / 10)))
            if window_objects := list(_measure_objects(window, times_s, lag)):
                duplication_factors.append(_estimate_duplication_factor(window))
                objects += window_objects
            if len(duplication_factors) >= max_window_count:
                break
        if len(duplication_factors) >= TARGET_WINDOW_COUNT and len(objects) >= TARGET_OBJECT_COUNT:
            break
    if not frame_rates:
        raise UsageError("the normal video is too short: give at least one clip of 10 seconds")
    period_s = 1 / float(np.quantile(frame_rates, 0.5, method="lower"))
    candidate_count, objects = len(objects), _remove_clutter(objects, scaler.size[1])
    if len(objects) < MIN_OBJECT_COUNT:
        spec = SamplingSpec(width, height, period_s, EMPTY_SCENE_OBJECT_HEIGHT * height, EMPTY_SCENE_SPEED * period_s)
        return SceneStatistics(spec, 1, is_empty=True)
    heights, speeds = np.array([item[:2] for item in objects], float).T
    # Weighting by height keeps noise and fragments of one object from dominating the median.
    object_px = float(np.quantile(heights, 0.5, weights=heights, method="inverted_cdf"))
    if len(objects) < candidate_count:  # distant objects were dropped with the clutter, so the rest is too large
        object_px = min(object_px, MAX_CLUTTERED_OBJECT_HEIGHT * scaler.size[1])
    speed_px = float(np.quantile(speeds, 0.5, weights=heights, method="inverted_cdf"))
    spec = SamplingSpec(width, height, period_s, object_px / scale, max(speed_px * period_s / object_px, 1e-4))
    return SceneStatistics(spec, mode(duplication_factors), is_empty=False)
