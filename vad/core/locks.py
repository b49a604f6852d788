"""Locks between processes. The operating system releases them when their holder is killed."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vad.core.log import logger

TEMPORARY_PREFIX = ".vad-tmp-"
LOCK_SUFFIX = ".lock"


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def hold_lock(lock_path: Path, description: str) -> Iterator[None]:
    """Wait for exclusive use of the resource that `description` names."""
    lock = FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.warning("waiting for another process that is using %s", description)
        while not lock.is_locked:
            with suppress(FileNotFoundError):  # the holder removed the directory, which `acquire` creates again
                lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a private directory in `parent`. A lock beside it tells other processes that it is still in use."""
    directory = parent / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}"
    lock_path = directory.with_suffix(LOCK_SUFFIX)
    with FileLock(lock_path):
        try:
            directory.mkdir(mode=0o700)
            yield directory
        finally:
            remove_path(directory)
            with suppress(OSError):  # Windows cannot delete an open file; the next run removes it
                lock_path.unlink()


def remove_abandoned_files(parent: Path) -> None:
    """Remove the temporary directories that killed processes left in `parent`."""
    for lock_path in parent.glob(f"{TEMPORARY_PREFIX}*{LOCK_SUFFIX}"):
        with suppress(Timeout, OSError), FileLock(lock_path, blocking=False):
            remove_path(lock_path.with_suffix(""))
            lock_path.unlink()
