"""Turning the rows of labels.csv into a label for each frame."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vad.core.errors import UsageError
from vad.datasets.ground_truth import GroundTruth, read_table_text
from vad.datasets.labels_csv import LabelRow, Position, Unit, parse_label_rows

MAX_KIND_COUNT = 100


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


class ClipNames:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._names_by_key = defaultdict(list)
        for name in sorted(self._names):
            self._names_by_key[_normalize_name(name)].append(name)
            if re.fullmatch("0[0-9]+", name):  # a spreadsheet drops the zero of 01
                self._names_by_key[name.lstrip("0") or "0"].append(name)

    def list_matches(self, text: str) -> list[str]:
        if text in self._names:
            return [text]
        key = _normalize_name(text).removeprefix("'").removeprefix("./").removeprefix("test/")
        stem = re.sub(r"\.(?:[0-9]?[a-z][a-z0-9]{1,4}|26[45])$", "", key)
        return self._names_by_key.get(key) or self._names_by_key.get(stem, [])

    def find_name(self, row: LabelRow) -> str:
        matches = self.list_matches(row.clip_name)
        if len(matches) != 1:
            examples = ", ".join(matches or sorted(self._names)[:8])
            raise UsageError(
                f"{row.location}: no single test clip is named {row.clip_name[:80]!r}; the clips include {examples}"
            )
        return matches[0]


@dataclass
class _ClipTimeline:
    name: str
    times_s: np.ndarray
    frame_indices: np.ndarray | None  # given for a damaged clip, whose labels may lie past what could be read

    @cached_property
    def duration_s(self) -> float:
        return float(self.times_s[-1] + (np.median(np.diff(self.times_s)) if len(self.times_s) > 1 else 1.0))

    def select_frames(self, row: LabelRow, interval: tuple[Position, Position], bare_unit: Unit) -> slice:
        bounds = []
        for is_end, (value, unit) in enumerate(interval):
            if (bare_unit if unit == "unknown" else unit) == "frames":
                frame = (
                    int(value)
                    if self.frame_indices is None
                    else int(np.searchsorted(self.frame_indices, value, "right")) - 1
                )
                is_past_end = value > (len(self.times_s) - 1 if self.frame_indices is None else self.frame_indices[-1])
            else:
                # The frame that is displayed at that time. Players round the duration, so the end may be rounded up.
                frame = int(np.searchsorted(self.times_s, value + 1e-3, "right")) - 1
                is_past_end = value > (np.ceil(self.duration_s - 1e-3) if is_end else self.duration_s)
            if is_past_end and self.frame_indices is None:
                raise UsageError(
                    f"{row.location}: {value:g} is past the end of {self.name}, which has frames 0 to "
                    f"{len(self.times_s) - 1} and lasts {self.duration_s:.2f} s"
                )
            bounds.append(len(self.times_s) if is_past_end else frame)
        if bounds[1] < bounds[0]:
            raise UsageError(f"{row.location}: the end comes before the start")
        return slice(max(bounds[0], 0), bounds[1] + 1)


def _infer_bare_unit(row: LabelRow, interval: tuple[Position, Position], duration_s: float) -> Unit:
    """Return the unit of whole numbers under the headings `start` and `end`."""
    if interval[1].value > 1.5 * duration_s + 1:
        return "frames"
    raise UsageError(
        f"{row.location}: {interval[0].value:g} to {interval[1].value:g} could be frames or seconds; name the columns "
        "start_frame and end_frame, or start_s and end_s"
    )


def label_frames(
    rows: list[LabelRow], times_s: Mapping[str, np.ndarray], damaged_clips: Mapping[str, np.ndarray] | None = None
) -> dict[str, GroundTruth]:
    """Frames count from 0, ends are inclusive, and a clip with no row is normal throughout.

    `damaged_clips` has the frame indices that could be read of each damaged clip, which need not be in `times_s`.
    """
    damaged_clips = damaged_clips or {}
    clip_names = ClipNames([*times_s, *damaged_clips])
    timelines = {name: _ClipTimeline(name, times, damaged_clips.get(name)) for name, times in times_s.items()}
    ground_truth_by_clip = {name: GroundTruth(np.zeros(len(times), bool)) for name, times in times_s.items()}
    # 4 beside 7.5 in one row is seconds. Beside 0:01:15 in another row, it could still be a frame.
    has_decimals = any(
        {position.unit for position in row.interval} == {"seconds", "unknown"} for row in rows if row.interval
    )
    if len({row.kind for row in rows}) > MAX_KIND_COUNT:
        raise UsageError(
            f"{rows[0].location.rpartition(', ')[0]} has over {MAX_KIND_COUNT} kinds; "
            "put free text in a column of another name"
        )
    for row in rows:
        timeline = timelines.get(clip_names.find_name(row))
        if not (timeline and row.interval):
            continue
        bare_unit: Unit = "unknown"
        if any(position.unit == "unknown" for position in row.interval):
            bare_unit = "seconds" if has_decimals else _infer_bare_unit(row, row.interval, timeline.duration_s)
        frames, ground_truth = timeline.select_frames(row, row.interval, bare_unit), ground_truth_by_clip[timeline.name]
        ground_truth.labels[frames] = True
        if row.kind:
            if row.kind not in ground_truth.labels_by_kind:
                ground_truth.labels_by_kind[row.kind] = np.zeros_like(ground_truth.labels)
            ground_truth.labels_by_kind[row.kind][frames] = True
    return ground_truth_by_clip


def read_labels(
    path: Path, times_s: Mapping[str, np.ndarray], damaged_clips: Mapping[str, np.ndarray] | None = None
) -> dict[str, GroundTruth]:
    return label_frames(parse_label_rows(read_table_text(path), path), times_s, damaged_clips)
