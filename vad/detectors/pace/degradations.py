"""Families of random changes that are not in the scene: light, weather, the lens, the sensor and the codec.

Each changes crops [N, T, P, P], on the scale from 0 to 255, and leaves their training targets as they are.
"""

import math
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from vad.detectors.pace.augmentation import CROP_CELLS, CROP_PX, sample_normal, sample_uniform

PARTICLE_KERNEL_PX = 21


def _sample_scalars(frames: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` uniform values for each crop, which broadcast to it."""
    return sample_uniform((count, len(frames), 1, 1, 1), generator)


def _sample_field(frames: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Smooth noise that is independent in each frame."""
    return F.interpolate(sample_normal((*frames.shape[:2], side, side), generator), CROP_PX, mode="bilinear")


def _create_coordinates(frames: Tensor, side: int = CROP_PX) -> tuple[Tensor, Tensor, Tensor]:
    """Centered x, y and time."""
    pixels, times = (
        torch.arange(length, device=frames.device) - (length - 1) / 2 for length in (side, frames.shape[1])
    )
    return pixels, pixels[:, None], times[:, None, None]


def _blur_frames(frames: Tensor, sigma_px: Tensor) -> Tensor:
    x, y, _ = _create_coordinates(frames)
    kernel = (-(((x - y) / sigma_px) ** 2) / 2).softmax(dim=-1)
    return kernel @ frames @ kernel.mT


def add_light_band(frames: Tensor, generator: torch.Generator) -> Tensor:
    """A moving or flickering band of shade or light, such as that of a cloud or a beam. Glare adds to the image."""
    angle, offset, softness, speed, strength, flicker, width, glare = _sample_scalars(frames, 8, generator)
    x, y, time = _create_coordinates(frames)
    distance = x * (2 * math.pi * angle).cos() + y * (2 * math.pi * angle).sin() + CROP_PX * (offset - 0.5)
    band = ((6 + 50 * width**2 - (distance + 30 * speed**2 * time).abs()) / (0.8 + 10 * softness**2)).sigmoid()
    amplitude = 1.9 * strength - 0.9 + 0.3 * flicker**3 * sample_normal((*frames.shape[:2], 1, 1), generator)
    return torch.where(glare < 0.3, frames + 160 * strength * band, frames * (amplitude * band).exp())


def add_noise(frames: Tensor, generator: torch.Generator) -> Tensor:
    fine, coarse = _sample_scalars(frames, 2, generator)
    noise = 14 * fine * sample_normal(frames.shape, generator)
    return frames + noise + 12 * coarse**2 * _sample_field(frames, CROP_PX // 2, generator)


def add_haze(frames: Tensor, generator: torch.Generator) -> Tensor:
    """Defocus, and the loss of contrast in fog."""
    sigma, density = _sample_scalars(frames, 2, generator)
    return _blur_frames(frames, 0.5 + 1.8 * sigma).lerp(frames.new_full((), 170.0), 0.7 * density**2)


def add_particles(frames: Tensor, generator: torch.Generator) -> Tensor:
    """Streaks and dots, as of rain, snow or dust. They are new in each frame, or fall at a steady speed."""
    angle, length, width, density, strength, speed = _sample_scalars(frames, 6, generator)
    x, y, time = _create_coordinates(frames, PARTICLE_KERNEL_PX)
    sine, cosine = (2 * angle - 1).sin(), (2 * angle - 1).cos()
    along, across = (x * sine + y * cosine) / (0.7 + 9 * length), (x * cosine - y * sine) / (0.4 + 0.8 * width**2)
    kernel = (-(along**4) - across**2).exp()
    seeds = sample_uniform(frames.shape, generator)
    is_falling = speed < 0.3
    seeds = (torch.where(is_falling, seeds[:, :1], seeds) < 0.0005 + 0.012 * density**1.5).float()
    frequencies = torch.fft.fftfreq(CROP_PX, device=frames.device)
    phase = (frequencies[: CROP_PX // 2 + 1] * sine + frequencies[:, None] * cosine) * (2 + 30 * speed) * time
    spectrum = torch.fft.rfft2(seeds) * torch.fft.rfft2(kernel, (CROP_PX, CROP_PX)) * (-2j * math.pi * phase).exp()
    return frames + (170 * strength - 20) * torch.fft.irfft2(spectrum).clamp(0, 1.5)


def add_blobs(frames: Tensor, generator: torch.Generator) -> Tensor:
    """Unfocused things near the lens, such as insects and drops, which are somewhere else in each frame."""
    radius, softness, opacity, intensity = _sample_scalars(frames, 4, generator)
    center_x, center_y, visibility = sample_uniform((3, *frames.shape[:2], 1, 1), generator)
    x, y, _ = _create_coordinates(frames)
    radius = 2 + 20 * radius
    distance = torch.hypot(x + CROP_PX * (center_x - 0.5), y + CROP_PX * (center_y - 0.5))
    alpha = ((radius - distance) / (radius * (0.08 + 0.2 * softness))).sigmoid() * (0.5 + 0.5 * opacity)
    return frames.lerp(20 + 260 * intensity.sqrt(), alpha * (visibility < 0.45))


def add_sway(frames: Tensor, generator: torch.Generator) -> Tensor:
    """Small erratic displacements, as of foliage, water, hot air or shake that stabilization leaves."""
    local, overall = _sample_scalars(frames, 2, generator)
    displaced = frames
    for gradient in torch.gradient(frames, dim=(2, 3)):
        shake = sample_normal((*frames.shape[:2], 1, 1), generator)
        displaced = displaced + gradient * (
            0.6 * local**2 * _sample_field(frames, 7, generator) + 0.4 * overall * shake
        )
    return displaced


def add_codec_artifacts(frames: Tensor, generator: torch.Generator) -> Tensor:
    """Blocks that lose detail or are not updated, and a keyframe that replaces every block's error."""
    threshold, error, keyframe, sigma = _sample_scalars(frames, 4, generator)
    frames = frames.lerp(_blur_frames(frames, 0.5 + 2 * sigma), (0.5 + _sample_field(frames, 7, generator)).clamp(0, 1))
    decoded = list(frames.split(1, dim=1))
    for index in range(1, len(decoded)):
        change = F.avg_pool2d((decoded[index] - decoded[index - 1]).abs(), CROP_PX // CROP_CELLS)
        is_skipped = F.interpolate((change < 8 * threshold).float(), CROP_PX)
        decoded[index] = decoded[index].lerp(decoded[index - 1], is_skipped)
    is_before_keyframe = _create_coordinates(frames)[2] < frames.shape[1] * (keyframe - 0.5)
    block_error = _sample_field(frames[:, :1], CROP_PX // 3, generator)
    return torch.cat(decoded, dim=1) + 10 * error * block_error * is_before_keyframe


DEGRADATIONS = (add_sway, add_light_band, add_light_band, add_particles, add_blobs, add_noise, add_codec_artifacts)
FAMILY_PAIRS = [tuple(sorted(pair)) for pair in product(range(len(DEGRADATIONS)), repeat=2)]  # indices into them


def degrade_crops(frames: Tensor, fraction: float, family_pair: tuple[int, ...], generator: torch.Generator) -> None:
    """Apply haze, which is cheap and common, and two other families, each to its own random crops."""
    for degrade, part in ((add_haze, 0.2), *((DEGRADATIONS[index], 0.4) for index in family_pair)):
        crop_indices = sample_uniform((len(frames),), generator).argsort()[: round(len(frames) * fraction * part)]
        if len(crop_indices):
            frames[crop_indices] = degrade(frames[crop_indices], generator).clamp(0, 255)
