from pathlib import Path

import pytest

import vad
from tests.support import ROOT, assert_one_error, invoke_vad, select_settings
from vad import UsageError
from vad.core.settings import merge_settings, unflatten_keys
from vad.core.yaml_files import parse_assignments, read_params
from vad.pipeline.params import validate_params


def resolve_assignments(*assignments):
    """Apply `--set` assignments to the committed params.yaml, as `dvc exp run -S` does."""
    params = merge_settings(read_params(ROOT / "params.yaml"), unflatten_keys(parse_assignments(assignments)))
    return validate_params(params, Path())


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train_vae.stepz=3", "train_vae.stepz is not a setting"),
        ("train_vae.iteration_count=3", "train_vae.iteration_count is not a setting"),
        ("train_vea.steps=3", "train_vea is not a setting"),
        ("train_vae.batch=0", "train_vae.batch is 0"),
        ("train_vae.steps=true", "train_vae.steps is True"),
        ("smoothing.vae.height=-1", "smoothing.vae.height is -1"),
        ("smoothing.vea.height=1", "no detector is named 'vea'"),
        ("check.tolerance.pace.frame_auc=2", "check.tolerance.pace.frame_auc is 2"),
        ("preset.pace=paper", "preset.pace is 'paper'; choose from default"),
        ("train_pace.learning_rate=.nan", "finite"),
        ("train_pace.gliders=0.9", "add up"),
        ("scenes.Gate-1.path=x", "lower-case"),
        ("detectors=[best]", "pace, vae, cdbn, dino, pace_dino, differencing"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_invalid_settings_are_named(assignment, message):
    with pytest.raises(UsageError, match=message):
        resolve_assignments(assignment)


def test_exponents_are_numbers_and_one_value_is_a_list():
    detectors = resolve_assignments("train_vae.learning_rate=1e-3", "fit_svm.nu=0.1").detectors
    assert (detectors["vae"].training.learning_rate, detectors["cdbn"].svm.nu) == (0.001, [0.1])


def test_explicit_value_overrides_the_preset_even_if_it_equals_the_default():
    assert resolve_assignments().detectors["vae"].training.iteration_count == 400
    assert resolve_assignments("preset.vae=paper").detectors["vae"].training.iteration_count == 800
    training = resolve_assignments("preset.vae=paper", "train_vae.steps=400").detectors["vae"].training
    assert (training.iteration_count, training.learning_rate) == (400, 1e-4)


def test_cdbn_preset_gives_the_papers_values():
    settings = resolve_assignments("preset.cdbn=paper").detectors["cdbn"]
    for _, network in settings.networks:
        assert (network.filter_counts, network.batch_size, network.sparsity) == ([40, 60], 256, [0.03, 0.02])
        assert (network.learning_rate, network.adam, network.rectified) == (0.05, False, False)
    assert (settings.energy.foreground_ratio, settings.fusion.hidden_size) == (1.5, 120)


def test_undeclared_section_cannot_be_read():
    settings = resolve_assignments().detectors["cdbn"].select(["train_cdbn.visual"])
    assert settings.networks.visual.pooling == 2
    for read_setting in (lambda: settings.svm, lambda: settings.networks.motion):
        with pytest.raises(UsageError, match="do not declare"):
            read_setting()


@pytest.mark.parametrize(
    "assignment",
    ["detectors=[vae]", "train_vae.steps=5", "smoothing.vae.height=1", "check.tolerance.pace.frame_auc=0.1"],
)
def test_fit_refuses_a_setting_that_it_does_not_use(assignment, scene, tmp_path):
    result = invoke_vad("fit", scene / "normal", "-o", tmp_path / "m.vad", "--set", assignment)
    assert_one_error(result, 2, assignment.split("=")[0], "not a setting that fitting pace uses")


def test_python_fit_warns_of_other_detectors_settings_and_refuses_the_rest(scene, caplog):
    vad.fit(scene / "normal/walk_1.mp4", "differencing", select_settings("vae"))
    assert "differencing does not use train_vae.steps" in caplog.text
    with pytest.raises(UsageError, match="detectors is not a setting"):
        vad.fit(scene / "normal", settings={"detectors": ["vae"]})


def test_reduced_steps_after_is_reported_and_max_delay_lifts_the_limit(scene, caplog):
    settings = {"smoothing.differencing.steps_after": 40}
    limited = vad.fit(scene / "normal/walk_1.mp4", "differencing", settings)
    assert limited.delay_s <= 1 and f"from 40 to {limited.postprocessor.smoothing.steps_after}" in caplog.text
    unlimited = vad.fit(
        scene / "normal/walk_1.mp4", "differencing", settings | {"smoothing.differencing.max_delay_s": 9}
    )
    assert unlimited.delay_s == pytest.approx(42 * unlimited.state.sampling_spec.period_s)
