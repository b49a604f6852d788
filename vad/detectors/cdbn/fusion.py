"""The multimodal RBM that fuses the mid-level features (Huang et al., section 3.5)."""

import torch
from torch import Tensor, nn

from vad.detectors.cdbn.crbm import create_rbm_optimizer, measure_relative_error
from vad.detectors.cdbn.settings import FusionSettings
from vad.detectors.common.cuda_graphs import GraphedGradients
from vad.detectors.common.frame_buffer import sample_indices
from vad.detectors.common.training import Trainer

HIDDEN_MEAN = 0.5


def _sample_bernoulli(probabilities: Tensor, generator: torch.Generator) -> Tensor:
    return (torch.empty_like(probabilities).uniform_(generator=generator) < probabilities).float()


class FusionRbm(nn.Module):
    """The energy is a sum over the modalities, so their visible units are concatenated under one weight matrix.

    Visible units are binary, or Gaussian with unit variance. Both layers are centered, as in the CRBM.
    """

    chains: Tensor
    visible_mean: Tensor

    def __init__(self, is_gaussian: Tensor, settings: FusionSettings) -> None:
        """`is_gaussian` has one element for each visible unit."""
        super().__init__()
        self.settings = settings
        self.is_gaussian = is_gaussian
        visible_size = len(is_gaussian)
        self.weight = nn.Parameter(torch.randn(visible_size, settings.hidden_size) * 0.01, requires_grad=False)
        self.visible_bias = nn.Parameter(torch.zeros(visible_size), requires_grad=False)
        self.hidden_bias = nn.Parameter(torch.zeros(settings.hidden_size), requires_grad=False)
        self.register_buffer("chains", torch.zeros(settings.chain_count, visible_size))
        self.register_buffer("visible_mean", torch.zeros(visible_size))

    def compute_hidden_logits(self, visible: Tensor) -> Tensor:
        return torch.addmm(self.hidden_bias, visible - self.visible_mean, self.weight)

    def compute_hidden_probabilities(self, visible: Tensor) -> Tensor:
        """Return the mean-field posterior. With one hidden layer, it is exact after a single update."""
        return self.compute_hidden_logits(visible).sigmoid()

    def compute_visible_mean(self, hidden: Tensor) -> Tensor:
        """E[v | h]"""
        pre_activation = torch.addmm(self.visible_bias, hidden - HIDDEN_MEAN, self.weight.T)
        return pre_activation.where(self.is_gaussian, pre_activation.sigmoid())

    def compute_gradients(self, data: Tensor, generator: torch.Generator) -> Tensor:
        """Stochastic approximation: mean field for the data term, and persistent Gibbs chains for the model term."""
        positive = self.compute_hidden_probabilities(data)
        mean = self.compute_visible_mean(_sample_bernoulli(self.compute_hidden_probabilities(self.chains), generator))
        gaussian_sample = mean + torch.empty_like(mean).normal_(generator=generator)
        self.chains.copy_(gaussian_sample.where(self.is_gaussian, _sample_bernoulli(mean, generator)))
        negative = self.compute_hidden_probabilities(self.chains)

        def correlate_units(visible: Tensor, hidden: Tensor) -> Tensor:
            return (visible - self.visible_mean).T @ (hidden - HIDDEN_MEAN) / len(visible)

        self.weight.grad = correlate_units(self.chains, negative) - correlate_units(data, positive)
        self.visible_bias.grad = self.chains.mean(dim=0) - data.mean(dim=0)
        self.hidden_bias.grad = negative.mean(dim=0) - positive.mean(dim=0)
        return measure_relative_error(data, self.compute_visible_mean(positive), self.visible_mean)

    def fit(self, features: Tensor, trainer: Trainer) -> None:
        settings = self.settings
        self.visible_mean.copy_(features.mean(dim=0))
        self.visible_bias.copy_(self.visible_mean.where(self.is_gaussian, self.visible_mean.logit(1e-3)))
        self.chains.copy_(self.visible_mean)

        def compute_gradients(generator: torch.Generator) -> Tensor:
            indices = sample_indices(len(features), settings.batch_size, generator)
            return self.compute_gradients(features[indices], generator)

        optimizer = create_rbm_optimizer(self, settings.learning_rate, settings.weight_decay)
        graphed = GraphedGradients(self, [compute_gradients])
        # Persistent chains track the model only if the learning rate decays.
        trainer.train("cdbn_fusion", self, optimizer, settings.iteration_count, graphed, lambda progress: 1 - progress)
