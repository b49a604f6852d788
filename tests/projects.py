"""Creating projects, and running real DVC in them."""

import re

from ruamel.yaml import YAML

from tests.support import FAST_TRAINING_SETTINGS, invoke_vad, run_command
from vad.datasets import synthetic


def create_scene(directory, has_labels=True):
    synthetic.write_clip(directory / "normal/a.mp4", 0, 0, 250)
    synthetic.write_clip(directory / "test/b.mp4", 0, 1, 120, "cyclist")
    if has_labels:
        (directory / "labels.csv").write_text("clip,start_frame,end_frame\nb,60,119\n")
    return directory


def set_params(project, values):
    yaml = YAML()
    params = yaml.load(project / "params.yaml")
    for dotted_key, value in values.items():
        *section_keys, key = dotted_key.split(".")
        section = params
        for section_key in section_keys:
            section = section[section_key]
        section[key] = value
    yaml.dump(params, project / "params.yaml")


def create_project(parent, scene, *detectors):
    project = parent / "my project"
    result = invoke_vad("init", project, "--scene", f"gate={scene}", "--detector", *detectors)
    assert result.exit_code == 0, result.output
    set_params(project, FAST_TRAINING_SETTINGS)
    return project


def parse_stage_names(output):
    """Return the stages that ran, except `configure`, which always does."""
    return set(re.findall(r"Running stage '(.+)'", output)) - {"configure"}


def reproduce(project, *arguments, **variables):
    return parse_stage_names(run_command(project, "dvc", "repro", *arguments, **variables).stdout)


def strip_matrix_keys(stages):
    return {stage.split("@")[0] for stage in stages}


def commit_all(project):
    run_command(project, "git", "add", "-A")
    run_command(project, "git", "commit", "-m", "results")
