"""The motion prior: where objects normally move, and in which direction."""

import math
from typing import Any

import cv2
import numpy as np

from vad.detectors.pace.architecture import HeadOutputs

DIRECTION_COUNT = 8
ANGLES = [2 * math.pi * index / DIRECTION_COUNT for index in range(DIRECTION_COUNT)]
# A negative log-likelihood (NLL) below these values, in nats, is not penalized.
LOCATION_NLL_MARGIN = 2.0
DIRECTION_NLL_MARGIN = 1.5
MAX_MEAN_PENALTY = 0.1  # in nats, on held-out normal motion
MIN_RELIABILITY = 0.5
ONE_OBJECT_OCCUPANCY = 5.0  # the timesteps that one object needs to pass a cell


def compute_direction_histograms(heads: HeadOutputs, namespace: Any) -> Any:
    """[N, 8, h, w]: the amount of motion in each cell, soft-assigned to eight directions."""
    speed = namespace.sqrt(heads.velocity_x * heads.velocity_x + heads.velocity_y * heads.velocity_y)
    concentration = 6 / (speed + 0.1)
    x, y = heads.velocity_x * concentration, heads.velocity_y * concentration
    affinity = namespace.exp(namespace.stack([x * math.cos(angle) + y * math.sin(angle) for angle in ANGLES], 1))
    motion_probability = 0.5 + 0.5 * namespace.tanh(heads.motion_logit / 2)
    return affinity * (motion_probability * speed.clip(max=1) / affinity.sum(1))[:, None]


def _smooth_histogram(histogram: np.ndarray, min_occupancy: float) -> tuple[np.ndarray, np.ndarray, float]:
    """[8, h, w] -> the location NLL, the smoothed histogram, and the typical occupancy."""
    occupancy = histogram.sum(axis=0)
    # Dividing by the occupancy-weighted mean occupancy makes empty and crowded scenes comparable.
    typical_occupancy = max(float((occupancy**2).sum() / (occupancy.sum() + 1e-12)), min_occupancy)
    location_nll = -np.log(cv2.GaussianBlur(occupancy, (0, 0), 1) / typical_occupancy + 0.005)
    smoothed = np.stack([cv2.GaussianBlur(plane, (0, 0), 1.5) for plane in histogram])
    return (location_nll - LOCATION_NLL_MARGIN).clip(0), smoothed, typical_occupancy


def fit_motion_prior(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[8, h, w] -> the NLL of any motion at each location [h, w], and of each direction there [8, h, w]."""
    location_nll, smoothed, typical_occupancy = _smooth_histogram(histogram, 1e-9)
    smoothed += 0.002 * typical_occupancy
    return location_nll, (np.log(smoothed.max(axis=0) / smoothed) - DIRECTION_NLL_MARGIN).clip(0)


def compute_nll_limits(histogram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return upper bounds for the two NLLs of another video's prior. Where `histogram` is empty, they bound nothing."""
    location_nll, smoothed, typical_occupancy = _smooth_histogram(histogram, ONE_OBJECT_OCCUPANCY)
    direction_nll = np.log((smoothed.max(axis=0) + 0.1 * typical_occupancy) / (smoothed + 1e-6 * typical_occupancy))
    return location_nll, (direction_nll - DIRECTION_NLL_MARGIN).clip(0)


def estimate_reliability(fold_histograms: np.ndarray) -> tuple[float, float]:
    """[folds, 8, h, w] -> a factor for the location NLL, and one for the direction NLL.

    A rule that one fold of the normal video often breaks, when it is fitted on the others, is no rule of the scene.
    """
    penalized_motion = np.zeros(2)
    for histogram in fold_histograms:
        nlls = fit_motion_prior((fold_histograms.sum(axis=0) - histogram).clip(0))
        penalized_motion += [(histogram * nll).sum() for nll in nlls]
    mean_penalties = penalized_motion / (fold_histograms.sum() + 1e-12)
    location, direction = (MAX_MEAN_PENALTY / (mean_penalties + 1e-12)).clip(MIN_RELIABILITY, 1).tolist()
    return location, direction
