"""Reading and decoding the packets of one connection."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple

import av
from av.container import InputContainer

from vad.core.log import logger
from vad.video.files.containers import get_nominal_fps, has_timestamps, list_video_tracks
from vad.video.streams.connection import ConnectionFailedError

MAX_LAG_S = 2.0
MIN_BLOCKING_READ_S = 0.004  # a read that takes this long found nothing queued
POLL_INTERVAL_S = 0.1
RETRY_READ_S = 0.005
MAX_BACKLOG_PACKETS = 100
IMAGE_FORMATS = ("image2", "jpeg_pipe", "png_pipe", "mjpeg")


class Arrival(NamedTuple):
    av_frame: av.VideoFrame
    timestamp_s: float | None
    arrived_at: float  # on the monotonic clock
    was_awaited: bool  # nothing was queued, so it shows the present


def _skip_backlog(packets: Iterator[av.Packet | None]) -> Iterator[av.Packet | None]:
    """Drop what FFmpeg buffered while it probed, whose arrival times are lost, if the source then makes us wait."""
    backlog: list[av.Packet | None] = []
    requested_at = time.monotonic()
    for packet in itertools.islice(packets, MAX_BACKLOG_PACKETS):
        if time.monotonic() - requested_at > MIN_BLOCKING_READ_S:
            return itertools.chain([packet], packets)
        backlog.append(packet)
        requested_at = time.monotonic()
    return itertools.chain(backlog, packets)


@dataclass
class Connection:
    container: InputContainer
    reconnect: Callable[[], InputContainer]
    timeout_s: float
    stop: Event
    measure_lag_s: Callable[[], float]
    resume_after_s: float | None = None  # an HLS playlist repeats the segments up to this timestamp
    last_timestamp_s: float | None = field(default=None, init=False)
    error: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        name = self.container.format.name
        self._track = list_video_tracks(self.container)[0]
        self._has_timestamps = has_timestamps(self.container)
        self.fps = get_nominal_fps(self.container, self._track)
        # A response with a duration or a length is a recording: it ends, and it can wait for the reader.
        has_length = (self.container.size or 0) > 0 and name not in ("hls", "mpjpeg")
        self.is_recording = self.container.name.lower().startswith("http") and bool(
            self.container.duration or has_length
        )

    @property
    def _is_timed_by_arrival(self) -> bool:
        return not (self._has_timestamps or self.is_recording or self.fps)

    def _demux_packets(self) -> Iterator[av.Packet | None]:
        """Yield the main track's packets, and None for anything else, so that the caller can check its timeouts."""
        while True:
            try:
                for packet in self.container.demux():
                    if packet.size or packet.stream is self._track:
                        yield packet if packet.stream is self._track else None
                return
            except av.BlockingIOError:  # AVFoundation has no frame yet
                time.sleep(RETRY_READ_S)
                yield None

    def _read_packets(self) -> Iterator[av.Packet | None]:
        """An address that gives a single image is a snapshot, and is polled."""
        packets = self._demux_packets()
        if self.container.format.name in IMAGE_FORMATS:
            first_packets = list(itertools.islice((packet for packet in packets if packet and packet.size), 2))
            packets = itertools.chain(first_packets, packets)
            if len(first_packets) == 1:
                self.is_recording = False
                yield from self._poll_snapshots(first_packets[0])
                return
        yield from _skip_backlog(packets) if self._is_timed_by_arrival else packets

    def _poll_snapshots(self, packet: av.Packet) -> Iterator[av.Packet | None]:
        yield packet
        content = bytes(packet)
        polled_at = time.monotonic()
        while not self.stop.wait(max(0, polled_at + POLL_INTERVAL_S - time.monotonic())):
            polled_at = time.monotonic()
            with self.reconnect() as container:
                packet = next(container.demux())
                # A camera may refresh its snapshot less often, and a repeat would look like halting motion.
                yield packet if bytes(packet) != content else None
                content = bytes(packet)

    def read_frames(self) -> Iterator[Arrival | None]:
        """Yield each frame, and None for a packet without one. End when no video arrives for `timeout_s`."""
        requested_at = video_arrived_at = time.monotonic()
        is_waiting_for_keyframe = True
        is_dropping = was_awaited = is_flushing = False
        try:
            for packet in self._read_packets():
                arrived_at = time.monotonic()
                # After a timeout FFmpeg flushes what it had buffered, which is not new.
                if (wait_s := arrived_at - requested_at) > MIN_BLOCKING_READ_S:
                    is_flushing = wait_s > 0.9 * self.timeout_s
                    was_awaited = not is_flushing
                if is_flushing and self._is_timed_by_arrival:
                    return
                if packet is not None:
                    video_arrived_at = arrived_at
                if self.stop.is_set() or (arrived_at - video_arrived_at > self.timeout_s and not self.is_recording):
                    return
                if (
                    not (self.is_recording or was_awaited or is_flushing or is_waiting_for_keyframe)
                    and (lag_s := self.measure_lag_s()) > MAX_LAG_S
                ):
                    logger.warning(f"scoring is {lag_s:.1f} s behind; dropping frames to catch up")
                    is_dropping = is_waiting_for_keyframe = True  # skipping whole packets also relieves the decoder
                is_dropping &= not was_awaited
                if packet is not None and packet.is_keyframe and not is_dropping:
                    is_waiting_for_keyframe = False
                av_frames = []
                if packet is not None and not is_waiting_for_keyframe:
                    with suppress(av.FFmpegError):
                        av_frames = packet.decode()
                for av_frame in av_frames:
                    timestamp_s = arrived_at if self._is_timed_by_arrival else None
                    timestamp_s = av_frame.time if self._has_timestamps else timestamp_s
                    if (
                        self.resume_after_s is None
                        or timestamp_s is None
                        or not 0 <= self.resume_after_s - timestamp_s < 10 * self.timeout_s
                    ):
                        self.last_timestamp_s = timestamp_s
                        yield Arrival(av_frame, timestamp_s, arrived_at, was_awaited)
                    was_awaited = False
                if not av_frames:
                    yield None
                requested_at = time.monotonic()
        except (av.FFmpegError, ConnectionFailedError) as error:
            self.error = getattr(error, "strerror", str(error))
