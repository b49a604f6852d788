"""The convolutional variational autoencoder (Xu et al., section 3.2)."""

import math
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vad.detectors.common.device import use_mixed_precision

RECEPTIVE_FIELD_PX = 28
NEGATIVE_SLOPE = 0.2
# With unit variance, the first samples would be noise, which the decoder learns to ignore.
INITIAL_LOG_VARIANCE = -4.0


def _create_block(
    layer_class: type[nn.Conv2d | nn.ConvTranspose2d], slope: float, widths: list[int], kernel_size: int
) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        convolution = layer_class(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
        layers += [convolution, nn.LeakyReLU(slope, inplace=True)]
    return layers


def _initialize_as_linear(network: nn.Sequential, slope: float) -> None:
    """Start as a linear map of each pixel: hidden channels come in pairs x and -x, whose difference undoes the ReLU.

    Random kernels would blur, displace and fold the signal eight times over, and training does not undo that.
    """
    layers = [layer for layer in network if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)]
    for layer in layers:
        input_signs = torch.tensor([1.0] if layer is layers[0] else [1.0, -1.0])
        output_signs = torch.tensor([1.0] if layer is layers[-1] else [1.0, -1.0])
        shape = math.ceil(layer.out_channels / len(output_signs)), math.ceil(layer.in_channels / len(input_signs))
        gain = 1 if layer is layers[0] else 1 / (1 + slope)
        matrix = torch.kron(nn.init.orthogonal_(torch.empty(shape), gain), output_signs.outer(input_signs))
        matrix = matrix[: layer.out_channels, : layer.in_channels]
        center_weights = (matrix.T if layer.transposed else matrix)[..., None, None]
        layer.weight.data = F.pad(center_weights, [layer.kernel_size[0] // 2] * 4)
        nn.init.zeros_(layer.get_parameter("bias"))


def compute_kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Equation 5, summed over all axes."""
    return -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum()


class Vae(nn.Module):
    input_scale: Tensor

    def __init__(self, channel_count: int, widths: list[int], latent_size: int, is_decoder_linear: bool) -> None:
        super().__init__()
        self.register_buffer("input_scale", torch.ones(channel_count, 1, 1))
        width_7x7, width_3x3, width_1x1 = widths
        # A nonlinear decoder lets the KL term compress large values, and those are the anomalies.
        decoder_slope = 1.0 if is_decoder_linear else NEGATIVE_SLOPE
        create_encoder_block = partial(_create_block, nn.Conv2d, NEGATIVE_SLOPE)
        create_decoder_block = partial(_create_block, nn.ConvTranspose2d, decoder_slope)
        self.encoder = nn.Sequential(
            *create_encoder_block([channel_count, width_7x7, width_7x7, width_7x7], 7),
            nn.MaxPool2d(2),
            *create_encoder_block([width_7x7, width_3x3, width_3x3], 3),
            *create_encoder_block([width_3x3, width_1x1, width_1x1, 2 * latent_size], 1)[:-1],
        )
        self.decoder = nn.Sequential(
            *create_decoder_block([latent_size, width_1x1, width_1x1, width_3x3], 1),
            *create_decoder_block([width_3x3, width_3x3, width_7x7], 3),
            nn.Upsample(scale_factor=2),
            *create_decoder_block([width_7x7, width_7x7, width_7x7, channel_count], 7)[:-1],
        )
        _initialize_as_linear(self.encoder, NEGATIVE_SLOPE)
        _initialize_as_linear(self.decoder, decoder_slope)
        self.encoder[-1].get_parameter("bias").data[latent_size:] = INITIAL_LOG_VARIANCE
        self.to(memory_format=torch.channels_last)

    def encode(self, frame_stack: Tensor) -> tuple[Tensor, Tensor]:
        """[N, C, H, W] -> mean and log variance, each [N, D, H/2, W/2]."""
        with use_mixed_precision():
            encoded = self.encoder((frame_stack * self.input_scale).contiguous(memory_format=torch.channels_last))
        mean, log_variance = encoded.float().chunk(2, dim=1)
        return mean, log_variance.clamp(-12, 6)

    def compute_loss(
        self, frame_stack: Tensor, noise_std: float, variational: bool, generator: torch.Generator
    ) -> Tensor:
        """Equation 6, per pixel. The reconstruction term is divided by 2 noise_std^2, which is 1 in the paper."""
        mean, log_variance = self.encode(frame_stack)
        latent_sample = mean
        divergence = frame_stack.new_zeros(())
        if variational:
            epsilon = torch.randn(mean.shape, generator=generator, device=mean.device)
            latent_sample = mean + (log_variance / 2).exp() * epsilon
            divergence = compute_kl_divergence(mean, log_variance)
        with use_mixed_precision():
            decoded = self.decoder(latent_sample)
        reconstruction_loss = (decoded.float() - frame_stack * self.input_scale).square().sum() / (2 * noise_std**2)
        return (reconstruction_loss + divergence) / frame_stack[:, 0].numel()
