"""Named arrays with a JSON header, in a safetensors file. Loading one runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from vad.core.errors import UsageError
from vad.core.files import write_bytes

type Arrays = dict[str, np.ndarray]
type Header = dict[str, Any]

FORMAT_VERSION = 2
METADATA_KEY = "vad-pipeline"


class TensorFile(NamedTuple):
    arrays: Arrays
    header: Header
    format_version: int


def compute_checksum(arrays: Arrays, header: Header) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def serialize_arrays(arrays: Arrays, header: Header) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {"format": FORMAT_VERSION, "sha256": compute_checksum(arrays, header), "header": header}
    return save(arrays, {METADATA_KEY: json.dumps(metadata, allow_nan=False)})


def save_arrays(path: Path, arrays: Arrays, header: Header | None = None) -> None:
    write_bytes(path, serialize_arrays(arrays, header or {}))


def require_known_format(path: Path, format_version: int) -> None:
    if format_version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {format_version}, and this release reads up to {FORMAT_VERSION}; upgrade vad-pipeline"
        )


def load_arrays(path: Path) -> TensorFile:
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    damaged_error = UsageError(f"{path} is damaged or was not written by vad; restore it or create it again")
    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads(file.metadata()[METADATA_KEY])
            require_known_format(path, metadata["format"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a mapping)
        if compute_checksum(arrays, metadata["header"]) != metadata["sha256"]:
            raise damaged_error
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError):
        raise damaged_error from None
    return TensorFile(arrays, metadata["header"], metadata["format"])


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Invert `add_prefix`, and drop the arrays that lack the prefix."""
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}
