"""Training the `pace` network."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vad.core.tensor_file import Arrays
from vad.detectors.common.contract import StepContext
from vad.detectors.common.cuda_graphs import GraphedGradients, select_variant
from vad.detectors.common.frame_buffer import FrameBuffer, gather_crops
from vad.detectors.common.training import compute_one_cycle_factor, fork_seeded_rng
from vad.detectors.pace.architecture import HeadOutputs
from vad.detectors.pace.augmentation import CROP_CELLS
from vad.detectors.pace.convolutions import Convolver
from vad.detectors.pace.declaration import CELL_PX, PaceSettings
from vad.detectors.pace.degradations import FAMILY_PAIRS
from vad.detectors.pace.flow_targets import compute_cell_motion, normalize_motion
from vad.detectors.pace.network import PaceNetwork, create_inputs, normalize_frames
from vad.detectors.pace.optimizer import MuonAdamW
from vad.detectors.pace.pseudo_anomalies import PseudoAnomalySampler, TrainingBatch

MIN_BUFFER_FRAMES = 2000
WEIGHT_DECAY = 0.05


def compute_loss(heads: HeadOutputs, batch: TrainingBatch) -> Tensor:
    speed, x, y, motion_mask = batch.motion_targets.unbind(1)
    # The flow targets do not describe pasted shapes, so the motion terms are masked around them.
    loss_mask = 1 - F.max_pool2d(batch.appearance_targets, 3, 1, 1)
    smooth_l1 = partial(F.smooth_l1_loss, beta=0.5, reduction="none")
    cross_entropy = partial(F.binary_cross_entropy_with_logits, reduction="none")
    motion_loss = (
        4 * (0.3 + motion_mask) * smooth_l1(heads.speed, speed.clamp(max=5) * motion_mask)
        + 3 * (0.1 + motion_mask) * cross_entropy(heads.speedup_logit, batch.speedup_targets)
        + motion_mask * (smooth_l1(heads.velocity_x, x.clamp(-4, 4)) + smooth_l1(heads.velocity_y, y.clamp(-4, 4)))
        + 0.5 * cross_entropy(heads.motion_logit, motion_mask)
    )
    # An accelerated object may resemble a pasted shape, so the appearance term ignores it.
    appearance_loss = 3 * (1 - batch.speedup_targets) * cross_entropy(heads.appearance_logit, batch.appearance_targets)
    return (loss_mask * motion_loss + appearance_loss).mean()


def _create_sampler(context: StepContext[PaceSettings]) -> PseudoAnomalySampler:
    settings, spec = context.settings.training, context.sampling_spec
    frame_budget = max(MIN_BUFFER_FRAMES, int(settings.max_buffer_megapixels * 1e6 / (spec.width * spec.height)))
    buffer = FrameBuffer(context, min(settings.max_buffer_frames, frame_budget), CELL_PX)

    def compute_sequence_motion(indices: range) -> np.ndarray:
        return compute_cell_motion(buffer.frames[indices.start : indices.stop].cpu().numpy(), buffer.frame_stride)

    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        motion = np.concatenate(list(executor.map(compute_sequence_motion, buffer.index_ranges)))
    if context.frame_store.is_scene_empty:  # its ripples and noise are then labelled as no motion
        motion[:] = 0
    sampling = spec.rescale(min(1, settings.object_px / spec.object_px))
    return PseudoAnomalySampler(buffer, *normalize_motion(motion), sampling, settings)


def train_network(context: StepContext[PaceSettings]) -> Arrays:
    settings = context.settings.training
    sampler = _create_sampler(context)
    device = sampler.buffer.frames.device
    axes = [torch.linspace(-1, 1, cell_count, device=device) for cell_count in sampler.buffer.grid_shape]
    log_speed = 2 * sampler.rms_speed.log().float()
    positions = torch.stack([*torch.meshgrid(*axes, indexing="ij"), log_speed - log_speed.mean()], dim=-1)[None]
    with fork_seeded_rng(context.settings.seed):
        network = PaceNetwork(settings.widths).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def sample_batch(family_pair: tuple[int, ...], generator: torch.Generator) -> tuple[TrainingBatch, Tensor, Tensor]:
        """Return the batch, and the network's two arguments."""
        batch = sampler.sample_batch(family_pair, generator)
        times = torch.zeros_like(batch.top)[:, None]
        crop_positions = gather_crops(positions, times, batch.top, batch.left, CROP_CELLS)[:, 0]
        return batch, create_inputs(normalize_frames(batch.frames, settings.illumination_px)), crop_positions

    def compute_gradients(sample: tuple[TrainingBatch, Tensor, Tensor]) -> Tensor:
        batch, *arguments = sample
        loss = compute_loss(network(*arguments), batch)
        loss.backward()
        network.convolver.collect_gradients()
        return loss

    def sample_any_batch(generator: torch.Generator) -> tuple[TrainingBatch, Tensor, Tensor]:
        return sample_batch(select_variant(FAMILY_PAIRS, generator), generator)

    def run_iteration(family_pair: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return compute_gradients(sample_batch(family_pair, generator))

    optimizer = MuonAdamW(network, network.list_hidden_weights(), settings.learning_rate, WEIGHT_DECAY)
    train = partial(context.trainer.train, "pace", network, optimizer, settings.iteration_count)
    if device.type == "cuda":
        variants = {pair: partial(run_iteration, pair) for pair in FAMILY_PAIRS}
        train(GraphedGradients(network, [variants[pair] for pair in FAMILY_PAIRS]), compute_one_cycle_factor)
    else:
        with ThreadPoolExecutor(1) as executor:
            network.convolver = Convolver(executor if torch.get_num_threads() > 1 else None)
            train(compute_gradients, compute_one_cycle_factor, sample_any_batch)
    return network.export_fused_weights(positions.permute(0, 3, 1, 2)) | {"is_scene_empty": np.array(sampler.is_empty)}
