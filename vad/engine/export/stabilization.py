"""The tensor form of `Stabilizer`. Each of its branches becomes a selection, so that a batch takes one path."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vad.engine.export.image_ops import convert_to_gray, round_half_up, tabulate_filter, translate_images
from vad.video.processing import backgrounds, stabilization
from vad.video.processing.backgrounds import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, TILE_PX
from vad.video.processing.stabilization import MIN_MATCHING_FRACTION, Stabilizer


class _Matches(NamedTuple):
    background_indices: Tensor
    gains: Tensor
    fractions: Tensor


def _select_rows(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.where(condition.reshape(-1, *[1] * (first.ndim - 1)), first, second)


def _select_matches(condition: Tensor, first: _Matches, second: _Matches) -> _Matches:
    return _Matches(*(torch.where(condition, *pair) for pair in zip(first, second, strict=True)))


def _find_rank(images: Tensor, rank: int) -> Tensor:
    return images.flatten(1).topk(rank + 1, largest=False).values[:, -1]


def _gather_rows(arrays: object, indices: Tensor) -> Tensor:
    return torch.tensor(np.array(arrays, np.float32))[indices]


class BatchStabilizer:
    def __init__(self, stabilizer: Stabilizer) -> None:
        self._stabilizer = stabilizer
        self._matcher = stabilizer.matcher
        width, height = stabilizer.size.astype(int).tolist()
        self._blur = tabulate_filter(stabilization.apply_gaussian, height, width)
        self._average_locally = tabulate_filter(stabilization.compute_local_mean, height, width)
        self._shrink = tabulate_filter(backgrounds.resize_to_thumbnail, height, width)
        self._low_pass = tabulate_filter(backgrounds.apply_low_pass, THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH)
        self._scaled_backgrounds = [
            np.moveaxis(scaled, -1, 0) if scaled.ndim == 3 else scaled
            for background, gain in zip(stabilizer.backgrounds, stabilizer.background_gains, strict=True)
            for scaled in [cv2.convertScaleAbs(background, alpha=gain)]
        ]

    def _match_thumbnails(self, thumbnails: Tensor) -> _Matches:
        matcher = self._matcher
        rows = (thumbnails - self._low_pass(thumbnails)).unflatten(1, (-1, TILE_PX)).unflatten(3, (-1, TILE_PX))
        tiles = rows.transpose(2, 3).flatten(3).flatten(1, 2)
        descriptors = tiles / (tiles.square().sum(dim=2, keepdim=True).sqrt() + 1e-3)
        correlations = (descriptors[:, None] * torch.tensor(matcher.descriptors)).sum(dim=3)
        is_textured = torch.tensor(matcher.is_textured).float()
        matching_counts = ((correlations > backgrounds.MIN_TILE_CORRELATION) * is_textured).sum(dim=2)
        fractions = (matching_counts + 1) / (is_textured.sum(dim=1) + 1)
        brightness_ratios = torch.tensor(matcher.brightness) / thumbnails.mean(dim=(1, 2))[:, None]
        indices = (fractions - brightness_ratios.log().abs()).argmax(dim=1)
        gains = _find_rank(
            _gather_rows(matcher.thumbnails, indices) / thumbnails, THUMBNAIL_WIDTH * THUMBNAIL_HEIGHT // 2
        )
        return _Matches(indices, gains, fractions.gather(1, indices[:, None])[:, 0])

    def _search_shifts(self, thumbnails: Tensor, indices: Tensor) -> Tensor:
        radius_x, radius_y = backgrounds.SEARCH_RADIUS_PX
        high_pass = thumbnails - self._low_pass(thumbnails)
        edges = high_pass / (high_pass.abs() + backgrounds.EDGE_SATURATION * thumbnails.mean(dim=(1, 2), keepdim=True))
        correlations = F.conv2d(
            edges[:, None], torch.tensor(self._matcher.edges)[:, None], padding=(radius_y, radius_x)
        )
        correlations = correlations / torch.tensor(backgrounds.SHIFT_PENALTIES)
        peaks = correlations.flatten(2).argmax(dim=2).gather(1, indices[:, None])[:, 0]
        return torch.stack(
            [peaks % (2 * radius_x + 1) - radius_x, peaks // (2 * radius_x + 1) - radius_y], dim=1
        ).float()

    def _refine_shifts(self, images: Tensor, gains: Tensor, indices: Tensor, shifts: Tensor) -> Tensor:
        keypoints, intensities, gradients, residual_scales = (
            _gather_rows([getattr(estimator, name) for estimator in self._stabilizer.estimators], indices)
            for name in ("keypoints", "intensities", "gradients", "residual_scale")
        )
        is_active = torch.ones_like(shifts[:, :1])
        for _ in range(stabilization.MAX_ITERATION_COUNT):
            grid = (keypoints + shifts[:, None, None]) * 2 / (torch.tensor(self._stabilizer.size) - 1) - 1
            samples = F.grid_sample(images[:, None], grid, padding_mode="border", align_corners=True)
            residuals = intensities - gains[:, None] * samples[:, 0, 0]
            weighted_gradients = gradients / (1 + (residuals / residual_scales[:, None]).square())[:, None]
            hessians = weighted_gradients @ gradients.mT + torch.tensor(stabilization.DAMPING).float()
            xx, xy, _, yy = hessians.flatten(1).unbind(1)
            x, y = (weighted_gradients * residuals[:, None]).sum(dim=2).unbind(1)
            updates = torch.stack([yy * x - xy * y, xx * y - xy * x], dim=1) / (xx * yy - xy * xy)[:, None]
            shifts = shifts + is_active * updates
            is_active = is_active * (updates.abs().amax(dim=1, keepdim=True) >= stabilization.CONVERGENCE_PX)
        low, high = stabilization.SHIFT_RAMP_PX
        return shifts * ((shifts.square().sum(dim=1, keepdim=True).sqrt() - low) / (high - low)).clamp(0, 1)

    def _register_images(self, blurred: Tensor, thumbnails: Tensor) -> tuple[_Matches, Tensor]:
        limits, matches = self._stabilizer.limits, self._match_thumbnails(thumbnails)
        shifts = torch.zeros_like(blurred[:, 0, :2])
        if limits.max_shift:
            coarse_shifts = self._search_shifts(thumbnails, matches.background_indices)
            shifted = self._match_thumbnails(translate_images(thumbnails, coarse_shifts))
            is_better = shifted.fractions > matches.fractions + stabilization.MIN_SHIFT_GAIN
            is_better &= matches.fractions < stabilization.MAX_SEARCHED_FRACTION
            matches = _select_matches(is_better, shifted, matches)
            shifts = _select_rows(is_better, coarse_shifts * torch.tensor(self._stabilizer.thumbnail_scale), shifts)
        gains = matches.gains
        if limits.allows_uneven_light:
            blurred = stabilization.divide_by_local_mean(blurred, self._average_locally(blurred))
            gains = torch.ones_like(gains)
        return matches, self._refine_shifts(blurred, gains, matches.background_indices, shifts)

    def _fill_borders(self, images: Tensor, shifts: Tensor, indices: Tensor) -> Tensor:
        x, y = (offset.long().reshape(-1, *[1] * (images.ndim - 1)) for offset in shifts.unbind(1))
        height, width = images.shape[-2:]
        columns, rows = torch.arange(width) + x, torch.arange(height)[:, None] + y
        is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        return torch.where(is_inside, images, _gather_rows(self._scaled_backgrounds, indices))

    def stabilize(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the images, corrected where they match a background, and whether each one does."""
        stabilizer, limits = self._stabilizer, self._stabilizer.limits
        blurred = round_half_up(self._blur(convert_to_gray(images)))
        thumbnails = self._shrink(blurred) + 1
        (indices, gains, fractions), shifts = self._register_images(blurred, thumbnails)
        is_correctable = (gains >= 1 / limits.max_gain) & (gains <= limits.max_gain)
        if limits.max_shift:
            aligned = translate_images(thumbnails, shifts / torch.tensor(stabilizer.thumbnail_scale)).clamp(min=1)
            aligned_fractions = self._match_thumbnails(aligned).fractions
            is_aligned = aligned_fractions >= MIN_MATCHING_FRACTION
            thumbnails = _select_rows(is_aligned, aligned, thumbnails)
            fractions = torch.where(is_aligned, aligned_fractions, fractions)
            is_correctable &= (shifts / torch.tensor(stabilizer.size)).abs().amax(dim=1) <= limits.max_shift
        if limits.allows_uneven_light:
            ratios = _gather_rows(self._matcher.highlights, indices) / _find_rank(
                thumbnails, backgrounds.HIGHLIGHT_RANK
            )
            gains = gains.minimum((stabilization.HIGHLIGHT_HEADROOM * ratios).clamp(min=1))
        gains = (gains * _gather_rows(stabilizer.background_gains, indices)).reshape(-1, *[1] * (images.ndim - 1))
        corrected = (translate_images(images, shifts).round().clamp(0, 255) * gains).round().clamp(max=255)
        corrected = self._fill_borders(corrected, shifts, indices) if limits.max_shift else corrected
        matches_background = is_correctable & (fractions >= MIN_MATCHING_FRACTION)
        return _select_rows(matches_background, corrected, images), matches_background
