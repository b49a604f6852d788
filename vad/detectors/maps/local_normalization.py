"""Equalizing the locations' normal score ranges, so that distant and near parts of the image are comparable."""

import cv2
import numpy as np

SIGMA_OBJECT_HEIGHTS = 0.6  # wide enough to follow perspective, and not single trajectories


class LocalScoreNormalizer:
    def __init__(self) -> None:
        self._moment_sums = np.zeros((2, 1, 1))

    def add(self, anomaly_map: np.ndarray) -> None:
        excess_score = anomaly_map.astype(float) - float(anomaly_map.min())
        squared = excess_score * excess_score
        self._moment_sums = self._moment_sums + np.stack([squared * excess_score, squared])

    def compute_gain(self, strength: float, object_cells: float) -> np.ndarray:
        """Return 1 at the locations with the highest scores, and up to 1 / (1 - strength) at the lowest."""
        # A mean weighted by the squared score hardly depends on how often the location is empty.
        weighted_mean = self._moment_sums[0] / (self._moment_sums[1] + 1e-30)
        score_range = cv2.GaussianBlur(weighted_mean, (0, 0), SIGMA_OBJECT_HEIGHTS * object_cells)
        relative_range = score_range / (np.quantile(score_range, 0.9) + 1e-30)
        return (1 / (strength * relative_range + 1 - strength)).astype(np.float32)
