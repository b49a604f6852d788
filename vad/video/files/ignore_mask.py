"""The mask of regions to ignore. A wrong mask is a silent blind spot, so an ambiguous image is refused."""

from pathlib import Path

import numpy as np

from vad.core.errors import UsageError
from vad.video.files.images import read_image
from vad.video.processing.image_ops import resize_mask
from vad.video.processing.sampling_spec import SamplingSpec

REMEDY = "paint the regions to ignore white on a black or transparent image"
MAX_LOG_ASPECT_ERROR = 0.2
# Antialiased edges and JPEG artifacts lie outside the few flat levels of a painted mask. So does most of a photograph.
MAX_LEVEL_COUNT = 4
LEVEL_TOLERANCE = 3
MAX_TEXTURED_FRACTION = 0.1


def _is_photograph(values: np.ndarray) -> bool:
    counts = np.bincount((values * (255 / max(float(values.max()), 1e-9))).astype(int).ravel(), minlength=256)
    for _ in range(MAX_LEVEL_COUNT):
        level = int(counts.argmax())
        counts[max(0, level - LEVEL_TOLERANCE) : level + LEVEL_TOLERANCE + 1] = 0
    return bool(counts.sum() > MAX_TEXTURED_FRACTION * values.size)


def read_ignore_mask(path: Path, sampling_spec: SamplingSpec) -> np.ndarray:
    """Return bool [H, W] at the spec's size: True where the image is opaque, and white or colored."""
    image = read_image(path, keep_alpha=True) if path.is_file() else None
    if image is None:
        raise UsageError(f"the ignore mask {path} {'is not an image' if path.exists() else 'does not exist'}")
    mask_ratio = image.shape[1] / image.shape[0]
    frame_ratio = sampling_spec.width / sampling_spec.height
    if abs(np.log(mask_ratio / frame_ratio)) > MAX_LOG_ASPECT_ERROR:
        raise UsageError(
            f"the ignore mask {path} has aspect ratio {mask_ratio:.2f}; expected {frame_ratio:.2f}. "
            "Resize it to the video resolution"
        )
    channels = np.atleast_3d(image)
    values = channels[..., :3].max(axis=2).clip(0)
    if channels.shape[2] == 4:
        values = values * (channels[..., 3] > channels[..., 3].max() / 2)
    if _is_photograph(values):
        raise UsageError(f"the ignore mask {path} shows a photograph, so its painted regions are unclear; {REMEDY}")
    binary_mask = values > values.max() / 2
    if binary_mask.all() or not binary_mask.any():
        raise UsageError(f"the ignore mask {path} marks {'everything' if binary_mask.all() else 'nothing'}; {REMEDY}")
    return resize_mask(binary_mask, (sampling_spec.height, sampling_spec.width))
