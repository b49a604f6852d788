"""A scene's normal video, decoded once into chunks on disk. Detectors train on it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vad.core.files import read_json
from vad.core.log import track_progress
from vad.video.processing.resampling import Timestep
from vad.video.processing.sampling_spec import MAX_PERIOD_S, SamplingSpec
from vad.video.processing.stabilization import CorrectionLimits, Stabilizer

INDEX_FILE = "index.json"
BACKGROUNDS_FILE = "backgrounds.npy"
GRAY_DIRECTORY = "gray"
COLOR_DIRECTORY = "color"
MIN_SEQUENCE_FRAMES = 16
FOLD_COUNT = 4
IDLE_ACTIVITY_RATIO = 0.1  # of the typical activity


@dataclass(frozen=True)
class Chunk:
    """Consecutive frames of one clip. Those after the first `training_frame_count` are held out for the threshold."""

    file_name: str
    clip_name: str
    start_s: float
    frame_count: int
    training_frame_count: int
    activity: float  # the fraction of pixels that change
    starts_segment: bool  # whether it is the first chunk of its clip, or follows a gap


class StoredTimestamp(NamedTuple):
    clip_name: str
    time_s: float
    is_held_out: bool
    fold: int


class FrameStore:
    def __init__(self, directory: Path, color: bool = False) -> None:
        """`directory` is the output of `extract_frames`. Color frames are used if `color` is set and they exist."""
        has_color = color and (directory / COLOR_DIRECTORY).exists()
        self.directory = directory / (COLOR_DIRECTORY if has_color else GRAY_DIRECTORY)
        index = read_json(self.directory / INDEX_FILE)
        self.extraction_spec = SamplingSpec(**index["extraction_spec"])
        self.chunks = [Chunk(**chunk) for chunk in index["chunks"]]
        self.is_size_fixed: bool = index["is_size_fixed"]
        self.is_stride_fixed: bool = index["is_stride_fixed"]
        self.source_fps: float = index["source_fps"]
        self.is_fps_assumed: bool = index["is_fps_assumed"]
        self.is_scene_empty: bool = index["is_scene_empty"]
        self.digest: str = index["digest"]
        self.backgrounds: np.ndarray = np.load(self.directory / BACKGROUNDS_FILE)

    def derive_sampling_spec(self, object_px: float, motion: float) -> SamplingSpec:
        """Return the spec at which objects are `object_px` tall and move `motion` heights. Nothing is upscaled."""
        spec = self.extraction_spec
        if not self.is_size_fixed:
            spec = spec.rescale(min(1.0, object_px / spec.object_px))
        return spec.apply_stride(1 if self.is_stride_fixed else spec.select_stride(motion, MAX_PERIOD_S))

    def get_frame_stride(self, sampling_spec: SamplingSpec) -> int:
        return round(sampling_spec.period_s / self.extraction_spec.period_s)

    @cached_property
    def _folds(self) -> dict[Chunk, np.ndarray]:
        """Idle chunks hardly count, or one fold could hold all the motion, which the others would then never show."""
        frame_counts = [chunk.frame_count for chunk in self.chunks]
        activities = np.repeat([chunk.activity + 1e-7 for chunk in self.chunks], frame_counts)
        weights = np.minimum(activities / (IDLE_ACTIVITY_RATIO * np.average(activities, weights=activities)), 1)
        folds = ((weights.cumsum() - weights) * FOLD_COUNT // weights.sum()).astype(int).clip(max=FOLD_COUNT - 1)
        return dict(zip(self.chunks, np.split(folds, np.cumsum(frame_counts)[:-1]), strict=True))

    def get_folds(self, chunk: Chunk) -> np.ndarray:
        """Return each frame's fold. A fold is one long block, so that other folds rarely show the same people."""
        return self._folds[chunk]

    def read_chunk(self, chunk: Chunk) -> np.ndarray:
        return np.load(self.directory / chunk.file_name)

    def select_training_chunks(self, max_frame_count: int | None = None, seed: int = 0) -> list[Chunk]:
        """Return all chunks, or a sample that favors active ones, so that a mostly empty scene can be learned."""
        chunks = [chunk for chunk in self.chunks if chunk.training_frame_count >= MIN_SEQUENCE_FRAMES]
        frame_counts = np.array([chunk.training_frame_count for chunk in chunks])
        if max_frame_count is None or frame_counts.sum() <= max_frame_count:
            return chunks
        weights = np.sqrt([chunk.activity + 1e-7 for chunk in chunks])
        order = np.random.default_rng(seed).choice(len(chunks), len(chunks), replace=False, p=weights / weights.sum())
        chunk_count = np.searchsorted(frame_counts[order].cumsum(), max_frame_count, "right")
        return [chunks[index] for index in sorted(order[: max(1, chunk_count)])]

    def read_sequences(
        self, sampling_spec: SamplingSpec, chunks: list[Chunk], frame_stride: int
    ) -> Iterator[np.ndarray]:
        """Yield each chunk's training frames, resized and stabilized: uint8 [T, H, W] or [T, H, W, 3]."""
        stabilizer = Stabilizer(list(self.backgrounds), sampling_spec, CorrectionLimits())
        for chunk in track_progress(chunks, "reading the normal video"):
            images = self.read_chunk(chunk)[: chunk.training_frame_count : frame_stride]
            yield np.stack([stabilizer.stabilize(image).image for image in images])

    def _list_sampled_indices(self, sampling_spec: SamplingSpec) -> list[tuple[Chunk, range]]:
        """Return the indices of each chunk's timesteps. The stride continues across the chunks of a segment."""
        frame_stride = self.get_frame_stride(sampling_spec)
        indices_by_chunk = []
        offset = 0
        for chunk in self.chunks:
            offset *= not chunk.starts_segment
            indices_by_chunk.append((chunk, range(offset, chunk.frame_count, frame_stride)))
            offset = (offset - chunk.frame_count) % frame_stride
        return indices_by_chunk

    def read_timesteps(
        self, sampling_spec: SamplingSpec, progress_label: str = "scoring the normal video"
    ) -> Iterator[Timestep]:
        """Yield every timestep, including the held-out ones."""
        size = self.extraction_spec.width, self.extraction_spec.height
        step_indices = itertools.count()
        for chunk, indices in track_progress(self._list_sampled_indices(sampling_spec), progress_label):
            images = self.read_chunk(chunk)
            for index in indices:
                yield Timestep(next(step_indices), [], size, images[index], chunk.starts_segment and index == 0)

    def list_timestamps(self, sampling_spec: SamplingSpec) -> list[StoredTimestamp]:
        """Return one item for each timestep of `read_timesteps`."""
        period_s = self.extraction_spec.period_s
        return [
            StoredTimestamp(
                chunk.clip_name,
                chunk.start_s + index * period_s,
                index >= chunk.training_frame_count,
                int(self.get_folds(chunk)[index]),
            )
            for chunk, indices in self._list_sampled_indices(sampling_spec)
            for index in indices
        ]
