"""Reading ahead of a computation, and splitting a stream."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import batched, chain, groupby


def prefetch[Item](items: Iterable[Item], batch_size: int = 16, batch_count: int = 3) -> Generator[Item, None, None]:
    """Produce `items` on another thread. The decoders release the interpreter lock, so both threads run."""
    batches = batched(items, batch_size)
    executor = ThreadPoolExecutor(1)
    context = copy_context()  # holds the `device` setting

    def read_batch() -> tuple[Item, ...] | None:
        return context.run(lambda: next(batches, None))

    try:
        futures = deque(executor.submit(read_batch) for _ in range(batch_count))
        while batch := futures.popleft().result():
            futures.append(executor.submit(read_batch))
            yield from batch
    finally:
        executor.shutdown(cancel_futures=True)


def buffer_items[Item](items: Iterable[Item], batch_size: int) -> Iterator[Item]:
    """Produce `items` in runs, so that the producer's code and data stay in the processor's caches."""
    return chain.from_iterable(batched(items, batch_size))


def split_before[Item](items: Iterable[Item], starts_group: Callable[[Item], bool]) -> Iterator[Iterator[Item]]:
    """Split `items` lazily, before each one for which `starts_group` is true."""
    group_index = 0

    def get_group_index(item: Item) -> int:
        nonlocal group_index
        group_index += starts_group(item)
        return group_index

    return (group for _, group in groupby(items, get_group_index))
