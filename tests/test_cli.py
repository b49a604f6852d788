"""Commands, their messages, and what they leave on disk."""

import errno
import json
import shutil
import struct
import sys
import zlib

import numpy as np
import pytest
import torch

import vad
from tests.support import (
    assert_one_error,
    format_set_options,
    invoke_vad,
    read_csv,
    run_command,
    select_settings,
    write_images,
    write_video,
)
from vad.core import tensor_file


def test_fit_score_and_report_write_their_files(scene, tmp_path):
    assert invoke_vad("fit", scene / "normal", "-o", tmp_path / "m.vad", *format_set_options()).exit_code == 0
    assert invoke_vad("score", tmp_path / "m.vad", scene / "test", "-o", tmp_path / "out").exit_code == 0
    assert invoke_vad("report", tmp_path / "out").exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.vad", "out"]
    assert (tmp_path / "out/scores.csv").read_text().startswith("clip,frame,time_s,score\ncart,0,0.000,")
    header = "clip,kind,start_frame,end_frame,start_s,end_s,peak_score,x,y,width,height,reason,peak_s"
    assert (tmp_path / "out/events.csv").read_text().startswith(header)
    model = vad.load(tmp_path / "m.vad")
    assert model.detector == "pace"
    assert invoke_vad("--version").stdout == f"vad-pipeline {vad.__version__}\n"
    assert (
        model.vad_version
        == json.loads((tmp_path / "out/maps/index.json").read_text())["vad_version"]
        == vad.__version__
    )


@pytest.mark.parametrize("detector", ["vae", "cdbn"])
def test_paper_presets_run(detector, scene, tmp_path):
    model = vad.fit(scene / "normal/walk_1.mp4", detector, select_settings(detector) | {f"preset.{detector}": "paper"})
    scores = vad.score(model, scene / "test/cart.mp4", tmp_path).clips["cart"].scores
    assert len(scores) == 200 and np.isfinite(scores).all() and scores.std() > 0


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("missing", "does not exist"),
        ("empty", "no video files"),
        ("text.mp4", "not a video"),
        ("short.mp4", "too short"),
    ],
)
def test_invalid_normal_video_is_refused_and_leaves_nothing(name, expected_text, normal_frames, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.mp4").write_text("hello")
    write_video(tmp_path / "short.mp4", normal_frames[:20])
    expected_paths = set(tmp_path.iterdir())
    assert_one_error(invoke_vad("fit", tmp_path / name, "-o", tmp_path / "new/m.vad"), 2, expected_text)
    assert set(tmp_path.iterdir()) == expected_paths


@pytest.mark.parametrize("detector", ["pace", "vae", "cdbn", "differencing"])
def test_video_of_one_image_fits_or_is_refused_with_the_cause(detector, normal_frames, tmp_path):
    path = write_video(tmp_path / "static.mp4", normal_frames[:1] * 250)
    result = invoke_vad("fit", path, "-o", tmp_path / "m.vad", "--detector", detector, *format_set_options(detector))
    if detector == "cdbn":
        assert_one_error(result, 2, "moving patches")
    else:
        assert vad.score(vad.load(tmp_path / "m.vad"), path, tmp_path / "out").events == {"static": []}


def test_failed_fit_keeps_the_earlier_model(model_path, scene, tmp_path, monkeypatch):
    target = shutil.copy(model_path, tmp_path / "m.vad")
    command = ("fit", scene / "normal/walk_1.mp4", "-o", target, "--detector")
    diverging_options = [*format_set_options("vae"), "--set", "train_vae.learning_rate=1e12"]
    assert_one_error(invoke_vad(*command, "vae", *diverging_options), 1, "diverged")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**9, 10**9, 1000))
        assert_one_error(invoke_vad(*command, "differencing"), 2, "MB free")

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def save_to_full_disk(model, path, save=vad.Model.save):
        patch.setattr("os.fsync", raise_disk_full)
        save(model, path)

    with monkeypatch.context() as patch:
        patch.setattr(vad.Model, "save", save_to_full_disk)
        assert_one_error(invoke_vad(*command, "differencing"), 1, "m.vad: No space")
    assert target.read_bytes() == model_path.read_bytes()
    assert list(tmp_path.iterdir()) == [target]
    assert invoke_vad(*command, "differencing").exit_code == 0
    assert vad.load(target).detector == "differencing"


@pytest.mark.parametrize("name", ["scores.csv", "events.csv", "maps/a", "overlay/a", "report.html", "report-media/a"])
def test_unrelated_files_are_never_overwritten(name, model, model_path, scene, tmp_path):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    assert_one_error(invoke_vad("fit", scene / "normal", "-o", path), 2, "not written by vad")
    with pytest.raises(vad.UsageError, match="not written by vad"):
        model.save(path)
    result = invoke_vad(
        "score", model_path, scene / "test/cart.mp4", "-o", tmp_path, *["--overlay"] * ("overlay" in name)
    )
    assert_one_error(invoke_vad("report", tmp_path) if "report" in name else result, 2, "not written by vad")
    assert path.read_text() == "mine"


def test_clip_names_stay_text_in_spreadsheets(model_path, cyclist_frames, tmp_path):
    invoke_vad("score", model_path, write_video(tmp_path / '=1+1,"x".mp4', cyclist_frames), "-o", tmp_path / "out")
    for table in ("scores.csv", "events.csv"):
        assert read_csv(tmp_path / "out" / table)[0]["clip"] == '\'=1+1,"x"'


def test_damaged_foreign_and_newer_models_are_refused(model, model_path, scene, tmp_path, monkeypatch):
    content = model_path.read_bytes()
    (tmp_path / "truncated").write_bytes(content[:-100])
    (tmp_path / "flipped").write_bytes(content[:-100] + bytes([content[-100] ^ 1]) + content[-99:])
    torch.save({"a": 1}, tmp_path / "pickle")
    model.state.save(tmp_path / "state")
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT_VERSION", tensor_file.FORMAT_VERSION + 1)
        model.save(tmp_path / "newer")
    expected_texts = {
        "truncated": "damaged",
        "flipped": "damaged",
        "pickle": "damaged",
        "state": "not a complete",
        "newer": "upgrade",
    }
    for name, expected_text in expected_texts.items():
        assert_one_error(invoke_vad("score", tmp_path / name, scene / "test", "-o", tmp_path / "out"), 2, expected_text)


def create_png_header(side):
    def create_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    return (
        b"\x89PNG\r\n\x1a\n"
        + create_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
        + create_chunk(b"IDAT", zlib.compress(b"\0" * 99))
        + create_chunk(b"IEND", b"")
    )


def test_oversized_image_is_refused_under_a_memory_cap(normal_frames, tmp_path):
    write_images(tmp_path / "frames", normal_frames[:1])
    (tmp_path / "frames/1.png").write_bytes(create_png_header(30_000))
    program = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)); from vad.cli.main import app; app()"
    )
    assert (
        "8192" in run_command(tmp_path, sys.executable, "-c", program, "fit", "frames", "-o", "m.vad", status=2).stderr
    )


def test_help_imports_nothing_heavy(tmp_path):
    import_log = run_command(tmp_path, sys.executable, "-X", "importtime", "-m", "vad", "--help").stderr
    assert "typer" in import_log and not any(name in import_log for name in ("numpy", "torch", "pydantic"))
