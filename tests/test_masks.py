"""Ignore masks and label masks, as image editors save them."""

import cv2
import numpy as np
import pytest

from vad import UsageError
from vad.datasets.ground_truth import open_masks
from vad.video.files.ignore_mask import read_ignore_mask
from vad.video.processing.sampling_spec import SamplingSpec

SPEC = SamplingSpec(192, 128, 0.1, 16, 0.04)
REGION = np.zeros((128, 192), np.uint8)
REGION[90:, 40:] = 1
MASK_IMAGES = {
    "white.png": 255 * REGION,
    "one.png": REGION,
    "16_bit.png": 257 * REGION.astype(np.uint16),
    "lossy.jpg": 255 * REGION,
    "blue.png": np.dstack([255 * REGION, 0 * REGION, 0 * REGION]),
    "transparent_white.png": np.dstack([np.full_like(REGION, 255)] * 3 + [255 * REGION]),
    "large.png": np.kron(255 * REGION, np.ones((4, 4), np.uint8)),
}


@pytest.mark.parametrize("name", MASK_IMAGES)
def test_ignore_mask_is_the_painted_region(name, tmp_path):
    cv2.imwrite(str(tmp_path / name), MASK_IMAGES[name])
    np.testing.assert_array_equal(read_ignore_mask(tmp_path / name, SPEC), REGION)


def test_mask_painted_on_a_snapshot_is_refused(normal_frames, tmp_path):
    cv2.imwrite(str(tmp_path / "mask.png"), np.maximum(normal_frames[0], 255 * REGION[..., None]))
    with pytest.raises(UsageError, match="photograph"):
        read_ignore_mask(tmp_path / "mask.png", SPEC)


@pytest.mark.parametrize(("value", "message"), [(0, "nothing"), (255, "everything")])
def test_uniform_mask_is_refused(value, message, tmp_path):
    cv2.imwrite(str(tmp_path / "mask.png"), np.full_like(REGION, value))
    with pytest.raises(UsageError, match=message):
        read_ignore_mask(tmp_path / "mask.png", SPEC)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_every_nonzero_label_value_counts(dtype, tmp_path):
    image = np.array([[0, 1, 2, 200]], dtype)
    cv2.imwrite(str(tmp_path / "1.png"), image)
    np.testing.assert_array_equal(next(iter(open_masks(tmp_path, "clip", 1)())), image > 0)
