"""Small operations on images: uint8 [H, W] in gray, or [H, W, 3] in RGB."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cv2
import numpy as np

MIN_FLOW_SIZE = 32
RETAINED_HEAP_BYTES = 60_000_000


def retain_heap() -> None:
    """Freeing a large block raises glibc's trim threshold, so that each batch reuses the last one's memory pages."""
    np.empty(RETAINED_HEAP_BYTES // 2, np.uint8)


@contextmanager
def tune_for_small_images() -> Iterator[None]:
    """On these, OpenCV's threads spin more than they work. A fork would also copy their locks."""
    retain_heap()
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)


def convert_to_gray(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def halve_image(image: np.ndarray) -> np.ndarray:
    """Average blocks of 2x2 pixels. OpenCV is several times faster for this factor than for any other."""
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def blend_images(first_image: np.ndarray, second_image: np.ndarray, second_weight: float) -> np.ndarray:
    return cv2.addWeighted(first_image, 1 - second_weight, second_image, second_weight, 0)


def select_downscale_interpolation(width: int, new_width: int) -> int:
    return cv2.INTER_AREA if width > 4 * new_width else cv2.INTER_LINEAR


def downscale_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """OpenCV's area interpolation is fast only for integer factors, so this resizes to twice the size first."""
    if image.shape[:2] == (height, width):
        return image
    interpolation = select_downscale_interpolation(image.shape[1], width)
    doubled = cv2.resize(image, (2 * width, 2 * height), interpolation=interpolation)
    return cv2.resize(doubled, (width, height), interpolation=cv2.INTER_AREA)


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(mask.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA) >= 0.5


def compute_cubic_weights(distances: Any) -> Any:
    """For NumPy or torch values from 0 to 2."""
    inner = (1.25 * distances - 2.25) * distances * distances + 1
    return (distances < 1) * inner - (distances >= 1) * 0.75 * (distances - 1) * (distances - 2) ** 2


def _create_cubic_kernel(shift: float) -> np.ndarray:
    radius = int(abs(shift)) + 2
    return np.array([compute_cubic_weights(min(abs(tap - shift), 2)) for tap in range(-radius, radius + 1)])


def translate_image(image: np.ndarray, x: float, y: float) -> np.ndarray:
    """Sample each pixel at an offset of (`x`, `y`). This equals a bicubic warp, at a quarter of the cost."""
    kernel_x, kernel_y = _create_cubic_kernel(float(x)), _create_cubic_kernel(float(y))
    return cv2.sepFilter2D(image, -1, kernel_x, kernel_y, borderType=cv2.BORDER_REPLICATE)


def compute_optical_flow(previous_image: np.ndarray, next_image: np.ndarray) -> np.ndarray:
    """Two uint8 [H, W] -> float32 [H, W, 2] of x and y displacement in pixels."""
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(0)  # the presets stop at a quarter of the resolution, where distant people vanish
    return solver.calc(previous_image, next_image, None)  # type: ignore[call-overload]


def create_motion_interpolator(first_image: np.ndarray, second_image: np.ndarray) -> Callable[[float], np.ndarray]:
    """Return a function that blends along the optical flow. A plain blend of distant frames shows objects twice."""
    if min(first_image.shape[:2]) < MIN_FLOW_SIZE:
        return partial(blend_images, first_image, second_image)
    grays = [np.ascontiguousarray(convert_to_gray(image)) for image in (first_image, second_image)]
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    forward, backward = (solver.calc(*pair, None) for pair in (grays, grays[::-1]))  # type: ignore[call-overload]
    grid = np.stack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in grays[0].shape[::-1])), axis=2)

    def interpolate(second_weight: float) -> np.ndarray:
        flow = (1 - second_weight) * forward - second_weight * backward
        first, second = (
            cv2.remap(image, grid + offset * flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for image, offset in ((first_image, -second_weight), (second_image, 1 - second_weight))
        )
        return blend_images(first, second, second_weight)

    return interpolate
