"""Spatiotemporal oriented energies from steerable third derivatives of a Gaussian (Derpanis and Wildes)."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vad.detectors.cdbn.settings import ENERGY_RADIUS

# Unit velocities along x and y. The y axis points down.
DIRECTIONS = {
    "static": (0, 0),
    "right": (1, 0),
    "down right": (1, 1),
    "down": (0, 1),
    "down left": (-1, 1),
    "left": (-1, 0),
    "up left": (-1, -1),
    "up": (0, -1),
    "up right": (1, -1),
}
BASIS_ORDERS = [(x, y, 3 - x - y) for x in range(4) for y in range(4 - x)]


def sample_gaussian_derivatives(sigma: float) -> np.ndarray:
    """[4, 7]: the derivatives of orders 0 to 3."""
    x = np.arange(-ENERGY_RADIUS, ENERGY_RADIUS + 1) / sigma
    gaussian = np.exp(-(x**2) / 2)
    gaussian /= gaussian.sum()
    second_derivative = (x**2 - 1) * gaussian
    second_derivative -= second_derivative.sum() * gaussian  # sampling leaves it a small DC response
    return np.stack([gaussian, -x * gaussian, second_derivative, (3 * x - x**3) * gaussian])


def compute_steering_weights(direction: np.ndarray) -> list[float]:
    """Return the weights of the ten basis filters for the third derivative along a unit vector."""
    return [
        6 / math.prod(map(math.factorial, orders)) * float(np.prod(direction ** np.array(orders)))
        for orders in BASIS_ORDERS
    ]


def compute_plane_directions(velocity: tuple[float, float]) -> list[np.ndarray]:
    """Return four unit vectors, 45 degrees apart, in the frequency plane of a texture that has this velocity."""
    normal = np.array([*velocity, 1.0]) / math.hypot(*velocity, 1.0)
    first_axis = np.cross(normal, [1.0, 0.0, 0.0])
    first_axis /= np.linalg.norm(first_axis)
    second_axis = np.cross(normal, first_axis)
    angles = [math.pi * index / 4 for index in range(4)]
    return [math.cos(angle) * first_axis + math.sin(angle) * second_axis for angle in angles]


class OrientedEnergy(nn.Module):
    temporal_kernels: Tensor
    spatial_kernels: Tensor
    steering_weights: Tensor

    def __init__(self, sigma_px: float, sum_px: int, tuned_speed: float) -> None:
        super().__init__()
        self.sum_px = sum_px | 1
        derivatives = sample_gaussian_derivatives(sigma_px)
        buffers = {
            "temporal_kernels": [derivatives[t] for _, _, t in BASIS_ORDERS],
            "spatial_kernels": [np.outer(derivatives[y], derivatives[x])[None] for x, y, _ in BASIS_ORDERS],
            "steering_weights": [
                compute_steering_weights(direction)
                for x, y in DIRECTIONS.values()
                for direction in compute_plane_directions((x * tuned_speed, y * tuned_speed))
            ],
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(np.array(values)).float(), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """[T + 6, H, W] -> [T, 9, H, W], in the order of DIRECTIONS."""
        padded = F.pad(frames, [ENERGY_RADIUS] * 4, mode="replicate")
        temporal_responses = padded.unfold(0, 2 * ENERGY_RADIUS + 1, 1) @ self.temporal_kernels.T
        basis_responses = F.conv2d(
            temporal_responses.permute(0, 3, 1, 2), self.spatial_kernels, groups=len(BASIS_ORDERS)
        )
        responses = F.conv2d(basis_responses, self.steering_weights[:, :, None, None])
        plane_sums = torch.eye(len(DIRECTIONS), device=frames.device).repeat_interleave(4, dim=1)
        energies = F.conv2d(responses.square_(), plane_sums[:, :, None, None])
        return F.avg_pool2d(energies, self.sum_px, 1, self.sum_px // 2, count_include_pad=False)
