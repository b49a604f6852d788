"""Ensembles, with the manual's examples: a plug-in and a built-in detector as members."""

import re

import numpy as np
import pytest

import vad
from tests.projects import create_project, create_scene, reproduce, set_params, strip_matrix_keys
from tests.support import ROOT, invoke_vad, run_command
from vad.core.yaml_files import read_params
from vad.detectors.common import registry
from vad.detectors.maps.postprocessing import FUSION_NORM

MEMBER_EXAMPLE, ENSEMBLE_EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_loaded_plugins", {})


def write_plugins(directory):
    (directory / "background.py").write_text(MEMBER_EXAMPLE)
    (directory / "both.py").write_text(ENSEMBLE_EXAMPLE)
    return [directory / "background.py", directory / "both.py"]


def test_maps_are_the_norm_of_the_members_in_units_of_their_thresholds(scene, tmp_path):
    names = ["differencing", *map(vad.load_plugin, write_plugins(tmp_path))]
    normal, test = scene / "normal/walk_1.mp4", scene / "test/cart.mp4"
    *members, ensemble = (vad.fit(normal, name) for name in names)
    ensemble.save(tmp_path / "both.vad")
    excesses = []
    fractions = [member.state.pixel_fraction for member in members]
    for member, fraction in zip(members, fractions, strict=True):
        threshold = member.adjusted(alarms_per_hour=0.5).threshold
        maps = np.array(list(vad.score(member, test, tmp_path / member.detector).clips["cart"].maps()), float)
        scale = (fraction / max(fractions)) ** 2 / (threshold.level - threshold.background_score)
        excesses.append((maps - threshold.background_score) * scale)
    results = vad.score(vad.load(tmp_path / "both.vad"), test, tmp_path / "out", jobs=2)
    expected = np.linalg.norm(np.maximum(excesses, 0), FUSION_NORM, axis=0)
    np.testing.assert_allclose(list(results.clips["cart"].maps()), expected, rtol=0.01, atol=0.005)
    assert results.threshold.level == pytest.approx(1)
    assert ensemble.adjusted(alarms_per_hour=5000).threshold.level < 1


def test_member_with_too_few_pixels_weighs_less(scene, tmp_path):
    *_, name = map(vad.load_plugin, write_plugins(tmp_path))
    models = [vad.fit(scene / "normal/walk_1.mp4", name, {"fit_background.object_px": size}) for size in (50, 100)]
    (_, first), (_, second) = (model.postprocessor.cues for model in models)
    assert second.weight == pytest.approx(first.weight / 16)


def test_members_with_different_timesteps_are_refused(scene, tmp_path):
    *_, name = map(vad.load_plugin, write_plugins(tmp_path))
    with pytest.raises(vad.UsageError, match="same `motion`"):
        vad.fit(scene / "normal/walk_1.mp4", name, {"fit_background.motion": 0.1})


@pytest.mark.usefixtures("lock_shared_path")
def test_pipeline_reuses_the_stages_of_the_members(tmp_path):
    project = create_project(tmp_path, create_scene(tmp_path / "scene"), "differencing")
    assert "fit_differencing@gate" in reproduce(project, "fit_differencing")
    options = [argument for path in write_plugins(project) for argument in ("--plugin", path.name)]
    run_command(project, "vad", "init", ".", *options)
    stages = strip_matrix_keys(reproduce(project, "evaluate@gate-both"))
    assert {"fit_background", "fuse_both"} <= stages and "fit_differencing" not in stages
    set_params(project, {"fuse_both.background": 0.5})
    assert strip_matrix_keys(reproduce(project, "calibrate@gate-both")) == {"calibrate"}


def test_models_that_hold_normal_images_are_not_pushed(scene, tmp_path):
    for detector, is_pushed in (("pace", True), ("pace_dino", False)):
        assert invoke_vad("init", tmp_path, "--scene", f"gate={scene}", "--detector", detector).exit_code == 0
        stages = read_params(tmp_path / "dvc.yaml")["stages"]
        assert ("dino_features" in stages) != is_pushed
        assert [isinstance(stages[name]["outs"][0], str) for name in ("calibrate", "fit_places")] == [is_pushed] * 2
