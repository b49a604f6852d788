"""A clip's stored records, and the index that lists the clips of a directory."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vad.core.files import read_json, write_json
from vad.detectors.maps.records import CueRecord, Record
from vad.engine.scoring.record_store import StoredShard
from vad.video.files.frames import ReadDiagnostics
from vad.video.files.timeline import FrameRate
from vad.video.processing.resampling import TIME_TOLERANCE_S, FrameTimestamp

CLIP_INDEX_FILE = "index.json"


@dataclass(frozen=True)
class ClipEntry:
    name: str
    path: str
    video_digest: str | None  # None in results of format 1
    fps: float  # as in `FrameRate`
    period_s: float
    shard_names: list[str]
    is_fps_forced: bool = False
    start_time: str = ""
    origin_s: float | None = None  # the container's first timestamp

    @property
    def video_id(self) -> str:
        return self.video_digest or self.shard_names[0]

    @property
    def rate(self) -> FrameRate:
        return FrameRate(self.fps, self.is_fps_forced)


def load_shards(
    directory: Path, entry: ClipEntry, wait_for_shard: Callable[[str], None] | None = None
) -> Iterator[StoredShard]:
    frame_count = 0
    for name in entry.shard_names:
        if wait_for_shard:
            wait_for_shard(name)
        shard = StoredShard(directory / name)
        if entry.origin_s is not None:
            # A shard counts from the index of a packet, and not every packet before it need have decoded.
            shard.columns["frame_index"] = frame_count + np.arange(len(shard.columns["time_s"]))
            frame_count += len(shard.columns["time_s"])
        yield shard


class ScoredClip:
    """The scores are in memory, and the maps stay on disk until they are read."""

    def __init__(self, directory: Path, entry: ClipEntry) -> None:
        self.entry = entry
        self.shards = list(load_shards(directory, entry))
        self.times_s = self.get_column("time_s")
        self.frame_indices = self.get_column("frame_index").astype(int)
        headers = [shard.header for shard in self.shards]
        self.diagnostics = ReadDiagnostics(
            warnings=list(dict.fromkeys(message for header in headers for message in header["warnings"])),
            incomplete=next((header["incomplete"] for header in headers if header["incomplete"]), None),
            gap_reason="corrupt" if any(header.get("gap_reason") == "corrupt" for header in headers) else "missing",
            declared_end=headers[-1].get("declared_end"),
            has_read_error=any(header.get("has_read_error") for header in headers),
        )

    @cached_property
    def frame_period_s(self) -> float:
        return float(np.median(np.diff(self.times_s))) if len(self.times_s) > 1 else 1 / self.entry.fps

    @property
    def end(self) -> FrameTimestamp:
        """The last frame, including those that could not be read."""
        index, time_s = self.diagnostics.declared_end or (int(self.frame_indices[-1]), float(self.times_s[-1]))
        return index, time_s

    @property
    def duration_s(self) -> float:
        return self.end[1] + self.frame_period_s

    def read_arrays(self, name: str, shards: list[StoredShard] | None = None) -> Iterator[np.ndarray]:
        for shard in shards or self.shards:
            yield from shard.read_arrays(name)

    @property
    def name(self) -> str:
        return self.entry.name

    @cached_property
    def scores(self) -> np.ndarray:
        return np.repeat(self.get_column("score"), self.get_column("frame_count").astype(int))

    @property
    def cue_scores(self) -> np.ndarray:
        """[T, K]"""
        step_scores = np.array([scores.ravel() for scores in self.read_arrays("cue_scores")])
        return np.repeat(step_scores, self.get_column("frame_count").astype(int), axis=0)

    def get_column(self, name: str) -> np.ndarray:
        return np.concatenate([shard.columns[name] for shard in self.shards])

    def read_records[RecordType: (Record, CueRecord)](self, record_class: type[RecordType]) -> Iterator[RecordType]:
        for shard in self.shards:
            yield from shard.read_records(record_class)

    @cached_property
    def source_size(self) -> tuple[int, int]:
        return int(self.get_column("source_width")[0]), int(self.get_column("source_height")[0])

    def locate_frame(self, time_s: float) -> int:
        """Return the position in `times_s` of the frame that is displayed at that time."""
        return max(int(np.searchsorted(self.times_s, time_s + TIME_TOLERANCE_S)) - 1, 0)

    def read_map(self, position: int) -> np.ndarray:
        """Return the map of the frame at that position in `times_s`."""
        for shard in self.shards:
            if position < len(shard.columns["time_s"]):
                break
            position -= len(shard.columns["time_s"])
        return shard.read_map(int(np.searchsorted(shard.columns["frame_count"].cumsum(), position, "right")))

    def maps(self) -> Iterator[np.ndarray]:
        """Yield one float32 anomaly map for each frame. It covers the whole image, and its maximum is the score."""
        for anomaly_map, frame_count in zip(
            self.read_arrays("anomaly_map"), self.get_column("frame_count"), strict=True
        ):
            yield from [anomaly_map.astype(np.float32)] * int(frame_count)


@dataclass(frozen=True)
class ScoredBatch:
    clips: list[ScoredClip]
    errors: dict[str, str]  # a message for each path that could not be scored at all
    skipped: dict[str, str] = field(default_factory=dict)  # a reason for each path that is no clip

    @property
    def failures(self) -> list[str]:
        """One message for each clip that is missing or incomplete."""
        messages = (clip.diagnostics.incomplete for clip in self.clips)
        return [*self.errors.values(), *(f"{message} (incomplete)" for message in messages if message)]

    def serialize(self) -> dict[str, Any]:
        return {"clips": [asdict(clip.entry) for clip in self.clips], "errors": self.errors, "skipped": self.skipped}

    def save(self, directory: Path) -> None:
        write_json(directory / CLIP_INDEX_FILE, self.serialize())

    @classmethod
    def deserialize(cls, directory: Path, index: dict[str, Any]) -> "ScoredBatch":
        return cls(
            [ScoredClip(directory, ClipEntry(**entry)) for entry in index["clips"]],
            index["errors"],
            index.get("skipped", {}),
        )

    @classmethod
    def load(cls, directory: Path) -> "ScoredBatch":
        return cls.deserialize(directory, read_json(directory / CLIP_INDEX_FILE))
