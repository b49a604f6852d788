"""SHA-256 digests of values, files and source code."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from vad.core.files import read_json, write_text

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


def list_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the given files and the files under the given directories, in order, without hidden files or bytecode."""
    for path in paths:
        if path.is_file():
            yield path
        for directory, subdirectories, names in os.walk(path):
            subdirectories[:] = sorted(name for name in subdirectories if name != "__pycache__")
            yield from (Path(directory, name) for name in sorted(names) if not name.startswith("."))


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_code(paths: Iterable[Path]) -> str:
    """Hash source files and directories. The digest does not depend on where they are installed."""
    return hash_json([(path.name, hash_file(path)) for path in list_files(paths)])


def get_file_signature(path: Path) -> list[int]:
    """Return values that change when the file does. Unlike the modification time, `st_ctime` cannot be restored."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


class DigestCache:
    """File digests that are kept between runs, so that an unchanged video is hashed once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: dict[str, list[Any]] = {}
        self._is_modified = False
        with suppress(FileNotFoundError, ValueError):
            self._entries = read_json(path)

    def hash_file(self, path: Path) -> str:
        key = os.path.abspath(path)  # noqa: PTH100 (it also removes "..", without resolving links)
        signature = get_file_signature(path)
        if key not in self._entries or self._entries[key][0] != signature:
            self._entries[key] = [signature, hash_file(path)]
            self._is_modified = True
        return self._entries[key][1]

    def hash_readable_file(self, path: Path) -> str:
        try:
            return self.hash_file(path)
        except OSError:  # whatever reads the file reports it
            return "unreadable"

    def hash_files(self, paths: list[Path]) -> str:
        """Hash a video file by its content, or the files of an image sequence by their names and contents."""
        if len(paths) == 1:
            return self.hash_file(paths[0])
        return hash_json([(path.name, self.hash_readable_file(path)) for path in paths])

    def save(self) -> None:
        if self._is_modified:
            write_text(self._path, json.dumps(self._entries))
