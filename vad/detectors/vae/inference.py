"""Computing `vae`'s anomaly maps."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vad.core.tensor_file import Arrays, select_prefix
from vad.detectors.common.device import copy_to_device
from vad.detectors.common.frame_buffer import gather_windows
from vad.detectors.common.local_gaussians import LocalGaussians
from vad.detectors.common.torch_detector import TorchDetector
from vad.detectors.common.training import restore_module
from vad.detectors.vae.declaration import TrainingSettings, VaeSettings
from vad.detectors.vae.features import create_frame_stack
from vad.detectors.vae.network import Vae
from vad.video.processing.sampling_spec import SamplingSpec

BATCH_SIZE = 16


def load_network(weights: Arrays, settings: TrainingSettings) -> Vae:
    return restore_module(
        Vae(len(weights["input_scale"]), settings.widths, settings.latent_size, settings.linear_decoder), weights
    )


def create_frame_stacks(frames: Tensor, settings: TrainingSettings) -> Tensor:
    return create_frame_stack(gather_windows(frames, 2 * settings.temporal_radius + 1), settings)


@torch.inference_mode()
def compute_mean_maps(network: Vae, frames: np.ndarray, settings: TrainingSettings) -> Tensor:
    """Equation 7: uint8 [T + 2 temporal_radius, H, W] -> features [T, D, H/2, W/2]."""
    stacks = create_frame_stacks(copy_to_device(frames), settings)
    return torch.cat([network.encode(batch)[0] for batch in stacks.split(BATCH_SIZE)])


def average_receptive_fields(scores: Tensor, field_px: int) -> Tensor:
    """Give each pixel the mean score of the fields that cover it, and return that map averaged over 2x2 pixels."""
    if field_px == 0:
        return scores
    field_cells = field_px // 2
    averaged = F.avg_pool2d(scores, (field_cells, 1), 1, (field_cells // 2, 0), count_include_pad=False)
    averaged = F.avg_pool2d(averaged, (1, field_cells), 1, (0, field_cells // 2), count_include_pad=False)
    return F.avg_pool2d(averaged, 2, 1)


class VaeDetector(TorchDetector[VaeSettings]):
    def __init__(self, settings: VaeSettings, arrays: Arrays, sampling_spec: SamplingSpec) -> None:
        super().__init__(settings, arrays, sampling_spec)
        self.network = load_network(select_prefix("vae", arrays), settings.training)
        self.gaussians = restore_module(
            LocalGaussians(*arrays["gaussians.mean"].shape), select_prefix("gaussians", arrays)
        )

    def forward(self, frames: Tensor) -> Tensor:
        features, _ = self.network.encode(create_frame_stacks(frames, self.settings.training))
        scores = self.gaussians.compute_negative_log_likelihood(features)
        if self.settings.gaussians.log_scores:
            scores = (scores - self.gaussians.log_normalizer).log1p()
        return average_receptive_fields(scores, self.settings.gaussians.field_px)
