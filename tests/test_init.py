"""`vad init` on new and existing directories."""

import itertools

from tests.projects import create_project
from tests.support import ROOT, assert_one_error, invoke_vad, read_tree
from vad.core import files
from vad.core.yaml_files import read_params

OWN_PIPELINE_TEXT = "  mine:  # my comment\n    cmd: echo done\nplots:\n  - mine.csv\n"


def test_invalid_input_and_existing_files_are_refused(scene, tmp_path):
    expected_texts = {
        f"Gate-1={scene}": "lower-case",
        "gate=nowhere": "does not exist",
        f"gate={scene / 'test'}": "not a scene",
    }
    for scene_option, expected_text in expected_texts.items():
        assert_one_error(invoke_vad("init", tmp_path / "new", "--scene", scene_option), 2, expected_text)
    assert not (tmp_path / "new").exists()
    (tmp_path / "params.yaml").write_text("mine")
    assert_one_error(invoke_vad("init", tmp_path, "--scene", f"gate={scene}"), 2, "params.yaml")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert_one_error(invoke_vad("init", ROOT), 2, "dvc.yaml already exists")


def test_project_has_no_code_and_no_analytics(scene, tmp_path):
    project = create_project(tmp_path, scene, "pace")
    assert not [path for path in project.rglob("*") if path.is_symlink() or path.suffix == ".py"]
    assert "analytics = false" in (project / ".dvc/config").read_text()


def test_own_stages_plots_and_settings_survive_a_change_of_detectors(scene, tmp_path):
    project = create_project(tmp_path, scene, "pace")
    with (project / "dvc.yaml").open("a") as file:
        file.write(OWN_PIPELINE_TEXT)
    assert invoke_vad("init", project, "--detector", "vae").exit_code == 0
    pipeline = read_params(project / "dvc.yaml")
    assert "train_vae" in pipeline["stages"] and "train_pace" not in pipeline["stages"]
    assert pipeline["stages"]["mine"] == {"cmd": "echo done"} and pipeline["plots"] == ["mine.csv"]
    assert "# my comment" in (project / "dvc.yaml").read_text()
    assert read_params(project / "params.yaml")["train_pace"]["steps"] == 30
    expected_files = read_tree(project)
    assert invoke_vad("init", project).exit_code == 0
    assert read_tree(project) == expected_files


def test_edited_stage_is_kept_or_refused(scene, tmp_path):
    path = create_project(tmp_path, scene, "pace") / "dvc.yaml"
    path.write_text(
        path.read_text().replace("cmd: python -m vad.stages.train_pace", "cmd: nice python -m vad.stages.train_pace")
    )
    assert invoke_vad("init", path.parent).exit_code == 0
    assert_one_error(invoke_vad("init", path.parent, "--detector", "vae"), 2, "train_pace", "was edited")
    assert "nice python" in path.read_text()
    assert read_params(path.parent / "params.yaml")["detectors"] == ["pace"]


def test_init_completes_after_an_interruption_at_any_write(scene, tmp_path, monkeypatch):
    arguments = ("--scene", f"gate={scene}", "--detector", "pace")

    def read_project(directory):
        return {path.relative_to(directory): content for path, content in read_tree(directory).items()}

    invoke_vad("init", tmp_path / "expected", *arguments)
    for write_count in itertools.count():
        counter = itertools.count()

        def interrupt_write(_, counter=counter, write_count=write_count):
            if next(counter) == write_count:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(files.os, "fsync", interrupt_write)
            if invoke_vad("init", tmp_path / str(write_count), *arguments).exit_code == 0:
                break
        assert invoke_vad("init", tmp_path / str(write_count), *arguments).exit_code == 0
        assert read_project(tmp_path / str(write_count)) == read_project(tmp_path / "expected")
    assert write_count >= 7
