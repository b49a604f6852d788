"""Atomic writes: a crash never leaves a partial file under its final name."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vad.core.locks import create_temporary_directory, remove_path


def copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    # Only root can keep another user's ownership, so the group is set separately.
    for user_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
        with suppress(PermissionError):
            os.chown(target, user_id, group_id)
    shutil.copymode(source, target)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, a file or a directory, if the block succeeds. Modes are kept."""
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with create_temporary_directory(target.parent) as temporary_directory:
            temporary_path = temporary_directory / target.name
            yield temporary_path
            if temporary_path.is_file():
                with temporary_path.open("r+b") as file:
                    os.fsync(file.fileno())
            if target.exists():
                copy_permissions(target, temporary_path)
            if temporary_path.is_dir():
                remove_path(target)
            temporary_path.replace(target)
    except OSError as error:
        # A failed write, as on a full disk, names no file or only the temporary one.
        if (
            type(error).__module__ == "builtins"
            and error.errno
            and (not error.filename or Path(error.filename).is_relative_to(target.parent))
        ):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def write_bytes(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
