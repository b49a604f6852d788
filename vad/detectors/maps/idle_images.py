"""Stabilizing a stream, and passing over its idle images after a cheap check."""

import math

import cv2
import numpy as np

from vad.detectors.maps.snapshots import encode_snapshot
from vad.video.processing.image_ops import halve_image
from vad.video.processing.resampling import Timestep
from vad.video.processing.stabilization import StabilizedImage, Stabilizer

# In each block of 4x4 pixels, in gray levels after the correction of brightness. `pace` takes up to 4 for no motion.
MAX_IDLE_CHANGE = 3.9
# Every nth timestep is processed in full. What follows it depends on nothing earlier, so a clip can be split there.
REFRESH_STEPS = 32


class StreamStabilizer:
    """With `skips_idle_images`, an image that differs by noise alone gets the result of the last one that differed."""

    def __init__(self, stabilizer: Stabilizer, skips_idle_images: bool) -> None:
        self._stabilizer = stabilizer
        self._skips_idle_images = skips_idle_images
        self._result: StabilizedImage | None = None
        self._image = self._reduced_image = np.empty(0)  # that `_result` was computed from
        self._snapshot: np.ndarray | None = None

    def _reduce_image(self, image: np.ndarray) -> np.ndarray:
        """Return the image at about the detector's resolution, so that it has as much noise."""
        for _ in range(round(math.log2(image.shape[1] / self._stabilizer.size[0]))):
            image = halve_image(image)
        return image

    def _is_idle(self, reduced_image: np.ndarray, gain: float) -> bool:
        block_changes = halve_image(halve_image(cv2.absdiff(self._reduced_image, reduced_image)))
        return cv2.norm(block_changes, cv2.NORM_INF) * max(gain, 1) < MAX_IDLE_CHANGE

    def stabilize(self, timestep: Timestep) -> StabilizedImage:
        if self._skips_idle_images:
            reduced_image = self._reduce_image(timestep.image)
            is_refresh_due = timestep.follows_gap or timestep.step_index % REFRESH_STEPS == 0
            if self._result and not is_refresh_due and self._is_idle(reduced_image, self._result.gain):
                return self._result
            self._reduced_image = reduced_image
        self._result, self._image, self._snapshot = self._stabilizer.stabilize(timestep.image), timestep.image, None
        return self._result

    def encode_snapshot(self, result: StabilizedImage) -> np.ndarray:
        """`result` is the latest one."""
        if self._snapshot is None:
            self._snapshot = encode_snapshot(self._image, result)
        return self._snapshot
