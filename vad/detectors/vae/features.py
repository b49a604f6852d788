"""The VAE's input: a stack of three frames (Xu et al., equations 1 and 2), or the velocity in them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vad.detectors.common.filters import apply_gaussian_filter
from vad.detectors.vae.declaration import TrainingSettings

WINDOW_SIGMA_PX = 1.4
CHANGE_FLOOR = 0.012  # of the intensity range; a pixel that changes less has little weight
CHANGE_CONTRAST_RATIO = 0.4  # limits the weight of a pixel that changes with no gradient
VELOCITY_RIDGE = 0.015  # makes the velocity zero where few pixels change


def _differentiate(images: Tensor) -> Tensor:
    """`torch.gradient` along the last axis, which cannot be traced for any batch size."""
    first, last = images[..., 1:2] - images[..., :1], images[..., -1:] - images[..., -2:-1]
    return torch.cat([first, (images[..., 2:] - images[..., :-2]) / 2, last], dim=-1)


def estimate_velocity(frames: Tensor, contrast_floor: float) -> Tensor:
    """[N, T, C, H, W] -> x and y in pixels per timestep [N, 2, H, W], by weighted least squares (Lucas and Kanade)."""
    padded = F.pad(frames.flatten(1, 2), (0, 1, 0, 1), mode="replicate")
    earlier, later = padded[:, : -frames.shape[2]], padded[:, frames.shape[2] :]
    middle = (earlier + later) / 2
    change = F.avg_pool2d(later - earlier, 2, 1)
    gradient_x = F.avg_pool2d(middle[..., 1:] - middle[..., :-1], (2, 1), 1)
    gradient_y = F.avg_pool2d(middle[..., 1:, :] - middle[..., :-1, :], (1, 2), 1)
    # Each changing pixel counts alike, whatever its contrast.
    squared_change = change.square()
    contrast = gradient_x.square() + gradient_y.square() + CHANGE_CONTRAST_RATIO * squared_change + contrast_floor**2
    weight = squared_change / (squared_change + CHANGE_FLOOR**2) / contrast.clamp(min=1e-8)
    weighted_x, weighted_y = weight * gradient_x, weight * gradient_y
    products = [
        weighted_x * gradient_x,
        weighted_y * gradient_y,
        weighted_x * gradient_y,
        weighted_x * change,
        weighted_y * change,
    ]
    moments = torch.stack([product.mean(dim=1) for product in products], dim=1)
    xx, yy, xy, xt, yt = apply_gaussian_filter(moments, WINDOW_SIGMA_PX).unbind(dim=1)
    xx, yy = xx + VELOCITY_RIDGE, yy + VELOCITY_RIDGE
    return torch.stack([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / (xx * yy - xy * xy)[:, None]


def create_frame_stack(windows: Tensor, settings: TrainingSettings) -> Tensor:
    """uint8 [N, 2 temporal_radius + 1, H, W], with or without a last axis of colors -> [N, C, H, W]."""
    frames = (windows[:, :, None] if windows.ndim == 4 else windows.movedim(-1, 2)).float() / 255
    radius = settings.temporal_radius
    previous_frame = frames[:, :radius].mean(dim=1)
    current_frame = frames[:, radius]
    next_frame = frames[:, -radius:].mean(dim=1)
    if settings.velocity:
        frames = torch.stack([previous_frame, current_frame, next_frame], dim=1)
        return estimate_velocity(frames, settings.contrast_floor)
    if not settings.rotate_frames:
        return torch.cat([previous_frame, current_frame, next_frame], dim=1)
    appearance = ((previous_frame + current_frame + next_frame) / 3 - 0.5) * 3**0.5
    first_difference = (next_frame - previous_frame) / 2**0.5
    second_difference = (previous_frame - 2 * current_frame + next_frame) / 6**0.5
    if settings.contrast_floor:
        # The temporal difference over the spatial gradient is the normal flow, which does not depend on contrast.
        gradient_y, gradient_x = _differentiate(current_frame.mT).mT, _differentiate(current_frame)
        contrast = F.avg_pool2d(gradient_x.square() + gradient_y.square(), 3, 1, 1) + settings.contrast_floor**2
        gain = 0.2 * contrast.rsqrt()
        first_difference = first_difference * gain
        second_difference = second_difference * gain
    return torch.cat([appearance, first_difference, second_difference], dim=1)
