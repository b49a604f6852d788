"""Validating the paths that users give, and marking the directories that vad manages."""

import os
from os import PathLike
from pathlib import Path

from vad.core.addresses import is_address
from vad.core.errors import UsageError

OUTPUT_MARKER_FILE = ".vad-output"
SIGNATURE_SEARCH_BYTES = 300
ADDRESS_AS_PATH_MESSAGE = (
    "an argument is a network address where a path or a name is expected; only the SOURCE of `vad watch MODEL SOURCE` "
    "can be a stream"
)

type Location = str | PathLike[str]


def parse_path(location: Location) -> Path:
    """Convert a user's argument to a path. An address is refused, so that no later message can print it."""
    if is_address(os.fspath(location)):
        raise UsageError(ADDRESS_AS_PATH_MESSAGE)
    return Path(os.path.expanduser(location))  # noqa: PTH111 (Path.expanduser raises for a name such as ~video.mp4)


def has_signature(path: Path, signature: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return signature.encode() in file.read(SIGNATURE_SEARCH_BYTES)


def validate_output_path(path: Path, signature: str = "") -> None:
    """Accept a path that is unused, a directory with the output marker, or a file with `signature` near its start."""
    if path.is_dir():
        is_managed = not signature and (not any(path.iterdir()) or (path / OUTPUT_MARKER_FILE).exists())
    elif path.is_file() and signature:
        is_managed = not path.stat().st_size or has_signature(path, signature)
    else:
        is_managed = not path.exists()
    if not is_managed:
        raise UsageError(f"{path} exists and was not written by vad; move it, or choose another output")


def create_output_directory(directory: Path) -> None:
    """Create a directory that clip discovery skips and git ignores, since its files show the user's video."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / OUTPUT_MARKER_FILE).touch()
    gitignore_path = directory / ".gitignore"
    if not gitignore_path.exists() or not gitignore_path.stat().st_size:
        gitignore_path.write_text("*\n")
