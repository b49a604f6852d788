"""Training the VAE, and fitting the Gaussians on its features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vad.core.tensor_file import Arrays, add_prefix
from vad.detectors.common.contract import FOLD_PREFIX, StepContext
from vad.detectors.common.cuda_graphs import GraphedGradients
from vad.detectors.common.frame_buffer import FrameBuffer, gather_crops, sample_indices
from vad.detectors.common.local_gaussians import LocalGaussians, Moments, regularize_moments
from vad.detectors.common.training import compute_one_cycle_factor, export_arrays, fork_seeded_rng
from vad.detectors.vae.declaration import VaeSettings
from vad.detectors.vae.features import create_frame_stack
from vad.detectors.vae.inference import compute_mean_maps, load_network
from vad.detectors.vae.network import Vae
from vad.video.processing.frame_store import FOLD_COUNT

CELL_PX = 4
CELLS_PER_HIGH_MOTION_CELL = 25
MAX_GRADIENT_NORM = 10.0
SCALE_SAMPLE_COUNT = 512
MIN_INPUT_STD = 1e-3


def _find_high_motion_cells(buffer: FrameBuffer, margin: int) -> Tensor:
    """[N, 3] of frame index, row and column: the cells that change most, `margin` frames from each sequence's ends."""
    cells_by_sequence = []
    for indices in buffer.index_ranges:
        frames = buffer.frames[indices.start : indices.stop].float()
        frames = frames if frames.ndim == 3 else frames.mean(dim=-1)
        if len(frames) > 2 * margin:
            change = F.avg_pool2d((frames[2 * margin :] - frames[: -2 * margin]).abs(), CELL_PX)
            top_indices = change.flatten().topk(max(1, change.numel() // CELLS_PER_HIGH_MOTION_CELL)).indices
            cells = torch.stack(torch.unravel_index(top_indices, change.shape), dim=1)
            cells[:, 0] += indices.start + margin
            cells_by_sequence.append(cells)
    return torch.cat(cells_by_sequence)


def _mirror_windows(windows: Tensor, generator: torch.Generator) -> Tensor:
    """[N, T, ..., H, W]. The encoder must also represent the directions in which nothing normally moves."""
    choices = sample_indices(2, 4 * len(windows), generator).bool().view(4, -1, *[1] * (windows.ndim - 1))
    for is_flipped, axis in zip(choices, (1, -2, -1), strict=False):
        windows = windows.flip(axis).where(is_flipped, windows)
    return windows.mT.where(choices[-1], windows)


def train_network(context: StepContext[VaeSettings]) -> Arrays:
    settings, spec = context.settings.training, context.sampling_spec
    buffer = FrameBuffer(context, settings.max_buffer_frames, CELL_PX)
    margin = settings.temporal_radius * buffer.frame_stride
    frame_offsets = torch.arange(-margin, margin + 1, buffer.frame_stride, device=buffer.frames.device)
    cells = _find_high_motion_cells(buffer, margin)
    crop_px = min(settings.crop_px, spec.width, spec.height)

    def sample_batch(count: int, generator: torch.Generator) -> Tensor:
        frame_indices, rows, columns = cells[sample_indices(len(cells), count, generator)].T
        top, left = buffer.sample_corners(rows, columns, crop_px, generator)
        windows = gather_crops(buffer.frames, frame_indices[:, None] + frame_offsets, top, left, crop_px, CELL_PX)
        windows = _mirror_windows(windows, generator) if settings.mirror else windows
        return create_frame_stack(windows.movedim(2, -1) if spec.color else windows, settings)

    seed, device = context.settings.seed, buffer.frames.device
    sample = sample_batch(SCALE_SAMPLE_COUNT, torch.Generator(device).manual_seed(seed))
    with fork_seeded_rng(seed):
        network = Vae(sample.shape[1], settings.widths, settings.latent_size, settings.linear_decoder).to(device)
    network.input_scale[:, 0, 0] = 1 / sample.std(dim=(0, 2, 3)).clamp(min=MIN_INPUT_STD)

    def compute_gradients(generator: torch.Generator) -> Tensor:
        frame_stack = sample_batch(settings.batch_size, generator)
        loss = network.compute_loss(frame_stack, settings.noise_std, settings.variational, generator)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        return loss

    optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
    schedule = compute_one_cycle_factor if settings.anneal else lambda _: 1.0
    graphed = GraphedGradients(network, [compute_gradients])
    context.trainer.train("vae", network, optimizer, settings.iteration_count, graphed, schedule)
    return export_arrays(network)


def fit_gaussians(context: StepContext[VaeSettings]) -> Arrays:
    training, settings, spec = context.settings.training, context.settings.gaussians, context.sampling_spec
    weights = context.inputs["train_vae"]
    network = load_network(weights, training)
    moments = Moments(settings.weight_exponent)
    radius = training.temporal_radius
    for sequence, folds in zip(context.read_sequences(), context.list_folds(), strict=True):
        if len(sequence) > 2 * radius:
            moments.add(compute_mean_maps(network, sequence, training), folds[radius:-radius])

    def fit_without(fold: int | None) -> Arrays:
        statistics = moments.compute_statistics(fold)
        gaussians = LocalGaussians.from_moments(*regularize_moments(statistics, settings, spec.object_px / 2))
        if not settings.add_log_normalizer:
            gaussians.log_normalizer.zero_()
        return add_prefix("gaussians", export_arrays(gaussians))

    arrays = add_prefix("vae", weights) | fit_without(None)
    for fold in range(FOLD_COUNT):
        arrays |= add_prefix(FOLD_PREFIX.format(fold=fold), fit_without(fold))
    return arrays
