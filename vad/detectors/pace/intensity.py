"""The intensity cue: the range of gray levels that each cell shows in normal video."""

from typing import Any

import cv2
import numpy as np

TAIL_PROBABILITY = 0.002  # the fraction of normal timesteps beyond each bound
STATIC_WEIGHT = 0.1  # without it, every pedestrian in a mostly empty scene would be in the tail
SATURATION_EXCESS = 40  # gray levels beyond the bounds at which the cue reaches 1
STATIC_THRESHOLD = 4  # a cell is static if its pixels change by at most this on average
MOVING_THRESHOLD = 12


def compute_motion_mask(change: Any) -> Any:
    """Return a soft mask, from 0 for a static cell to 1 for a moving one."""
    return ((change - STATIC_THRESHOLD) / (MOVING_THRESHOLD - STATIC_THRESHOLD)).clip(0, 1)


class IntensityHistogram:
    def __init__(self, grid_shape: tuple[int, ...]) -> None:
        self._counts = np.zeros((*grid_shape, 256))

    def add(self, intensity: np.ndarray, change: np.ndarray) -> None:
        """Both arguments are [T, h, w], and `intensity` has an integer type."""
        cell_indices = np.arange(intensity[0].size).reshape(intensity.shape[1:])
        weights = STATIC_WEIGHT + compute_motion_mask(change).astype(float)
        np.add.at(self._counts.reshape(-1), 256 * cell_indices + intensity, weights)

    def compute_bounds(self) -> np.ndarray:
        """[2, h, w]: the lower and upper intensity bound of each cell's 3x3 neighborhood."""
        cumulative = self._counts.cumsum(axis=-1)
        lower, upper = (
            (cumulative < quantile * cumulative[..., -1:]).sum(axis=-1).astype(np.float32)
            for quantile in (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY)
        )
        return np.stack([cv2.erode(lower, np.ones((3, 3))), cv2.dilate(upper, np.ones((3, 3)))])


def score_intensity_deviation(intensity: Any, change: Any, bounds: Any) -> Any:
    """Return scores from 0 to 1. Static cells get 0, so that sunlight or a parked car raises no lasting alarm."""
    lower, upper = bounds
    excess = abs(intensity - (lower + upper) / 2) - (upper - lower) / 2
    return (excess / SATURATION_EXCESS).clip(0, 1) * compute_motion_mask(change)
