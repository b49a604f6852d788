"""Arranging clips on time axes: by the time of day where it is known, and otherwise one axis for each recording."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from vad.engine.results.recordings import CLOCK_TOLERANCE_S, Segment, group_recordings
from vad.engine.scoring.scored_clip import ScoredClip

POINT_COUNT = 900  # on one axis
MAX_AXIS_S = 24 * 3600.0
MAX_PAUSE_S = 6 * 3600.0  # a longer one, such as the day between two nights, starts a new axis


class _ClipInterval(NamedTuple):
    clip: ScoredClip
    start_s: float  # since 1970 on the camera's own clock, or since the start of its recording
    zone: str | None  # None without a clock, and empty if the clock names no zone

    @property
    def end_s(self) -> float:
        return self.start_s + self.clip.duration_s


def _compute_intervals(segments: list[Segment]) -> list[_ClipInterval]:
    """The files' own times are used where they have any, since their durations drift from the clock."""
    if not all(segment.clip.entry.start_time for segment in segments):
        return [_ClipInterval(segment.clip, segment.offset_s, None) for segment in segments]
    times = [datetime.fromisoformat(segment.clip.entry.start_time) for segment in segments]
    has_own_times = len(set(times)) == len(times)  # a splitter copies one time into every file's metadata
    return [
        _ClipInterval(clip, time.replace(tzinfo=UTC).timestamp() + offset_s * (not has_own_times), time.tzname() or "")
        for (clip, offset_s, _), time in zip(segments, times, strict=True)
    ]


def _group_axes(clips: list[ScoredClip]) -> list[list[_ClipInterval]]:
    recordings = list(map(_compute_intervals, group_recordings(clips)))
    timed_clips = [item for recording in recordings for item in recording if item.zone is not None]
    axes: list[list[_ClipInterval]] = []
    for item in sorted(timed_clips, key=lambda item: item.start_s):
        continues_axis = (
            axes
            and item.zone == axes[-1][-1].zone
            and -min(2 * CLOCK_TOLERANCE_S, item.clip.duration_s / 2)
            <= item.start_s - axes[-1][-1].end_s
            <= MAX_PAUSE_S
            and item.end_s - axes[-1][0].start_s <= MAX_AXIS_S
        )
        if not continues_axis:
            axes.append([])
        axes[-1].append(item)
    return axes + [recording for recording in recordings if recording[0].zone is None]


def _describe_clip(item: _ClipInterval, axis_index: int, axis_duration_s: float) -> dict[str, Any]:
    clip = item.clip
    point_count = max(2, round(POINT_COUNT * clip.duration_s / axis_duration_s))
    # Each point is the maximum of its bin, so that a long clip loses no peak.
    starts = np.unique(np.linspace(0, len(clip.scores), point_count, endpoint=False).astype(int))
    return {
        "name": clip.name,
        "axis": axis_index,
        "start_s": round(item.start_s, 3),
        "zone": item.zone,
        "duration_s": round(clip.duration_s, 3),
        "times_s": clip.times_s[starts].round(2).tolist(),
        "scores": [float(f"{score:.4g}") for score in np.maximum.reduceat(clip.scores, starts)],
        "incomplete": clip.diagnostics.incomplete is not None,
    }


def describe_timelines(clips: list[ScoredClip]) -> list[dict[str, Any]]:
    """Return each clip's position on its axis and its scores, in the order of `clips`."""
    descriptions = {
        item.clip.name: _describe_clip(item, axis_index, axis[-1].end_s - axis[0].start_s)
        for axis_index, axis in enumerate(_group_axes(clips))
        for item in axis
    }
    return [descriptions[clip.name] for clip in clips]
