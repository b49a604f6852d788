"""`vad check`: choosing the base revision, and verifying that the metrics are current before comparing them."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from vad.core.errors import VadError
from vad.core.settings import flatten_keys
from vad.evaluation import regression_check
from vad.evaluation.comparison import Snapshot, find_changed_params
from vad.evaluation.metric_names import get_metric
from vad.pipeline.configuration import create_config_files, find_stale_config
from vad.pipeline.migration import is_format_1_project
from vad.pipeline.params import ProjectSettings, load_project_settings
from vad.pipeline.revisions import (
    METRICS_DIRECTORY,
    WORKSPACE,
    find_commit,
    list_git_lines,
    load_snapshot,
    resolve_revision,
)
from vad.pipeline.stages import AGGREGATE, CONFIGURE

MAIN_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
# `dvc repro` and `vad init .` rewrite these without any edit. params.yaml is compared by its values.
GENERATED_PATHS = (METRICS_DIRECTORY, "dvc.lock", "dvc.yaml", "params.yaml", ".gitignore", ".dvcignore", ".dvc")


def _has_auc(snapshot: Snapshot) -> bool:
    return any(get_metric(metrics, "frame_auc") is not None for metrics in snapshot.runs.values())


def _is_tree_clean(head: Snapshot, workspace: Snapshot) -> bool:
    exclusions = [f":(exclude){path}" for path in GENERATED_PATHS]
    has_edits = list_git_lines("diff", "--name-only", "HEAD", "--", ".", *exclusions)
    return not (has_edits or find_changed_params([head, workspace])) and head.runs.keys() == workspace.runs.keys()


def _select_base(head: Snapshot, is_tree_clean: bool) -> Snapshot:
    """Committed work must not be compared with itself."""
    if not is_tree_clean:
        return head._replace(name="HEAD, since the workspace has uncommitted changes")
    candidates = {
        f"the merge base with {branch}": next(iter(list_git_lines("merge-base", "HEAD", branch)), None)
        for branch in MAIN_BRANCHES
    }
    for description, commit in (candidates | {"the parent of HEAD": find_commit("HEAD^")}).items():
        if commit not in (None, find_commit("HEAD")):
            snapshot = load_snapshot(f"{description} ({str(commit)[:7]})", commit)
            if _has_auc(snapshot):
                return snapshot
    if list_git_lines("rev-parse", "--is-shallow-repository") == ["true"] and not find_commit("HEAD^"):
        raise VadError("this shallow clone has no earlier revision; run `git fetch --unshallow`, or pass --base")
    return head._replace(name="HEAD, the first revision with metrics")


def _find_stale_stages() -> Iterator[str]:
    """Yield what changed since its stage ran. An absent output is no change, since a clone has none."""
    if not Path("dvc.lock").is_file():
        return
    command = [sys.executable, "-m", "dvc", "status", "--json", "--with-deps", AGGREGATE.name]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if process.returncode:
        raise VadError(f"`dvc status` failed: {process.stderr.strip()}")
    for stage, statuses in json.loads(process.stdout).items():
        for status in statuses if stage != CONFIGURE.name else []:
            for changes in status.values() if isinstance(status, dict) else []:
                modified_names = (name for name, state in flatten_keys(changes).items() if state == "modified")
                yield from (name.removeprefix("params.yaml.") for name in modified_names)


def _get_tolerances(settings: ProjectSettings, base: Snapshot, detector: str) -> dict[str, float]:
    """A change cannot loosen its own gate, so the stricter of the two tolerances applies."""
    if detector not in settings.detectors:  # another method's file from `vad evaluate`
        return {}
    declaration = next(item for item in settings.declarations if item.name == detector)
    prefix = f"{declaration.params_keys['tolerance']}."
    base_values = flatten_keys(declaration.settings_class().tolerance.model_dump()) | {
        key.removeprefix(prefix): value
        for key, value in base.params.items()
        if key.startswith(prefix) and isinstance(value, int | float)
    }
    values = flatten_keys(settings.detectors[detector].tolerance.model_dump())
    return {key: min(item[key] for item in (base_values, values) if key in item) for key in base_values | values}


def check_project(base_name: str | None) -> tuple[str, bool]:
    """Return the Markdown summary, and whether the check passed."""
    if is_format_1_project(Path.cwd()):
        raise VadError("this project was created by an earlier release; run `vad init .` and then `dvc repro`")
    settings = load_project_settings()
    workspace, head = load_snapshot(WORKSPACE), load_snapshot("HEAD", resolve_revision("HEAD"))
    is_tree_clean = _is_tree_clean(head, workspace)
    base = load_snapshot(base_name, resolve_revision(base_name)) if base_name else _select_base(head, is_tree_clean)
    get_tolerances = partial(_get_tolerances, settings, base)

    problems = []
    if stale_names := [*find_stale_config(create_config_files(settings)), *_find_stale_stages()]:
        names = ", ".join(list(dict.fromkeys(stale_names))[:5])
        problems.append(f"the metrics are stale, since {names} changed after they were computed; run dvc repro")
    if not _has_auc(base):
        problems.append(f"{base.name} has no AUC to compare with; run dvc repro with labels, and commit metrics/")
    if is_tree_clean and not stale_names:
        problems += regression_check.find_unreproduced_metrics(head, workspace, get_tolerances)
    problems += regression_check.find_removed_runs(base, workspace)
    problems += regression_check.find_unknown_metrics(workspace, get_tolerances)
    changes = list(regression_check.list_changes(base, workspace, get_tolerances))
    return regression_check.format_summary(base, workspace, changes, problems)
