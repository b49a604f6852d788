"""A results directory. It only grows, one run uses it at a time, and a failed run leaves its contents unchanged."""

import csv
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from vad.core.devices import use_device
from vad.core.digests import PACKAGE_DIRECTORY, DigestCache, hash_code, hash_file, hash_json
from vad.core.errors import UnreadableClipError, UsageError
from vad.core.files import replace_atomically, write_bytes
from vad.core.locks import hold_lock, remove_abandoned_files
from vad.core.log import logger
from vad.core.paths import OUTPUT_MARKER_FILE, create_output_directory, has_signature, validate_output_path
from vad.core.tensor_file import compute_checksum
from vad.detectors.common.registry import list_code_paths
from vad.engine.results.detected_events import DetectedEvents, detect_events
from vad.engine.results.index import (
    FORMAT_1_FILES,
    MAPS_DIRECTORY,
    OUTDATED_REPORT_FILE,
    REPORT_FILE,
    REPORT_SIGNATURE,
    ResultsIndex,
    load_index,
)
from vad.engine.results.merging import extend_video_aliases, find_successors, rename_colliding_clips
from vad.engine.results.monitoring import RecordingMonitors
from vad.engine.results.similar_crops import CROP_PATTERN, name_similar_crop, render_similar_crops
from vad.engine.results.tables import EVENTS_FILE, SCORES_FILE, format_event_rows, format_score_rows, write_table
from vad.engine.scoring.batch import SHARD_NAME_PATTERN, BatchScorer
from vad.engine.scoring.executors import ExecutorOptions, open_executor
from vad.engine.scoring.record_store import ARRAY_FILES, INDEX_FILE
from vad.engine.scoring.scored_clip import CLIP_INDEX_FILE, ClipEntry, ScoredBatch, ScoredClip
from vad.engine.scoring.shards import ShardScorer
from vad.events.event import Event
from vad.model.model import Model
from vad.video.files.clips import Clip
from vad.video.files.discovery import ClipFinder

LOCK_FILE = ".lock"
DIGESTS_FILE = "digests.json"
SCORING_CODE = ("video/files", "video/processing", "detectors/common", "detectors/maps", "engine/scoring")
FORMAT_1_EVENT_COLUMN_COUNT = 11
MTIME_RESOLUTION_S = 2.0  # of FAT, the coarsest common file system


@contextmanager
def lock_results(directory: Path) -> Iterator[None]:
    """Create and lock the directory. If the block fails before it stores anything, remove what was created here."""
    maps_directory = directory / MAPS_DIRECTORY
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"{directory} is a file; the output must be a directory")
    validate_output_path(maps_directory)
    new_directories = [path for path in (maps_directory, *maps_directory.parents) if not path.exists()]
    create_output_directory(maps_directory)
    with hold_lock(maps_directory / LOCK_FILE, str(directory)):
        try:
            create_output_directory(maps_directory)  # the previous holder may have removed it
            remove_abandoned_files(directory)
            yield
        finally:
            remove_abandoned_files(maps_directory)
            empty_contents = {OUTPUT_MARKER_FILE, LOCK_FILE, ".gitignore"}
            with suppress(OSError):  # `rmdir` stops at a directory that another run has written to
                if new_directories and {path.name for path in maps_directory.iterdir()} <= empty_contents:
                    for name in empty_contents:
                        (maps_directory / name).unlink(missing_ok=True)
                    for path in new_directories:
                        path.rmdir()


def find_video_by_digest(entry: ClipEntry, digest_cache: DigestCache) -> Clip | None:
    video = Clip(entry.name, Path(entry.path))
    with suppress(OSError):
        return video if digest_cache.hash_files(video.files) == entry.video_digest else None
    return None


def find_video(clip: ScoredClip, digest_cache: DigestCache) -> Clip | None:
    """Return the video that was scored, or None if it is gone or has changed."""
    if clip.entry.video_digest:
        return find_video_by_digest(clip.entry, digest_cache)
    video = Clip(clip.name, Path(clip.entry.path))
    try:
        scored_at = (clip.shards[0].directory / INDEX_FILE).stat().st_mtime  # format 1 has no digest
        return video if all(path.stat().st_mtime <= scored_at + MTIME_RESOLUTION_S for path in video.files) else None
    except OSError:
        return None


def _format_tables(index: ResultsIndex) -> dict[str, Iterable[Sequence[object]]]:
    return {SCORES_FILE: format_score_rows(index.batch.clips), EVENTS_FILE: format_event_rows(index.detected.events)}


def _matches_format_1_table(path: Path, index: ResultsIndex) -> bool:
    rows = (
        ["" if cell is None else str(cell) for cell in row[:FORMAT_1_EVENT_COLUMN_COUNT]]
        for row in _format_tables(index)[path.name]
    )
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        return all(expected == actual for expected, actual in itertools.zip_longest(rows, csv.reader(file)))


def _hash_unedited_tables(directory: Path, index: ResultsIndex | None) -> dict[str, list[str]]:
    """Refuse to continue if a table holds anything that the next run would not write again."""
    digests: dict[str, list[str]] = {SCORES_FILE: [], EVENTS_FILE: []}
    for name in digests:
        path = directory / name
        if not index or not path.is_file():
            validate_output_path(path)
            continue
        digests[name] = [hash_file(path)]
        is_unedited = (
            digests[name][0] in index.table_digests[name]
            if index.table_digests
            else _matches_format_1_table(path, index)
        )
        if not is_unedited:
            raise UsageError(f"{path} was edited, and scoring would overwrite it; rename it, or choose another output")
    return digests


def _commit_index(directory: Path, index: ResultsIndex, previous: ResultsIndex | None) -> None:
    """Write every file before renaming any. The index also accepts the previous tables, which a kill may leave."""
    with ExitStack() as stack:
        for name, rows in _format_tables(index).items():
            table_path = stack.enter_context(replace_atomically(directory / name))
            write_table(table_path, rows)
            index.table_digests[name].insert(0, hash_file(table_path))
        index_path = stack.enter_context(replace_atomically(directory / MAPS_DIRECTORY / CLIP_INDEX_FILE))
        index_path.write_text(json.dumps(index.serialize(), allow_nan=False))
        contents = [
            item and hash_json([item.batch.serialize(), item.detected.serialize()]) for item in (index, previous)
        ]
        if contents[0] != contents[1] and has_signature(directory / REPORT_FILE, REPORT_SIGNATURE):
            validate_output_path(directory / OUTDATED_REPORT_FILE, REPORT_SIGNATURE)
            (directory / REPORT_FILE).replace(directory / OUTDATED_REPORT_FILE)
            logger.info(f"the results changed, so the report is now {OUTDATED_REPORT_FILE}; run `vad report` again")


def _remove_unreferenced_files(maps_directory: Path, index: ResultsIndex) -> None:
    referenced_names = {name for clip in index.batch.clips for name in clip.entry.shard_names}
    for path in maps_directory.iterdir():
        if path.name in FORMAT_1_FILES:
            path.unlink()
        elif re.fullmatch(SHARD_NAME_PATTERN, path.name) and path.name not in referenced_names:
            with suppress(OSError):  # a user's file keeps its directory
                for name in (INDEX_FILE, *ARRAY_FILES.values()):
                    (path / name).unlink(missing_ok=True)
                for crop_path in path.glob(CROP_PATTERN):
                    crop_path.unlink()
                path.rmdir()


def _locate_similar_crop(clip: ScoredClip, name: str) -> Path:
    return clip.shards[0].directory / name


def read_similar_crops(clip: ScoredClip, events: list[Event]) -> dict[str, bytes]:
    paths = (_locate_similar_crop(clip, name_similar_crop(event)) for event in events if event.reason == "appearance")
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def _store_similar_crops(model: Model, clips: list[ScoredClip], videos: list[Clip], detected: DetectedEvents) -> None:
    """They need the model, which `vad report` does not have."""
    videos_by_name = {video.name: video for video in videos}
    for clip in clips:
        events = detected.find_overlapping(clip.name).values()
        new_events = [event for event in events if not _locate_similar_crop(clip, name_similar_crop(event)).exists()]
        with suppress(UnreadableClipError):  # it was removed after scoring
            for name, content in render_similar_crops(model, clip, videos_by_name[clip.name], new_events):
                write_bytes(_locate_similar_crop(clip, name), content)


def _compute_cache_key(model: Model) -> str:
    code_digest = hash_code([*(PACKAGE_DIRECTORY / path for path in SCORING_CODE), *list_code_paths(model.detector)])
    return hash_json([model.digest, compute_checksum(*model.postprocessor.serialize()), code_digest])[:20]


def update_results(
    directory: Path,
    model: Model,
    finder: ClipFinder,
    fps: float | None,
    executor_options: ExecutorOptions,
    drop_earlier: bool,
) -> tuple[ScoredBatch, ResultsIndex]:
    """Score the clips of `finder` into a locked directory. Return their results and the directory's index."""
    maps_directory = directory / MAPS_DIRECTORY
    previous = load_index(maps_directory, skip_missing_shards=drop_earlier)
    table_digests = _hash_unedited_tables(directory, previous)
    earlier = previous.batch if previous and not drop_earlier else ScoredBatch([], {})
    is_other_model = bool(previous and not previous.is_from_model(model))
    other_model_error = UsageError(
        f"{directory} holds results of another model for clips that this run does not score; choose another output, "
        "or discard them with --replace"
    )
    file_names = {clip.path.name for clip in finder.clips}
    if is_other_model and any(Path(clip.entry.path).name not in file_names for clip in earlier.clips):
        raise other_model_error

    scorer, cache_key = ShardScorer(model.state, model.postprocessor), _compute_cache_key(model)
    digest_cache = DigestCache(maps_directory / DIGESTS_FILE)
    monitors = RecordingMonitors(model)
    with open_executor(scorer, finder.clips, maps_directory, executor_options) as submit_shard:
        follow_clip = partial(monitors.follow_clip, maps_directory)
        batch_scorer = BatchScorer(scorer, submit_shard, maps_directory, digest_cache, cache_key, follow_clip)
        current = batch_scorer.score_clips(finder.clips, fps)
    digest_cache.save()

    successors = find_successors(previous.batch.clips if previous else [], current.clips)
    retained_clips = [clip for clip in earlier.clips if clip not in successors]
    if is_other_model and retained_clips:
        raise other_model_error
    earlier_keys = [previous.cache_keys.get(clip.name, "") if previous else "" for clip in retained_clips]
    if outdated_count := sum(key != cache_key for key in earlier_keys):
        logger.warning(f"{outdated_count} earlier clips keep the scores of another release, ignore mask or alarm rate")
    renamed_clips = rename_colliding_clips(retained_clips, current.clips)
    all_clips = [*renamed_clips, *current.clips]
    # Format 1 lacks the statistics that the monitor now uses, so at the same threshold its events stay as they are.
    stored_events = {
        renamed.name: previous.detected.events[clip.name]
        for clip, renamed in zip(retained_clips, renamed_clips, strict=True)
        if previous
        and not clip.entry.video_digest
        and math.isclose(previous.detected.threshold.level, model.threshold.level)
    }
    detected = detect_events(model, [clip for clip in all_clips if clip.name not in stored_events], monitors)
    detected = replace(detected, events=stored_events | detected.events)
    scored_paths = {clip.entry.path for clip in current.clips}
    errors = {path: message for path, message in earlier.errors.items() if path not in scored_paths} | current.errors
    skipped = {path: reason for path, reason in earlier.skipped.items() if path not in scored_paths} | finder.skipped
    cache_keys = dict(
        zip((clip.name for clip in all_clips), earlier_keys + [cache_key] * len(current.clips), strict=True)
    )
    index = ResultsIndex(
        ScoredBatch(all_clips, errors, skipped),
        detected,
        model.digest,
        cache_keys,
        table_digests,
        extend_video_aliases(previous.video_aliases if previous else {}, successors),
    )
    _commit_index(directory, index, previous)
    _remove_unreferenced_files(maps_directory, index)
    with use_device("cpu"):
        _store_similar_crops(model, current.clips, finder.clips, detected)
    return current, index
