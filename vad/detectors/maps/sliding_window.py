"""Applying a function of a temporal window to a stream, in batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Window:
    steps_before: int
    steps_after: int
    left_padding: int  # copies of the first input, at most `steps_before`
    right_padding: int  # copies of the last input, at most `steps_after`


def map_sliding_window[Key](
    items: Iterable[tuple[Key, np.ndarray]],
    transform: Callable[[np.ndarray], np.ndarray],
    window: Window,
    batch_size: int,
) -> Iterator[tuple[Key, np.ndarray]]:
    """Yield each key with its output of `transform`: [T + steps_before + steps_after, ...] -> [T, ...].

    An item whose window is incomplete even with the padding gets the output of the nearest complete window.
    A window of the very same arrays as the previous one gets the same output object, and is not computed again.
    """
    context_size = window.steps_before + window.steps_after
    pending_keys: deque[Key] = deque()
    inputs: list[np.ndarray] = []
    is_repeated: list[bool] = []  # for each complete window of the batch
    outputs: list[np.ndarray] = []  # of the latest batch
    run_length = 0
    last_input = None

    def add_input(array: np.ndarray) -> None:
        nonlocal run_length, last_input
        run_length, last_input = run_length + 1 if array is last_input else 1, array
        if len(inputs) >= context_size:
            is_repeated.append(run_length > context_size + 1)
        if run_length <= context_size + 1:
            inputs.append(array)

    def flush_batch() -> Iterator[tuple[Key, np.ndarray]]:
        nonlocal outputs
        repeat_count = 0 if outputs else window.steps_before - window.left_padding
        computed = iter(transform(np.stack(inputs)) if len(inputs) > context_size else ())
        del inputs[: len(inputs) - context_size]
        for repeats in is_repeated:
            outputs.append(outputs[-1] if repeats else next(computed))
        outputs = outputs[-len(is_repeated) :]
        is_repeated.clear()
        for output in (outputs[:1] * repeat_count + outputs)[: len(pending_keys)]:
            yield pending_keys.popleft(), output

    for key, array in items:
        for _ in range(1 if run_length else 1 + window.left_padding):
            add_input(array)
        pending_keys.append(key)
        if len(is_repeated) >= batch_size:
            yield from flush_batch()
    if pending_keys:
        for _ in range(max(window.right_padding, 0 if outputs else context_size + 1 - len(inputs))):
            add_input(array)
        if is_repeated:
            yield from flush_batch()
        yield from ((key, outputs[-1]) for key in pending_keys)
