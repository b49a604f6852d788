"""The labels that scores are evaluated against: a labels.csv, a data set's directory, or arrays."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vad.core.errors import UsageError
from vad.datasets.ground_truth import GroundTruth, read_table_text
from vad.datasets.labels import ClipNames, label_frames
from vad.datasets.labels_csv import parse_label_rows
from vad.datasets.layouts import FrameTimes, Layout, list_shanghaitech_cameras, open_layout
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.timeline import ASSUMED_FPS, FrameRate

MAX_NAMED_CLIPS = 8


@dataclass(frozen=True)
class LabelSource:
    description: str
    read_ground_truth: Callable[[FrameTimes], dict[str, GroundTruth]]
    frame_counts: dict[str, int] = field(default_factory=dict)  # by clip name; a labels.csv does not give them
    times_s: FrameTimes = field(default_factory=dict)  # of the clips whose rate is known
    requires_times: bool = False
    videos: dict[str, Clip] = field(default_factory=dict)

    def match_names(self, scored_names: Collection[str]) -> dict[str, str]:
        """Map each scored clip to its labelled name. A bare number stands for the one name that ends in it."""
        if not self.frame_counts:
            return {name: name for name in scored_names}
        clip_names = ClipNames(self.frame_counts)
        numbers = {name: re.sub(".*?0*([0-9]+)$", r"\1", name) for name in self.frame_counts}
        matches: dict[str, str] = {}
        for name in scored_names:
            candidates = clip_names.list_matches(name) or [
                other for other, number in numbers.items() if name.isdecimal() and number == (name.lstrip("0") or "0")
            ]
            if len(candidates) == 1 and candidates[0] not in matches.values():
                matches[name] = candidates[0]
        problems = [
            f"{problem} {format_names(names)}"
            for problem, names in (
                (f"{self.description} has no labels for", [name for name in scored_names if name not in matches]),
                ("there are no scores for", sorted(self.frame_counts.keys() - matches.values())),
            )
            if names
        ]
        if problems:
            raise UsageError("; ".join(problems))
        return matches


def format_names(names: list[str]) -> str:
    remainder = f" and {len(names) - MAX_NAMED_CLIPS} more" if len(names) > MAX_NAMED_CLIPS else ""
    return ", ".join(names[:MAX_NAMED_CLIPS]) + remainder


def _open_labels_csv(path: Path) -> LabelSource:
    rows = parse_label_rows(read_table_text(path), path)
    requires_times = any(position.unit != "frames" for row in rows for position in row.interval or ())
    return LabelSource(str(path), lambda times_s: label_frames(rows, times_s), requires_times=requires_times)


def _list_frame_times(clip: Clip, fps: float | None) -> np.ndarray:
    rate = FrameRate(fps or ASSUMED_FPS, is_forced=bool(fps))
    times_s = clip.source.list_times_s(rate)
    return np.array([frame.time_s for frame in ClipReader(clip, rate)]) if times_s is None else times_s


def open_layout_labels(layouts: list[Layout], description: str, fps: float | None) -> LabelSource:
    if not all(layout.label_paths for layout in layouts):
        raise UsageError(f"{description} has no labels")
    videos = {clip.name: clip for layout in layouts for clip in layout.test}
    times_s = {name: _list_frame_times(clip, fps) for name, clip in videos.items()}

    def read_ground_truth(scored_times_s: FrameTimes) -> dict[str, GroundTruth]:
        return {
            name: ground_truth
            for layout in layouts
            for name, ground_truth in layout.read_ground_truth(
                {clip.name: scored_times_s[clip.name] for clip in layout.test}
            ).items()
        }

    return LabelSource(
        description,
        read_ground_truth,
        {name: len(values) for name, values in times_s.items()},
        {name: values for name, values in times_s.items() if fps or videos[name].source.fps},
        layouts[0].dataset == "plain" and _open_labels_csv(layouts[0].label_paths[0]).requires_times,
        videos,
    )


def open_labels(path: Path, scored_names: Collection[str], fps: float | None) -> LabelSource:
    if not path.is_dir():
        return _open_labels_csv(path)
    # ShanghaiTech has one model for each camera, so scores may cover any of its cameras.
    cameras = list_shanghaitech_cameras(path)
    scored_cameras = [camera for camera in cameras if any(name.startswith(f"{camera:02}_") for name in scored_names)]
    layouts = [open_layout(path, camera) for camera in scored_cameras or cameras] or [open_layout(path)]
    return open_layout_labels(layouts, str(path), fps)


def wrap_label_arrays(labels: Mapping[str, np.ndarray], masks: Mapping[str, np.ndarray]) -> LabelSource:
    for name, values in labels.items():
        if values.ndim != 1 or not np.isin(values, (0, 1)).all():
            raise UsageError(f"the labels of {name} must be one 0 or 1 for each frame")
    for name, values in masks.items():
        if name not in labels or values.ndim != 3 or len(values) != len(labels[name]):
            raise UsageError(f"the masks of {name} have shape {values.shape}; expected one [H, W] for each label")

    def create_ground_truth(name: str) -> GroundTruth:
        return GroundTruth(labels[name] > 0, (lambda: (mask != 0 for mask in masks[name])) if name in masks else None)

    return LabelSource(
        "`labels`",
        lambda times_s: {name: create_ground_truth(name) for name in times_s},
        {name: len(values) for name, values in labels.items()},
    )
