"""Comparing two images of one view, apart from their illumination."""

import cv2
import numpy as np

INTENSITY_OFFSET = 16  # keeps noise in dark regions from counting
LOG_INTENSITIES = np.log(np.arange(256, dtype=np.float32) + INTENSITY_OFFSET)
LEVELS_PER_LOG_UNIT = 64
WINDOW_CELLS = 9


def compute_log_image(image: np.ndarray) -> np.ndarray:
    """uint8 [H, W] -> float32 [H, W], in which a change of light is an offset."""
    return cv2.LUT(cv2.GaussianBlur(image, (3, 3), 0), LOG_INTENSITIES)


def compute_gradients(image: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """float32 [H, W] -> Sobel responses [2, H, W], along x and y. A `scale` of 1/8 gives the change per pixel."""
    return np.stack([cv2.Sobel(image, -1, 1, 0, scale=scale), cv2.Sobel(image, -1, 0, 1, scale=scale)])


def estimate_illumination(log_difference: np.ndarray, window_px: float) -> np.ndarray:
    """Return the median over a window of this side, which objects of under half its area do not affect."""
    size = log_difference.shape[::-1]
    width, height = (max(2, round(side * WINDOW_CELLS / window_px)) for side in size)
    samples = cv2.resize(log_difference, (width, height))
    # OpenCV's median has wide windows only for uint8.
    levels = (samples * LEVELS_PER_LOG_UNIT + 128.5).clip(0, 255).astype(np.uint8)
    median = cv2.medianBlur(levels, WINDOW_CELLS).astype(np.float32)
    return cv2.resize((median - 128) / LEVELS_PER_LOG_UNIT, size)
