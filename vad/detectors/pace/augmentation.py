"""Image operations on batches of training crops [N, T, P, P], on the scale from 0 to 255."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vad.detectors.pace.declaration import CELL_PX, TEMPORAL_RADIUS

CROP_PX = 48
CROP_CELLS = CROP_PX // CELL_PX


def sample_uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def sample_normal(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def broadcast_axes(coordinates: Tensor) -> tuple[Tensor, Tensor]:
    """[..., 2, P] of x and y values -> two tensors that broadcast to [..., P, P]."""
    return coordinates[..., 0, None, :], coordinates[..., 1, :, None]


def apply_box_filter(padded: Tensor) -> Tensor:
    """A 3x3 mean. On a CPU it is several times faster than `avg_pool2d`."""
    row_sums = (padded[..., :-2] + padded[..., 1:-1]).add_(padded[..., 2:])
    return (row_sums[..., :-2, :] + row_sums[..., 1:-1, :]).add_(row_sums[..., 2:, :]).div_(9)


def paste_foreground(
    frames: Tensor, foreground: Tensor, alpha: Tensor, shifts: Tensor, scale: Tensor | float = 1
) -> Tensor:
    """Scale `foreground`, translate it by `shifts` [N, T, 2] and composite it. Return each cell's coverage."""
    pixel_indices = torch.arange(CROP_PX, device=frames.device).float()
    coordinates = (pixel_indices - shifts[..., None]) / scale * (2 / (CROP_PX - 1)) - 1
    grid = torch.stack(torch.broadcast_tensors(*broadcast_axes(coordinates.flatten(0, 1))), dim=1).movedim(1, -1)
    layers = torch.stack([foreground * alpha, alpha], dim=2).expand(-1, frames.shape[1], -1, -1, -1)
    warped = F.grid_sample(layers.flatten(0, 1), grid, align_corners=True)
    premultiplied, coverage = warped.unflatten(0, frames.shape[:2]).unbind(2)
    frames.mul_(1 - coverage).add_(premultiplied)
    return F.avg_pool2d(coverage[:, TEMPORAL_RADIUS], CELL_PX)


def add_compression_artifacts(frames: Tensor, generator: torch.Generator) -> None:
    """Add blur and block noise. Without them, the network would recognize a scaled paste by its blur alone."""
    count, length = frames.shape[:2]
    blurred = apply_box_filter(F.pad(frames, [1] * 4, mode="replicate"))
    blur, noise = sample_uniform((2, count, 1, 1, 1), generator)
    frames.lerp_(blurred, (blur + 0.15 * sample_normal((count, length, 1, 1), generator)).clamp(0, 1))
    frames += F.interpolate(3 * noise * sample_normal((count, length, CROP_CELLS, CROP_CELLS), generator), CROP_PX)


def jitter_intensity(frames: Tensor, generator: torch.Generator) -> None:
    contrast, brightness = sample_normal((2, len(frames), 1, 1, 1), generator)
    frames.sub_(128).mul_((0.25 * contrast).exp()).add_(128).add_(15 * brightness)
