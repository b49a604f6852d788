"""`vad watch` on files and on a real RTSP server."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import datetime

import pytest

import vad
from tests.support import ROOT, run_command, write_images, write_video
from vad.engine.live import watch_source
from vad.engine.results.tables import get_event_fields
from vad.video.files.frames import Frame, create_av_frame
from vad.video.files.timeline import FrameRate
from vad.video.streams.connection import ConnectionSettings
from vad.video.streams.source import Clock, Source

PASSWORD = "s3cret-Pw"
SYSTEM_PYTHON = "/usr/bin/python3"


def open_source(address, realtime=False):
    return Source(str(address), FrameRate(25), threading.Event(), ConnectionSettings(), realtime)


def test_file_gives_the_events_of_score_within_two_seconds_of_video(model, normal_frames, cyclist_frames, tmp_path):
    frames = cyclist_frames + [0 * normal_frames[0]] * 50 + normal_frames[:50] + cyclist_frames[:120]
    times_s = [index / 25 + 5 * (index >= 300) for index in range(len(frames))]
    path = write_video(tmp_path / "2026-12-30_14-00-00.mp4", frames, times_s=times_s)
    expected = [get_event_fields(event) for event in vad.score(model, path, tmp_path / "out").events[path.stem]]
    assert [event["kind"] for event in expected] == ["anomaly", "scene_changed", "gap", "anomaly"]
    messages = []
    with pytest.raises(vad.VadError, match="2 unmonitored periods"):
        messages.extend(watch_source(model, open_source(path)))
    assert [{key: message[key] for key in expected[0]} for message in messages if message["event"] == "end"] == expected
    for message in messages:
        if message["kind"] != "gap":
            max_delay_s = 2 + (model.event_settings.max_pause_s if message["event"] == "end" else 0)
            assert 0 <= message["video_time_s"] - message[f"{message['event']}_s"] <= max_delay_s


def test_memory_is_bounded_in_a_long_stream(model, cyclist_frames, tmp_path):
    block_counts = []

    def generate_frames():
        for index in range(4001):
            if index in (1000, 4000):
                gc.collect()
                block_counts.append(sys.getallocatedblocks())
            yield Frame(index, index / 25, create_av_frame(cyclist_frames[index % 200]))

    source = open_source(write_video(tmp_path / "a.mp4", cyclist_frames[:2]))
    source.read_sequences = lambda _: iter([generate_frames()])
    assert sum(1 for _ in watch_source(model, source)) >= 40
    assert block_counts[1] - block_counts[0] < 500


def test_lag_drops_frames_with_a_warning(normal_frames, tmp_path, monkeypatch, caplog):
    indices = []
    monkeypatch.setattr(Clock, "now_s", property(lambda _: 4.01 if len(indices) > 5 else 0))
    for frame in next(
        open_source(write_video(tmp_path / "a.mp4", normal_frames[:104]), realtime=True).read_sequences()
    ):
        indices.append(frame.index)
    assert indices == [*range(6), 101, 102, 103]
    assert "dropping frames" in caplog.text


def test_assumed_rate_gives_the_warning_of_score(normal_frames, tmp_path, caplog):
    model = vad.fit(write_images(tmp_path / "normal", normal_frames), "differencing")
    list(watch_source(model, open_source(write_video(tmp_path / "a.mp4", normal_frames))))
    assert "images of unknown rate" in caplog.text


def test_closed_pipe_ends_the_command_quietly(model_path, cyclist_frames, tmp_path):
    command = [sys.executable, "-m", "vad", "watch", model_path, write_video(tmp_path / "a.mp4", cyclist_frames)]
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end) as stdout:
        process = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=True)
    assert "pipe" not in process.stderr.lower()


@contextmanager
def start_watch(model_path, address):
    """Yield the process, and a function that reads up to the next message of a phase and kind."""
    command = [sys.executable, "-m", "vad", "watch", model_path, address, "--timeout", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(300, process.kill)
        watchdog.start()

        def read_until(phase, kind):
            while line := process.stdout.readline():
                assert PASSWORD not in line
                if ((message := json.loads(line))["event"], message["kind"]) == (phase, kind):
                    return message
            pytest.fail(process.stderr.read())

        try:
            yield process, read_until
        finally:
            watchdog.cancel()
            process.kill()


@contextmanager
def serve_rtsp(video, port=0):
    command = [SYSTEM_PYTHON, ROOT / "tests/rtsp_server.py", video, str(port), PASSWORD]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port_line = server.stdout.readline()
            if not port_line and not os.environ.get("CI"):
                pytest.skip("needs GStreamer's RTSP server; .ci/run names the packages")
            yield server, int(port_line)
        finally:
            server.kill()


def test_rtsp_survives_a_killed_and_a_stopped_server(model_path, cyclist_frames, tmp_path):
    video = write_video(tmp_path / "a.mp4", cyclist_frames[30:], options={"crf": "16", "g": "25", "bf": "0"})
    with serve_rtsp(video) as (server, port):
        address = f"rtsp://viewer:{PASSWORD}@127.0.0.1:{port}/camera"
        refused = run_command(tmp_path, "vad", "watch", model_path, address.replace("@", "x@"), status=1)
        assert "user name or password" in refused.stderr and PASSWORD not in refused.stdout + refused.stderr
        with start_watch(model_path, address) as (process, read_until):
            anomaly = read_until("start", "anomaly")
            assert datetime.fromisoformat(anomaly["start_time"]) <= datetime.fromisoformat(anomaly["time"])
            server.kill()
            read_until("start", "gap")
            with serve_rtsp(video, port) as (restarted, _):
                gap = read_until("end", "gap")
                assert gap["end_s"] > gap["start_s"]
                restarted.send_signal(signal.SIGSTOP)
                read_until("start", "gap")
                restarted.send_signal(signal.SIGCONT)
                anomaly = read_until("start", "anomaly")
                process.send_signal(signal.SIGINT)
                assert anomaly["id"] in [json.loads(line)["id"] for line in process.stdout]
                assert process.wait() == 0
            assert PASSWORD not in process.stderr.read()


def test_mistyped_address_is_not_echoed():
    with pytest.raises(vad.UsageError) as raised:
        open_source(f"rtps://viewer:{PASSWORD}@127.0.0.1/camera")
    assert PASSWORD not in str(raised.value)
