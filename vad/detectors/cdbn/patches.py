"""Foreground patches and their three modalities (Huang et al., sections 3.2 to 3.4)."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vad.detectors.cdbn.energy import DIRECTIONS, OrientedEnergy
from vad.detectors.cdbn.settings import ENERGY_RADIUS, EnergySettings
from vad.detectors.common.filters import apply_gaussian_filter
from vad.detectors.common.frame_buffer import gather_crops

SPEED_LEVEL_COUNT = 3
ANY_FOREGROUND_THRESHOLD = -0.5  # between the background's speed and the foreground's
MAP_CELL_PX = 2
SILHOUETTE_CONTRAST = 0.08  # of the intensity range; a larger difference adds little
SPEED_SIGMA_PX = 1.4
STATIC_FLOOR = 0.2  # added to the static energy's fraction, which divides the opponent energies


class Patches(NamedTuple):
    """Windows of all scales, resized to one size P."""

    grid_indices: Tensor  # [N, 4]: the scale, and the frame, row and column on that scale's grid of windows
    visual: Tensor  # [N, depth, P, P]
    energy: Tensor  # [N, depth, P, P], or [N, 2 depth, P, P] with `velocity`
    speed: Tensor  # [N, P, P]; -1 where the motion maps are empty at any threshold
    direction: Tensor  # [N, P, P]: the index among the moving DIRECTIONS

    def create_motion_maps(self, speed_thresholds: Tensor) -> Tensor:
        """Binary [N, 11, P, P]: three one-hot speed channels, and eight for direction. Each level has a threshold."""
        speed, direction = self.speed[..., None], self.direction[..., None]
        is_above = speed > speed_thresholds
        speed_maps = is_above & (speed <= F.pad(speed_thresholds[1:], (0, 1), value=torch.inf))
        direction_maps = is_above[..., :1] & (direction == torch.arange(len(DIRECTIONS) - 1, device=speed.device))
        return torch.cat([speed_maps, direction_maps], dim=-1).float().permute(0, 3, 1, 2)

    def get_modality(self, modality: str, speed_thresholds: Tensor) -> Tensor:
        return self.create_motion_maps(speed_thresholds) if modality == "motion" else getattr(self, modality)


class MotionFields(NamedTuple):
    """What the nine energies say about each pixel: [T, H, W]."""

    principal: Tensor  # the largest moving energy, which defines the foreground
    energy: Tensor  # the modality, with a last axis of channels
    speed: Tensor
    direction: Tensor


class PatchExtractor(nn.Module):
    background: Tensor  # each location's median energies
    background_image: Tensor
    typical_energy: Tensor  # the total energy of a moving edge
    speed_thresholds: Tensor  # the lower bound of each speed level
    whitening: Tensor  # of each location's velocity
    unit_directions: Tensor

    def __init__(self, settings: EnergySettings, height: int, width: int) -> None:
        super().__init__()
        self.settings = settings
        self.oriented_energy = OrientedEnergy(settings.sigma_px, settings.sum_px, settings.tuned_speed)
        self.register_buffer("background", torch.zeros(len(DIRECTIONS), height, width))
        self.register_buffer("typical_energy", torch.ones(()))
        self.register_buffer("speed_thresholds", torch.zeros(SPEED_LEVEL_COUNT))
        if settings.silhouette:
            self.register_buffer("background_image", torch.zeros(height, width))
        if settings.velocity:
            self.register_buffer("whitening", torch.eye(2).repeat(height, width, 1, 1))
        directions = torch.tensor(list(DIRECTIONS.values())[1:]).float()
        self.register_buffer("unit_directions", F.normalize(directions), persistent=False)

    def fit_statistics(self, windows: Tensor) -> None:
        """Learn the background and the scale of the energy from a sample of normal video: uint8 [N, 7, H, W]."""
        if self.settings.silhouette:
            self.background_image.copy_(windows[:, ENERGY_RADIUS].median(dim=0).values / 255)
        energies = torch.cat([self.oriented_energy(frames.float() / 255) for frames in windows])
        self.background.copy_(energies.median(dim=0).values)
        totals = (energies - self.background).clamp(min=0).sum(dim=1).flatten()
        top_percentile = totals.topk(max(1, len(totals) // 100)).values
        self.typical_energy.copy_(top_percentile.median().clamp(min=1e-9))

    def fit_speed_thresholds(self, patches: Patches) -> None:
        settings = self.settings
        speeds = patches.speed.flatten() if settings.min_speed_quantile else patches.speed.amax(dim=(1, 2))
        fractions = np.array([0, *sorted(settings.speed_quantiles)])
        quantiles = settings.min_speed_quantile + (1 - settings.min_speed_quantile) * fractions
        self.speed_thresholds.copy_(torch.from_numpy(np.quantile(speeds.cpu().numpy(), quantiles)))
        if not settings.min_speed_quantile:
            self.speed_thresholds[0] = ANY_FOREGROUND_THRESHOLD

    def _normalize_energies(self, values: Tensor, energies: Tensor) -> Tensor:
        return values / (energies.sum(dim=1, keepdim=True) + self.settings.epsilon * self.typical_energy)

    def estimate_velocities(self, energies: Tensor) -> tuple[Tensor, Tensor]:
        """[T, 9, H, W] -> the velocity of each pixel, and that of its neighborhood, each [T, 2, H, W].

        Static texture excites opposite filters alike, so it cancels in their vector sum.
        """
        opponent = torch.einsum("tkhw,kc->tchw", energies[:, 1:], self.unit_directions)
        fractions = self._normalize_energies(torch.cat([opponent, energies[:, :1]], dim=1), energies)
        smoothed = apply_gaussian_filter(fractions, SPEED_SIGMA_PX)
        return fractions[:, :2] / (fractions[:, 2:] + STATIC_FLOOR), smoothed[:, :2] / (smoothed[:, 2:] + STATIC_FLOOR)

    def compute_motion_fields(self, frames: Tensor) -> MotionFields:
        """`frames` is uint8 [T + 6, H, W]."""
        settings = self.settings
        energies = self.oriented_energy(frames.float() / 255)
        foreground_energies = energies - self.background if settings.subtract_background else energies
        principal = foreground_energies[:, 1:].amax(dim=1).clamp(min=0)
        if settings.velocity:
            velocity, smoothed = (field.permute(0, 2, 3, 1) for field in self.estimate_velocities(energies))
            energy, whitened = (
                field[..., :1] * self.whitening[:, :, 0] + field[..., 1:] * self.whitening[:, :, 1]
                for field in (velocity, smoothed)
            )
            speed = whitened.square().sum(dim=-1).sqrt()
            return MotionFields(principal, energy, speed, (smoothed @ self.unit_directions.T).argmax(dim=-1))
        largest, direction = energies[:, 1:].max(dim=1)
        # Static texture also excites the moving filters; their excess over the static filter grows with speed.
        numerator = (largest - energies[:, 0]).clamp(min=0) if settings.opponent else largest
        speed = self._normalize_energies(numerator[:, None], energies)[:, 0] ** settings.power
        return MotionFields(principal, speed[..., None], speed, direction)

    def forward(self, frames: Tensor) -> Patches:
        """uint8 [T + 2 temporal_radius, H, W] -> the foreground patches of the middle T frames."""
        settings, depth = self.settings, self.settings.depth
        fields = self.compute_motion_fields(frames)
        volumes = fields.principal.unfold(0, depth, 1).mean(dim=-1)
        threshold = settings.foreground_ratio * volumes.mean(dim=(1, 2), keepdim=True)
        threshold = threshold.clamp(min=0.004 * self.typical_energy)  # an empty frame's noise is not foreground
        middle = slice(depth // 2, depth // 2 + volumes.shape[0])
        direction_and_mask = torch.stack([fields.direction[middle].float(), (volumes > threshold).float()], dim=-1)
        images = frames[ENERGY_RADIUS:-ENERGY_RADIUS].float() / 255
        if settings.silhouette:
            images = ((images - self.background_image).abs() / SILHOUETTE_CONTRAST).tanh()
        patches_by_scale = []
        for scale, window_px in enumerate(settings.windows_px):
            grid_indices = (F.avg_pool2d(volumes, window_px, window_px // 2) > threshold).nonzero()
            grid_indices = F.pad(grid_indices, (1, 0), value=scale)
            if torch.compiler.is_exporting():  # a traced batch cannot be empty, so it gets two patches of no scale
                grid_indices = torch.cat([grid_indices, torch.tensor([[-1, 0, 0, 0]] * 2)])
            crop = partial(self._crop_windows, grid_indices, window_px)
            direction, mask = crop(direction_and_mask, 1, "nearest-exact").unbind(dim=1)
            speed = crop(fields.speed[middle, ..., None], 1, "bilinear")[:, 0]
            if not settings.min_speed_quantile:  # the paper gives a patch's foreground its mean speed
                pixel_count = mask.sum(dim=(1, 2), keepdim=True).clamp(min=1)
                speed = ((speed * mask).sum(dim=(1, 2), keepdim=True) / pixel_count).where(mask > 0, -1)
            visual, energy = crop(images[..., None], depth, "bilinear"), crop(fields.energy, depth, "bilinear")
            patches_by_scale.append((grid_indices, visual, energy, speed, direction.byte()))
        return Patches(*map(torch.cat, zip(*patches_by_scale, strict=True)))

    def _crop_windows(self, grid_indices: Tensor, window_px: int, field: Tensor, depth: int, mode: str) -> Tensor:
        """[T, H, W, C] -> [N, depth C, P, P]"""
        _, times, rows, columns = grid_indices.T
        volume_times = times[:, None] + torch.arange(depth, device=field.device)
        crops = gather_crops(field, volume_times, rows, columns, window_px, window_px // 2).flatten(1, 2)
        return crops if window_px == self.settings.patch_px else F.interpolate(crops, self.settings.patch_px, mode=mode)

    def scatter_scores(self, grid_indices: Tensor, scores: Tensor, frame_count: int, overlap: str) -> Tensor:
        """Non-negative patch scores [N, K] -> maps [T, K, H/2, W/2]. Background windows score zero."""
        height, width = (side // MAP_CELL_PX for side in self.background.shape[1:])
        maps_by_scale = []
        for scale, window_px in enumerate(self.settings.windows_px):
            stride = window_px // 2 // MAP_CELL_PX
            # Patches of other scales go to a spare first frame, because selecting them cannot be exported.
            grid = scores.new_zeros(1 + frame_count, height // stride - 1, width // stride - 1, scores.shape[1])
            has_scale = grid_indices[:, 0] == scale
            _, times, rows, columns = grid_indices.T * has_scale
            grid[times + has_scale, rows, columns] = scores
            grid = grid[1:].permute(0, 3, 1, 2)
            # Windows overlap by half, so each block of half a window lies in up to four of them.
            if overlap == "max":
                blocks = F.max_pool2d(grid, 2, 1, 1)
            else:
                blocks = F.avg_pool2d(grid, 2, 1, 1, count_include_pad=False)
            cells = F.interpolate(blocks, scale_factor=float(stride))
            maps_by_scale.append(F.pad(cells, (0, width % stride, 0, height % stride), mode="replicate"))
        maps = torch.stack(maps_by_scale)
        return maps.amax(dim=0) if overlap == "max" else maps.mean(dim=0)
