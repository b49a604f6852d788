"""Recognizing video that repeats its images: frozen, or padded from a much lower rate.

An encoder also repeats the image of a quiet scene, so stillness alone proves nothing. Noise or motion must stop at
once, or the normal video must never be still.
"""

from collections import deque
from statistics import median, quantiles
from typing import NamedTuple

import cv2
import numpy as np

from vad.detectors.maps.records import MOTION_THRESHOLD, Record
from vad.video.processing.backgrounds import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH

UNDECIDED = "undecided"
MOVED_THRESHOLD = 6  # gray levels of a thumbnail
MAX_REPEAT_NOISE = 0.08  # of `noise_fraction`
MAX_FROZEN_NOISE = 0.02
HISTORY_S = 1.2
REFINEMENT_S = 0.6  # an encoder keeps refining a repeated image, and does so again after each keyframe
MIN_FROZEN_S = 2.5
MIN_INITIALLY_FROZEN_S = 8.0
JUMP_COUNT = 4
MAX_JUMP_INTERVAL_S = 2.5
MIN_JUMP_RATIO = 5
BORDER_PX = 7
# A burnt-in clock may change this many thumbnail pixels near the top or the bottom, and a sixth as many elsewhere.
MAX_CLOCK_AREA_PX = 80
CLOCK_WEIGHTS = np.ones((THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH), int)
CLOCK_WEIGHTS[BORDER_PX:-BORDER_PX] = 6


class ImageStep(NamedTuple):
    """How a timestep's image differs from the previous one."""

    step_index: int
    noise_fraction: float
    change: float
    motion_mask: np.ndarray
    thumbnail: np.ndarray


def compare_images(previous_thumbnail: np.ndarray, record: Record) -> ImageStep:
    info = record.info
    motion_mask = cv2.absdiff(previous_thumbnail, record.thumbnail) > MOVED_THRESHOLD
    return ImageStep(info.step_index, info.noise_fraction, info.change, motion_mask, record.thumbnail)


def _exceeds_clock_area(motion_mask: np.ndarray) -> bool:
    return bool(np.count_nonzero(motion_mask) and CLOCK_WEIGHTS[motion_mask].sum() > MAX_CLOCK_AREA_PX)


class FreezeDetector:
    def __init__(self, period_s: float, normal_noise_fraction: float) -> None:
        self._period_s = period_s
        self._is_never_still = normal_noise_fraction > MAX_REPEAT_NOISE
        self._history_length = max(3, round(HISTORY_S / period_s))
        self._refinement_length = max(2, round(REFINEMENT_S / period_s))
        self._steps: deque[ImageStep] = deque(maxlen=self._history_length + self._refinement_length)
        self._still_noise: deque[float] = deque(maxlen=round(MIN_INITIALLY_FROZEN_S / period_s) + 1)
        self._moved_area = np.zeros(CLOCK_WEIGHTS.shape, bool)
        self._min_frozen_s: float | None = None  # None unless the present stillness is suspicious
        self._is_frozen = False

    def _has_stopped_at_once(self) -> bool:
        steps = list(self._steps)
        if len(steps) < self._history_length:
            return False
        if all(step.noise_fraction <= MAX_REPEAT_NOISE and step.change <= MOTION_THRESHOLD for step in steps):
            return False  # idle video asks this at every timestep
        # Moving objects change their own pixels. Only noise changes many more than those.
        background_noise = [
            step.noise_fraction - 2 * np.count_nonzero(step.motion_mask) / step.motion_mask.size
            for step in steps[: self._history_length]
        ]
        if quantiles(background_noise, n=5, method="inclusive")[0] > MAX_REPEAT_NOISE:
            return True
        min_change = max(MOTION_THRESHOLD, median(step.change for step in steps) / 2)
        while len(steps) > self._history_length and steps[-1].change < min_change / MIN_JUMP_RATIO:
            steps.pop()
        # What leaves the image also stops its motion at once, but at the border.
        mask = steps[-1].motion_mask
        is_inside = 2 * mask[BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX].sum() > mask.sum()
        return bool(is_inside) and all(step.change > min_change for step in steps[-self._history_length :])

    def _has_resumed(self, step: ImageStep) -> bool:
        self._moved_area |= step.motion_mask
        recent_steps = [*self._steps, step][-self._refinement_length - 1 :]
        is_noisy = self._is_frozen and all(item.noise_fraction > MAX_REPEAT_NOISE for item in recent_steps)
        return is_noisy or _exceeds_clock_area(self._moved_area)

    def update(self, step: ImageStep) -> str | None:
        """Return `frozen`, `UNDECIDED` while that is possible, or None."""
        if self._min_frozen_s and self._has_resumed(step):
            self._min_frozen_s = None
            self._is_frozen = False
        elif not self._min_frozen_s and step.noise_fraction <= MAX_REPEAT_NOISE:
            self._still_noise.clear()
            self._moved_area = step.motion_mask.copy()
            if len(self._steps) < self._history_length and self._is_never_still:
                self._min_frozen_s = MIN_INITIALLY_FROZEN_S
            elif not _exceeds_clock_area(step.motion_mask) and self._has_stopped_at_once():
                self._min_frozen_s = MIN_FROZEN_S
        self._steps.append(step)
        self._still_noise.append(step.noise_fraction)
        if self._min_frozen_s and not self._is_frozen and len(self._still_noise) * self._period_s >= self._min_frozen_s:
            self._is_frozen = median(self._still_noise) <= MAX_FROZEN_NOISE
            self._min_frozen_s = self._min_frozen_s if self._is_frozen else None
        return "frozen" if self._is_frozen else UNDECIDED if self._min_frozen_s else None


class PaddingDetector:
    """Padded video jumps, and repeats its image until the next jump."""

    def __init__(self, period_s: float, max_interval_s: float) -> None:
        self._period_s = period_s
        self._max_interval_s = max_interval_s
        self._previous: ImageStep | None = None
        self._jumps: deque[ImageStep] = deque(maxlen=JUMP_COUNT)
        self._moving_count = 0  # of consecutive timesteps
        self._is_padded = False

    def _add_jump(self, step: ImageStep) -> None:
        self._jumps.append(step)
        if len(self._jumps) < JUMP_COUNT:
            return
        interval_s = (step.step_index - self._jumps[0].step_index) * self._period_s / (JUMP_COUNT - 1)
        # A blinking light returns to an earlier image, and moving objects do not.
        distances = [cv2.norm(step.thumbnail, self._jumps[index].thumbnail) for index in (-3, -2)]
        self._is_padded |= (
            self._max_interval_s < interval_s <= MAX_JUMP_INTERVAL_S
            and distances[0] > distances[1] / 2
            and _exceeds_clock_area(np.any([jump.motion_mask for jump in self._jumps], axis=0))
        )

    def update(self, step: ImageStep) -> str | None:
        """Return `low_fps`, `UNDECIDED` while that is possible, or None."""
        previous, self._previous = self._previous, step
        is_repeat = step.change < MOTION_THRESHOLD or bool(previous and step.change * MIN_JUMP_RATIO < previous.change)
        self._moving_count = 0 if is_repeat else self._moving_count + 1
        if self._moving_count > 2:  # a blend can spread one jump over two timesteps
            self._jumps.clear()
            self._is_padded = False
        elif previous and self._moving_count == 1 and step.noise_fraction > 2 * previous.noise_fraction:
            self._add_jump(step)
        if self._is_padded:
            return "low_fps"
        if not 0 < len(self._jumps) < JUMP_COUNT or not _exceeds_clock_area(self._jumps[-1].motion_mask):
            return None
        age_s = (step.step_index - self._jumps[-1].step_index) * self._period_s
        return UNDECIDED if age_s <= MAX_JUMP_INTERVAL_S else None
