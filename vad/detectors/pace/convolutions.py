"""The training network's convolutions, arranged so that two CPU cores compute their gradients quickly."""

from concurrent.futures import Executor, Future
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight


class Convolver:
    """With an `executor`, weight gradients are computed there, while the backward pass goes on to earlier layers."""

    def __init__(self, executor: Executor | None = None) -> None:
        self._executor = executor
        self._pending_gradients: list[tuple[Tensor, Future[Tensor]]] = []

    def _convolve(self, layer: Any, features: Tensor, padding: int, dilation: int) -> Tensor:
        weight, geometry = layer.weight, (layer.stride, padding, dilation)
        if not (self._executor and features.requires_grad and layer.kernel_size[0] > 1):
            return torch.conv2d(features, weight, layer.bias, *geometry)
        executor = self._executor

        def submit_gradient(output_gradient: Tensor) -> None:
            future = executor.submit(conv2d_weight, features.detach(), weight.shape, output_gradient, *geometry)
            self._pending_gradients.append((weight, future))

        outputs = torch.conv2d(features, weight.detach(), layer.bias, *geometry)
        outputs.register_hook(submit_gradient)
        return outputs

    def apply_layer(self, layer: Any, features: Tensor) -> Tensor:
        """A dilated convolution equals a plain one on interleaved subgrids, whose gradient takes half as long."""
        dilation, (count, channel_count, height, width) = layer.dilation[0], features.shape
        if dilation == 1 or height % dilation or width % dilation:
            return self._convolve(layer, features, layer.padding[0], dilation)
        rows, columns = height // dilation, width // dilation
        subgrids = features.movedim(1, -1).reshape(count, rows, dilation, columns, dilation, channel_count)
        subgrids = subgrids.permute(0, 2, 4, 1, 3, 5).reshape(-1, rows, columns, channel_count).movedim(-1, 1)
        outputs = self._convolve(layer, subgrids, layer.padding[0] // dilation, dilation=1).movedim(1, -1)
        outputs = outputs.reshape(count, dilation, dilation, rows, columns, -1).permute(0, 3, 1, 4, 2, 5)
        return outputs.reshape(count, height, width, -1).movedim(-1, 1)

    def collect_gradients(self) -> None:
        """Call this after each backward pass."""
        for weight, future in self._pending_gradients:
            weight.grad = torch.empty_like(weight).copy_(future.result())  # a fused optimizer needs the same layout
        self._pending_gradients.clear()
