"""The `device` setting. The tests see no CUDA device; benchmarks/devices.py checks a real one."""

import itertools

import pytest

import vad
from tests.support import assert_one_error, invoke_vad
from vad.core import devices
from vad.core.devices import get_device_setting, use_device


@pytest.mark.parametrize(("device", "message"), [("gpu", "choose from auto, cpu, cuda"), ("cuda", "no CUDA device")])
def test_unusable_device_gives_one_error(device, message, model_path, scene, tmp_path):
    video = scene / "normal/walk_1.mp4"
    for arguments in (
        ("fit", video, "-o", tmp_path / "a.vad"),
        ("score", model_path, video, "-o", tmp_path / "out"),
        ("update", model_path, video, "-o", tmp_path / "a.vad"),
    ):
        assert_one_error(invoke_vad(*arguments, "--device", device), 2, message)
    with pytest.raises(vad.UsageError, match=message):
        vad.fit(video, settings={"device": device})
    assert list(tmp_path.iterdir()) == []


def test_auto_keeps_short_jobs_on_the_cpu(model, monkeypatch):
    monkeypatch.setattr(devices, "_has_nvidia_driver", lambda: True)
    assert model.state.select_scoring_device([10, 10]) == "cpu"
    assert model.state.select_scoring_device(itertools.repeat(10)) == "auto"
    with use_device("cpu"):
        assert model.state.select_scoring_device([1e6]) == "cpu"
    assert get_device_setting() == "auto"
