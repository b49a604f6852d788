"""Detectors from a researcher's file or an installed package. The plug-in is the example in the manual."""

import json
import re
import sys

import pytest

import vad
from tests.projects import commit_all, create_scene, reproduce, set_params, strip_matrix_keys
from tests.support import ROOT, assert_one_error, invoke_vad, read_csv, run_command, select_settings
from vad.core.tensor_file import save_arrays
from vad.detectors.common import registry

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)[1]


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_loaded_plugins", {})


@pytest.fixture
def plugin_path(tmp_path):
    (tmp_path / "background.py").write_text(EXAMPLE)
    return tmp_path / "background.py"


@pytest.mark.usefixtures("lock_shared_path")
def test_example_gets_stages_metrics_a_report_and_the_gate(plugin_path, tmp_path):
    assert len(EXAMPLE.splitlines()) < 40
    project = tmp_path / "project"
    run_command(
        tmp_path,
        "vad",
        "init",
        project,
        "--scene",
        f"gate={create_scene(tmp_path / 'scene')}",
        "--detector",
        "differencing",
    )
    plugin_path = plugin_path.rename(project / "background.py")
    run_command(project, "vad", "init", ".", "--plugin", "background.py", "--detector", "background")
    assert "fit_background@gate" in reproduce(project)
    assert json.loads((project / "metrics/gate/background.json").read_text())["frame_auc"] > 0.6
    assert '"background"' in (project / "artifacts/reports/gate/report.html").read_text()
    commit_all(project)
    assert "vad check: ok" in run_command(project, "vad", "check").stdout

    plugin_path.write_text(EXAMPLE.replace("return abs(", "return 2 * abs("))
    stages = strip_matrix_keys(reproduce(project, "score"))
    assert stages == {"fit_background", "infer_normal", "infer_test", "calibrate", "score"}
    set_params(project, {"fit_background.min_std": 9})
    assert reproduce(project, "fit_background") == {"fit_background@gate"}


@pytest.mark.usefixtures("lock_shared_path")
def test_example_reaches_a_three_seed_table_beside_a_built_in_detector(plugin_path, tmp_path):
    scene, project = create_scene(tmp_path / "scene"), tmp_path / "project"
    options = ["--scene", f"gate={scene}", "--detector", "vae", "--plugin", plugin_path, "--seeds", 0, 1, 2]
    run_command(tmp_path, "vad", "init", project, *options)
    set_params(project, select_settings("vae"))
    reproduce(project)
    table = run_command(project, "vad", "compare", "--format", "latex").stdout
    assert "Means of 3 seeds" in table and "\nbackground & " in table and "\nvae & " in table

    metrics = json.loads((project / "metrics/gate/vae.json").read_text())
    aucs = [run["frame_auc"] for run in metrics["seeds"]]
    assert (metrics["frame_auc_min"], metrics["frame_auc_max"]) == (min(aucs), max(aucs)) and min(aucs) < max(aucs)
    assert metrics["frame_auc"] == pytest.approx(sum(aucs) / 3, abs=1e-6)
    expected_model = vad.fit(scene / "normal", "vae", select_settings("vae") | {"seed": 2})
    assert vad.load(project / "artifacts/seeds/models/gate/vae/2.vad").digest == expected_model.digest
    assert "bootstrap" not in run_command(project, "dvc", "metrics", "show").stdout
    for name in ("roc", "scores", "detections"):
        run_command(project, "vad", "plot", name, "-o", f"{name}.svg")
        assert "background" in (project / f"{name}.svg").read_text()

    commit_all(project)
    set_params(project, {"detectors": ["background"]})
    reproduce(project, "aggregate")
    assert not (project / "metrics/gate/vae.json").exists()
    assert "vae was removed" in run_command(project, "vad", "check", status=1).stdout


def test_commands_load_the_plugin_only_when_it_is_given(plugin_path, scene, tmp_path):
    fit_options = ["--plugin", plugin_path, "--set", "fit_background.min_std=4"]
    run_command(tmp_path, "vad", "fit", scene / "normal", "-o", "m.vad", *fit_options)
    command = ("vad", "score", "m.vad", scene / "test", "-o", "out")
    assert "--plugin" in run_command(tmp_path, *command, status=2).stderr
    run_command(tmp_path, *command, "--plugin", plugin_path, "--jobs", "2")
    assert len(read_csv(tmp_path / "out/scores.csv")) == 1200


def test_entry_point_is_found_by_name(plugin_path, scene, tmp_path, monkeypatch):
    metadata_directory = tmp_path / "lab_methods-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-methods\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text("[vad.detectors]\nbackground = background:DETECTOR\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "background", raising=False)
    vad.fit(scene / "normal/walk_1.mp4", "background").save(tmp_path / "m.vad")
    assert (
        len(vad.score(vad.load(tmp_path / "m.vad"), scene / "test/cart.mp4", tmp_path / "out").clips["cart"].scores)
        == 200
    )
    assert registry.list_code_paths("background") == [plugin_path]


@pytest.mark.parametrize("name", ["payload", "payload:DETECTOR", "payload.py", "../payload"])
def test_loading_a_model_never_imports_what_it_names(name, model, tmp_path, monkeypatch):
    (tmp_path / "payload.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    arrays, header = model.serialize()
    header["state"]["detector_name"] = name
    save_arrays(tmp_path / "m.vad", arrays, header)
    with pytest.raises(vad.UsageError, match="no detector is named"):
        vad.load(tmp_path / "m.vad")
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("original", "edited", "status", "expected_text"),
    [
        ('sections=("fit_background",)', "sections=()", 2, "do not declare"),
        ('sections=("fit_background",)', 'sections=("fit_backgorund",)', 2, "fit_backgorund"),
        ('name="background"', 'name="pace"', 2, "built-in"),
        ('name="background"', 'name="My-Method"', 2, "lower-case"),
        ("DETECTOR =", "METHOD =", 2, "must define DETECTOR"),
        ("abs(frames", "abs(frames[0]", 1, "shape"),
        ("return abs(", "return np.nan * abs(", 1, "NaN"),
    ],
)
def test_contract_violation_is_named(original, edited, status, expected_text, plugin_path, scene, tmp_path):
    assert original in EXAMPLE
    plugin_path.write_text(EXAMPLE.replace(original, edited))
    result = invoke_vad("fit", scene / "normal/walk_1.mp4", "-o", tmp_path / "m.vad", "--plugin", plugin_path)
    assert_one_error(result, status, expected_text)
