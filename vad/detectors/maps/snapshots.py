"""Occasional images at the extracted resolution, in which the monitor looks for stationary objects."""

import math

import cv2
import numpy as np

from vad.video.processing.image_ops import convert_to_gray, downscale_image, translate_image
from vad.video.processing.sampling_spec import SamplingSpec
from vad.video.processing.stabilization import StabilizedImage

SNAPSHOT_PERIOD_S = 2.0
MAX_SNAPSHOT_PIXELS = 240 * 180
JPEG_QUALITY = 85


def count_snapshot_steps(spec: SamplingSpec) -> int:
    """Return the number of timesteps from one snapshot to the next."""
    return max(1, round(SNAPSHOT_PERIOD_S / spec.period_s))


def _get_snapshot_size(width: int, height: int) -> tuple[int, int]:
    scale = min(1.0, math.sqrt(MAX_SNAPSHOT_PIXELS / (width * height)))
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize_to_snapshot(image: np.ndarray) -> np.ndarray:
    return downscale_image(convert_to_gray(image), *_get_snapshot_size(image.shape[1], image.shape[0]))


def encode_snapshot(image: np.ndarray, stabilized: StabilizedImage) -> np.ndarray:
    """Apply the stabilizer's correction to the extracted `image`. As a JPEG, an hour of these takes about 15 MB."""
    snapshot = resize_to_snapshot(image)
    if stabilized.offset.any():
        snapshot = translate_image(snapshot, *stabilized.offset * snapshot.shape[::-1])
    snapshot = cv2.convertScaleAbs(snapshot, alpha=stabilized.gain)
    return cv2.imencode(".jpg", snapshot, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]


def decode_snapshot(content: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.imdecode(content, cv2.IMREAD_GRAYSCALE))
