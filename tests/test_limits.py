"""Input past a stated limit is refused with one message."""

import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

import vad
from tests.support import assert_one_error, invoke_vad, run_command, wait_until, write_video
from vad.core.tensor_file import load_arrays, save_arrays
from vad.core.yaml_files import read_params

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 11))


@pytest.mark.parametrize(
    "text",
    [ALIAS_BOMB, "a: " + "[" * 5000 + "]" * 5000, "seed: 2024-13-45", "a: &a [*a]", "#" * 2_000_000],
    ids=["aliases", "nesting", "date", "cycle", "size"],
)
def test_yaml_gets_one_short_refusal(text, tmp_path):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(vad.UsageError, match=r"params\.yaml") as raised:
        read_params(tmp_path / "params.yaml")
    assert len(str(raised.value)) < 400


@pytest.mark.parametrize(
    ("key_path", "value"),
    [("extraction_spec.width", 60_000), ("sampling_spec.period_s", 0), ("left_padding", 0.5), ("detector_name", [])],
)
def test_model_with_an_invalid_header_is_refused(key_path, value, model_path, tmp_path):
    arrays, header, _ = load_arrays(model_path)
    section, _, key = key_path.rpartition(".")
    header["state"].get(section, header["state"])[key] = value
    save_arrays(tmp_path / "a.vad", arrays, header)
    with pytest.raises(vad.UsageError):
        vad.load(tmp_path / "a.vad")


def test_model_that_lacks_any_array_is_refused(fast_model, tmp_path):
    arrays, header = fast_model.serialize()
    for missing_name in (name for name in arrays if not name.startswith("detector.metrics.")):
        save_arrays(tmp_path / "a.vad", {name: array for name, array in arrays.items() if name != missing_name}, header)
        with pytest.raises(vad.UsageError, match=r"a\.vad"):
            vad.load(tmp_path / "a.vad")


def test_excessive_alarm_rate_is_refused(model_path, scene, tmp_path):
    result = invoke_vad("score", model_path, scene / "test", "-o", tmp_path, "--alarms-per-hour", 100_000)
    assert_one_error(result, 2, "alarms_per_hour")


def test_long_name_gets_an_overlay(model, normal_frames, tmp_path):
    paths = [write_video(tmp_path / f"{'x' * 247}{suffix}.mp4", normal_frames[:10]) for suffix in "ab"]
    vad.score(model, paths, tmp_path / "out", overlay=True)
    assert len(list(tmp_path.glob("out/overlay/*.mp4"))) == 2


@pytest.mark.parametrize("first_import", ["vad", "cv2"])
def test_image_limit_holds_in_any_import_order(first_import, model_path, tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.zeros((9000, 9000), np.uint8))
    code = f"import {first_import}, vad; vad.score(vad.load({str(model_path)!r}), '1.png', 'out')"
    process = run_command(tmp_path, "env", "-u", "OPENCV_IO_MAX_IMAGE_PIXELS", sys.executable, "-c", code, status=1)
    assert "exceeds the limit of 8192x8192" in process.stderr


def test_interrupt_stops_scoring_without_a_traceback(blocking_model, scene, tmp_path):
    model_path, plugin_path = blocking_model
    command = [sys.executable, "-m", "vad", "score", model_path, scene / "test", "-o", "out", "--plugin", plugin_path]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        wait_until((tmp_path / f"blocked-{process.pid}").exists)
        process.send_signal(signal.SIGINT)
        (tmp_path / "block").unlink()
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
