"""Image filters on tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

GAUSSIAN_RADIUS_SIGMAS = 2.5


def apply_gaussian_filter(images: Tensor, sigma_px: float) -> Tensor:
    """Blur each channel of [N, C, H, W], with zero padding."""
    radius, channel_count = round(GAUSSIAN_RADIUS_SIGMAS * sigma_px), images.shape[1]
    kernel = torch.exp(-(torch.arange(-radius, radius + 1, device=images.device) ** 2) / (2 * sigma_px**2))
    kernels = (kernel / kernel.sum()).expand(channel_count, 1, 1, -1)
    rows = F.conv2d(images, kernels, padding=(0, radius), groups=channel_count)
    return F.conv2d(rows, kernels.mT, padding=(radius, 0), groups=channel_count)
