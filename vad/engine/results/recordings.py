"""Joining the consecutive files of one camera into recordings, each of which is monitored as one stream."""

import re
from collections import defaultdict, deque
from datetime import UTC, datetime
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vad.engine.scoring.scored_clip import ScoredClip
from vad.video.files.clock_times import parse_clock_time
from vad.video.processing.cuts import CUT_RATIO_THRESHOLD

CLOCK_TOLERANCE_S = 1.5  # names have whole seconds
TIMESTAMP_TOLERANCE_S = 0.5
MAX_MISSING_S = 3600.0
MAX_MISSING_SEGMENT_COUNT = 10
COMPARED_STEP_COUNT = 6


class Segment(NamedTuple):
    clip: ScoredClip
    offset_s: float  # of its first frame in the recording
    frame_offset: int


class _Position(NamedTuple):
    """Where a file lies in the series of one camera."""

    clock_s: float | None
    number: int | None
    clip: ScoredClip


def _locate_clip(clip: ScoredClip) -> tuple[tuple[str, ...], _Position]:
    """Return the key of the clip's series, and its position there. Recorders start a directory each day or hour."""
    path = Path(clip.entry.path)
    directory = re.sub(r"/[-0-9_.]{2,}(?=/|$)", "/#", path.parent.as_posix())
    clock_time = parse_clock_time(path, path.stem)
    if clock_time and not clock_time.may_be_counter:
        return (directory, clock_time.series, path.suffix), _Position(clock_time.seconds, None, clip)
    clock_s = None
    if clip.entry.start_time:
        start_time = datetime.fromisoformat(clip.entry.start_time)
        clock_s = start_time.replace(tzinfo=start_time.tzinfo or UTC).timestamp()
    match = re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9]*)", path.stem, re.DOTALL)
    key = (str(path.parent), f"{match[1]}#{match[3]}" if match else path.stem, path.suffix)
    return key, _Position(clock_s, int(match[2]) if match else None, clip)


def _is_motion_continuous(first: ScoredClip, second: ScoredClip) -> bool:
    """Return whether objects move across the boundary as they do before and after it."""
    last_images = deque(first.read_arrays("thumbnail", first.shards[-2:]), COMPARED_STEP_COUNT)
    images = [
        image.astype(np.float32)
        for image in (*last_images, *islice(second.read_arrays("thumbnail"), COMPARED_STEP_COUNT))
    ]
    if len(images) < 2 * COMPARED_STEP_COUNT or not all(image.size for image in images):
        return False
    changes = [float(np.linalg.norm(later - earlier)) for earlier, later in pairwise(images)]
    boundary_change = changes.pop(COMPARED_STEP_COUNT - 1)
    has_motion = np.linalg.norm(images[-1] - images[0]) > 2 * np.median(changes)  # noise does not accumulate
    return bool(has_motion and boundary_change <= CUT_RATIO_THRESHOLD * max(changes))


def _measure_pause_s(first: _Position, second: _Position) -> float | None:
    """Return the time between two files, which is 0 if the second continues the first, or None if it is unknown."""
    duration_s = first.clip.duration_s
    pause_s = None
    if first.clock_s is not None and second.clock_s is not None and second.clock_s > first.clock_s:
        pause_s = second.clock_s - first.clock_s - duration_s
        if abs(pause_s) <= CLOCK_TOLERANCE_S:
            return 0.0
    if first.number is None or second.number is None:
        return pause_s
    origins_s = first.clip.entry.origin_s, second.clip.entry.origin_s
    if origins_s[0] is not None and origins_s[1] is not None and origins_s[1] > origins_s[0]:
        pause_s = origins_s[1] - origins_s[0] - duration_s
        if abs(pause_s) <= TIMESTAMP_TOLERANCE_S:
            return 0.0
    return 0.0 if second.number == first.number + 1 and _is_motion_continuous(first.clip, second.clip) else pause_s


def _is_lost_video(pause_s: float, segment_s: float, is_series_continuous: bool) -> bool:
    """A pause between motion-triggered or scheduled files is not a loss. One in a continuous recording is."""
    segment_count = round(pause_s / segment_s)
    is_whole_segments = (
        1 <= segment_count <= MAX_MISSING_SEGMENT_COUNT
        and abs(pause_s - segment_count * segment_s) <= TIMESTAMP_TOLERANCE_S
    )
    return 0 < pause_s <= MAX_MISSING_S and (is_series_continuous or is_whole_segments)


def _append_segment(previous: Segment, clip: ScoredClip, pause_s: float) -> Segment:
    frame_offset = previous.frame_offset + previous.clip.end[0] + 1
    return Segment(clip, previous.offset_s + previous.clip.duration_s + pause_s, frame_offset)


def predict_segment(previous: Segment | None, clip: ScoredClip) -> Segment:
    """Return the segment that `group_recordings` will probably make of `clip`, whose first shard is enough."""
    if previous:
        (previous_key, previous_position), (key, position) = _locate_clip(previous.clip), _locate_clip(clip)
        pause_s = _measure_pause_s(previous_position, position) if key == previous_key else None
        if pause_s is not None and (not pause_s or _is_lost_video(pause_s, previous.clip.duration_s, False)):
            return _append_segment(previous, clip, pause_s)
    return Segment(clip, 0.0, 0)


def group_recordings(clips: list[ScoredClip]) -> list[list[Segment]]:
    series = defaultdict(list)
    for key, position in map(_locate_clip, clips):
        series[key].append(position)
    recordings = []
    for positions in series.values():
        # A recorder that overwrites numbered files in a ring gives several clips the same number.
        has_clock = all(position.clock_s is not None for position in positions)
        positions.sort(key=lambda position: (position.clock_s if has_clock else 0, position.number or 0))
        pauses_s = [_measure_pause_s(*pair) for pair in pairwise(positions)]
        is_series_continuous = 2 * pauses_s.count(0.0) >= len(pauses_s)
        recordings.append([Segment(positions[0].clip, 0.0, 0)])
        for position, pause_s in zip(positions[1:], pauses_s, strict=True):
            previous, clip = recordings[-1][-1], position.clip
            is_joined = pause_s is not None and (
                not pause_s or _is_lost_video(pause_s, previous.clip.duration_s, is_series_continuous)
            )
            if is_joined and pause_s is not None:
                recordings[-1].append(_append_segment(previous, clip, pause_s))
            else:
                recordings.append([Segment(clip, 0.0, 0)])
    return recordings


def select_segments(recording: list[Segment], clip_name: str, start_s: float, end_s: float) -> list[Segment]:
    """Return the segments that overlap an interval. It and their offsets count from the start of the named clip."""
    origin = next(segment for segment in recording if segment.clip.name == clip_name)
    return [
        Segment(clip, offset_s - origin.offset_s, frame_offset - origin.frame_offset)
        for clip, offset_s, frame_offset in recording
        if clip is origin.clip or start_s - clip.duration_s < offset_s - origin.offset_s <= end_s
    ]
