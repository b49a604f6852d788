"""A module from a clip's frames to their anomaly maps."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vad.detectors.maps.postprocessing import create_box_kernel
from vad.engine.export.image_ops import create_downscaler
from vad.engine.export.stabilization import BatchStabilizer
from vad.model.model import Model
from vad.video.processing import cuts
from vad.video.processing.image_ops import resize_mask


def _locate_sequences(starts_sequence: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first and the last timestep of each timestep's sequence."""
    sequence_indices = starts_sequence.long().cumsum(dim=0)
    first = (sequence_indices < sequence_indices[:, None]).long().sum(dim=1)
    return first, (sequence_indices <= sequence_indices[:, None]).long().sum(dim=1) - 1


class ScoringGraph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._state, self._postprocessor = state, _ = model.state, model.postprocessor
        spec, extraction_spec = state.sampling_spec, state.extraction_spec
        self.frame_stride = max(1, round(spec.period_s * state.source_fps))
        self._downscale = create_downscaler((extraction_spec.height, extraction_spec.width), spec.height, spec.width)
        self._stabilizer = BatchStabilizer(state.stabilizer)
        self._detect = state.detector.create_traceable_function()

    def _find_sequence_starts(self, images: Tensor, matches_background: Tensor) -> Tensor:
        indices = torch.arange(images.shape[0])
        previous_indices = (indices[:, None] - 1 - torch.arange(cuts.HISTORY_LENGTH)).clamp(min=0)
        differences = (images - images[previous_indices[:, 0]]).abs()
        changes = (differences - cuts.NOISE_THRESHOLD).clamp(min=0).flatten(1).sum(dim=1)
        limits = cuts.compute_cut_limit(changes[previous_indices].amax(dim=1), self._state.sampling_spec.object_px)
        is_match_changed = matches_background != matches_background[previous_indices[:, 0]]
        return (changes > limits) & (indices > 1) | is_match_changed

    def _compute_cue_maps(self, images: Tensor, first: Tensor, last: Tensor) -> Tensor:
        """Pad each sequence as `map_sliding_window` does, and run the detector on all of them in a row."""
        radius, left_padding = self._state.temporal_radius, self._state.left_padding
        indices = torch.arange(images.shape[0])
        right_padding = (2 * radius - left_padding - (last - first)).clamp(min=0)
        copy_counts = 1 + left_padding * (indices == first) + right_padding * (indices == last)
        stops = copy_counts.cumsum(dim=0)
        padded_count = stops[-1].item() + 2  # with two spare frames, no batch has the special size of one
        torch._check(padded_count >= 2 * radius + 3)
        padded_indices = (torch.arange(padded_count)[:, None] >= stops).long().sum(dim=1).clamp(max=indices[-1])
        frames = (images if images.ndim == 3 else images.movedim(1, -1)).to(torch.uint8)[padded_indices]
        cue_maps = self._detect(frames).float()
        start = (stops - copy_counts)[first]
        rows = (start + left_padding + indices - first - radius).minimum(stops[last] - 1 - 2 * radius).maximum(start)
        return (cue_maps if cue_maps.ndim == 4 else cue_maps[:, None])[rows]

    def _postprocess_maps(self, cue_maps: Tensor, first: Tensor, last: Tensor) -> Tensor:
        postprocessor, smoothing = self._postprocessor, self._postprocessor.smoothing
        maps = (cue_maps * torch.tensor(postprocessor.weight_cues(np.ones((), np.float32)))).sum(dim=1)
        windows = torch.arange(maps.shape[0])[:, None] + torch.arange(
            -smoothing.steps_before, smoothing.steps_after + 1
        )
        maps = maps[windows.maximum(first[:, None]).minimum(last[:, None])].mean(dim=1)
        minimum = maps.amin(dim=(1, 2), keepdim=True)
        roi_mask = torch.ones(maps.shape[1:])
        if postprocessor.ignore_mask is not None:
            roi_mask = torch.tensor(~resize_mask(postprocessor.ignore_mask, tuple(maps.shape[1:]))).float()
        object_cells = postprocessor.sampling_spec.get_object_cells(maps.shape[1])
        kernel_y, kernel_x = (create_box_kernel(side * object_cells) for side in (smoothing.height, smoothing.width))
        kernel = torch.tensor(kernel_y[:, None] * kernel_x).float()[None, None]
        padding = len(kernel_y) // 2, len(kernel_x) // 2
        maps = F.conv2d(((maps - minimum) * roi_mask)[:, None], kernel, padding=padding)[:, 0]
        maps = maps.clamp(min=0) ** smoothing.exponent * roi_mask + minimum
        if postprocessor.gain is None:
            return maps
        minimum = maps.amin(dim=(1, 2), keepdim=True)
        return (maps - minimum) * torch.tensor(postprocessor.gain) + minimum

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """uint8 [T, H, W] or [T, H, W, 3] -> maps [T, h, w], scores [T], and whether each frame shows the scene."""
        frame_indices = torch.arange(frames.shape[0])
        step_indices = (frame_indices + self.frame_stride - 1) // self.frame_stride
        step_count = step_indices[-1].item() + 1
        torch._check(step_count >= 2)
        images = frames[(torch.arange(step_count) * self.frame_stride).clamp(max=frame_indices[-1])].float()
        images = self._downscale(images if images.ndim == 3 else images.movedim(-1, 1))
        images, matches_background = self._stabilizer.stabilize(images)
        first, last = _locate_sequences(self._find_sequence_starts(images, matches_background))
        maps = self._postprocess_maps(self._compute_cue_maps(images, first, last), first, last)[step_indices]
        return maps, maps.amax(dim=(1, 2)), matches_background[step_indices]
