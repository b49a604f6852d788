"""Training batches: crops of normal video, some with a pseudo-anomaly that is made from normal video."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from torch import Tensor

from vad.core.errors import UsageError
from vad.detectors.common.frame_buffer import FrameBuffer, gather_crops, sample_indices
from vad.detectors.pace.augmentation import (
    CROP_CELLS,
    CROP_PX,
    add_compression_artifacts,
    apply_box_filter,
    broadcast_axes,
    jitter_intensity,
    paste_foreground,
    sample_normal,
    sample_uniform,
)
from vad.detectors.pace.declaration import CELL_PX, TEMPORAL_RADIUS, TrainingSettings
from vad.detectors.pace.degradations import degrade_crops
from vad.video.processing.sampling_spec import SamplingSpec

MIN_SPEEDUP = 1.5
MAX_SPEEDUP = 3
MIN_PASTE_CONTRAST = 10  # a paste that changes its pixels by fewer gray levels is labelled normal
REVERSED_FRACTION = 0.07
EMPTY_SCENE_SHAPE_FRACTION = 0.5
MIN_FOREGROUND_CELL_COUNT = 50
MAX_FOREGROUND_CELL_COUNT = 200_000


class TrainingBatch(NamedTuple):
    frames: Tensor  # [N, 5, P, P], from 0 to 255
    foreground_cells: Tensor  # [N, 3]: the time index, row and column that each crop was sampled around
    top: Tensor  # [N], in cells
    left: Tensor
    motion_targets: Tensor  # [N, 4, p, p], as from `normalize_motion`
    speedup_targets: Tensor  # [N, p, p]: 1 where motion was accelerated
    appearance_targets: Tensor  # [N, p, p]: 1 on a scaled paste or a shape paste

    def select(self, indices: slice) -> "TrainingBatch":
        """Return views, so that writing to them changes this batch."""
        return TrainingBatch(*(tensor[indices] for tensor in self))


class PseudoAnomalySampler:
    def __init__(
        self,
        buffer: FrameBuffer,
        targets: np.ndarray,
        rms_speed: np.ndarray,
        spec: SamplingSpec,
        settings: TrainingSettings,
    ) -> None:
        """`targets` has one entry for each timestep of the buffer's sequences. A time index is an index into it."""
        device, stride = buffer.frames.device, buffer.frame_stride
        self.buffer = buffer
        self.object_px = spec.object_px
        self.typical_speed_px = spec.motion * spec.object_px
        self.settings = settings
        self.targets = torch.from_numpy(targets).to(device)
        self.rms_speed = torch.from_numpy(rms_speed).to(device)
        self.time_offsets = torch.arange(-TEMPORAL_RADIUS, TEMPORAL_RADIUS + 1, device=device)
        self.pixel_indices = torch.arange(CROP_PX, device=device).float()
        self.shape_aspect = torch.tensor([1.2, 1], device=device)
        self.object_radii = torch.tensor([0.45, 0.9], device=device)  # along x and y, in object heights
        self.backgrounds = torch.stack(
            [buffer.frames[indices.start : indices.stop : 5].median(dim=0).values for indices in buffer.index_ranges]
        )
        margin = MAX_SPEEDUP * TEMPORAL_RADIUS * stride
        timesteps = [
            (frame_index, sequence_index, indices.start + margin <= frame_index < indices.stop - margin)
            for sequence_index, indices in enumerate(buffer.index_ranges)
            for frame_index in indices[::stride]
        ]
        self.frame_indices, self.sequence_indices, has_margin = torch.tensor(timesteps, device=device).T
        self.valid_time_indices = has_margin.nonzero()[:, 0]

        motion_mask = targets[..., 3]
        is_valid = has_margin.bool().cpu().numpy()[:, None, None]
        if not is_valid.any():
            raise UsageError("the normal video is too short for pace: give at least one continuous clip of 10 seconds")
        cells = np.argwhere((motion_mask > 0.5) & is_valid)
        self.is_empty = len(cells) < MIN_FOREGROUND_CELL_COUNT
        if self.is_empty:
            self.targets.zero_()
            cells = np.random.default_rng(0).integers(0, motion_mask.shape, (MAX_FOREGROUND_CELL_COUNT, 3))
            cells = cells[is_valid[cells[:, 0], 0, 0]]
        cells = cells[:: 1 + len(cells) // MAX_FOREGROUND_CELL_COUNT]
        # Rarely occupied locations are oversampled; otherwise the network would learn only the main path.
        weights = (gaussian_filter(motion_mask.mean(axis=0), 2)[cells[:, 1], cells[:, 2]] + 0.01) ** -0.5
        self.foreground_cells = torch.from_numpy(cells).to(device)
        self.cumulative_probability = torch.from_numpy(np.cumsum(weights / weights.sum(), dtype=float)[:-1]).to(device)

    def sample_batch(self, family_pair: tuple[int, ...], generator: torch.Generator) -> TrainingBatch:
        settings, stride, count = self.settings, self.buffer.frame_stride, self.settings.batch_size
        shape_slice = slice(round(count * (EMPTY_SCENE_SHAPE_FRACTION if self.is_empty else settings.shape_pastes)))
        object_crop_count = 0 if self.is_empty else count  # an empty scene has no object to cut out or speed up
        translated_count = round(object_crop_count * settings.translated_pastes)
        translated_slice = slice(shape_slice.stop, shape_slice.stop + translated_count)
        scaled_slice = slice(
            translated_slice.stop, translated_slice.stop + round(object_crop_count * settings.scaled_pastes)
        )
        speedup_count = round(object_crop_count * settings.temporal_speedup)

        cells = self._sample_foreground_cells(count, generator)
        time_indices, rows, columns = cells.T.clone()
        top, left = self.buffer.sample_corners(rows, columns, CROP_PX, generator)
        # A translated paste goes to the same location at another time.
        random_indices = sample_indices(len(self.valid_time_indices), translated_count, generator)
        time_indices[translated_slice] = self.valid_time_indices[random_indices]
        strides = torch.full_like(time_indices, stride)
        min_stride = math.ceil(MIN_SPEEDUP * stride)
        stride_offsets = sample_indices(MAX_SPEEDUP * stride - min_stride + 1, speedup_count, generator)
        strides[count - speedup_count :] = min_stride + stride_offsets

        frames = self._gather_frames(time_indices, strides[:, None] * self.time_offsets, top, left)
        motion = gather_crops(self.targets, time_indices[:, None], top, left, CROP_CELLS)[:, 0]
        motion[:, :3] *= (strides / stride)[:, None, None, None]
        speedup = ((strides > stride)[:, None, None] & (motion[:, 3] > 0.2)).float()
        batch = TrainingBatch(frames, cells, top, left, motion, speedup, torch.zeros_like(speedup))
        for paste, indices in (
            (self._paste_shapes, shape_slice),
            (self._paste_translated_objects, translated_slice),
            (self._paste_scaled_objects, scaled_slice),
        ):
            if len(frames[indices]):
                paste(batch.select(indices), generator)
        # Without reversed crops, the network would infer the direction from the location, and never see a wrong one.
        reversed_slice = slice(scaled_slice.stop, min(scaled_slice.stop + round(count * REVERSED_FRACTION), count))
        frames[reversed_slice] = frames[reversed_slice].flip(1)
        motion[reversed_slice, 1:3] *= -1
        add_compression_artifacts(frames[::4], generator)
        jitter_intensity(frames, generator)
        degrade_crops(frames.clamp_(0, 255), settings.degraded_fraction, family_pair, generator)
        return batch

    def _sample_foreground_cells(self, count: int, generator: torch.Generator) -> Tensor:
        indices = torch.searchsorted(self.cumulative_probability, sample_uniform((count,), generator).double())
        return self.foreground_cells[indices]

    def _gather_frames(self, time_indices: Tensor, frame_offsets: Tensor | int, top: Tensor, left: Tensor) -> Tensor:
        frame_indices = self.frame_indices[time_indices, None] + frame_offsets
        return gather_crops(self.buffer.frames, frame_indices, top, left, CROP_PX, CELL_PX).float()

    def _get_velocities(self, batch: TrainingBatch) -> Tensor:
        """[N, 2], in pixels per timestep."""
        time_indices, rows, columns = batch.foreground_cells.T
        return self.targets[time_indices, rows, columns, 1:3] * self.rms_speed[rows, columns, None]

    def _paste_shapes(self, batch: TrainingBatch, generator: torch.Generator) -> None:
        """Paste rigid ellipses and boxes with texture from elsewhere in the scene, at typical or much higher speed."""
        frames, count = batch.frames, len(batch.frames)
        per_crop = (count, 1, 1, 1)
        time_indices, rows, columns = self._sample_foreground_cells(count, generator).T
        texture = self._gather_frames(time_indices, 0, *self.buffer.sample_corners(rows, columns, CROP_PX, generator))
        texture = (texture - texture.mean(dim=(2, 3), keepdim=True)) * (0.2 + 1.3 * sample_uniform(per_crop, generator))
        texture += frames.mean(dim=(1, 2, 3), keepdim=True) + 50 * sample_normal(per_crop, generator)

        radii = (0.2 + 0.45 * sample_uniform((count, 1, 2), generator)) * self.shape_aspect * self.object_px
        x, y = broadcast_axes(((self.pixel_indices - CROP_PX / 2) / radii[..., None]).abs())
        squareness, roughness = sample_uniform((2, *per_crop), generator)
        distance = torch.hypot(x, y).lerp(torch.maximum(x, y), squareness)
        contour_noise = F.interpolate(sample_normal((count, 1, 9, 9), generator), CROP_PX, mode="bilinear")
        alpha = (8 * (1 - distance + 0.4 * roughness * contour_noise)).clamp(0, 1)

        speed_factor = (0.7 + 0.6 * sample_uniform((count, 1), generator)) * sample_normal((count, 1), generator).sign()
        speed_factor *= (3 * sample_uniform((count, 1), generator) - 1.5).clamp(min=0).exp()
        center_shift = (sample_uniform((count, 1, 2), generator) - 0.5) * CROP_PX / 2
        velocities = self._get_velocities(batch) * speed_factor
        if self.is_empty:
            velocities = self.typical_speed_px * speed_factor * sample_normal((count, 2), generator)
        shifts = center_shift + velocities[:, None] * self.time_offsets[:, None]
        # Codecs leave faint trails behind moving objects, so some pastes are faint and are labelled normal.
        alpha *= torch.where(sample_uniform(per_crop, generator) < 0.35, 0.15, 1)
        original_frame = frames[:, TEMPORAL_RADIUS].clone()
        coverage = paste_foreground(frames, texture.clamp(0, 255), alpha, shifts)
        area = (coverage > 0.05).float().mean(dim=(1, 2)) + 1e-6
        contrast = (frames[:, TEMPORAL_RADIUS] - original_frame).abs().mean(dim=(1, 2)) / area
        coverage *= (contrast / MIN_PASTE_CONTRAST - 1).clamp(0, 1)[:, None, None]
        if self.is_empty:  # the shapes stand in for objects, so that the network learns what motion is
            directions = F.normalize(velocities)
            targets = torch.cat([torch.ones_like(speed_factor), directions, torch.ones_like(speed_factor)], dim=1)
            batch.motion_targets[:] = targets[..., None, None] * coverage[:, None]
        else:
            batch.appearance_targets[:] = coverage

    def _segment_objects(self, batch: TrainingBatch, time_offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each foreground object at `time_offsets` [N, 5]: its images, its alpha and its centers [N, 5, 2]."""
        time_indices, rows, columns = batch.foreground_cells.T
        images = self._gather_frames(time_indices, time_offsets * self.buffer.frame_stride, batch.top, batch.left)
        sequence_indices = self.sequence_indices[time_indices, None]
        background = gather_crops(self.backgrounds, sequence_indices, batch.top, batch.left, CROP_PX, CELL_PX).float()
        centers = (torch.stack([columns - batch.left, rows - batch.top], dim=1)[:, None] + 0.5) * CELL_PX
        centers = centers + self._get_velocities(batch)[:, None] * time_offsets[..., None]
        radii = self.object_radii * self.object_px
        x_squared, y_squared = broadcast_axes(((self.pixel_indices - centers[..., None]) / radii[:, None]).square())
        ellipse_mask = (x_squared + y_squared).neg_().add_(1).mul_(4).clamp_(0, 1)
        difference = apply_box_filter(F.pad((images - background).abs_(), [1] * 4))
        return images, difference.sub_(6).div_(10).clamp_(0, 1).mul_(ellipse_mask), centers

    def _paste_translated_objects(self, batch: TrainingBatch, generator: torch.Generator) -> None:
        """Translate an object along its own direction, too fast, and usually with a frozen pose, as if on wheels.

        Some pastes keep their true speed and are labelled normal, so that paste artifacts do not predict the label.
        """
        label_sample, speed_sample, pose_sample = sample_uniform((3, len(batch.frames)), generator)
        is_accelerated = label_sample < 0.7
        speed_factor = torch.where(is_accelerated, 1.4 + (MAX_SPEEDUP - 1.4) * speed_sample**1.3, 1.0)
        pose_offsets = (~is_accelerated | (pose_sample > 0.6)).long()[:, None] * self.time_offsets
        images, alpha, _ = self._segment_objects(batch, pose_offsets)
        extra_steps = speed_factor[:, None] * self.time_offsets - pose_offsets
        shifts = self._get_velocities(batch)[:, None] * extra_steps[..., None]
        coverage = (2 * paste_foreground(batch.frames, images, alpha, shifts)).clamp(max=1)
        object_motion = F.pad(self.targets[*batch.foreground_cells.T, :3] * speed_factor[:, None], (0, 1), value=1.0)
        batch.motion_targets[:] = batch.motion_targets.lerp(object_motion[..., None, None], coverage[:, None])
        batch.speedup_targets[:] = coverage * is_accelerated[:, None, None]

    def _paste_scaled_objects(self, batch: TrainingBatch, generator: torch.Generator) -> None:
        """Enlarge and slow an object, so that it is too large for its location. Half of the pastes are inverted."""
        count = len(batch.frames)
        images, alpha, centers = self._segment_objects(batch, self.time_offsets.expand(count, -1))
        scale_sample, speed_factor, inversion_sample = sample_uniform((3, count, 1, 1), generator)
        scale = 1.8 + 1.7 * scale_sample
        shifts = centers[:, TEMPORAL_RADIUS, None].lerp(centers, speed_factor) - scale * centers
        images = torch.where(inversion_sample[..., None] < 0.5, 255 - images, images)
        images = (images + 20 * sample_normal((count, 1, 1, 1), generator)).clamp(0, 255)
        batch.appearance_targets[:] = paste_foreground(batch.frames, images, alpha, shifts, scale[..., None])
