"""Validating a scene before any training, and fingerprinting its normal video, test video and labels separately."""

import os
from contextlib import suppress
from pathlib import Path

from vad.core.digests import DigestCache, hash_json, list_files
from vad.core.errors import UnreadableClipError, UsageError
from vad.datasets.layouts import Layout
from vad.video.files.clips import Clip
from vad.video.files.timeline import ASSUMED_FPS, FrameRate

SCENE_PARTS = ("normal", "test", "labels", "ignore")
MIN_LEAKED_FRAME_COUNT = 10  # fewer can be equal by chance: black frames, or a recorder's title card


def check_directory_links(root: Path) -> None:
    for directory, subdirectories, _ in os.walk(root):
        for path in (Path(directory, name) for name in subdirectories):
            if path.is_symlink():
                raise UsageError(
                    f"{path} is a link to a directory, in which changes would not be noticed; make it a real "
                    "directory (links to files are fine)"
                )


def _select_readable(clips: list[Clip]) -> list[Clip]:
    """The stages that decode the other clips report them."""
    readable_clips = []
    for clip in clips:
        with suppress(UnreadableClipError):
            readable_clips += [clip] if clip.source else []
    return readable_clips


def check_train_test_leakage(layout: Layout, digest_cache: DigestCache) -> None:
    normal_clip_names = {
        digest: clip.name
        for clip in _select_readable(layout.normal)
        for digest in clip.source.hash_frames(digest_cache)
    }
    for clip in _select_readable(layout.test):
        digests = clip.source.hash_frames(digest_cache)
        matches = [normal_clip_names[digest] for digest in digests if digest in normal_clip_names]
        if len(matches) >= MIN_LEAKED_FRAME_COUNT or 1 < len(matches) == len(digests):
            raise UsageError(
                f"the test clip {clip.name} shares frames with the normal clip {min(matches)}; a detector must not "
                "be tested on its training video, so remove one of them"
            )


def check_labels(layout: Layout, fps: float | None) -> None:
    """Fail before training, if the frames can be counted without decoding."""
    normal_fps = next(filter(None, (clip.source.fps for clip in _select_readable(layout.normal))), ASSUMED_FPS)
    rate = FrameRate(fps or normal_fps, is_forced=bool(fps))
    times_s = {
        clip.name: times
        for clip in _select_readable(layout.test)
        if (times := clip.source.list_times_s(rate)) is not None
    }
    if layout.label_paths and len(times_s) == len(layout.test):
        layout.read_ground_truth(times_s)


def fingerprint_part(layout: Layout, part: str, digest_cache: DigestCache) -> str:
    """Hash the names and contents of the files of one of `SCENE_PARTS`."""
    if part in ("normal", "test"):
        files_by_name = {clip.name: clip.files for clip in getattr(layout, part)}
    else:
        files_by_name = {
            part: list(list_files(layout.label_paths if part == "labels" else filter(None, [layout.ignore_path])))
        }
    return hash_json(
        {
            name: [(path.name, digest_cache.hash_readable_file(path)) for path in paths]
            for name, paths in files_by_name.items()
        }
    )
