"""Replaying a training iteration as a CUDA graph. These networks are so small that launching kernels is their cost."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vad.core.devices import get_device_setting

type GradientFunction = Callable[[torch.Generator], Tensor]


def select_variant[Variant](variants: Sequence[Variant], generator: torch.Generator) -> Variant:
    """The seed is on the host already, so choosing by it does not wait for the device."""
    return variants[generator.initial_seed() % len(variants)]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    loss: Tensor
    gradients: list[Tensor | None]


class GraphedGradients:
    """A `compute_gradients` for `Trainer.train`. Each iteration's seed selects one of `variants`.

    A variant must launch the same kernels in every call, and move no data between the host and the device.
    """

    def __init__(self, module: nn.Module, variants: Sequence[GradientFunction]) -> None:
        self._parameters = list(module.parameters())
        self._variants = variants
        self._is_enabled = get_device_setting() == "cuda"  # capturing is unrun, so `auto` does not risk it
        self._captures: dict[GradientFunction, _Capture | None] = {}

    def _capture_variant(self, variant: GradientFunction, generator: torch.Generator) -> _Capture:
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        # The optimizer uses each replay's outputs before the next, so all graphs can share their memory.
        pool = next((capture.graph.pool() for capture in self._captures.values() if capture), None)
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            loss = variant(generator).detach()
        return _Capture(graph, loss, [parameter.grad for parameter in self._parameters])

    def __call__(self, generator: torch.Generator) -> Tensor:
        variant = select_variant(self._variants, generator)
        # A variant's first call is not captured, because the libraries then allocate their workspaces and plans.
        if not self._is_enabled or variant not in self._captures:
            self._captures[variant] = None
            return variant(generator)
        capture = self._captures[variant] = self._captures[variant] or self._capture_variant(variant, generator)
        capture.graph.replay()
        for parameter, gradient in zip(self._parameters, capture.gradients, strict=True):
            parameter.grad = gradient
        return capture.loss
