"""The records of one shard on disk: an index with each timestep's info, and one binary file for each array field."""

import gzip
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from vad.core.errors import VadError
from vad.core.files import replace_atomically
from vad.core.tensor_file import Arrays, Header, load_arrays, serialize_arrays
from vad.detectors.maps.records import CueRecord, Record, TimestepInfo

INDEX_FILE = "index.safetensors"
ARRAY_FILES = {
    "thumbnail": "thumbnails.u8",
    "anomaly_map": "maps.f16",
    "dominant_cues": "cues.u8",
    "cue_scores": "cue_scores.f32",
    "cue_maps": "cue_maps.f32.gz",
    "snapshot": "snapshots.mjpeg",
}
BUFFER_BYTES = 2**18
INFO_COLUMNS = [item.name for item in fields(TimestepInfo) if item.name != "frames"]


def _open_array_file(directory: Path, name: str, mode: str) -> IO[bytes] | gzip.GzipFile:
    path = directory / ARRAY_FILES[name]
    return (
        gzip.GzipFile(path, mode, compresslevel=1, mtime=0) if path.suffix == ".gz" else path.open(mode, BUFFER_BYTES)
    )


def write_records(
    directory: Path, records: Iterable[Record | CueRecord], get_header: Callable[[], Header] = dict
) -> None:
    """`get_header` is called after the last record, when the decoder's findings are complete."""
    columns: dict[str, list[Any]] = {
        name: [] for name in (*INFO_COLUMNS, "frame_count", "frame_index", "time_s", "score", "snapshot_size")
    }
    files: dict[str, Any] = {}
    array_specs = {}
    with replace_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        with ExitStack() as stack:
            for record in records:
                for name, array in zip(record._fields[1:], record[1:], strict=True):
                    if name not in files:
                        files[name] = stack.enter_context(_open_array_file(temporary_directory, name, "wb"))
                        array_specs[name] = {"dtype": array.dtype.str, "shape": array.shape}
                    files[name].write(array.tobytes())
                for name in INFO_COLUMNS:
                    columns[name].append(getattr(record.info, name))
                columns["snapshot_size"].append(record.snapshot.size)
                columns["frame_count"].append(len(record.info.frames))
                columns["frame_index"] += [index for index, _ in record.info.frames]
                columns["time_s"] += [time_s for _, time_s in record.info.frames]
                if isinstance(record, Record):
                    columns["score"].append(record.score)
        arrays = {name: np.array(values) for name, values in columns.items()}
        (temporary_directory / INDEX_FILE).write_bytes(serialize_arrays(arrays, get_header() | {"arrays": array_specs}))


def _migrate_format_1(arrays: Arrays, header: Header) -> tuple[Arrays, Header]:
    """Format 1 has no image statistics, thumbnails or dominant cues; the last two become empty arrays."""
    step_index, frame_count, follows_gap, matches_background, score, width, height = arrays["ticks"].T
    columns = {
        "step_index": step_index.astype(int),
        "source_width": width.astype(int),
        "source_height": height.astype(int),
        "starts_sequence": follows_gap > 0,
        "matches_background": matches_background > 0,
        "is_corrupt": np.zeros(len(score), bool),
        "frame_count": frame_count.astype(int),
        "frame_index": np.arange(len(arrays["times_s"])),
        "time_s": arrays["times_s"],
        "score": score,
        "snapshot_size": np.zeros(len(score), int),
    }
    columns = dict.fromkeys(INFO_COLUMNS, np.full(len(score), np.nan)) | columns
    array_specs = {name: {"dtype": "u1", "shape": [0, 0]} for name in Record._fields[1:]}
    return columns, header | {"arrays": array_specs | {"anomaly_map": {"dtype": "<f2", "shape": header["map_shape"]}}}


class StoredShard:
    """The index is in memory, and the arrays stay on disk until they are read."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        columns, header, format_version = load_arrays(directory / INDEX_FILE)
        self.columns, self.header = _migrate_format_1(columns, header) if format_version == 1 else (columns, header)

    def read_arrays(self, name: str) -> Iterator[np.ndarray]:
        count = len(self.columns["step_index"])
        if not count:
            return
        dtype, shape = np.dtype(self.header["arrays"][name]["dtype"]), self.header["arrays"][name]["shape"]
        shapes = self.columns["snapshot_size"][:, None].tolist() if name == "snapshot" else [shape] * count
        if not any(map(math.prod, shapes)):
            yield from [np.empty(shapes[0], dtype)] * count
            return
        with _open_array_file(self.directory, name, "rb") as file:
            for shape in shapes:
                byte_count = math.prod(shape) * dtype.itemsize
                yield np.frombuffer(self._read_bytes(file, byte_count), dtype).reshape(shape)

    def _read_bytes(self, file: IO[bytes] | gzip.GzipFile, byte_count: int) -> bytes:
        if len(content := file.read(byte_count)) < byte_count:
            raise VadError(f"{self.directory} is truncated; delete it, and score its clip again")
        return content

    def read_map(self, index: int) -> np.ndarray:
        spec = self.header["arrays"]["anomaly_map"]
        byte_count = math.prod(spec["shape"]) * np.dtype(spec["dtype"]).itemsize
        with _open_array_file(self.directory, "anomaly_map", "rb") as file:
            file.seek(index * byte_count)
            content = self._read_bytes(file, byte_count)
        return np.frombuffer(content, spec["dtype"]).reshape(spec["shape"]).astype(np.float32)

    def read_records[RecordType: (Record, CueRecord)](self, record_class: type[RecordType]) -> Iterator[RecordType]:
        frames = zip(self.columns["frame_index"].tolist(), self.columns["time_s"].tolist(), strict=True)
        rows = zip(*(self.columns[name].tolist() for name in ("frame_count", *INFO_COLUMNS)), strict=True)
        array_rows = zip(*(self.read_arrays(name) for name in record_class._fields[1:]), strict=True)
        for row, arrays in zip(rows, array_rows, strict=True):
            frame_count, step_index, *values = row
            yield record_class(TimestepInfo(step_index, list(islice(frames, frame_count)), *values), *arrays)
