"""Creating inputs, and running commands as a user would."""

import csv
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from fractions import Fraction
from http.server import ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from vad.cli.main import app
from vad.detectors.common.registry import get_declaration
from vad.detectors.maps.records import TimestepInfo
from vad.engine.results.index import open_results
from vad.report.review import Review
from vad.report.runs import get_event_id

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("VAD_DATA", ROOT.parent / "shared/data"))
requires_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="set VAD_DATA to the directory of real video samples"
)
FAST_TRAINING_SETTINGS = {
    "train_pace.steps": 30,
    "train_pace.widths": [4, 8],
    "train_vae.steps": 10,
    "train_vae.latent": 2,
    "train_vae.widths": [4, 4, 4],
    "energy_features.patches": 400,
    **{f"train_cdbn.{name}.steps": 60 for name in ("visual", "energy", "motion")},
    **{f"train_cdbn.{name}.filters": [6, 4] for name in ("visual", "energy", "motion")},
    "train_fusion.steps": 30,
    "train_fusion.hidden": 12,
}


def write_video(
    path,
    frames,
    fps=25,
    codec="libx264",
    pixel_format="yuv420p",
    times_s=None,
    options=None,
    audio=False,
    rotation=0,
    container_options=None,
    format=None,
):
    path.parent.mkdir(parents=True, exist_ok=True)
    if options is None:
        options = {"crf": "16", "preset": "veryfast"} if codec == "libx264" else {}
    with av.open(f"file:{path}", "w", format, options=container_options) as container:
        stream = container.add_stream(codec, Fraction(fps).limit_denominator(1001), options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = pixel_format
        if times_s is not None:
            stream.cctx.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        audio_stream = container.add_stream("aac", 8000, layout="mono") if audio else None
        for index, frame in enumerate(frames):
            av_frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
            if times_s is not None:
                av_frame.pts, av_frame.time_base = round(1000 * times_s[index]), Fraction(1, 1000)
            container.mux(stream.encode(av_frame))
        container.mux(stream.encode())
        if audio_stream:
            silence = av.AudioFrame.from_ndarray(
                np.zeros((1, int(8000 * (len(frames) / fps + 1))), np.float32), "fltp", "mono"
            )
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio_stream.encode(silence), *audio_stream.encode()])
    return path


def write_images(directory, frames, name="{}.png", first=1):
    directory.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, first):
        path = directory / name.format(number)
        path.write_bytes(cv2.imencode(path.suffix.lower(), frame[..., ::-1] if frame.ndim == 3 else frame)[1].tobytes())
    return directory


def select_settings(detector):
    """Return the part of FAST_TRAINING_SETTINGS that `detector` uses."""
    sections = get_declaration(detector).training_sections
    return {key: value for key, value in FAST_TRAINING_SETTINGS.items() if key.split(".")[0] in sections}


def format_set_options(detector="pace"):
    return [
        argument
        for key, value in select_settings(detector).items()
        for argument in ("--set", f"{key}={json.dumps(value)}")
    ]


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_times_s(results_directory):
    return [float(row["time_s"]) for row in read_csv(results_directory / "scores.csv")]


def invoke_vad(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def assert_one_error(result, status, *expected_text):
    assert result.exit_code == status, result.output
    errors = [line for line in result.stderr.splitlines() if line.startswith("error:")]
    assert len(errors) == 1, result.stderr
    for text in expected_text:
        assert text in errors[0]


def create_environment(**extra):
    """Return the environment of an activated virtual environment, with a git identity."""
    identity = {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in (("NAME", "test"), ("EMAIL", "test@example.org"))
    }
    return os.environ | identity | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | extra


def run_command(directory, *command, status=0, **extra):
    process = subprocess.run(
        list(map(str, command)),
        cwd=directory,
        env=create_environment(**extra),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert status is None or process.returncode == status, process.stdout + process.stderr
    return process


def assert_single_cyclist_event(events, scale=1):
    (event,) = events
    assert event.kind == "anomaly"
    assert event.start_s == pytest.approx(2.3, abs=0.35)
    assert event.end_s == pytest.approx(6.0, abs=0.35)
    x, y, width, height = (value / scale for value in event.box)
    true_x = 96 + 0.06 * 28.5 * (25 * event.peak_s - 105)
    assert x - 8 <= true_x <= x + width + 8
    assert y < 76 < y + height
    assert width < 80 and height < 80


def create_info(step_index, **values):
    defaults = {
        "frames": [(step_index, step_index / 10)],
        "source_width": 400,
        "source_height": 200,
        "starts_sequence": False,
        "matches_background": True,
        "matching_fraction": 1.0,
        "brightness_gain": 1.0,
        "change": 0.0,
        "noise_fraction": 0.5,
        "flat_fraction": 0.0,
        "blocked_fraction": 0.0,
        "shift": 0.0,
        "sharpness": 1.0,
        "similarity": 1.0,
        "frame_interval_s": 0.1,
        "is_corrupt": False,
    }
    return TimestepInfo(step_index, **defaults | values)


@contextmanager
def serve_http(handler_class, ssl_context=None):
    """Yield the port of a server on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def record_verdicts(directory, **labels_by_clip):
    """Give every anomaly of each named clip that label, as the page does. Return the events' IDs."""
    index, review, event_ids = open_results(directory), Review(directory), []
    for clip in index.batch.clips:
        for event in index.detected.events[clip.name] if clip.name in labels_by_clip else ():
            if event.kind == "anomaly":
                event_ids.append(get_event_id(clip, event))
                review.set_verdict(event_ids[-1], labels_by_clip[clip.name], "")
    return event_ids
