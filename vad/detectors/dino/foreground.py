"""Which tokens show an object, and not the background in another light."""

import cv2
import numpy as np

from vad.video.processing.illumination import compute_gradients, compute_log_image, estimate_illumination
from vad.video.processing.sampling_spec import SamplingSpec

ILLUMINATION_OBJECT_HEIGHTS = 3.0
MIN_LOG_RATIO = 0.18
MIN_CHANGED_FRACTION = 0.15
MAX_EDGE_CORRELATION = 0.7  # light and shade keep the background's edges
# The difference's gradient over its magnitude, per pixel. Glare and insects on the lens have no sharp outline.
MIN_SHARPNESS = 0.14


class ForegroundDetector:
    def __init__(self, backgrounds: np.ndarray, spec: SamplingSpec, grid_shape: tuple[int, int]) -> None:
        self._backgrounds = list(map(compute_log_image, backgrounds))
        self._window_px = ILLUMINATION_OBJECT_HEIGHTS * spec.object_px
        self._grid_size = grid_shape[::-1]

    def _average_tokens(self, values: np.ndarray) -> np.ndarray:
        return cv2.resize(values.astype(np.float32), self._grid_size, interpolation=cv2.INTER_AREA)

    def _average_neighborhoods(self, values: np.ndarray) -> np.ndarray:
        return cv2.blur(self._average_tokens(values), (3, 3))

    def find_tokens(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """uint8 [H, W] -> two masks of the grid: the tokens that have changed, and those of them that show objects."""
        log_image = compute_log_image(image)
        background = min(self._backgrounds, key=lambda background: (log_image - background)[::4, ::4].std())
        difference = log_image - background
        difference -= estimate_illumination(difference, self._window_px)
        is_changed = self._average_tokens(np.abs(difference) > MIN_LOG_RATIO) > MIN_CHANGED_FRACTION
        if not is_changed.any():
            return is_changed, is_changed
        gradients, background_gradients = (compute_gradients(item, 1 / 8) for item in (log_image, background))
        energy, background_energy, product = (
            self._average_neighborhoods((first * second).sum(axis=0))
            for first, second in [(gradients,) * 2, (background_gradients,) * 2, (gradients, background_gradients)]
        )
        is_new = product * np.abs(product) < MAX_EDGE_CORRELATION**2 * energy * background_energy + 1e-20
        edge_energy = energy + background_energy - 2 * product
        is_sharp = edge_energy >= MIN_SHARPNESS**2 * self._average_neighborhoods(difference**2)
        return is_changed, is_changed & is_new & is_sharp
