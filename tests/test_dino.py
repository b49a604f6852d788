"""`dino` and `pace_dino`, with the real pretrained weights."""

import shutil
import sys

import cv2
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import vad
from tests.support import assert_one_error, invoke_vad, record_verdicts, run_command, select_settings, write_video
from vad.detectors.dino import weights
from vad.detectors.dino.coreset import select_coreset
from vad.detectors.dino.declaration import FeatureSettings
from vad.detectors.dino.encoder import IMAGENET_MEAN, IMAGENET_STD, TokenEncoder
from vad.detectors.dino.inference import measure_disturbance
from vad.detectors.dino.tokens import TokenSet
from vad.engine.scoring import shards
from vad.video.processing.sampling_spec import SamplingSpec


def create_unit_vectors(count, size, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, size))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.fixture(scope="module")
def dino_path(lock_shared_path, scene):
    with lock_shared_path("pace_dino.vad") as path:
        if not path.exists():
            normal = [scene / "normal/walk_1.mp4", scene / "normal/walk_2.mp4"]
            vad.fit(normal, "pace_dino", select_settings("pace") | {"dino_features.sample_motion": 0.3}).save(path)
    return path


@pytest.fixture
def object_clip(normal_frames, tmp_path):
    """A striped box appears on the lawn in frame 50, and never moves."""
    frames = [frame.copy() for frame in normal_frames[:130]]
    for frame in frames[50:]:
        frame[96:122, 70:110] = (np.arange(40) // 4 % 2 * 230 + 10)[:, None]
    return write_video(tmp_path / "box.mp4", frames, options={"g": "20"})


@pytest.mark.parametrize("seed", range(3))
def test_coreset_equals_plain_greedy_k_center(seed):
    vectors = create_unit_vectors(1500, 8, seed)
    first = int(select_coreset(vectors, 1, np.random.default_rng(0))[0])
    expected = [first]
    while len(expected) < 200:
        expected.append(int((vectors @ vectors[expected].T).max(axis=1).argmin()))
    assert select_coreset(vectors, 200, np.random.default_rng(0)).tolist() == sorted(expected)


def test_reduction_bounds_tokens_and_images_and_keeps_rare_tokens():
    features = create_unit_vectors(1, 384) + 0.05 * create_unit_vectors(4000, 384, seed=1)
    features[[7, 3500]] = create_unit_vectors(2, 384, seed=2)
    indices = np.arange(4000)
    images = {key: np.full(key + 1, key, np.uint8) for key in range(40)}
    tokens = TokenSet(features.astype(np.float16), indices, indices // 100, indices // 1000, images)
    reduced = TokenSet.deserialize(tokens.reduce(100, 5, np.random.default_rng(0)).serialize())
    assert np.bincount(reduced.folds).tolist() == [25] * 4 and {7, 3500} <= set(reduced.grid_indices)
    assert len(reduced.images) == 5 and all((image == images[key]).all() for key, image in reduced.images.items())


def test_all_tokens_equal_the_library_forward_pass(normal_frames):
    image = cv2.cvtColor(normal_frames[0], cv2.COLOR_RGB2GRAY)[:70, :98]
    encoder = TokenEncoder(FeatureSettings(), SamplingSpec(98, 70, 0.1, 70, 0.04))
    mean, std = (torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
    expected = encoder._network(((torch.tensor(image) / 255 - mean) / std)[None]).last_hidden_state[0, 1:]
    features = encoder.encode_tokens(image, np.ones((5, 7), bool))
    np.testing.assert_allclose(features, torch.nn.functional.normalize(expected), atol=1e-5)


def test_disturbance_needs_five_separate_objects():
    def measure_columns(columns):
        mask = np.zeros((6, 60), bool)
        mask[1:5, columns] = True
        return measure_disturbance(0.6 * mask, mask, object_tokens=5)

    assert measure_columns([0, 10, 20, 30, 40]) == pytest.approx(0.4)
    assert measure_columns([0, 10, 20, 30]) == measure_columns([0, 2, 4, 6, 8, 10]) == 0


def test_still_object_is_an_appearance_event_beside_a_normal_crop(page, dino_path, object_clip, tmp_path):
    (event,) = vad.score(vad.load(dino_path), object_clip, tmp_path / "out").events["box"]
    assert (event.reason, event.end_frame) == ("appearance", 129) and abs(event.start_frame - 50) < 15
    x, y, width, height = event.box
    assert x < 90 < x + width and y < 109 < y + height
    object_clip.unlink()
    page.goto(vad.write_report(tmp_path / "out").as_uri())
    page.click(".event")
    page.wait_for_function("document.querySelector('#similar img').naturalWidth == 288")


def test_shards_equal_the_whole_clip(dino_path, normal_frames, tmp_path, monkeypatch):
    model, path = vad.load(dino_path), write_video(tmp_path / "a.mp4", normal_frames[:170], options={"g": "5"})
    whole = vad.score(model, path, tmp_path / "whole").clips["a"]
    monkeypatch.setattr(shards, "SHARD_STEPS", 41)
    split = vad.score(model, path, tmp_path / "split").clips["a"]
    assert len(split.shards) > 1
    np.testing.assert_allclose(split.scores, whole.scores, atol=2e-3)


def test_cached_weights_need_no_network(dino_path):
    code = "import sys, vad\nsys.addaudithook(lambda event, _: event == 'socket.getaddrinfo' and sys.exit(3))\n"
    run_command(dino_path.parent, sys.executable, "-c", f"{code}vad.load({dino_path.name!r})")


def test_directory_of_weights_is_used_and_other_weights_are_refused(dino_path, tmp_path, monkeypatch):
    shutil.copytree(weights.locate_weights(FeatureSettings().weights), tmp_path / "weights")
    monkeypatch.setenv(weights.WEIGHTS_VARIABLE, str(tmp_path / "weights"))
    assert vad.load(dino_path).detector == "pace_dino"
    path = tmp_path / "weights" / weights.WEIGHTS_FILE
    arrays = load_file(path)
    path.unlink()
    save_file(arrays | {"layernorm.bias": arrays["layernorm.bias"] + 1}, path)
    with pytest.raises(vad.UsageError, match="SHA-256"):
        vad.load(dino_path)
    path.unlink()
    save_file({"layernorm.bias": arrays["layernorm.bias"]}, path)
    with pytest.raises(vad.UsageError, match="does not hold DINOv2's weights"):
        TokenEncoder(FeatureSettings(), SamplingSpec(98, 70, 0.1, 70, 0.04))


def test_missing_download_or_extra_is_one_message_before_training(scene, tmp_path, monkeypatch):
    arguments = "fit", scene / "normal", "-o", tmp_path / "a.vad", "--detector", "pace_dino"
    process = run_command(tmp_path, "vad", *arguments, status=2, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    assert weights.WEIGHTS_VARIABLE in process.stderr.splitlines()[-1] and "normal video" not in process.stderr
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert_one_error(invoke_vad(*arguments), 2, ".[dino]")


def test_export_is_refused(dino_path, tmp_path):
    assert_one_error(invoke_vad("export", dino_path, "-o", tmp_path / "a.onnx"), 2, "cannot be exported")


def test_update_learns_a_dismissed_object_and_keeps_the_bank(dino_path, object_clip, scene, tmp_path):
    model = vad.load(dino_path)
    vad.score(model, object_clip, tmp_path / "out")
    record_verdicts(tmp_path / "out", box="false_alarm")
    update = vad.update(model, scene / "normal/walk_3.mp4", tmp_path / "out")
    update.model.save(tmp_path / "new.vad")
    assert len(update.stopped) == 1
    assert vad.score(vad.load(tmp_path / "new.vad"), object_clip, tmp_path / "out").events == {"box": []}
    earlier, later = (item.state.members[1].arrays["features"] for item in (model, update.model))
    assert len(later) > len(earlier) and np.array_equal(later[: len(earlier)], earlier)
