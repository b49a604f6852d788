"""A resumable training loop, and conversion between modules and arrays."""

import math
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from vad.core.errors import VadError
from vad.core.files import replace_atomically
from vad.core.iterators import prefetch
from vad.core.log import track_progress
from vad.core.tensor_file import Arrays
from vad.detectors.common.device import select_device

CHECKPOINT_INTERVAL_S = 15.0
LOSS_CURVE_POINTS = 50
FINITE_CHECK_INTERVAL = 50
WARMUP_FRACTION = 0.15
MAX_PIPELINE_THREADS = 4


def export_arrays(module: nn.Module) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in module.state_dict().items()}


def restore_module[Module: nn.Module](module: Module, arrays: Arrays) -> Module:
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, assign=True)
    return module.to(select_device()).eval().requires_grad_(False)


@contextmanager
def fork_seeded_rng(seed: int) -> Iterator[None]:
    """Seed torch's global generator, which initializes layers, and restore the caller's state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def compute_one_cycle_factor(progress: float) -> float:
    """A learning-rate schedule over `progress` from 0 to 1: linear warm-up, then cosine decay."""
    if progress < WARMUP_FRACTION:
        return 0.04 + 0.96 * progress / WARMUP_FRACTION
    return 0.5 + 0.5 * math.cos(math.pi * (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION))


@contextmanager
def _read_ahead[Batch](batches: Iterable[Batch]) -> Iterator[Iterable[Batch]]:
    """Give half of torch's threads to sampling. Operations this small gain little from a thread more."""
    thread_count = torch.get_num_threads()
    if thread_count == 1:
        yield batches
        return
    torch.set_num_threads(min(thread_count // 2, MAX_PIPELINE_THREADS))
    try:
        with closing(prefetch(batches, batch_size=1, batch_count=4)) as prefetched:
            yield prefetched
    finally:
        torch.set_num_threads(thread_count)


@dataclass
class Trainer:
    """Each iteration's randomness depends only on the seed and its index, so resuming does not change the result."""

    seed: int
    checkpoint_directory: Path | None = None  # the caller keys it by settings, inputs and code
    loss_curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    def fork_stream(self, name: str) -> "Trainer":
        """Return a trainer with its own random stream, for one of several networks."""
        return replace(self, seed=zlib.crc32(f"{self.seed}/{name}".encode()))

    def train(
        self,
        name: str,
        module: nn.Module,
        optimizer: torch.optim.Optimizer,
        iteration_count: int,
        compute_gradients: Callable[[Any], Tensor],
        schedule: Callable[[float], float] = lambda _: 1.0,
        sample_batch: Callable[[torch.Generator], Any] | None = None,
    ) -> None:
        """`compute_gradients` samples a batch with a generator, sets the parameters' gradients and returns the loss.

        With `sample_batch`, which runs ahead on another thread, it gets that function's result instead.
        """
        if not iteration_count:
            return
        device = next(module.parameters()).device
        scheduler = LambdaLR(optimizer, lambda iteration: schedule(iteration / iteration_count))
        components: tuple[Any, ...] = (module, optimizer, scheduler)
        losses = torch.zeros(iteration_count, device=device)
        checkpoint_path = self.checkpoint_directory / f"{name}.pt" if self.checkpoint_directory else None
        if checkpoint_path and checkpoint_path.exists():
            losses, states = torch.load(checkpoint_path, device, weights_only=True)
            for component, state in zip(components, states, strict=True):
                component.load_state_dict(state)
        generator = torch.Generator(device)
        iterations = range(scheduler.last_epoch, iteration_count)
        seeds = (int(np.random.SeedSequence([self.seed, iteration]).generate_state(1)[0]) for iteration in iterations)
        generators = map(generator.manual_seed, seeds)
        saved_at = time.monotonic()
        with _read_ahead(map(sample_batch, generators)) if sample_batch else nullcontext(generators) as inputs:
            for iteration, batch in zip(track_progress(iterations, f"training {name}"), inputs, strict=True):
                losses[iteration] = compute_gradients(batch).detach()
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
                is_check_due = iteration % FINITE_CHECK_INTERVAL == 0 or iteration == iteration_count - 1
                if is_check_due and not all(tensor.isfinite().all() for tensor in (losses, *module.parameters())):
                    raise VadError(f"training {name} diverged by iteration {iteration}; lower its learning_rate")
                if checkpoint_path and time.monotonic() - saved_at > CHECKPOINT_INTERVAL_S:
                    with replace_atomically(checkpoint_path) as temporary_path, temporary_path.open("wb") as file:
                        torch.save((losses, [component.state_dict() for component in components]), file)
                    saved_at = time.monotonic()
        history = losses.cpu().numpy()
        bins = np.array_split(np.arange(iteration_count), min(iteration_count, LOSS_CURVE_POINTS))
        self.loss_curves[name] = [(int(indices[-1]) + 1, float(history[indices].mean())) for indices in bins]
