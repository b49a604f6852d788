"""How long each pixel has shown something that moved there and stayed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from vad.detectors.maps.records import Record
from vad.detectors.maps.snapshots import decode_snapshot, resize_to_snapshot
from vad.events.event import Box
from vad.events.regions import find_box, measure_box_distance
from vad.video.processing.backgrounds import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH
from vad.video.processing.illumination import compute_gradients, compute_log_image, estimate_illumination

MIN_LOG_RATIO = 0.16
ILLUMINATION_WINDOW = 0.6  # of the image's height
ADAPTATION_RATE = 0.25  # for each snapshot
MOTION_THRESHOLD = 5  # gray levels of a thumbnail
MIN_MOVING_STEPS = 2  # a lamp changes the image in one
MAX_OCCLUDED_SNAPSHOTS = 3
MIN_VISIBLE_PERCENT = 72
MAX_THUMBNAIL_COUNT = 255
MIN_AREA_PX = 7
MIN_INTERIOR_PX = 12
BORDER_PX = 2  # the stabilizer and the codec disturb these
MIN_OCCUPIED_SNAPSHOTS = 4
MAX_AREA_FRACTION = 0.15
# By area in pixels: the outline's contrast, over what the background has there. Specks pass a low ratio by chance.
MIN_EDGE_RATIOS = {10: 2.5, 100: 1.2}
MAX_TEXTURE_CORRELATION = 0.55
KERNEL = np.ones((3, 3), np.uint8)

type Window = tuple[slice, slice]


@dataclass(frozen=True)
class StillRegion:
    box: Box  # includes the parts of its object that still move
    window: Window  # the bounding box of its still pixels, with a margin
    mask: np.ndarray  # bool, of the window's shape
    dwell_s: float


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    """Gradients [2, N]. Their mean is removed, since it is the slope of the illumination."""
    first, second = (gradients - gradients.mean(axis=1, keepdims=True) for gradients in (first, second))
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def _is_object(image: np.ndarray, background: np.ndarray, mask: np.ndarray) -> bool:
    """An object brings an outline and hides the texture. A removed one takes its outline, and light hides nothing."""
    gradients, background_gradients = compute_gradients(image), compute_gradients(background)
    interior = cv2.erode(mask.view(np.uint8), KERNEL, iterations=2) > 0
    outline = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, KERNEL) > 0
    contrast, background_contrast = (np.hypot(*item)[outline].sum() for item in (gradients, background_gradients))
    min_edge_ratio = np.interp(mask.sum(), list(MIN_EDGE_RATIOS), list(MIN_EDGE_RATIOS.values()))
    compared = interior if interior.sum() >= MIN_INTERIOR_PX else outline | mask
    correlation = _correlate(gradients[:, compared], background_gradients[:, compared])
    return bool(contrast > min_edge_ratio * background_contrast and correlation < MAX_TEXTURE_CORRELATION)


def _label_components(mask: np.ndarray) -> np.ndarray:
    return cv2.connectedComponents(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, KERNEL))[1]


class DwellModel:
    """The background follows every change that no motion came before, so light and shadows never dwell."""

    def __init__(self, backgrounds: np.ndarray, period_s: float) -> None:
        """`backgrounds` are those of the normal video, and `period_s` is the time between snapshots."""
        self.period_s = period_s
        self.shape = resize_to_snapshot(backgrounds[0]).shape
        self.is_foreground = np.zeros(self.shape, bool)
        self._normal_backgrounds = backgrounds
        self._background = self._candidate = np.empty(0, np.float32)
        self._dwell_counts = np.zeros(self.shape, np.int32)  # of snapshots since the candidate appeared, inclusive
        self._occluded_counts = np.zeros(self.shape, np.uint8)  # of consecutive snapshots that differ from it
        self._visible_counts = np.zeros(self.shape, np.int32)  # of those snapshots: they showed it
        self._occupied_counts = np.zeros(self.shape, np.int32)  # of consecutive snapshots with any foreground
        self._thumbnails: list[np.ndarray] = []
        self._had_motion = np.zeros((THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH), bool)

    def _find_motion(self) -> np.ndarray:
        """Return where something moved since the snapshot before the last."""
        thumbnails, self._thumbnails = self._thumbnails, self._thumbnails[-1:]
        changes = np.array([cv2.absdiff(*pair) for pair in pairwise(thumbnails)]).reshape(-1, *self._had_motion.shape)
        has_motion = (changes > MOTION_THRESHOLD).sum(axis=0, dtype=np.uint8) >= min(MIN_MOVING_STEPS, len(changes))
        has_recent_motion, self._had_motion = has_motion | self._had_motion, has_motion
        dilated = cv2.dilate(has_recent_motion.view(np.uint8), KERNEL)
        return cv2.resize(dilated, self.shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool)

    def update(self, record: Record) -> bool:
        """Return whether the record has a snapshot."""
        if record.thumbnail.size and len(self._thumbnails) < MAX_THUMBNAIL_COUNT:
            self._thumbnails.append(cv2.convertScaleAbs(record.thumbnail, alpha=record.info.brightness_gain))
        if not record.snapshot.size or len(self._thumbnails) < 2:  # motion is unknown at the first timestep
            return False
        image = compute_log_image(decode_snapshot(record.snapshot))
        if not self._background.size:
            backgrounds = (compute_log_image(resize_to_snapshot(item)) for item in self._normal_backgrounds)
            self._background = min(backgrounds, key=lambda background: (image - background).std())
            self._candidate = image.copy()
        illumination = estimate_illumination(image - self._background, ILLUMINATION_WINDOW * len(image))
        self._background += illumination
        self._candidate += illumination
        difference = image - self._background
        is_different = np.abs(difference) > MIN_LOG_RATIO
        if not (is_different.any() or self._dwell_counts.any()):  # the rest reduces to this in an empty scene
            self._find_motion()
            self._candidate, self.is_foreground = image, is_different
            self._occupied_counts[:] = self._occluded_counts[:] = 0
            self._background += np.float32(ADAPTATION_RATE) * difference
            return True
        is_unchanged = is_different & (cv2.absdiff(image, self._candidate) < MIN_LOG_RATIO)
        # Passers-by may hide a candidate now and then. Rain and crowds show the same value only now and then.
        self._occluded_counts = (self._occluded_counts + 1) * ~is_unchanged
        self._visible_counts += is_unchanged
        is_dwelling = 100 * self._visible_counts >= MIN_VISIBLE_PERCENT * (self._dwell_counts + 1)
        is_dwelling &= (self._dwell_counts > 0) & (self._occluded_counts <= MAX_OCCLUDED_SNAPSHOTS)
        self.is_foreground = is_different & (self._find_motion() | (self._dwell_counts > 0))
        self._dwell_counts = self._dwell_counts * is_dwelling + (is_dwelling | self.is_foreground)
        self._occupied_counts = (self._occupied_counts + 1) * self.is_foreground
        self._occluded_counts *= is_dwelling
        self._visible_counts = self._visible_counts * is_dwelling + ~is_dwelling
        cv2.copyTo(image, (self._occluded_counts == 0).view(np.uint8), self._candidate)
        difference *= self._dwell_counts == 0
        self._background += difference * np.maximum(is_different, np.float32(ADAPTATION_RATE))
        return True

    def find_objects(
        self, min_dwell_s: float, ignore_mask: np.ndarray | None = None, protected_boxes: Sequence[Box] = ()
    ) -> Iterator[StillRegion]:
        """Yield each object that has stayed this long. Whatever else has becomes background, outside those boxes."""
        is_still = self._dwell_counts > math.ceil(min_dwell_s / self.period_s - 1e-6)
        is_still[:BORDER_PX] = is_still[-BORDER_PX:] = is_still[:, :BORDER_PX] = is_still[:, -BORDER_PX:] = False
        roi_mask = np.ones_like(is_still) if ignore_mask is None else ~ignore_mask  # `&` is slow with a scalar
        is_still &= roi_mask
        if np.count_nonzero(is_still) < MIN_AREA_PX:
            return
        labels = _label_components(is_still)
        extent_labels = _label_components(is_still | (self._occupied_counts >= MIN_OCCUPIED_SNAPSHOTS) & roi_mask)
        areas = np.bincount(labels[labels > 0])
        for label in np.flatnonzero(areas >= MIN_AREA_PX).tolist():
            (x, y, width, height), area = find_box(labels == label), areas[label]
            window = np.s_[max(y - 2, 0) : y + height + 2, max(x - 2, 0) : x + width + 2]
            mask = labels[window] == label
            if np.count_nonzero(self._occluded_counts[window][mask]) > area / 2:
                continue
            box = find_box(extent_labels == extent_labels[window][mask][0])
            image, background = self._candidate[window], self._background[window]  # without passers-by
            if area <= MAX_AREA_FRACTION * labels.size and _is_object(image, background, mask):
                dwell_count = float(np.median(self._dwell_counts[window][mask & is_still[window]]))
                yield StillRegion(box, window, mask, (dwell_count - 1) * self.period_s)
            elif all(measure_box_distance(box, other) for other in protected_boxes):
                background[mask] = image[mask]
                self._dwell_counts[window][mask] = 0

    def measure_presence(self, regions: list[StillRegion]) -> tuple[float, float]:
        """Return the fractions of these regions that show what they have dwelt on, and that show any foreground."""
        is_visible = self.is_foreground & (self._occluded_counts == 0) & (self._dwell_counts > 1)
        visible_fraction, foreground_fraction = (
            np.concatenate([mask[region.window][region.mask] for region in regions]).mean()
            for mask in (is_visible, self.is_foreground)
        )
        return visible_fraction, foreground_fraction
