"""Worker processes that never outlive their parent."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection

from vad.core.errors import VadError


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def can_fork() -> bool:
    """A fork copies no thread but keeps its locks, so none may be running. torch starts its own unseen."""
    is_alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and count_cores() > 1 and is_alone and "torch" not in sys.modules


def _initialize_worker(reader: Connection, writer: Connection, initialize: Callable[[], None] | None) -> None:
    def exit_at_end_of_pipe() -> None:
        reader.poll(None)
        os._exit(1)

    writer.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_at_end_of_pipe, daemon=True).start()
    if initialize:
        initialize()


@contextmanager
def open_process_pool(
    worker_count: int, start_method: str, initialize: Callable[[], None] | None = None
) -> Iterator[ProcessPoolExecutor]:
    """The workers exit when the pipe closes, which also happens if this process is killed."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    context = multiprocessing.get_context(start_method)
    with ProcessPoolExecutor(worker_count, context, _initialize_worker, (reader, writer, initialize)) as pool, writer:
        try:
            yield pool
        except BrokenExecutor:
            raise VadError("a worker process was killed; run the same command again to finish") from None
        pool.shutdown()
