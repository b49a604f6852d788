"""Detecting cuts that the timestamps do not show, as in joined or motion-triggered recordings."""

from collections import deque
from typing import Any

import cv2
import numpy as np

NOISE_THRESHOLD = 10  # gray levels
CUT_RATIO_THRESHOLD = 1.6
HISTORY_LENGTH = 3


def measure_change(previous_image: np.ndarray, image: np.ndarray) -> float:
    """Sum the absolute differences in excess of `NOISE_THRESHOLD`."""
    differences = cv2.absdiff(previous_image, image).reshape(1, -1)
    clamped = cv2.threshold(differences, NOISE_THRESHOLD, 0, cv2.THRESH_TRUNC)[1]
    return cv2.norm(differences, clamped, cv2.NORM_L1)


def compute_cut_limit(recent_change: Any, object_px: float) -> Any:
    """The second term is about the change that one pedestrian causes in a timestep."""
    return CUT_RATIO_THRESHOLD * recent_change + 2 * object_px**2


class CutDetector:
    """A false cut only restarts the detector's window, so the test favors recall."""

    def __init__(self, object_px: float) -> None:
        self._object_px = object_px
        self._history: deque[float] = deque(maxlen=HISTORY_LENGTH)

    def detect_cut(self, change: float) -> bool:
        """`change` is the result of `measure_change` for the latest pair of images."""
        is_cut = bool(self._history) and change > compute_cut_limit(max(self._history), self._object_px)
        self._history.append(change)
        return is_cut
