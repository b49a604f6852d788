"""Following an event's region through the stored anomaly maps."""

import bisect
import math
from typing import NamedTuple

import numpy as np

from vad.engine.results.recordings import Segment
from vad.events.event import Box, Event
from vad.events.regions import find_regions, measure_box_distance, merge_regions, scale_box
from vad.events.stationary import REASON as STATIONARY_REASON

SAMPLE_PERIOD_S = 0.2
MAX_FRAGMENT_DISTANCE_CELLS = 2


class TrackPoint(NamedTuple):
    frame: int
    time_s: float
    box: Box  # in source pixels


def find_nearest_point(track: list[TrackPoint], field: str, value: float) -> TrackPoint:
    """`field` is "frame" or "time_s"."""
    index = bisect.bisect_left(track, value, key=lambda point: getattr(point, field))
    return min(track[max(index - 1, 0) : index + 1], key=lambda point: abs(getattr(point, field) - value))


def _follow_box(segments: list[Segment], time_s: float, box: Box, low_level: float) -> TrackPoint:
    """Return the region nearest to `box`, or `box` itself while its object gives no score."""
    index = bisect.bisect_right(segments, time_s, key=lambda segment: segment.offset_s) - 1
    clip, offset_s, frame_offset = segments[max(index, 0)]
    position = clip.locate_frame(time_s - offset_s)
    anomaly_map = clip.read_map(position)
    regions = merge_regions(find_regions(anomaly_map, low_level), MAX_FRAGMENT_DISTANCE_CELLS)
    boxes = [scale_box(region.box, anomaly_map.shape, clip.source_size) for region in regions]
    nearest = min(boxes, key=lambda candidate: measure_box_distance(candidate, box), default=box)
    is_same_object = measure_box_distance(nearest, box) <= min(box[2:]) / 2
    frame = int(clip.frame_indices[position]) + frame_offset
    return TrackPoint(frame, round(time_s, 3), nearest if is_same_object else box)


def trace_event(
    segments: list[Segment], event: Event, low_level: float, interval_s: tuple[float, float] = (-math.inf, math.inf)
) -> list[TrackPoint]:
    """Return the event's boxes in time order, outward from its peak and within `interval_s`."""
    if not event.box:
        return []
    track = [peak := TrackPoint(event.peak_frame, event.peak_s, event.box)]
    if event.reason == STATIONARY_REASON:
        return track
    for limit_s in (max(event.start_s, interval_s[0]), min(event.end_s, interval_s[1])):
        point = peak
        step_count = math.ceil(abs(limit_s - peak.time_s) / SAMPLE_PERIOD_S)
        for time_s in np.linspace(peak.time_s, limit_s, step_count + 1)[1:].tolist():
            track.append(point := _follow_box(segments, time_s, point.box, low_level))
    return sorted(track)
