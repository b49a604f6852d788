"""Reading the metrics and parameters of the workspace, a git revision or a DVC experiment."""

import json
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from vad.core.errors import UsageError
from vad.core.log import logger
from vad.core.settings import flatten_keys, get_setting
from vad.core.yaml_files import parse_yaml
from vad.evaluation.comparison import RunKey, Snapshot

WORKSPACE = "workspace"
METRICS_DIRECTORY = "metrics"
SUMMARY_FILE = "summary.json"
RUN_PATTERN = re.compile(r"([^/.][^/]*)/([^/.][^/]*)\.json")
EXPERIMENT_REFS = "refs/exps"

type FileReader = Callable[[str], bytes | None]  # a path in the project -> its content, if it exists


def run_git(*arguments: str) -> bytes | None:
    """Return None if the command fails."""
    process = subprocess.run(["git", *arguments], capture_output=True, check=False)
    return None if process.returncode else process.stdout


def list_git_lines(*arguments: str) -> list[str]:
    return list(filter(None, re.split("[\0\n]", (run_git(*arguments) or b"").decode(errors="replace"))))


def find_commit(name: str) -> str | None:
    return next(iter(list_git_lines("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")), None)


def list_experiments(baseline_commit: str = "") -> list[str]:
    """Return the refs of the experiments, oldest first."""
    prefix = f"{EXPERIMENT_REFS}/{baseline_commit[:2]}/{baseline_commit[2:]}" if baseline_commit else EXPERIMENT_REFS
    refs = list_git_lines("for-each-ref", "--sort=committerdate", "--format=%(refname)", prefix)
    return [ref for ref in refs if re.fullmatch(f"{EXPERIMENT_REFS}/[0-9a-f]{{2}}/[0-9a-f]+/[^/]+", ref)]


def resolve_revision(name: str) -> str:
    """An experiment's name is unique only among those of one commit, so HEAD's come first."""
    for baseline_commit in (find_commit("HEAD") or "", ""):
        refs = [ref for ref in list_experiments(baseline_commit) if ref.rpartition("/")[2] == name]
        if commit := find_commit(name) or (len(refs) == 1 and find_commit(refs[0])):
            return commit
    if refs:
        raise UsageError(f"{len(refs)} experiments are named {name!r}; give one of {', '.join(refs)}")
    raise UsageError(f"no git revision or DVC experiment is named {name!r}")


def parse_metrics(content: bytes | None, path: str) -> dict[str, Any]:
    try:
        if isinstance(metrics := json.loads(content or "{}"), dict):
            return metrics
    except ValueError:
        pass
    raise UsageError(f"{path} is not a metrics file; run `dvc repro` to write it again")


def _read_runs(names: Iterable[str], read_file: FileReader, prefix: str) -> dict[RunKey, dict[str, Any]]:
    """`names` are relative to `prefix`. The summary adds the pooled scenes, which have no file of their own."""
    runs = {
        (match[1], match[2]): parse_metrics(read_file(prefix + name), prefix + name)
        for name in sorted(names)
        if (match := RUN_PATTERN.fullmatch(name))
    }
    for scene, metrics_by_detector in parse_metrics(read_file(prefix + SUMMARY_FILE), SUMMARY_FILE).items():
        if "-" in scene:
            runs |= {(scene, detector): metrics for detector, metrics in metrics_by_detector.items()}
    return runs


def _read_file(name: str) -> bytes | None:
    return Path(name).read_bytes() if Path(name).is_file() else None


def _list_files(directory: Path) -> list[str]:
    return [path.relative_to(directory).as_posix() for path in directory.glob("*/*.json")]


def _select_runs(runs: dict[RunKey, dict[str, Any]], params: dict[str, Any]) -> dict[RunKey, dict[str, Any]]:
    """Follow params.yaml, and drop what a removed scene or detector left. Files from `vad evaluate` are kept."""
    scenes, detectors = list(params.get("scenes") or []), params.get("detectors") or []
    if not (scenes and detectors):
        return runs
    known_detectors = {*detectors, *(params.get("preset") or [])}
    selected = {(scene, detector): runs.get((scene, detector), {}) for scene in scenes for detector in detectors}
    return selected | {
        (scene, detector): metrics
        for (scene, detector), metrics in runs.items()
        if detector not in known_detectors or ("-" in scene and detector in detectors)
    }


def _find_outdated_params(lock_content: bytes | None, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values with which the pipeline last ran, where they differ from `params`."""
    lock = parse_yaml(lock_content or "{}", "dvc.lock", is_size_limited=False)
    stage = get_setting(lock, "stages.configure.params") or {}
    recorded = flatten_keys(stage.get("params.yaml", {}))
    return {key: value for key, value in recorded.items() if params.get(key, value) != value}


def load_snapshot(name: str, commit: str | None = None) -> Snapshot:
    """Read `commit`, or the workspace if that is None."""

    def read_file(path: str) -> bytes | None:
        return run_git("show", f"{commit}:./{path}") if commit else _read_file(path)

    names = _list_files(Path(METRICS_DIRECTORY))
    if commit:
        names = list_git_lines("ls-tree", "-r", "--name-only", "-z", f"{commit}:./{METRICS_DIRECTORY}", "--full-tree")
    params = parse_yaml(read_file("params.yaml") or "{}", f"params.yaml of {name}")
    params = params if isinstance(params, dict) else {}
    runs = _select_runs(_read_runs(names, read_file, f"{METRICS_DIRECTORY}/"), params)
    return Snapshot(name, runs, flatten_keys(params))


def _load_named_snapshot(name: str) -> Snapshot:
    if name != WORKSPACE and Path(name).is_dir() and not find_commit(name):
        return Snapshot(name, _read_runs(_list_files(Path(name)), _read_file, f"{name}/"))
    commit = None if name == WORKSPACE else resolve_revision(name)
    snapshot = load_snapshot(name.rpartition("/")[2] if name.startswith(EXPERIMENT_REFS) else name, commit)
    lock_content = run_git("show", f"{commit}:./dvc.lock") if commit else _read_file("dvc.lock")
    if recorded := _find_outdated_params(lock_content, snapshot.params):
        logger.warning(f"the metrics of {name} predate its change of {', '.join(recorded)}; `dvc repro` updates them")
    return snapshot._replace(params={**snapshot.params, **recorded})


def load_snapshots(names: list[str], add_experiments: bool) -> list[Snapshot]:
    """A single revision is compared with the workspace, as by `git diff`, unless their metrics are the same."""
    if add_experiments:
        names = [*(names or ["HEAD"]), *list_experiments(resolve_revision("HEAD"))]
    snapshots = list(map(_load_named_snapshot, names or [WORKSPACE]))
    for snapshot in snapshots:
        if not any(snapshot.runs.values()):
            raise UsageError(f"{snapshot.name} has no metrics; run this in a project, after `dvc repro`")
    if len(names) == 1 and names != [WORKSPACE] and snapshots[0].params:
        workspace = _load_named_snapshot(WORKSPACE)
        snapshots += [workspace] if any(workspace.runs.values()) and workspace.runs != snapshots[0].runs else []
    return snapshots
