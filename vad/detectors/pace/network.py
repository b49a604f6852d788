"""The `pace` network in torch: five frames in, six outputs for each cell of 4x4 pixels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from vad.core.tensor_file import Arrays, add_prefix
from vad.detectors.common.device import use_mixed_precision
from vad.detectors.common.training import export_arrays
from vad.detectors.pace.architecture import (
    LAYER_SPECS,
    OUTPUT_LAYER,
    HeadOutputs,
    apply_layers,
    compress_difference,
    normalize_intensity,
    remove_illumination,
)
from vad.detectors.pace.convolutions import Convolver
from vad.detectors.pace.declaration import TEMPORAL_RADIUS


def _create_band_matrix(length: int, box_px: int, device: torch.device) -> Tensor:
    """Each row holds the weights of one pixel's box. The first and last pixels also stand for those outside."""
    indices, radius = torch.arange(length, device=device), box_px // 2
    first = torch.where(indices == 0, -radius, indices).maximum(indices[:, None] - radius)
    last = torch.where(indices == length - 1, length - 1 + radius, indices).minimum(indices[:, None] + radius)
    return (last - first + 1).clamp(min=0) / (2 * radius + 1)


def normalize_frames(frames: Tensor, illumination_px: int) -> Tensor:
    """[..., H, W]. The box filter is a product with two band matrices, which is faster than pooling."""
    if not illumination_px:
        return frames
    rows, columns = (_create_band_matrix(length, illumination_px, frames.device) for length in frames.shape[-2:])
    return remove_illumination(frames, rows @ frames @ columns.T)


def create_inputs(frames: Tensor) -> Tensor:
    """[N, 5, H, W] from 0 to 255 -> four frame differences and the middle frame."""
    differences = compress_difference(frames[:, :-1], frames[:, 1:])
    inputs = torch.cat([differences, normalize_intensity(frames[:, TEMPORAL_RADIUS, None])], dim=1)
    return inputs.contiguous(memory_format=torch.channels_last)


class PaceNetwork(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        first_width, width = widths
        channels = [2 * TEMPORAL_RADIUS + 1, first_width, width, width, width, width, len(HeadOutputs._fields)]
        self.convolutions = nn.ModuleDict()
        self.norms = nn.ModuleDict()
        self.convolver = Convolver()
        for (name, spec), in_channels, out_channels in zip(LAYER_SPECS.items(), channels, channels[1:], strict=False):
            geometry = spec.kernel_size, spec.stride, spec.padding, spec.dilation
            self.convolutions[name] = nn.Conv2d(in_channels, out_channels, *geometry, bias=name == OUTPUT_LAYER)
            if name != OUTPUT_LAYER:
                self.norms[name] = nn.BatchNorm2d(out_channels)
        # The embedding of each cell's coordinates and usual speed lets the network learn perspective.
        self.position_encoder = nn.Sequential(nn.Conv2d(3, 32, 1), nn.ReLU(), nn.Conv2d(32, width, 1))

    def list_hidden_weights(self) -> list[Any]:
        return [*(self.convolutions[name].weight for name in self.norms), self.position_encoder[-1].weight]

    def _apply_layer(self, name: str, features: Tensor) -> Tensor:
        features = self.convolver.apply_layer(self.convolutions[name], features)
        return self.norms[name](features).relu_() if name in self.norms else features

    def forward(self, inputs: Tensor, positions: Tensor) -> HeadOutputs:
        """`inputs` is the result of `create_inputs`, and `positions` [N, 3, h, w] describes their cells."""
        with use_mixed_precision():
            outputs = apply_layers(inputs, self.position_encoder(positions), self._apply_layer, torch.add)
        return HeadOutputs(*outputs.float().unbind(1))

    @torch.no_grad()
    def export_fused_weights(self, positions: Tensor) -> Arrays:
        """Return the weights with batch normalization folded in, and the embeddings of the whole image's positions."""
        fused = nn.ModuleDict(dict(self.eval().convolutions.items()))
        for name, norm in self.norms.items():
            fused[name] = fuse_conv_bn_eval(fused[name], norm)  # type: ignore[arg-type, type-var]
        position_embeddings = self.position_encoder(positions).cpu().numpy()
        return add_prefix("network", export_arrays(fused)) | {"position_embeddings": position_embeddings}
