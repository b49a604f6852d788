"""Convolutional RBMs with probabilistic max-pooling, and the CDBN that stacks two (Lee et al. 2009)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from vad.detectors.cdbn.settings import NetworkSettings
from vad.detectors.common.cuda_graphs import GraphedGradients
from vad.detectors.common.frame_buffer import sample_indices
from vad.detectors.common.training import Trainer

BIAS_RATE_RATIO = 4  # the hidden biases must keep up with the growing filters to hold the sparsity
INFERENCE_BATCH_SIZE = 256
INITIALIZATION_SAMPLE_COUNT = 4096
MIN_STD = 1e-6
MOMENTUM = 0.5


def create_rbm_optimizer(
    rbm: nn.Module, learning_rate: float, weight_decay: float, is_adam: bool = True
) -> torch.optim.Optimizer:
    """Adam makes the steps independent of the sparsity, to which the gradients are proportional."""
    weights = [parameter for parameter in rbm.parameters() if parameter.ndim > 1]
    biases = [parameter for parameter in rbm.parameters() if parameter.ndim == 1]
    # Only the weights decay, because the biases hold the data's mean and the sparsity.
    groups: list[dict[str, Any]] = [
        {"params": weights, "weight_decay": weight_decay},
        {"params": biases, "weight_decay": 0.0, "lr": learning_rate * (BIAS_RATE_RATIO if is_adam else 1)},
    ]
    return torch.optim.AdamW(groups, learning_rate) if is_adam else torch.optim.SGD(groups, learning_rate, MOMENTUM)


def measure_relative_error(data: Tensor, reconstruction: Tensor, mean: Tensor) -> Tensor:
    """Return the squared error as a fraction of the data's variance."""
    return (reconstruction - data).square().mean() / (data - mean).square().mean().clamp(min=1e-12)


class Crbm(nn.Module):
    """Visible units are binary, or Gaussian with the data's variance. At most one hidden unit of a block is active.

    The filters see the visible units minus their mean. Otherwise that mean dominates every filter's gradient alike.
    """

    visible_mean: Tensor
    visible_std: Tensor

    def __init__(self, channel_count: int, filter_count: int, kernel_px: int, pooling: int, is_gaussian: bool) -> None:
        super().__init__()
        self.pooling = pooling
        self.is_gaussian = is_gaussian
        weight = torch.randn(filter_count, channel_count, kernel_px, kernel_px) * 0.02
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.hidden_bias = nn.Parameter(torch.zeros(filter_count), requires_grad=False)
        self.visible_bias = nn.Parameter(torch.zeros(channel_count), requires_grad=False)
        self.register_buffer("visible_mean", torch.zeros(channel_count, 1, 1))
        self.register_buffer("visible_std", torch.ones(()))

    def _standardize(self, visible: Tensor) -> Tensor:
        return ((visible - self.visible_mean) / self.visible_std).contiguous(memory_format=torch.channels_last)

    def _compute_odds(self, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Return exp(I) for each hidden unit, and its sum over each block. The clamp keeps float32 finite."""
        odds = F.conv2d(self._standardize(visible), self.weight, self.hidden_bias).clamp_(max=80).exp_()
        return odds, F.avg_pool2d(odds, self.pooling) * self.pooling**2  # ONNX ignores divisor_override

    def compute_hidden_probabilities(self, visible: Tensor) -> Tensor:
        """P(h = 1 | v): [N, C, H, W] -> [N, K, H', W']."""
        odds, block_odds = self._compute_odds(visible)
        return odds.div_(F.interpolate(block_odds.add_(1), scale_factor=self.pooling))

    def compute_pooling_units(self, visible: Tensor, is_rectified: bool = False) -> Tensor:
        """Return P(p = 1 | v), that a block has an active unit; or -log P(p = 0 | v), which grows linearly with I."""
        _, block_odds = self._compute_odds(visible)
        return block_odds.log1p() if is_rectified else block_odds / (1 + block_odds)

    def sample_hidden(self, probabilities: Tensor, generator: torch.Generator) -> Tensor:
        """Select one unit of each block, or none, by inverse transform sampling."""
        size = self.pooling
        sample = torch.empty_like(probabilities)
        remainder = torch.empty_like(probabilities[:, :, ::size, ::size]).uniform_(generator=generator)
        for row in range(size):
            for column in range(size):
                unit_probabilities = probabilities[:, :, row::size, column::size]
                sample[:, :, row::size, column::size] = (remainder >= 0) & (remainder < unit_probabilities)
                remainder -= unit_probabilities
        return sample

    def compute_visible_mean(self, hidden: Tensor) -> Tensor:
        """E[v | h]"""
        pre_activation = F.conv_transpose2d(hidden, self.weight, self.visible_bias)
        if self.is_gaussian:
            return pre_activation * self.visible_std + self.visible_mean
        return pre_activation.sigmoid_()

    def compute_gradients(
        self, data: Tensor, sparsity: float, sparsity_gain: float, generator: torch.Generator
    ) -> Tensor:
        """Set the gradients by CD-1 with a sparsity penalty, and return the reconstruction error."""
        positive = self.compute_hidden_probabilities(data)
        reconstruction = self.compute_visible_mean(self.sample_hidden(positive, generator))
        negative = self.compute_hidden_probabilities(reconstruction)

        def correlate_units(visible: Tensor, hidden: Tensor) -> Tensor:
            return conv2d_weight(self._standardize(visible), self.weight.shape, hidden) / hidden[:, 0].numel()

        activity = positive.mean(dim=(0, 2, 3))
        self.weight.grad = (correlate_units(reconstruction, negative) - correlate_units(data, positive)).contiguous()
        self.hidden_bias.grad = negative.mean(dim=(0, 2, 3)) - activity - sparsity_gain * (sparsity - activity)
        self.visible_bias.grad = (reconstruction - data).mean(dim=(0, 2, 3)) / self.visible_std
        return measure_relative_error(data, reconstruction, self.visible_mean)

    def initialize_biases(self, data: Tensor, sparsity: float) -> None:
        """Match the data's mean and variance and the target sparsity, so that the filters learn only structure."""
        self.visible_mean[:, 0, 0] = data.mean(dim=(0, 2, 3))
        if self.is_gaussian:
            self.visible_std.copy_((data - self.visible_mean).std().clamp(min=MIN_STD))
        else:
            self.visible_bias.copy_(self.visible_mean.flatten().logit(1e-3))
        self.hidden_bias.fill_(sparsity / max(1 - self.pooling**2 * sparsity, 1e-3)).log_()


class Cdbn(nn.Module):
    output_std: Tensor

    def __init__(self, channel_count: int, is_gaussian: bool, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        filter_counts, kernels_px = settings.filter_counts, settings.kernels_px
        self.layer_1 = Crbm(channel_count, filter_counts[0], kernels_px[0], settings.pooling, is_gaussian)
        self.layer_2 = Crbm(filter_counts[0], filter_counts[1], kernels_px[1], settings.pooling, settings.rectified)
        self.register_buffer("output_std", torch.ones(()))

    def apply_layers(self, patches: Tensor, layer_count: int) -> Tensor:
        """Return the pooling units after the first `layer_count` layers."""
        for layer in (self.layer_1, self.layer_2)[:layer_count]:
            patches = layer.compute_pooling_units(patches, self.settings.rectified)
        return patches

    def forward(self, patches: Tensor) -> Tensor:
        """[N, C, P, P] -> the mid-level features [N, D]."""
        # A graph has no loop over a number of batches that depends on its input.
        batches = [patches] if torch.compiler.is_exporting() else patches.split(INFERENCE_BATCH_SIZE)
        return torch.cat([self.apply_layers(batch, 2) for batch in batches]).flatten(1) / self.output_std

    def count_features(self, patch_px: int) -> int:
        for kernel_px in self.settings.kernels_px:
            patch_px = (patch_px - kernel_px + 1) // self.settings.pooling
        return self.settings.filter_counts[-1] * patch_px**2

    def fit(self, patches: Tensor, name: str, trainer: Trainer) -> None:
        """Train greedily: the first layer is frozen, and its pooling units are the second layer's data."""
        for index, layer in enumerate((self.layer_1, self.layer_2)):
            layer_name = f"{name}_layer_{index + 1}"
            self._fit_layer(layer, index, patches, layer_name, trainer.fork_stream(layer_name))
        if self.settings.rectified:  # the fusion's Gaussian units have unit variance
            self.output_std.copy_(self(patches).var(dim=0).mean().sqrt().clamp(min=MIN_STD))

    def _fit_layer(self, layer: Crbm, index: int, patches: Tensor, name: str, trainer: Trainer) -> None:
        settings = self.settings
        sparsity = settings.sparsity[index]

        def sample_batch(count: int, generator: torch.Generator) -> Tensor:
            return self.apply_layers(patches[sample_indices(len(patches), count, generator)], index)

        def compute_gradients(generator: torch.Generator) -> Tensor:
            data = sample_batch(settings.batch_size, generator)
            return layer.compute_gradients(data, sparsity, settings.sparsity_gain, generator)

        generator = torch.Generator(patches.device).manual_seed(trainer.seed)
        layer.initialize_biases(sample_batch(INITIALIZATION_SAMPLE_COUNT, generator), sparsity)
        optimizer = create_rbm_optimizer(layer, settings.learning_rate, settings.weight_decay, settings.adam)
        schedule = (lambda progress: 1 - progress) if settings.adam else lambda _: 1.0
        trainer.train(
            name, layer, optimizer, settings.iteration_count, GraphedGradients(layer, [compute_gradients]), schedule
        )
