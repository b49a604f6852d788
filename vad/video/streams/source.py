"""Frames from a camera, a stream or a file, as they play."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from threading import Event

from vad.core.addresses import is_address
from vad.core.errors import UsageError
from vad.core.log import logger
from vad.core.paths import parse_path
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.containers import list_video_tracks
from vad.video.files.frames import Frame, FrameDemand, ReadDiagnostics
from vad.video.files.timeline import FrameRate, build_timeline
from vad.video.processing.resampling import MAX_INTERPOLATION_GAP_S
from vad.video.streams.connection import (
    STREAM_SCHEMES,
    ConnectionFailedError,
    ConnectionSettings,
    is_camera,
    open_connection,
)
from vad.video.streams.packets import MAX_LAG_S, Arrival, Connection

RETRY_S = 1.0
MIN_HLS_TIMEOUT_S = 30.0  # HLS delivers nothing between segments, which last up to about ten seconds
LOOKAHEAD_S = 0.8
MAX_LOOKAHEAD = 32
MAX_CLOCK_ERROR_S = 2.0


@dataclass(frozen=True)
class Outage:
    """No frames arrive for now."""

    reason: str  # of the gap event


class Clock:
    """Relates the video's time to the monotonic clock. It is set by every frame that shows the present."""

    def __init__(self) -> None:
        self.origin = time.monotonic()

    @property
    def now_s(self) -> float:
        return time.monotonic() - self.origin


def remove_clock_steps(arrivals: Iterable[Arrival], period_s: float) -> Iterator[tuple[Arrival, float | None]]:
    """Yield each arrival with its timestamp. Live video cannot skip more time than has passed, but a clock can."""
    previous = None
    offset_s = 0.0
    backlog_s = 0.0  # elapsed time that the timestamps have not accounted for
    for arrival in arrivals:
        if previous and previous.timestamp_s is not None and arrival.timestamp_s is not None:
            wait_s = arrival.arrived_at - previous.arrived_at
            step_s = arrival.timestamp_s - previous.timestamp_s
            backlog_s += wait_s
            if not -MAX_CLOCK_ERROR_S <= step_s <= max(backlog_s, wait_s) + MAX_CLOCK_ERROR_S:
                outage_s = min(backlog_s, wait_s)
                true_step_s = outage_s if outage_s > MAX_INTERPOLATION_GAP_S else period_s
                offset_s += true_step_s - step_s
                step_s = true_step_s
            backlog_s -= step_s
        previous = arrival
        yield arrival, None if arrival.timestamp_s is None else arrival.timestamp_s + offset_s


class Source:
    def __init__(
        self, address: str, rate: FrameRate, stop: Event, settings: ConnectionSettings, realtime: bool = False
    ) -> None:
        self._address = address
        self._settings = settings
        self._realtime = realtime
        self.rate = rate
        self.stop = stop
        self.is_live = is_camera(address) or address.lower().startswith(STREAM_SCHEMES)
        self.clip: Clip | None = None
        if not self.is_live:
            if is_address(address) or not (path := parse_path(address)).exists():
                name = (
                    "the source" if is_address(address) or any(character in address for character in "@=") else address
                )
                raise UsageError(f"{name} is not a file, a camera number, or an rtsp:// or http:// address")
            self.clip = Clip(path.name, path)
        self.fps = self.clip.get_fps(rate) if self.clip else rate.fps
        self.clock = Clock()
        self.latest_frame: Frame | None = None
        self.diagnostics = ReadDiagnostics()

    @property
    def is_unpaced_file(self) -> bool:
        """Whether the frames come as fast as they are read, and none is dropped."""
        return bool(self.clip) and not self._realtime

    def read_sequences(self, demand: FrameDemand | None = None) -> Iterator[Iterator[Frame] | Outage]:
        """Yield each run of frames, and the outages between them. A live source is reopened until `stop` is set."""
        if self.clip:
            yield self._read_file(ClipReader(self.clip, self.rate, demand=demand))
            return
        self.clock = Clock()
        connection, last_message = None, ""
        while not self.stop.is_set():
            try:
                connection = self._connect(connection)
            except ConnectionFailedError as error:
                if connection is None:
                    raise
                if str(error) != last_message:
                    logger.warning(f"{error}; still trying")
                last_message = str(error)
            else:
                last_message = ""
                with connection.container:
                    yield from self._split_connection(connection)
                if connection.is_recording:
                    self.diagnostics.incomplete = connection.error and f"the recording was cut off: {connection.error}"
                if connection.is_recording or self.stop.is_set():
                    return
                logger.warning("the stream stalled or ended; reconnecting")
                yield Outage("offline")
            self.stop.wait(RETRY_S)

    def _connect(self, previous: Connection | None) -> Connection:
        reconnect = partial(open_connection, self._address, self._settings)
        container = reconnect()
        is_hls = container.format.name == "hls"
        if is_hls and self._settings.timeout_s < MIN_HLS_TIMEOUT_S:
            container.close()
            self._settings = replace(self._settings, timeout_s=MIN_HLS_TIMEOUT_S)
            return self._connect(previous)
        if not list_video_tracks(container):
            container.close()
            raise ConnectionFailedError("the source offers no video")
        resume_after_s = previous.last_timestamp_s if previous and is_hls else None
        return Connection(
            container, reconnect, self._settings.timeout_s, self.stop, self._measure_lag_s, resume_after_s
        )

    def _measure_lag_s(self) -> float:
        return self.clock.now_s - self.latest_frame.time_s if self.latest_frame else 0.0

    def _split_connection(self, connection: Connection) -> Iterator[Iterator[Frame] | Outage]:
        """Packets may arrive without frames: before the first keyframe, while dropping, or if none can be decoded."""
        items = connection.read_frames()

        def take_until_pause(first: Arrival) -> Iterator[Arrival]:
            received_at = time.monotonic()
            for arrival in chain([first], items):
                if arrival:
                    yield arrival
                    received_at = time.monotonic()
                elif not connection.is_recording and time.monotonic() - received_at > self._settings.timeout_s:
                    return

        waiting_since = time.monotonic()
        follows_outage = self.latest_frame is not None
        for item in items:
            if item:
                self.is_live = not connection.is_recording
                self.fps = self.rate.fps if self.rate.is_forced else connection.fps or self.fps
                yield self._time_frames(take_until_pause(item), follows_outage)
                waiting_since, follows_outage = 0.0, True
            elif not connection.is_recording and time.monotonic() - waiting_since > MAX_INTERPOLATION_GAP_S:
                follows_outage = True
                yield Outage("missing")

    def _time_frames(self, arrivals: Iterator[Arrival], follows_outage: bool) -> Iterator[Frame]:
        first_index = self.latest_frame.index + 1 if self.latest_frame else 0
        start_s = (
            max(self.clock.now_s, self.latest_frame.time_s + 1 / self.fps if self.latest_frame else 0)
            if follows_outage
            else 0.0
        )
        items = (
            remove_clock_steps(arrivals, 1 / self.fps)
            if self.is_live
            else ((arrival, arrival.timestamp_s) for arrival in arrivals)
        )
        lookahead = min(max(round(LOOKAHEAD_S * self.fps), 4), MAX_LOOKAHEAD) if self.is_live else MAX_LOOKAHEAD
        timeline = build_timeline(
            items, 1 / self.fps, lookahead, self.rate.fps if self.rate.is_forced else None, start_s
        )
        for index, (arrival, time_s) in enumerate(timeline, first_index):
            origin = arrival.arrived_at - time_s
            if arrival.was_awaited or index == first_index or origin < self.clock.origin:
                self.clock.origin = origin
            self.latest_frame = Frame(index, time_s, arrival.av_frame)
            yield self.latest_frame

    def _read_file(self, reader: ClipReader) -> Iterator[Frame]:
        is_dropping = False
        for index, frame in enumerate(reader):
            if index == 0:
                self.clock = Clock()
            lag_s = self.clock.now_s - frame.time_s if self._realtime else 0
            if self.stop.wait(-lag_s) if lag_s < 0 else self.stop.is_set():
                break
            if lag_s > MAX_LAG_S and not is_dropping:
                logger.warning(f"scoring is {lag_s:.1f} s behind; dropping frames to catch up")
            is_dropping = lag_s > (0 if is_dropping else MAX_LAG_S)
            if not is_dropping:
                self.latest_frame = frame
                yield frame
        self.diagnostics = reader.diagnostics
        for message in self.diagnostics.warnings:
            logger.warning(message)
