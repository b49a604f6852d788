"""The annotated videos of `vad score --overlay`. One may be the only copy of its video, so none is deleted."""

import hashlib
import itertools
import math
from contextlib import ExitStack
from pathlib import Path

from vad.core.files import read_json, replace_atomically, write_json
from vad.core.locks import remove_abandoned_files
from vad.core.log import logger, track_progress
from vad.core.paths import OUTPUT_MARKER_FILE, create_output_directory
from vad.report.annotation import ClipAnnotator, annotate_image
from vad.video.files.clips import Clip
from vad.video.files.frames import FrameScaler
from vad.video.files.writer import VideoWriter

OVERLAY_DIRECTORY = "overlay"
OUTDATED_DIRECTORY = "outdated"
MANIFEST_FILE = ".manifest.json"  # maps each file to the `video_id` and `key` of its annotator
MAX_STEM_BYTES = 230
MAX_PIXELS = 2560 * 1440  # the encoder holds dozens of frames


def _get_file_name(clip_name: str) -> str:
    *parents, stem = clip_name.split("/")
    if len(stem.encode()) > MAX_STEM_BYTES:
        stem = (
            stem.encode()[: MAX_STEM_BYTES - 9].decode(errors="ignore")
            + "-"
            + hashlib.sha256(stem.encode()).hexdigest()[:8]
        )
    return "/".join([*parents, f"{stem}.mp4"])


def _write_overlay(path: Path, annotator: ClipAnnotator, video: Clip) -> None:
    with replace_atomically(path) as temporary_path, ExitStack() as stack:
        for index, (frame, anomaly_map, is_in_anomaly) in enumerate(annotator.read_frames(video)):
            if index == 0:
                scale = min(1.0, math.sqrt(MAX_PIXELS / math.prod(frame.display_size)))
                width, height = (round(side * scale) for side in frame.display_size)
                scaler = FrameScaler(width, height, color=True)
                writer = stack.enter_context(
                    VideoWriter(temporary_path, scaler.size, 1 / annotator.clip.frame_period_s)
                )
            writer.write(
                annotate_image(scaler.convert(frame), anomaly_map, annotator.threshold, is_in_anomaly), frame.time_s
            )


def _move_file(source: Path, target: Path) -> None:
    """Add a number to the name of `target` if it exists."""
    target.parent.mkdir(parents=True, exist_ok=True)
    numbered_paths = (target.with_stem(f"{target.stem} ({number})") for number in itertools.count(2))
    source.rename(next(path for path in itertools.chain([target], numbered_paths) if not path.exists()))


def update_overlays(directory: Path, annotators: list[ClipAnnotator], videos: dict[str, Clip]) -> None:
    """Write an overlay for each of `videos`, by clip name. Move any other that no longer shows its clip's results."""
    if not videos and not (directory / OUTPUT_MARKER_FILE).exists():
        return
    create_output_directory(directory)
    remove_abandoned_files(directory)
    manifest = read_json(directory / MANIFEST_FILE) if (directory / MANIFEST_FILE).exists() else {}
    annotators_by_file = {_get_file_name(annotator.clip.name): annotator for annotator in annotators}
    files_by_key = {annotator.key: file_name for file_name, annotator in annotators_by_file.items()}
    for file_name in [*(manifest | annotators_by_file)]:
        video_id, key = manifest.get(file_name, ("", ""))
        annotator = annotators_by_file.get(file_name)
        is_redrawn = annotator and annotator.video_id == video_id and annotator.clip.name in videos
        if (annotator and annotator.key == key) or is_redrawn or not (directory / file_name).exists():
            continue
        manifest.pop(file_name, None)
        if key in files_by_key and not (directory / files_by_key[key]).exists():  # its clip was renamed
            _move_file(directory / file_name, directory / files_by_key[key])
            manifest[files_by_key[key]] = [video_id, key]
        else:
            _move_file(directory / file_name, directory / OUTDATED_DIRECTORY / file_name)
            logger.info(f"{directory / file_name} shows earlier results, so it was moved to {OUTDATED_DIRECTORY}/")
    try:
        for file_name, annotator in track_progress(list(annotators_by_file.items()), "writing overlays"):
            is_current = (
                manifest.get(file_name) == [annotator.video_id, annotator.key] and (directory / file_name).exists()
            )
            if annotator.clip.name in videos and not is_current:
                _write_overlay(directory / file_name, annotator, videos[annotator.clip.name])
                manifest[file_name] = [annotator.video_id, annotator.key]
    finally:
        write_json(directory / MANIFEST_FILE, manifest)
