"""A video file: its timeline, from one pass over its packets, and its decoded frames."""

import bisect
import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from vad.core.digests import DigestCache
from vad.video.files import containers
from vad.video.files.decoding import (
    COMPLETE_DECODING,
    MAX_REORDER_FRAMES,
    DecodingPlan,
    TimedFrame,
    decode_packets,
    demux_packets,
)
from vad.video.files.frames import Frame, FrameDemand, ReadDiagnostics, SeekPoint
from vad.video.files.timeline import (
    ASSUMED_FPS,
    BURST_PERIODS,
    MAX_EDGE_INTERVAL_S,
    FrameRate,
    build_timeline,
    estimate_period_s,
    repair_timestamps,
)
from vad.video.files.transport_stream import list_joined_parts
from vad.video.processing.resampling import MAX_INTERPOLATION_GAP_S, find_unused_frames

SEEKABLE_FORMATS = ("mov", "matroska")
DURATION_TOLERANCE_S = 0.5
MAX_AUDIO_OVERHANG_S = 2.0
HASHED_PACKET_BYTES = 200
MIN_SKIPPING_PACKETS = 75  # checking the times costs more than skipping saves in a shorter video


class _PacketInfo(NamedTuple):
    timestamp_s: float
    is_keyframe: bool


class _PacketScan(NamedTuple):
    packets: list[_PacketInfo]  # of the main track
    end_s: float  # of the track that ends last
    is_truncated: bool


def _are_timestamps_regular(timestamps_s: np.ndarray, period_s: float) -> bool:
    """Return whether the packets' timestamps, which are in decoding order, need no repair."""
    order = np.argsort(timestamps_s, kind="stable")
    intervals_s = np.diff(timestamps_s[order])
    return not len(intervals_s) or bool(
        np.abs(order - np.arange(len(order))).max() <= MAX_REORDER_FRAMES
        and intervals_s.min() >= BURST_PERIODS * period_s
        and intervals_s[[0, -1]].max() <= MAX_EDGE_INTERVAL_S
    )


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        with containers.open_container(path) as container:
            self._parts = list_joined_parts(path) if container.format.name == "mpegts" else []
            track, *other_tracks = containers.list_video_tracks(container)
            self._warnings = [
                f"{path}: only video track {track.index} is scored, "
                f"and not track {other.index} ({other.cctx.width}x{other.cctx.height})"
                for other in other_tracks
                if not self._parts
            ]
            self._pixel_aspect_ratio = min(max(float(track.sample_aspect_ratio or 1), 0.25), 4)
            self._has_timestamps = containers.has_timestamps(container)
            self._creation_time = container.metadata.get("creation_time", "")
            nominal_fps = containers.get_nominal_fps(container, track)
            scans = [self._scan_packets(part) for part in (self._open_parts() if self._parts else [container])]
            declared_s = containers.get_declared_duration_s(container, track)
            is_seekable = container.format.name.startswith(SEEKABLE_FORMATS)
        packets = [packet for scan in scans for packet in scan.packets]
        self._packet_count = len(packets)
        self._first_keyframe_index = next((index for index, packet in enumerate(packets) if packet.is_keyframe), 0)
        self._timestamps_s = np.array([packet.timestamp_s for packet in packets])
        known_timestamps_s = self._timestamps_s[~np.isnan(self._timestamps_s)]
        self._period_s = 1 / (nominal_fps or ASSUMED_FPS)
        if len(known_timestamps_s) == len(packets) or not nominal_fps:
            self._period_s = estimate_period_s(np.sort(known_timestamps_s), self._period_s)
        self.fps = 1 / self._period_s if nominal_fps or len(known_timestamps_s) > 1 else None
        self.origin_s = float(known_timestamps_s[:MAX_REORDER_FRAMES].min()) if len(known_timestamps_s) else None
        self._is_regular = _are_timestamps_regular(known_timestamps_s, self._period_s)
        is_truncated = any(scan.is_truncated for scan in scans)
        self._build_index(packets, is_seekable, is_truncated)

        self._incomplete = f"{path} is truncated or damaged: its end cannot be read" if is_truncated else None
        self._missing_tail_s = 0.0
        end_s = scans[-1].end_s
        if 0 < end_s < declared_s - DURATION_TOLERANCE_S:
            self._incomplete = f"{path} is truncated: it ends at {end_s:.1f} s of {declared_s:.1f} s"
            self._missing_tail_s = declared_s - end_s
        if self._is_regular and len(known_timestamps_s):
            audio_overhang_s = end_s - known_timestamps_s.max() - self._period_s
            self._missing_tail_s += audio_overhang_s if audio_overhang_s > MAX_AUDIO_OVERHANG_S else 0

    def _build_index(self, packets: list[_PacketInfo], is_seekable: bool, is_truncated: bool) -> None:
        """Put the timestamps in display order. Sorting does that only for regular ones, so the others are decoded."""
        self._keyframe_indices: list[int] = []
        if self._is_regular:
            self._timestamps_s.sort()
            keyframe_times_s = sorted(packet.timestamp_s for packet in packets if packet.is_keyframe)
            self._keyframe_indices = np.searchsorted(self._timestamps_s, keyframe_times_s).tolist()
        else:
            self._timestamps_s = np.array([time_s for _, time_s in self._decode_frames(ReadDiagnostics())], float)
        is_complete = not (is_truncated or self._first_keyframe_index or np.isnan(self._timestamps_s).any())
        starts_at_keyframe = self._keyframe_indices[:1] == [0]
        self._has_exact_index = is_complete and (not self._is_regular or (is_seekable and starts_at_keyframe))

    def _open_parts(self) -> Iterator[InputContainer]:
        for byte_range in self._parts or [range(0)]:
            with containers.open_container(self.path, byte_range) as container:
                yield container

    def _scan_packets(self, container: InputContainer) -> _PacketScan:
        track = containers.list_video_tracks(container)[0]
        packets: list[_PacketInfo] = []
        end_s = 0.0
        packets_end = 0
        has_demuxer_error = False
        time_bases = {
            stream.index: float(stream.time_base)
            for stream in container.streams
            if self._has_timestamps and stream.type in ("video", "audio")
        }
        track_index = track.index
        try:
            for packet in container.demux():
                if not (size := packet.size) or not packet.stream:
                    continue
                packets_end = max(packets_end, (packet.pos or packets_end) + size)
                timestamp_s = math.nan
                if (pts := packet.pts) is not None and (time_base := time_bases.get(packet.stream_index)):
                    timestamp_s = pts * time_base
                    end_s = max(end_s, timestamp_s + (packet.duration or 0) * time_base)
                if packet.stream_index == track_index and not packet.is_discard:
                    packets.append(_PacketInfo(timestamp_s, packet.is_keyframe))
        except av.FFmpegError:
            has_demuxer_error = True
        return _PacketScan(
            packets, end_s, containers.has_truncated_tail(self.path, container, packets_end, has_demuxer_error)
        )

    @property
    def creation_time(self) -> datetime | None:
        with suppress(ValueError):
            time = datetime.fromisoformat(self._creation_time)
            return time if time.year > 1970 else None  # an unset clock gives its epoch
        return None

    def get_duration_s(self, rate: FrameRate) -> float:
        return self._packet_count / (self.fps if self.fps and not rate.is_forced else rate.fps)

    def list_times_s(self, rate: FrameRate) -> np.ndarray | None:
        """Return every frame's time, or None if only decoding can tell."""
        if not self._has_exact_index:
            return None
        if self._is_regular and not rate.is_forced:
            return self._timestamps_s - self._timestamps_s[0]
        return repair_timestamps(self._timestamps_s.tolist(), self._period_s, rate.fps if rate.is_forced else None)

    @cached_property
    def _has_exact_times(self) -> bool:
        """Times count from the first frame that decodes, so the index gives them only if that is the first packet."""
        first_timestamps_s = (time_s for _, time_s in self._decode_frames(ReadDiagnostics()))
        return self._is_regular and self._has_exact_index and next(first_timestamps_s, None) == self._timestamps_s[0]

    def list_seek_points(self, rate: FrameRate) -> list[SeekPoint]:
        if not self._has_exact_times or (times_s := self.list_times_s(rate)) is None:
            return []
        return [SeekPoint(index, float(times_s[index])) for index in self._keyframe_indices]

    def _decode_frames(
        self, diagnostics: ReadDiagnostics, plan: DecodingPlan = COMPLETE_DECODING, keyframe_index: int = 0
    ) -> Iterator[TimedFrame]:
        for container in self._open_parts():
            track = containers.list_video_tracks(container)[0]
            if keyframe_index:
                container.seek(round(self._timestamps_s[keyframe_index] / float(track.time_base)), stream=track)
            yield from decode_packets(self.path, container, track, plan, diagnostics)

    def _seek_frames(self, diagnostics: ReadDiagnostics, plan: DecodingPlan, start_index: int) -> Iterator[TimedFrame]:
        """With intra refresh, a keyframe's own image is incomplete, and decoding must start at an earlier one."""
        position = bisect.bisect_right(self._keyframe_indices, start_index) - 1
        plan = plan._replace(start_s=self._timestamps_s[start_index] - self._period_s / 8)
        for step in (0, 1, 2, 4, 16):
            timed_frames = self._decode_frames(diagnostics, plan, self._keyframe_indices[max(0, position - step)])
            first = next(timed_frames, None)
            if first and math.isclose(first[1] or 0, self._timestamps_s[start_index], abs_tol=1e-6):
                return chain([first], timed_frames)
        return self._decode_frames(diagnostics, plan)

    def _plan_decoding(self, rate: FrameRate, demand: FrameDemand | None) -> DecodingPlan:
        if not demand:
            return COMPLETE_DECODING
        # A forced rate's times take a pass over the whole timeline, which each shard would repeat.
        may_skip = self._packet_count >= MIN_SKIPPING_PACKETS and not rate.is_forced and self._has_exact_times
        times_s = self.list_times_s(rate) if may_skip else None
        unused_timestamps_s = (
            None if times_s is None else self._timestamps_s[find_unused_frames(times_s, demand.period_s)]
        )
        max_side_px = max(demand.spec.width, demand.spec.height)
        return DecodingPlan(-math.inf, unused_timestamps_s, max_side_px, demand.has_idle_cores)

    def read_frames(
        self, rate: FrameRate, seek_point: SeekPoint, diagnostics: ReadDiagnostics, demand: FrameDemand | None
    ) -> Iterator[Frame]:
        diagnostics.warnings += self._warnings
        diagnostics.incomplete = self._incomplete
        forced_fps = rate.fps if rate.is_forced or not self.fps else None
        plan = self._plan_decoding(rate, demand)
        timed_frames = (
            self._seek_frames(diagnostics, plan, seek_point.index)
            if seek_point.index
            else self._decode_frames(diagnostics, plan)
        )
        timeline: Iterable[tuple[av.VideoFrame, float]]
        if self._is_regular:
            items = timed_frames if self._has_timestamps else ((av_frame, None) for av_frame, _ in timed_frames)
            timeline = build_timeline(items, self._period_s, 1, forced_fps, seek_point.time_s)
        else:
            timeline = zip(
                (av_frame for av_frame, _ in timed_frames),
                repair_timestamps(self._timestamps_s.tolist(), self._period_s, forced_fps).tolist(),
                strict=False,
            )
        frame = None
        offset_s = 0.0
        period_s = 1 / forced_fps if forced_fps else self._period_s
        for index, (av_frame, time_s) in enumerate(timeline, seek_point.index):
            # The packets before the first keyframe cannot be decoded. If they are many, their time is a gap.
            if not index and av_frame.key_frame and self._first_keyframe_index * period_s > MAX_INTERPOLATION_GAP_S:
                offset_s = self._first_keyframe_index * period_s
            frame = Frame(index, offset_s + time_s, av_frame, self._pixel_aspect_ratio)
            yield frame
        if frame and self._missing_tail_s:
            missing_count = round(self._missing_tail_s / self._period_s)
            diagnostics.declared_end = frame.index + missing_count, frame.time_s + missing_count * period_s

    def hash_frames(self, _: DigestCache) -> set[bytes]:
        """A copy has the same digests, and so has an excerpt that was cut without encoding."""
        # Containers frame the start of a packet differently, but its end is the same in all of them.
        return {
            hashlib.sha256(bytes(packet)[-HASHED_PACKET_BYTES:]).digest()[:8]
            for container in self._open_parts()
            for packet in demux_packets(container, containers.list_video_tracks(container)[0])
            if packet.size > HASHED_PACKET_BYTES
        }
