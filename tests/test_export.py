"""`vad export`, run as the manual shows: with ONNX Runtime and PyAV alone."""

import json
import re
import shutil
import sys

import cv2
import numpy as np
import pytest
import torch

import vad
from tests.support import ROOT, assert_one_error, invoke_vad, read_csv, run_command, write_images, write_video
from tests.test_camera import add_shadow, scale_brightness, translate_frame
from vad.detectors.common import registry
from vad.engine.export.graph import ScoringGraph
from vad.engine.export.image_ops import create_downscaler
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.frames import FrameScaler
from vad.video.processing.image_ops import downscale_image


def read_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


@pytest.fixture
def eventful_clip(normal_frames, cyclist_frames, tmp_path):
    """It has a cut, a knock, a shadow, darkness and a briefly covered lens."""
    frames = [
        *normal_frames[:20],
        *cyclist_frames[80:100],
        *(add_shadow(translate_frame(frame, 9.3, -4), 40) for frame in cyclist_frames[100:120]),
        *[np.zeros_like(normal_frames[0])] * 3,
        *(scale_brightness(frame, 0.5) for frame in cyclist_frames[123:148]),
    ]
    return write_video(tmp_path / "clip.mp4", frames)


@pytest.mark.parametrize("size", [(220, 148), (100, 68), (60, 48)])
def test_downscaling_equals_opencv(size):
    image = np.random.default_rng(0).integers(0, 256, (240, 360), np.uint8)
    downscaled = create_downscaler(image.shape, *size[::-1])(torch.tensor(image).float()[None])[0]
    assert np.mean(downscaled.numpy() != downscale_image(image, *size)) < 0.01


def assert_graph_equals_scoring(model, clip_path, directory):
    spec = model.state.extraction_spec
    scaler = FrameScaler(spec.width, spec.height, spec.color)
    frames = np.stack(list(map(scaler.convert, ClipReader(Clip("clip", clip_path)))))
    with torch.no_grad():
        maps, _, matches_background = ScoringGraph(model)(torch.tensor(frames))
    clip = vad.score(model, clip_path, directory).clips["clip"]
    np.testing.assert_allclose(maps, list(clip.maps()), rtol=0, atol=2e-3 * np.ptp(clip.scores))
    expected_matches = np.repeat(clip.get_column("matches_background"), clip.get_column("frame_count"))
    assert matches_background.tolist() == expected_matches.tolist() and not expected_matches.all()


def test_graph_module_gives_the_maps_of_scoring(fast_model, eventful_clip, tmp_path):
    write_images(tmp_path, [cv2.circle(np.zeros((128, 192), np.uint8), (90, 80), 15, 255, -1)], "mask.png")
    assert_graph_equals_scoring(fast_model.adjusted(ignore=tmp_path / "mask.png"), eventful_clip, tmp_path / "out")


def test_graph_module_follows_a_format_1_model(eventful_clip, tmp_path):
    assert_graph_equals_scoring(vad.load(ROOT / "tests/format_1/pace.vad"), eventful_clip, tmp_path / "out")


@pytest.mark.parametrize("fast_model", ["pace", "vae", "cdbn"], indirect=True)
def test_exported_file_gives_the_scores_of_vad_score(fast_model, eventful_clip, tmp_path):
    pytest.importorskip("onnxruntime")
    fast_model.save(tmp_path / "gate.vad")
    run_command(tmp_path, "vad", "export", "gate.vad", "-o", "gate.onnx")
    content = (tmp_path / "gate.onnx").read_bytes()
    assert str(ROOT).encode() not in content and sys.prefix.encode() not in content
    script = f"{read_example('export.md')}\nimport json; print(json.dumps([metadata, scores.tolist()]))"
    metadata, scores = json.loads(run_command(tmp_path, sys.executable, "-c", script).stdout.splitlines()[-1])
    vad.score(fast_model, eventful_clip, tmp_path / "out")
    expected = [float(row["score"]) for row in read_csv(tmp_path / "out/scores.csv")]
    np.testing.assert_allclose(scores, expected, rtol=2**-11, atol=1e-3 * np.ptp(expected))  # stored as float16
    assert float(metadata["threshold"]) == fast_model.threshold.level


def test_plugin_is_traced_or_refused_with_the_remedy(scene, eventful_clip, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_loaded_plugins", {})
    plugin_path = tmp_path / "background.py"
    plugin_path.write_text(read_example("plugins.md"))
    model = vad.fit(scene / "normal/walk_1.mp4", vad.load_plugin(plugin_path))
    assert_graph_equals_scoring(model, eventful_clip, tmp_path / "out")
    model.save(tmp_path / "model.vad")
    plugin_path.write_text(read_example("plugins.md").replace("abs(frames", "abs(frames.astype(float)"))
    arguments = "export", tmp_path / "model.vad", "--plugin", plugin_path, "-o"
    assert_one_error(invoke_vad(*arguments, tmp_path / "model.onnx"), 1, "TorchDetector")
    assert_one_error(invoke_vad(*arguments, shutil.copy(plugin_path, tmp_path / "own.onnx")), 2, "not written by vad")
