"""HTTP cameras on loopback. Each server acts on what the client has seen, so no test depends on their speed."""

import itertools
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import av
import cv2
import numpy as np
import pytest

from tests.support import serve_http, write_video
from vad.engine.live import watch_source
from vad.video.files.timeline import FrameRate
from vad.video.streams import source as source_module
from vad.video.streams.connection import ConnectionSettings
from vad.video.streams.source import Outage, Source

STREAM_OPTIONS = {"crf": "16", "g": "25", "tune": "zerolatency"}


@pytest.fixture(autouse=True)
def disable_frame_dropping(monkeypatch):
    monkeypatch.setattr(Source, "_measure_lag_s", lambda _: 0.0)
    monkeypatch.setattr(source_module, "RETRY_S", 0.01)


@contextmanager
def open_camera(respond, path="/video", timeout_s=60):
    """`respond(path, request_index)` returns a status, a whole body, or an iterator of chunks."""
    request_indices = itertools.count()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = respond(self.path, next(request_indices))
            self.send_response(body if isinstance(body, int) else 200)
            if isinstance(body, bytes):
                self.send_header("Content-Length", len(body))
            self.end_headers()
            with suppress(ConnectionError):
                for chunk in [] if isinstance(body, int) else [body] if isinstance(body, bytes) else body:
                    self.wfile.write(chunk)

    stop = threading.Event()
    watchdog = threading.Timer(300, stop.set)
    with serve_http(Handler) as port:
        watchdog.start()
        try:
            yield Source(f"http://127.0.0.1:{port}{path}", FrameRate(25), stop, ConnectionSettings(timeout_s))
        finally:
            watchdog.cancel()
            stop.set()


def read_frames(source):
    return (frame for sequence in source.read_sequences() if not isinstance(sequence, Outage) for frame in sequence)


def read_gap_messages(model, source):
    return (message for message in watch_source(model, source) if message["kind"] == "gap")


def encode_jpeg(image):
    return cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()


def filter_packets(content, path, is_kept):
    """Return a transport stream with only the packets for which `is_kept` is true."""
    path.write_bytes(content)
    with av.open(path) as source, av.open(path.with_stem("filtered"), "w") as target:
        streams = {stream: target.add_stream_from_template(stream) for stream in source.streams}
        for packet in (packet for packet in source.demux() if packet.size and is_kept(packet)):
            packet.stream = streams[packet.stream]
            target.mux(packet)
    return path.with_stem("filtered").read_bytes()


def repeat_until_stopped(chunk, source):
    while not source.stop.wait(0.05):
        yield chunk


@pytest.fixture
def stream_bytes(normal_frames, tmp_path):
    return write_video(tmp_path / "a.ts", normal_frames[:100], options=STREAM_OPTIONS, audio=True).read_bytes()


@pytest.mark.parametrize("has_first_boundary", [True, False])
def test_mjpeg_is_watched(has_first_boundary, normal_frames):
    parts = [b"--frame\r\nContent-Type: image/jpeg\r\n\r\n%s\r\n" % encode_jpeg(frame) for frame in normal_frames * 2]
    parts[0] = parts[0] if has_first_boundary else parts[0].removeprefix(b"--frame\r\n")
    with open_camera(lambda *_: iter(parts)) as source:
        times_s = [frame.time_s for frame in itertools.islice(read_frames(source), 100)]
    assert len(times_s) == 100 and (np.diff(times_s) > 0).all()


def test_snapshot_address_is_polled(normal_frames):
    with open_camera(lambda _, index: encode_jpeg(normal_frames[index % 200]), "/snapshot.jpg") as source:
        assert len(list(itertools.islice(read_frames(source), 10))) == 10
        assert source.is_live


def test_finished_transport_stream_is_played_once(stream_bytes):
    with open_camera(lambda *_: stream_bytes, "/a.ts") as source:
        assert [frame.time_s for frame in read_frames(source)] == pytest.approx(np.arange(100) / 25)


@pytest.mark.parametrize("failure", ["audio only", "stall"])
def test_gap_runs_from_the_last_frame_to_the_reconnection(failure, model, stream_bytes, tmp_path):
    audio_bytes = filter_packets(stream_bytes, tmp_path / "b.ts", lambda packet: packet.stream.type == "audio")

    def respond(*_):
        yield stream_bytes
        yield from repeat_until_stopped(audio_bytes if failure == "audio only" else b"", source)

    with open_camera(respond, timeout_s=2) as source:
        start, end = itertools.islice((gap for gap in read_gap_messages(model, source) if gap["start_frame"]), 2)
    assert (start["event"], end["event"]) == ("start", "end")
    assert start["start_frame"] > 95 and end["end_frame"] == start["start_frame"] + 1
    assert end["end_s"] > end["start_s"]


def test_wait_for_the_first_keyframe_is_a_gap(model, stream_bytes, tmp_path):
    is_gap_reported = threading.Event()
    delta_bytes = filter_packets(
        stream_bytes, tmp_path / "b.ts", lambda packet: packet.stream.type == "video" and not packet.is_keyframe
    )

    def respond(*_):
        while not is_gap_reported.wait(0.05):
            yield delta_bytes
        yield from repeat_until_stopped(stream_bytes, source)

    with open_camera(respond) as source:
        gaps = read_gap_messages(model, source)
        assert next(gaps)["start_s"] == 0
        is_gap_reported.set()
        assert next(gaps)["event"] == "end"


@pytest.mark.parametrize(("failure", "expected_text"), [("password", "user name or password"), ("audio", "no video")])
def test_failed_reconnection_is_explained_and_retried(failure, expected_text, model, stream_bytes, tmp_path, caplog):
    with av.open(tmp_path / "a.ts") as source, av.open(tmp_path / "audio.aac", "w") as target:
        stream = target.add_stream_from_template(source.streams.audio[0])
        for packet in (packet for packet in source.demux(audio=0) if packet.size):
            packet.stream = stream
            target.mux(packet)

    def respond(_, index):
        if index == 0 or expected_text in caplog.text:
            return iter([stream_bytes])
        return 401 if failure == "password" else iter([(tmp_path / "audio.aac").read_bytes()])

    with open_camera(respond) as source:
        assert next(gap for gap in read_gap_messages(model, source) if gap["event"] == "end" and gap["start_frame"])
    assert expected_text in caplog.text


def test_hls_outlasts_the_timeout_between_segments(normal_frames, tmp_path):
    segments = [
        write_video(
            tmp_path / f"{index}.ts",
            normal_frames[:50],
            times_s=10 + 2 * index + np.arange(50) / 25,
            options=STREAM_OPTIONS,
        ).read_bytes()
        for index in range(3)
    ]
    frames = []

    def respond(path, _):
        if path.endswith(".ts"):
            return segments[int(path[1])]
        entries = [f"#EXTINF:2,\n{index}.ts\n" for index in range(3 if len(frames) > 80 else 2)]
        return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n{''.join(entries)}".encode()

    with open_camera(respond, "/live.m3u8", timeout_s=1) as source:
        frames.extend(itertools.islice(read_frames(source), 140))
    assert np.diff([frame.time_s for frame in frames]) == pytest.approx(np.full(139, 0.04))
