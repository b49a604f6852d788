"""`vad init`: a DVC project outside the checkout. Every step is idempotent, so an interrupted run can be repeated."""

import os
import subprocess
from pathlib import Path
from typing import Any

from configobj import ConfigObj
from ruamel.yaml.comments import CommentedMap

from vad.core.errors import UsageError, VadError
from vad.core.files import replace_atomically, write_text
from vad.core.log import logger
from vad.core.paths import parse_path
from vad.datasets.inventory import check_directory_links
from vad.datasets.layouts import list_shanghaitech_cameras, open_layout
from vad.detectors.common.registry import load_plugin
from vad.pipeline import migration
from vad.pipeline.dvc_file import META_KEY, PROJECT_HEADER, get_generated_digest, update_project_pipeline
from vad.pipeline.gitignore import OUTPUT_PATTERNS, add_lines, ignore_scene, list_video_patterns
from vad.pipeline.params import ProjectSettings, validate_params
from vad.pipeline.params_file import add_missing_settings, create_params, dump_yaml, load_yaml
from vad.pipeline.scenes import LOCAL_STATE_DIRECTORY

WORKFLOW_PATH = ".github/workflows/vad-check.yml"
RESERVED_NAMES = ("dvc.yaml", "dvc.lock", "params.yaml", "vad", "metrics", "artifacts")
DVC_IGNORE_PATTERNS = ["__pycache__/", ".DS_Store", "._*", "Thumbs.db", ".vad-tmp-*"]
DVC_OPTIONS = {"core": {"analytics": "false", "check_update": "false"}, "cache": {"type": "hardlink,copy"}}


def _format_path(path: Path, project: Path) -> str:
    return path.relative_to(project).as_posix() if path.is_relative_to(project) else str(path)


def _parse_scenes(assignments: list[str], project: Path) -> dict[str, dict[str, Any]]:
    scenes: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        name, _, location = assignment.partition("=")
        if not location:
            raise UsageError(f"--scene {assignment}: write NAME=PATH with a directory, such as gate=video/gate")
        path = parse_path(location).resolve()
        if project.is_relative_to(path):
            raise UsageError(f"the project would be inside the scene directory {location}; put it beside that")
        for camera in list_shanghaitech_cameras(path) or [0]:
            key = f"{name}_{camera:02}" if camera else name
            if key in scenes:
                raise UsageError(f"the scene name {name} is given twice")
            open_layout(path, camera or None)
            scenes[key] = {"path": _format_path(path, project)} | ({"camera": camera} if camera else {})
        check_directory_links(path)
    return scenes


def _load_pipeline(project: Path) -> CommentedMap:
    """Return the project's dvc.yaml, or an empty one. Refuse a directory whose files vad did not generate."""
    pipeline = load_yaml(project / "dvc.yaml") if (project / "dvc.yaml").is_file() else CommentedMap()
    stages = pipeline.get("stages") or {}
    if migration.is_format_1_project(project):
        for path in migration.find_edited_stage_files(project):
            raise UsageError(
                f"{path} was edited, and the stages now run from the installed package; rename or delete it, and "
                "run `vad init` again"
            )
        for name, digest in migration.get_format_1_stage_digests().items():
            if name in stages:
                stages[name]["meta"] = {META_KEY: digest}
    elif any(map(get_generated_digest, stages.values())):
        return pipeline
    else:
        for name in RESERVED_NAMES:
            if os.path.lexists(project / name):
                raise UsageError(f"{project / name} already exists; choose a new or empty directory")
    pipeline.ca.comment = None
    pipeline.yaml_set_start_comment(PROJECT_HEADER)
    return pipeline


def _update_params(
    project: Path, scene_assignments: list[str], detectors: list[str], plugin_paths: list[Path], seeds: list[int]
) -> tuple[CommentedMap, ProjectSettings]:
    is_new = not (project / "params.yaml").exists()
    params = create_params() if is_new else load_yaml(project / "params.yaml")
    if migration.is_format_1_project(project):
        migration.migrate_params(params)
    validate_params(params, project)
    add_missing_settings(params, [])
    scenes = _parse_scenes(scene_assignments, project)
    if scenes and is_new:
        params["scenes"].clear()
        params["synthesize"].clear()
    for name, scene in scenes.items():
        params["scenes"].setdefault(name, {}).update(scene)
    plugin_names = [load_plugin(path) for path in plugin_paths]
    new_plugins = [_format_path(path.resolve(), project) for path in plugin_paths]
    params["plugins"][:] = list(dict.fromkeys([*params["plugins"], *new_plugins]))
    params["detectors"][:] = list(dict.fromkeys([*(detectors or params["detectors"]), *plugin_names]))
    params["seeds"][:] = seeds or list(params["seeds"])
    settings = validate_params(params, project)
    add_missing_settings(params, settings.declarations)
    return params, settings


def _run_git(project: Path, *arguments: str) -> str:
    process = subprocess.run(["git", *arguments], cwd=project, capture_output=True, text=True, errors="replace")
    if process.returncode:
        raise VadError(f"`git {arguments[0]}` failed in {project}: {process.stderr.strip()}")
    return process.stdout


def _initialize_repositories(project: Path, settings: ProjectSettings) -> None:
    _run_git(project, "init", "--quiet")
    add_lines(project / ".gitignore", [*OUTPUT_PATTERNS, *list_video_patterns()])
    for scene in settings.shared.scenes.values():
        ignore_scene(project, project / parse_path(scene.path))
    if tracked_paths := _run_git(project, "ls-files", "--cached", "--ignored", "--exclude-standard").splitlines():
        logger.warning(f"git already tracks {tracked_paths[0]}, which is now ignored; `git rm --cached` untracks it")
    add_lines(project / ".dvcignore", DVC_IGNORE_PATTERNS)
    add_lines(project / ".dvc/.gitignore", ["/config.local", "/tmp", "/cache"])
    config = ConfigObj(str(project / ".dvc/config"), encoding="utf-8", indent_type="    ")
    for section, options in DVC_OPTIONS.items():
        config[section] = options | dict(config.get(section, {}))
    with replace_atomically(project / ".dvc/config") as temporary_path, temporary_path.open("wb") as file:
        config.write(file)


def initialize_project(
    directory: Path, scene_assignments: list[str], detectors: list[str], plugin_paths: list[Path], seeds: list[int]
) -> None:
    """Create a project, or update one. Settings, and the user's own stages and plots, are kept."""
    project = directory.resolve()
    if project.is_file():
        raise UsageError(f"{directory} is a file; give a directory")
    pipeline = _load_pipeline(project)
    params, settings = _update_params(project, scene_assignments, detectors, plugin_paths, seeds)
    update_project_pipeline(pipeline, settings)

    # dvc.yaml identifies a project and its format, so it is written first in a new one, and last in a migration.
    documents = {"params.yaml": params, "dvc.yaml": pipeline}
    for name in sorted(documents, reverse=(project / "dvc.yaml").exists()):
        write_text(project / name, dump_yaml(documents[name]))
    migration.remove_format_1_code(project, project / LOCAL_STATE_DIRECTORY)
    workflow_text = Path(__file__).with_name("vad-check.yml").read_text(encoding="utf-8")
    if not (project / WORKFLOW_PATH).exists() or migration.is_format_1_workflow(project / WORKFLOW_PATH):
        write_text(project / WORKFLOW_PATH, workflow_text)
    _initialize_repositories(project, settings)
