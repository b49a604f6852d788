"""Decoding a video track's packets, and noticing damage in them."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from vad.video.files.frames import ReadDiagnostics

type TimedFrame = tuple[av.VideoFrame, float | None]  # with the container's timestamp

MAX_REORDER_FRAMES = 16
# A skipped packet's header is still parsed. Damage to a disk sector reaches the header of one this short, or the next.
MAX_SKIPPED_PACKET_BYTES = 512
MIN_THREADED_PIXELS = 1280 * 720  # smaller frames take less time to decode than to score
MIN_UNFILTERED_RATIO = 3  # scaling down by this much hides block edges


class DecodingPlan(NamedTuple):
    start_s: float = -math.inf  # the timestamp of the first frame to yield
    unused_timestamps_s: np.ndarray | None = None  # sorted; these frames may show an earlier image
    max_side_px: float = math.inf  # that the images are scaled to
    has_idle_cores: bool = False


COMPLETE_DECODING = DecodingPlan()


def demux_packets(container: InputContainer, track: av.VideoStream) -> Iterator[av.Packet]:
    with suppress(av.FFmpegError):  # the scan has reported it
        yield from (packet for packet in container.demux(track) if packet.size)


def _sort_timestamps(timed_frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    """AVI stamps packets in decoding order, so with B-frames the right timestamps arrive on the wrong frames."""
    pending: deque[TimedFrame] = deque()
    timestamps_s: list[float] = []
    for item in chain(timed_frames, [None]):
        if item:
            pending.append(item)
            if item[1] is not None:
                heapq.heappush(timestamps_s, item[1])
        while len(pending) > (MAX_REORDER_FRAMES // 2 if item else 0):
            av_frame, timestamp_s = pending.popleft()
            yield av_frame, None if timestamp_s is None else heapq.heappop(timestamps_s)


def _contains_value(sorted_values: np.ndarray, value: float) -> bool:
    index = sorted_values.searchsorted(value)
    return bool(index < len(sorted_values) and sorted_values[index] == value)


def _decode_track(
    path: Path, container: InputContainer, track: av.VideoStream, plan: DecodingPlan, diagnostics: ReadDiagnostics
) -> Iterator[TimedFrame]:
    """Work is saved only on frames that no other is predicted from, so no error accumulates."""
    codec, time_base = track.cctx, float(track.time_base)
    unused_timestamps_s = None
    if codec.name == "h264":  # in HEVC, a higher temporal layer may refer to such a frame
        unused_timestamps_s = plan.unused_timestamps_s
        if max(codec.width, codec.height) >= MIN_UNFILTERED_RATIO * plan.max_side_px:
            codec.options |= {"skip_loop_filter": "noref"}
    if plan.has_idle_cores and codec.name in ("h264", "hevc") and codec.width * codec.height >= MIN_THREADED_PIXELS:
        codec.thread_type, codec.thread_count = "FRAME", 0  # one for each core
    # Joined transport streams have a discontinuity, which marks an intact packet as corrupt.
    trusts_packet_flags = container.format.name != "mpegts"
    has_started = plan.start_s == -math.inf
    skippable_timestamps_s: list[float] = []  # a heap; the decoder skips only those that nothing refers to
    previous_frame = None
    for packet in chain(demux_packets(container, track), [None]):
        if unused_timestamps_s is not None and packet and packet.pts is not None:
            packet_s = packet.pts * time_base
            may_skip = packet.size <= MAX_SKIPPED_PACKET_BYTES and _contains_value(unused_timestamps_s, packet_s)
            codec.skip_frame = "NONREF" if may_skip else "DEFAULT"
            if may_skip:
                heapq.heappush(skippable_timestamps_s, packet_s)
        try:
            av_frames = track.decode(packet)
            is_damaged = any(av_frame.is_corrupt for av_frame in av_frames)
        except av.FFmpegError:
            av_frames, is_damaged = [], True
        if has_started and (is_damaged or (packet and packet.is_corrupt and trusts_packet_flags)):
            diagnostics.incomplete = (
                diagnostics.incomplete or f"{path} is damaged: some frames cannot be decoded in full"
            )
            diagnostics.gap_reason = "corrupt"
        for av_frame in av_frames:
            timestamp_s = None if av_frame.pts is None else av_frame.pts * time_base
            while skippable_timestamps_s and skippable_timestamps_s[0] <= (timestamp_s or 0):
                skipped_s = heapq.heappop(skippable_timestamps_s)
                if previous_frame and skipped_s != timestamp_s:
                    yield previous_frame, skipped_s
            has_started = has_started or (timestamp_s or 0) >= plan.start_s
            if has_started:
                yield av_frame, timestamp_s
                previous_frame = av_frame


def decode_packets(
    path: Path, container: InputContainer, track: av.VideoStream, plan: DecodingPlan, diagnostics: ReadDiagnostics
) -> Iterator[TimedFrame]:
    """Yield the frames in display order, from the container's present position."""
    timed_frames = _decode_track(path, container, track, plan, diagnostics)
    return _sort_timestamps(timed_frames) if container.format.name == "avi" else timed_frames
