"""Recognizing a scene directory: UCSD, Avenue, ShanghaiTech or the plain layout."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from vad.core.errors import UsageError
from vad.core.paths import Location, parse_path
from vad.datasets.ground_truth import (
    GroundTruth,
    open_masks,
    parse_ucsd_ranges,
    read_array,
    read_avenue_masks,
    read_table_text,
    require_frame_count,
)
from vad.datasets.labels import read_labels
from vad.video.files.clips import Clip
from vad.video.files.discovery import MASK_DIRECTORY_SUFFIX, ClipFinder, find_clips
from vad.video.files.image_names import list_visible_entries

type FrameTimes = dict[str, np.ndarray]  # by clip name, in seconds


@dataclass(frozen=True)
class Layout:
    dataset: str
    normal: list[Clip]
    test: list[Clip]
    label_paths: list[Path]  # files and directories; empty if there are no labels
    read_ground_truth: Callable[[FrameTimes], dict[str, GroundTruth]]
    ignore_path: Path | None = None
    skipped: dict[str, str] = field(default_factory=dict)  # the reason for each file that is no clip


def _find_entry(directory: Path, name: str) -> Path:
    """Find `name` in any letter case."""
    entries = list_visible_entries(directory) if directory.is_dir() else []
    return next((entry for entry in entries if entry.name.casefold() == name.casefold()), directory / name)


def _select_existing(*paths: Path) -> list[Path]:
    return [path for path in paths if path.exists()]


def _parse_clip_number(name: str) -> int:
    if not (digits := re.search("[0-9]+$", name)):
        raise UsageError(f"the test clip {name} has no number, so its labels cannot be found; keep the official names")
    return int(digits[0])


def _open_plain(root: Path) -> Layout | None:
    if not _find_entry(root, "normal").is_dir():
        return None
    labels_path, mask_directory = _find_entry(root, "labels.csv"), _find_entry(root, "masks")

    def read_ground_truth(times_s: FrameTimes) -> dict[str, GroundTruth]:
        ground_truth_by_clip = read_labels(labels_path, times_s)
        for name, ground_truth in ground_truth_by_clip.items():
            for path in _select_existing(mask_directory / name, mask_directory / f"{name}.npy"):
                ground_truth_by_clip[name] = replace(
                    ground_truth, read_masks=open_masks(path, name, len(times_s[name]))
                )
        return ground_truth_by_clip

    normal, test = (ClipFinder([_find_entry(root, name)]) for name in ("normal", "test"))
    label_paths = _select_existing(labels_path, mask_directory) if labels_path.exists() else []
    return Layout(
        "plain", normal.clips, test.clips, label_paths, read_ground_truth, skipped=normal.skipped | test.skipped
    )


def _open_ucsd(root: Path) -> Layout | None:
    train_directory, test_directory = _find_entry(root, "Train"), _find_entry(root, "Test")
    if not (train_directory.is_dir() and test_directory.is_dir()):
        return None
    scripts = [path for path in list_visible_entries(test_directory) if path.suffix == ".m"][:1]

    def read_ground_truth(times_s: FrameTimes) -> dict[str, GroundTruth]:
        ranges_by_clip = parse_ucsd_ranges(read_table_text(scripts[0]), scripts[0])
        ground_truth_by_clip = {}
        for name, frame_count in zip(times_s, map(len, times_s.values()), strict=True):
            if not 1 <= (number := _parse_clip_number(name)) <= len(ranges_by_clip):
                raise UsageError(f"{scripts[0]} lists {len(ranges_by_clip)} clips, so it has no labels for {name}")
            labels = np.zeros(frame_count, bool)
            for indices in ranges_by_clip[number - 1]:
                require_frame_count(scripts[0], max(indices.stop, frame_count), name, frame_count)
                labels[indices.start : indices.stop] = True
            read_masks = open_masks(test_directory / f"{name}{MASK_DIRECTORY_SUFFIX}", name, frame_count)
            ground_truth_by_clip[name] = GroundTruth(labels, read_masks)
        return ground_truth_by_clip

    label_paths = scripts and [*scripts, *sorted(test_directory.glob(f"*{MASK_DIRECTORY_SUFFIX}"))]
    return Layout("ucsd", find_clips([train_directory]), find_clips([test_directory]), label_paths, read_ground_truth)


def _open_avenue(root: Path) -> Layout | None:
    train_directories = _select_existing(root / "Avenue Dataset/training_videos", root / "training_videos")
    if not train_directories:
        return None
    mask_directory = root / "ground_truth_demo/testing_label_mask"
    if not mask_directory.exists() and (root.parent / "ground_truth_demo").exists():
        raise UsageError(f"the labels are beside {root}, not in it; give its parent directory, {root.parent}")

    def read_ground_truth(times_s: FrameTimes) -> dict[str, GroundTruth]:
        ground_truth_by_clip = {}
        for name in times_s:
            path = mask_directory / f"{_parse_clip_number(name)}_label.mat"
            labels = np.array([mask.any() for mask in read_avenue_masks(path)])
            require_frame_count(path, len(labels), name, len(times_s[name]))
            ground_truth_by_clip[name] = GroundTruth(labels, partial(read_avenue_masks, path))
        return ground_truth_by_clip

    test_clips = find_clips([train_directories[0].parent / "testing_videos"])
    return Layout(
        "avenue", find_clips(train_directories[:1]), test_clips, _select_existing(mask_directory), read_ground_truth
    )


def list_shanghaitech_cameras(root: Path) -> list[int]:
    """Return the cameras that have test clips, or nothing for another layout. The official camera 13 has none."""
    if not ((root / "training/videos").is_dir() and (root / "testing/frames").is_dir()):
        return []
    names = (entry.name for entry in list_visible_entries(root / "testing/frames"))
    return sorted({int(match[1]) for name in names if (match := re.match("([0-9]+)_", name))})


def _open_shanghaitech(root: Path, camera: int) -> Layout:
    def find_camera_clips(directory: Path) -> list[Clip]:
        if not (paths := sorted(directory.glob(f"{camera:02}_*"))):
            raise UsageError(f"{directory} has no clips from camera {camera:02}")
        return find_clips(paths)

    def get_label_paths(name: str) -> tuple[Path, Path]:
        return root / f"testing/test_frame_mask/{name}.npy", root / f"testing/test_pixel_mask/{name}.npy"

    def read_ground_truth(times_s: FrameTimes) -> dict[str, GroundTruth]:
        ground_truth_by_clip = {}
        for name in times_s:
            labels_path, masks_path = get_label_paths(name)
            labels = np.asarray(read_array(labels_path, 1)) > 0
            require_frame_count(labels_path, len(labels), name, len(times_s[name]))
            ground_truth_by_clip[name] = GroundTruth(labels, open_masks(masks_path, name, len(labels)))
        return ground_truth_by_clip

    test_clips = find_camera_clips(root / "testing/frames")
    label_paths = _select_existing(*(path for clip in test_clips for path in get_label_paths(clip.name)))
    return Layout(
        "shanghaitech", find_camera_clips(root / "training/videos"), test_clips, label_paths, read_ground_truth
    )


def _add_ignore_mask(layout: Layout, mask_path: Path) -> Layout:
    return replace(layout, ignore_path=mask_path) if mask_path.exists() else layout


def open_layout(path: Location, camera: int | None = None) -> Layout:
    root = parse_path(path)
    if not root.is_dir():
        raise UsageError(f"the scene directory {path} does not exist")
    if cameras := list_shanghaitech_cameras(root):
        if camera is None:
            raise UsageError(f"{path} holds the ShanghaiTech cameras {cameras}; set the scene's `camera` to one")
        return _add_ignore_mask(_open_shanghaitech(root, camera), root / f"ignore_{camera:02}.png")
    if camera is not None:
        raise UsageError(f"`camera` is set, but {path} is not a ShanghaiTech directory; remove the setting")
    for open_candidate in (_open_plain, _open_ucsd, _open_avenue):
        if layout := open_candidate(root):
            return _add_ignore_mask(layout, _find_entry(root, "ignore.png"))
    raise UsageError(
        f"{path} is not a scene: it must hold normal/ and test/, or be UCSDped1, UCSDped2, Avenue or ShanghaiTech "
        "in the official layout"
    )
