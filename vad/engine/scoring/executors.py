"""Where shards are scored: threads, forked or spawned processes or a Dask cluster."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2

from vad.core.devices import use_device
from vad.core.errors import UsageError, VadError
from vad.core.files import copy_permissions
from vad.core.locks import create_temporary_directory
from vad.core.processes import can_fork, count_cores, open_process_pool
from vad.core.tensor_file import load_arrays, save_arrays
from vad.detectors.common.registry import list_plugin_paths, load_plugin
from vad.detectors.common.state import DetectorState
from vad.detectors.maps.postprocessing import Postprocessor
from vad.engine.scoring.shards import Shard, ShardScorer
from vad.video.files.clips import Clip
from vad.video.files.timeline import FrameRate
from vad.video.processing.image_ops import retain_heap, tune_for_small_images

type SubmitShard = Callable[[Shard, Path], Future[None]]

CLUSTER_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 30.0
WORKER_POLL_S = 0.5
MAX_THREAD_COUNT = 4  # with more, the interpreter lock is the limit
MAX_FORK_COUNT = 16  # --jobs has no limit

_forked_scorer: ShardScorer  # set in each forked worker


class ExecutorOptions(NamedTuple):
    job_count: int = 1
    cluster: str | None = None
    device: str | None = None


@lru_cache(maxsize=1)
def _load_scorer(directory: Path, plugin_paths: tuple[Path, ...]) -> ShardScorer:
    for plugin_path in plugin_paths:
        load_plugin(plugin_path)
    arrays, header, _ = load_arrays(directory / "postprocessor")
    return ShardScorer(DetectorState.load(directory / "state"), Postprocessor.deserialize(arrays, header))


def _write_shard_in_worker(
    scorer_directory: Path, plugin_paths: tuple[Path, ...], device: str | None, shard: Shard, directory: Path
) -> None:
    with use_device(device):
        _load_scorer(scorer_directory, plugin_paths).write_shard(shard, directory)


def _measure_duration_s(clip: Clip) -> float:
    try:
        return clip.source.get_duration_s(FrameRate())
    except VadError:  # scoring reports it
        return 0.0


def _initialize_worker(thread_count: int, scorer: ShardScorer | None = None) -> None:
    global _forked_scorer
    if scorer:
        _forked_scorer = scorer
    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    cv2.setNumThreads(1)
    retain_heap()


def _write_shard_in_fork(shard: Shard, directory: Path) -> None:
    _forked_scorer.write_shard(shard, directory)


@contextmanager
def _spawn_workers(job_count: int) -> Iterator[Callable[..., Future[None]]]:
    with open_process_pool(job_count, "spawn", partial(_initialize_worker, max(1, count_cores() // job_count))) as pool:
        yield pool.submit


@contextmanager
def _open_local_executor(scorer: ShardScorer) -> Iterator[SubmitShard]:
    """Use every core. Forks cost no imports, and unlike threads they do not contend for the interpreter lock."""
    uses_one_core = all(state.detector.uses_one_core for state in scorer.state.scoring_states)
    worker_count = min(MAX_FORK_COUNT, count_cores()) if uses_one_core else 1
    with ExitStack() as stack:
        stack.enter_context(tune_for_small_images())
        if worker_count > 1 and can_fork():
            pool = stack.enter_context(open_process_pool(worker_count, "fork", partial(_initialize_worker, 1, scorer)))
            yield lambda shard, directory: pool.submit(_write_shard_in_fork, shard, directory)
            return
        executor, cancelled = ThreadPoolExecutor(min(MAX_THREAD_COUNT, worker_count)), threading.Event()
        stack.callback(executor.shutdown, cancel_futures=True)
        stack.callback(cancelled.set)

        def submit_shard(shard: Shard, directory: Path) -> Future[None]:
            shard = replace(shard, reads_ahead=shard.reads_ahead or not uses_one_core)
            return executor.submit(copy_context().run, scorer.write_shard, shard, directory, cancelled)

        yield submit_shard


@contextmanager
def _connect_cluster(address: str) -> Iterator[Callable[..., Future[None]]]:
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError:
        raise UsageError('--cluster needs Dask: in the checkout, run pip install ".[cluster]"') from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs tracebacks for the failures handled here
    try:
        client = Client(address, timeout=CLUSTER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError):
        raise VadError("no Dask scheduler answers at the address of --cluster") from None
    is_finished = threading.Event()
    cause = "the connection to the Dask scheduler was lost"

    def close_without_workers() -> None:
        """Dask waits for a worker without limit. Closing the client cancels its futures."""
        nonlocal cause
        last_seen = time.monotonic()
        while not is_finished.wait(WORKER_POLL_S) and client.status != "closed":
            with suppress(Exception):  # a lost scheduler
                if client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > WORKER_TIMEOUT_S:
                    cause = f"the Dask cluster has had no worker for {WORKER_TIMEOUT_S:g} s"
                    client.close()

    with client:
        threading.Thread(target=close_without_workers, daemon=True).start()
        try:
            yield client.get_executor(pure=False).submit
        except KilledWorker:
            raise VadError("a shard killed every Dask worker that ran it; give the workers more memory") from None
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise VadError(f"{cause}; run the same command again to finish") from None
        finally:
            is_finished.set()


@contextmanager
def open_executor(
    scorer: ShardScorer, clips: list[Clip], shared_directory: Path, options: ExecutorOptions
) -> Iterator[SubmitShard]:
    """Other processes read the model from `shared_directory`, so that it is not sent with every shard."""
    job_count, cluster, device = options
    if not cluster:  # a cluster's workers have their own devices
        with use_device(device):
            device = scorer.state.select_scoring_device(map(_measure_duration_s, clips))
    if not scorer.postprocessor or (job_count == 1 and not cluster):
        with use_device(device), _open_local_executor(scorer) as submit_shard:
            yield submit_shard
        return
    with create_temporary_directory(shared_directory.absolute()) as directory:
        copy_permissions(shared_directory, directory)  # workers may run as another user
        scorer.state.save(directory / "state")
        save_arrays(directory / "postprocessor", *scorer.postprocessor.serialize())
        plugin_paths = list_plugin_paths(scorer.state.detector_name)
        with _connect_cluster(cluster) if cluster else _spawn_workers(job_count) as submit:
            yield partial(submit, _write_shard_in_worker, directory, plugin_paths, device)
