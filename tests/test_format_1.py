"""Models, results and projects that the release of format 1 wrote."""

import json
import os
import shutil
import tarfile

import numpy as np
import pytest

import vad
from tests.projects import create_scene, reproduce, set_params
from tests.support import ROOT, assert_one_error, invoke_vad, read_csv, read_tree, run_command, write_video
from vad.core.tensor_file import TensorFile, load_arrays
from vad.core.yaml_files import read_params
from vad.detectors.common.registry import get_declaration
from vad.model.migrations import migrate_model
from vad.pipeline.migration import migrate_params
from vad.pipeline.params import validate_params

FIXTURES = ROOT / "tests/format_1"


def unpack_fixture(name, directory):
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as archive:
        archive.extractall(directory, filter="data")
    return directory / name


@pytest.mark.parametrize("detector", ["pace", "vae", "cdbn"])
def test_model_gives_its_scores_before_and_after_saving(detector, tmp_path):
    expected = np.array([float(row[detector]) for row in read_csv(FIXTURES / "scores.csv")])
    model = vad.load(FIXTURES / f"{detector}.vad")
    model.save(tmp_path / "saved.vad")
    assert vad.load(tmp_path / "saved.vad").digest == model.digest
    scores = vad.score(vad.load(tmp_path / "saved.vad"), FIXTURES / "clip.mp4", tmp_path / "out").clips["clip"].scores
    np.testing.assert_allclose(scores, expected, atol=0.003 * np.ptp(expected))


def test_cdbn_model_without_a_modality_migrates():
    arrays, header, version = load_arrays(FIXTURES / "cdbn.vad")
    header["settings"]["train_fusion"]["weights"]["visual"] = 0
    arrays = {name: array for name, array in arrays.items() if not name.startswith("detector.visual.")}
    migrated_arrays, _ = migrate_model(TensorFile(arrays, header, version))
    assert {name.split(".")[1] for name in migrated_arrays if name.endswith("output_std")} == {"energy", "motion"}


@pytest.fixture
def results(tmp_path):
    """Scored with pace.vad at 3000 alarms an hour, with an overlay and a report. Its video is gone."""
    directory = unpack_fixture("results", tmp_path)
    (entry,) = json.loads((directory / "maps/clips.json").read_text())
    (directory / "maps/clips.json").write_text(json.dumps([entry | {"path": str(tmp_path / "clip.mp4")}]))
    return directory


def test_results_open_with_their_media_and_grow(results, normal_frames, tmp_path):
    scores, events, media = (
        read_csv(results / "scores.csv"),
        read_csv(results / "events.csv"),
        read_tree(results / "report-media"),
    )
    for _ in range(2):
        page = vad.write_report(results).read_text()
        assert all(f"report-media/0pace-0-{index}" in page for index in range(3))
    vad.score(
        vad.load(FIXTURES / "pace.vad").adjusted(3000), write_video(tmp_path / "new.mp4", normal_frames[:30]), results
    )
    assert read_csv(results / "scores.csv")[:50] == scores and len(read_csv(results / "scores.csv")) == 80
    assert [{key: row[key] for key in events[0]} for row in read_csv(results / "events.csv")[:3]] == events
    assert "report-media/0pace-0-2" in vad.write_report(results).read_text()
    assert media.items() <= read_tree(results / "report-media").items()
    assert len(list(results.glob("overlay/**/clip.mp4"))) == 1


def test_rescoring_the_same_video_replaces_its_rows(results, tmp_path):
    path = shutil.copy(FIXTURES / "clip.mp4", tmp_path)
    os.utime(path, (0, 0))
    vad.write_report(results)
    assert len(list(results.glob("report-media/*.jpg"))) == 6
    vad.score(vad.load(FIXTURES / "pace.vad"), path, results)
    assert len(read_csv(results / "scores.csv")) == 50


def test_results_refuse_another_model_and_edited_tables(results, scene):
    assert_one_error(invoke_vad("score", FIXTURES / "vae.vad", scene / "test", "-o", results), 2, "--replace")
    (results / "events.csv").write_text((results / "events.csv").read_text().replace("\n", ",note\n"))
    assert_one_error(invoke_vad("score", FIXTURES / "pace.vad", scene / "test", "-o", results), 2, "was edited")


@pytest.fixture
def project(tmp_path):
    """Has the detectors pace and vae, `preset.vae: paper`, and a few changed settings."""
    directory = unpack_fixture("project", tmp_path)
    set_params(directory, {"scenes.gate.path": str(create_scene(tmp_path / "scene"))})
    with (directory / "dvc.yaml").open("a") as file:
        file.write("  mine:\n    cmd: python -m stages.mine\n    outs: [mine.txt]\n")
    (directory / "stages/mine.py").write_text("open('mine.txt', 'w').write('done')")
    return directory


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_unedited_settings_become_todays_defaults(preset):
    params = read_params(FIXTURES / "params.yaml")
    params["preset"] = dict.fromkeys(("vae", "cdbn"), preset)
    migrate_params(params)
    for declaration in map(get_declaration, ("vae", "cdbn")):
        assert declaration.resolve_settings(params) == declaration.resolve_settings({"preset": params["preset"]})


@pytest.mark.usefixtures("lock_shared_path")
def test_project_migrates_with_its_settings_and_own_stage(project):
    (project / "vad").symlink_to("/opt/vad-pipeline/vad")
    run_command(project, "git", "init")
    assert "vad init ." in run_command(project, "vad", "check", status=1).stderr
    run_command(project, "git", "add", "-A")
    run_command(project, "git", "commit", "-m", "format 1")
    run_command(project, "vad", "init", ".")
    assert not os.path.lexists(project / "vad") and os.listdir(project / "stages") == ["mine.py"]  # noqa: PTH208
    assert "3.14" in (project / ".github/workflows/vad-check.yml").read_text()
    settings = validate_params(read_params(project / "params.yaml"), project)
    training = settings.detectors["vae"].training
    assert (training.learning_rate, training.iteration_count, training.latent_size) == (1e-4, 10, 2)
    assert settings.detectors["pace"].training.iteration_count == 30
    set_params(project, {"events.min_evidence_s": 0, "events.episode_s": 0})  # the changelog's step for old thresholds
    assert {"mine", "report@gate", "aggregate"} <= reproduce(project)
    assert vad.load(project / "artifacts/models/gate/pace.vad").threshold.requested_per_hour == 6
    run_command(project, "vad", "check")


def test_project_with_a_frozen_link_migrates_and_keeps_the_copy(project):
    (project / "vad/scoring").mkdir(parents=True)
    (project / "vad/scoring/parts.py").write_text("# frozen by dvc exp apply")
    assert invoke_vad("init", project).exit_code == 0
    assert not (project / "vad").exists()
    assert (project / ".vad/frozen-code-1/scoring/parts.py").read_text() == "# frozen by dvc exp apply"


@pytest.mark.parametrize(
    ("name", "original", "edited"),
    [("stages/score.py", "import", "import  "), ("dvc.yaml", "stages.score", "stages.mine")],
)
def test_project_with_edited_generated_code_is_refused_unchanged(name, original, edited, project):
    (project / name).write_text((project / name).read_text().replace(original, edited))
    expected_files = read_tree(project)
    assert_one_error(invoke_vad("init", project), 2, "score", "was edited")
    assert read_tree(project) == expected_files
