"""Training frames in one tensor, from which batches of crops are gathered."""

import torch
from torch import Tensor

from vad.detectors.common.contract import StepContext
from vad.detectors.common.device import select_device


def sample_indices(high: int, count: int, generator: torch.Generator) -> Tensor:
    return torch.randint(high, (count,), generator=generator, device=generator.device)


def gather_crops(grid: Tensor, times: Tensor, rows: Tensor, columns: Tensor, size: int, stride: int = 1) -> Tensor:
    """[T, H, W, ...] at `times` [N, K] and corners [N], in units of `stride` -> [N, K, ..., size, size]."""
    return grid.unfold(1, size, stride).unfold(2, size, stride)[times, rows[:, None], columns[:, None]]


class FrameBuffer:
    """Holds every extracted frame of its sequences, so that a timestep is `frame_stride` frames."""

    def __init__(self, context: StepContext, max_frame_count: int, cell_px: int) -> None:
        store, spec = context.frame_store, context.sampling_spec
        chunks = store.select_training_chunks(max_frame_count, context.settings.seed)
        shape = (sum(chunk.training_frame_count for chunk in chunks), spec.height, spec.width, *[3] * spec.color)
        self.frames = torch.empty(shape, dtype=torch.uint8, device=select_device())
        self.frame_stride = store.get_frame_stride(spec)
        self.cell_px = cell_px
        self.grid_shape = spec.height // cell_px, spec.width // cell_px
        self.index_ranges: list[range] = []  # one for each sequence
        for sequence in store.read_sequences(spec, chunks, frame_stride=1):
            start = self.index_ranges[-1].stop if self.index_ranges else 0
            self.frames[start : start + len(sequence)] = torch.from_numpy(sequence)
            self.index_ranges.append(range(start, start + len(sequence)))

    def sample_corners(self, rows: Tensor, columns: Tensor, size_px: int, generator: torch.Generator) -> list[Tensor]:
        """Return the random top and left, in cells, of crops that contain the given cells."""
        size = size_px // self.cell_px
        margin = size // 6
        return [
            (indices - margin - sample_indices(size - 2 * margin, len(indices), generator)).clamp(0, limit - size)
            for indices, limit in zip((rows, columns), self.grid_shape, strict=True)
        ]


def gather_windows(frames: Tensor, length: int) -> Tensor:
    """[T + length - 1, ...] -> [T, length, ...]. Unlike `unfold`, it can be traced for any T."""
    count = frames.shape[0] - length + 1
    return torch.stack([frames[offset : offset + count] for offset in range(length)], dim=1)
