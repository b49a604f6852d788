"""Run DVC projects on public data sets, store their metrics, and check them against the committed ones."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import pages
from benchmarks.common import CACHE_DIRECTORY, RESULTS_DIRECTORY, ROOT, store_metrics
from benchmarks.peer import evaluate_padim
from benchmarks.variants import ABLATIONS, HEADLINE_VARIANTS, VARIANTS
from vad.core.command import run_as_command
from vad.core.files import read_json, write_text
from vad.core.settings import flatten_keys, merge_settings, unflatten_keys
from vad.core.yaml_files import read_params
from vad.detectors.common.registry import BUILT_IN_PACKAGES, get_declaration
from vad.evaluation.comparison import Snapshot
from vad.evaluation.regression_check import format_summary, list_changes
from vad.pipeline.params_file import dump_yaml
from vad.pipeline.project import initialize_project
from vad.pipeline.revisions import parse_metrics, run_git

DEFAULT_TABLE = "datasets"
PROJECTS_DIRECTORY = CACHE_DIRECTORY / "projects"


def run_pipeline(project: Path, targets: list[str], settings: dict[str, Any]) -> None:
    """DVC's run cache lets a variant share every stage that it does not change."""
    params_path = project / "params.yaml"
    original_text = params_path.read_text()
    write_text(params_path, dump_yaml(merge_settings(read_params(params_path), unflatten_keys(settings))))
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    try:
        command = [sys.executable, "-m", "dvc", "repro", "--quiet", *targets]
        subprocess.run(command, cwd=project, env=environment, check=True)
    finally:
        write_text(params_path, original_text)


def measure_dataset(name: str, path: Path, runs: list[tuple[str, str]], seed_count: int) -> None:
    project = PROJECTS_DIRECTORY / name
    (project / "params.yaml").unlink(missing_ok=True)  # it would keep the defaults of earlier code
    initialize_project(project, [f"{name}={path}"], list(BUILT_IN_PACKAGES), [], [])
    has_cameras = name not in read_params(project / "params.yaml")["scenes"]
    # The VAE paper's ShanghaiTech models use color. UCSD's images carry no rate.
    scene_settings = {"extract.color": has_cameras, "extract.fps": 10 if name.startswith("ped") else None}
    for detector, variant in runs:
        seeds = list(range(seed_count if variant in HEADLINE_VARIANTS and detector != "differencing" else 1))
        settings = VARIANTS[detector][variant] | scene_settings | {"detectors": [detector], "seeds": seeds}
        run_pipeline(project, ["aggregate"], settings)
        metrics = read_json(
            project / (f"metrics/{name}/{detector}.json" if not has_cameras else "metrics/summary.json")
        )
        metrics = metrics[f"{name}-all"][detector] if has_cameras else metrics
        if variant in HEADLINE_VARIANTS:
            store_metrics(DEFAULT_TABLE, name, f"{detector}, {variant}".removesuffix(", default"), metrics)
        if len(VARIANTS[detector]) > 1 and detector not in ABLATIONS:
            first_seed = metrics.get("seeds", [metrics])[0]
            store_metrics(detector, name, variant, {key: first_seed.get(key) for key in ("frame_auc", "pixel_auc")})
        print(f"{name}, {detector}, {variant}: frame AUC {metrics['frame_auc']}", flush=True)


def check_against_commit(runs: list[tuple[str, str]]) -> bool:
    """The files in the working tree have just been overwritten, so the baseline comes from git."""
    committed, measured = {}, {}
    for scene, detector in runs:
        path = RESULTS_DIRECTORY / DEFAULT_TABLE / scene / f"{detector}.json"
        if not run_git("-C", str(ROOT), "ls-tree", "HEAD", str(path)):  # its first measurement
            continue
        content = run_git("-C", str(ROOT), "show", f"HEAD:./{path.relative_to(ROOT).as_posix()}")
        committed[scene, detector], measured[scene, detector] = parse_metrics(content, str(path)), read_json(path)
    base, current = Snapshot("HEAD", committed), Snapshot("workspace", measured)
    changes = list_changes(
        base, current, lambda name: flatten_keys(get_declaration(name).settings_class().tolerance.model_dump())
    )
    summary, has_passed = format_summary(base, current, list(changes), [])
    print(summary)
    return has_passed


@run_as_command()
def measure_accuracy(
    ucsd: Annotated[Path | None, typer.Option(help="The directory that holds UCSDped1 and UCSDped2.")] = None,
    avenue: Path | None = None,
    shanghaitech: Path | None = None,
    seed_count: Annotated[int, typer.Option("--seeds", help="For the headline variants. Others get one.")] = 3,
    patterns: Annotated[
        list[str] | None, typer.Option("--variant", help="DETECTOR/VARIANT globs; default: */default.")
    ] = None,
    peer: Annotated[Path | None, typer.Option(help="Also measure PaDiM, with this Python that has anomalib.")] = None,
    job_count: Annotated[int, typer.Option("--jobs")] = os.cpu_count() or 1,
) -> None:
    ucsd_paths = {name: ucsd / f"UCSD{name}" for name in ("ped1", "ped2") if ucsd}
    paths = ucsd_paths | {name: path for name, path in (("avenue", avenue), ("shanghaitech", shanghaitech)) if path}
    runs = [
        (detector, variant)
        for detector, variants in VARIANTS.items()
        for variant in variants
        if any(map(Path(detector, variant).match, patterns or ["*/default"]))
    ]
    with ThreadPoolExecutor(job_count) as executor:
        list(executor.map(lambda name: measure_dataset(name, paths[name], runs, seed_count), paths))
    for name, path in ucsd_paths.items() if peer else ():
        store_metrics(DEFAULT_TABLE, name, "PaDiM", evaluate_padim(path, peer or Path()))
    pages.rewrite_tables()
    default_runs = [(name, detector) for name in paths for detector, variant in runs if variant == "default"]
    raise typer.Exit(0 if check_against_commit(default_runs) else 1)


if __name__ == "__main__":
    typer.run(measure_accuracy)
