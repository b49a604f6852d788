"""Aligning scores with labels. Every mismatch of clips or lengths is an error that names the clips."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vad.core.errors import UsageError
from vad.core.limits import MAX_SCORED_FRAMES
from vad.datasets.ground_truth import GroundTruth, list_intervals, read_array
from vad.engine.results.index import open_results
from vad.evaluation.label_sources import LabelSource, format_names, open_labels
from vad.evaluation.score_sets import ClipScores, MapReader, ScoreSet, collect_scores, find_threshold_events
from vad.evaluation.scores_csv import FrameTable, read_score_table
from vad.video.files.clips import Clip


class LabelledScores(NamedTuple):
    score_set: ScoreSet
    ground_truth_by_clip: dict[str, GroundTruth]
    videos: Mapping[str, Clip]  # those that are known, by clip name


@dataclass(frozen=True)
class TableOptions:
    """What a table of scores does not say itself."""

    fps: float | None = None
    threshold: float | None = None
    first_frame: int | None = None
    allow_missing: bool = False
    maps: Mapping[str, np.ndarray] = field(default_factory=dict)  # [T, h, w] by the scores' clip name


def _find_first_frame(tables: Mapping[str, FrameTable], frame_counts: Mapping[str, int]) -> int:
    if any(table.frame_numbers[0] != 1 for table in tables.values()):
        return 0
    if frame_counts:
        return int(all(table.frame_numbers[-1] == frame_counts[name] for name, table in tables.items()))
    raise UsageError("every clip's scores start at frame 1; pass --first-frame 1 if they count from 1, or else 0")


def _describe_mismatch(name: str, indices: np.ndarray, frame_count: int, allow_missing: bool) -> str | None:
    if indices[0] < 0 or indices[-1] >= frame_count:
        return f"{name} (scores for frames {indices[0]} to {indices[-1]}, labels for {frame_count} frames)"
    if len(indices) == frame_count or allow_missing:
        return None
    missing = list_intervals(~np.isin(np.arange(frame_count), indices))[0]
    return f"{name} ({len(indices)} scores for {frame_count} frames, none for {missing[0]} to {missing[-1]})"


def _open_maps(name: str, maps: np.ndarray, indices: np.ndarray, frame_count: int) -> MapReader:
    if maps.ndim != 3 or len(maps) != len(indices) or not maps.size:
        raise UsageError(f"the maps of {name} have shape {maps.shape}; expected ({len(indices)}, height, width)")
    if not all(np.isfinite(anomaly_map).all() for anomaly_map in maps):
        raise UsageError(f"the maps of {name} have values that are not finite")
    rows = np.searchsorted(indices, np.arange(frame_count)).clip(max=len(indices) - 1)
    return lambda: (np.array(maps[row], np.float32) for row in rows)


def _get_times_s(table: FrameTable, indices: np.ndarray, frame_count: int, fps: float | None) -> np.ndarray | None:
    if fps:
        return np.arange(frame_count) / fps
    if table.times_s is None or len(indices) < frame_count:
        return None
    return table.times_s if (np.diff(table.times_s) >= 0).all() else None


def align_tables(
    method_name: str, tables: Mapping[str, FrameTable], source: LabelSource, options: TableOptions
) -> LabelledScores:
    names = source.match_names(tables)
    if unknown_names := sorted(options.maps.keys() - names.keys()):
        raise UsageError(f"there are maps but no scores for {format_names(unknown_names)}")
    maps = {names[name]: values for name, values in options.maps.items()}
    tables = {names[name]: table for name, table in tables.items()}
    first_frame = _find_first_frame(tables, source.frame_counts) if options.first_frame is None else options.first_frame
    indices = {name: table.frame_numbers - first_frame for name, table in tables.items()}
    frame_counts = source.frame_counts or {name: int(values[-1]) + 1 for name, values in indices.items()}
    if sum(frame_counts.values()) > MAX_SCORED_FRAMES:
        raise UsageError(f"the clips exceed the limit of {MAX_SCORED_FRAMES:,} frames")
    mismatches = [_describe_mismatch(name, indices[name], frame_counts[name], options.allow_missing) for name in tables]
    if any(mismatches):
        raise UsageError(
            f"the scores do not cover the frames of {format_names(list(filter(None, mismatches)))}. Frames count from "
            f"{first_frame}; score each one, or pass --allow-missing to leave unscored frames out"
        )

    known_times_s = {
        name: source.times_s.get(name, _get_times_s(table, indices[name], frame_counts[name], options.fps))
        for name, table in tables.items()
    }
    has_times = all(values is not None for values in known_times_s.values())
    if source.requires_times and not has_times:
        raise UsageError(
            f"{source.description} is not in frames, and the scores have no times; pass --fps, or name the label "
            "columns start_frame and end_frame"
        )
    clips = {}
    for name, table in tables.items():
        all_indices = np.arange(frame_counts[name])
        times_s = all_indices.astype(float) if (known := known_times_s[name]) is None else known
        scores = np.full(len(all_indices), np.nan)
        scores[indices[name]] = table.scores
        clips[name] = ClipScores(
            scores,
            times_s,
            all_indices,
            ~np.isnan(scores),
            {} if options.threshold is None else find_threshold_events(name, scores, times_s, options.threshold),
            _open_maps(name, maps[name], indices[name], len(all_indices)) if name in maps else None,
        )
    monitored_fraction = sum(map(len, indices.values())) / sum(frame_counts.values())
    score_set = ScoreSet(method_name, clips, monitored_fraction, options.threshold, has_times)
    return LabelledScores(score_set, source.read_ground_truth(score_set.times_s), source.videos)


def read_map_files(directory: Path) -> dict[str, np.ndarray]:
    paths = sorted(directory.rglob("*.npy"))
    if not paths:
        raise UsageError(f"{directory} holds no maps; expected one CLIP.npy of shape (frames, height, width) each")
    return {path.relative_to(directory).as_posix().removesuffix(".npy"): read_array(path, 3) for path in paths}


def align_results(score_set: ScoreSet, source: LabelSource) -> LabelledScores:
    names = source.match_names(score_set.clips)
    score_set = replace(score_set, clips={names[name]: clip for name, clip in score_set.clips.items()})
    if mismatches := [
        f"{name} ({len(clip.scores)} scores for {source.frame_counts[name]} frames)"
        for name, clip in score_set.clips.items()
        if len(clip.scores) != source.frame_counts.get(name, len(clip.scores))
    ]:
        raise UsageError(f"the scores are of other video than {source.description}: {format_names(mismatches)}")
    return LabelledScores(score_set, source.read_ground_truth(score_set.times_s), source.videos)


def load_labelled_scores(scores_path: Path, labels: Path | LabelSource, options: TableOptions) -> LabelledScores:
    """`scores_path` is a results directory or a CSV file."""

    def open_source(names: Mapping[str, object]) -> LabelSource:
        return open_labels(labels, names, options.fps) if isinstance(labels, Path) else labels

    if not scores_path.is_dir():
        tables = read_score_table(scores_path)
        return align_tables(scores_path.stem, tables, open_source(tables), options)
    if options != TableOptions():
        raise UsageError(f"{scores_path} has its own times, threshold and maps; those options are for a CSV file")
    index = open_results(scores_path)
    if index.batch.failures:  # metrics over part of the video would be mistaken for metrics over all of it
        raise UsageError(f"some video was not scored in full: {format_names(index.batch.failures)}")
    score_set = collect_scores(index.batch.clips, index.detected)
    labelled = align_results(score_set, open_source(score_set.clips))
    scored_videos = {clip.name: Clip(clip.name, Path(clip.entry.path)) for clip in index.batch.clips}
    return labelled._replace(videos=labelled.videos or scored_videos)
