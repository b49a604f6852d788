"""Which thumbnail pixels differ from the recent background."""

import numpy as np

from vad.detectors.maps.records import Record
from vad.video.processing.backgrounds import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH
from vad.video.processing.illumination import INTENSITY_OFFSET

MIN_LOG_RATIO = 0.18
ADAPTATION_PER_S = 0.03  # in log intensity


class ForegroundModel:
    """The background is an approximate running median."""

    def __init__(self, period_s: float) -> None:
        self._max_step = ADAPTATION_PER_S * period_s
        self._background: np.ndarray | None = None

    def update(self, record: Record, protected_mask: np.ndarray | None) -> np.ndarray:
        """Return the foreground mask. The background does not adapt under `protected_mask`."""
        if not record.thumbnail.size:
            return np.zeros((THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH), bool)
        image = np.log(record.thumbnail * np.float32(record.info.brightness_gain) + INTENSITY_OFFSET)
        self._background = image if self._background is None else self._background
        difference = image - self._background
        step = np.minimum(np.maximum(difference, -self._max_step), self._max_step)
        self._background = self._background + (step if protected_mask is None else step * ~protected_mask)
        return np.abs(difference) > MIN_LOG_RATIO
