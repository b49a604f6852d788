"""What every stage does around its work."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from vad.core.command import run_as_command
from vad.core.devices import use_device
from vad.core.digests import PACKAGE_DIRECTORY, hash_code, hash_json, list_files
from vad.core.errors import UsageError, VadError
from vad.core.files import write_text
from vad.core.locks import remove_abandoned_files, remove_path
from vad.core.log import logger
from vad.core.settings import Params, get_setting, unflatten_keys
from vad.core.yaml_files import read_params
from vad.detectors.common.registry import list_code_paths, list_detector_names, load_plugin
from vad.pipeline.stages import CONFIG, DETECTOR_DIGEST, STAGES_DIRECTORY, Stage, get_seeds_directory

PARAMS_PATH = Path("params.yaml")
CHECKPOINT_DIRECTORY = Path(".checkpoints")

SceneOption = Annotated[str, typer.Option(help="A name under `scenes` in params.yaml.")]
DetectorOption = Annotated[
    str, typer.Option(help="pace, vae, cdbn, dino, pace_dino, differencing or the name of a plug-in.")
]


@dataclass(frozen=True)
class StageContext:
    params: Params  # only the keys that the stage declares
    inputs: dict[str, Path]
    outputs: dict[str, Path]
    checkpoint_directory: Path

    def iterate_seeds(self) -> Iterator["StageContext"]:
        """Yield a context for each of `seeds`. Only the first has the usual paths, and the plots."""
        first_seed, *later_seeds = self.params["seeds"] or [self.params.get("seed")]
        yield replace(self, params={**self.params, "seed": first_seed})

        def locate_paths(paths: dict[str, Path], seed: int) -> dict[str, Path]:
            return {
                name: Path(directory, f"{seed}{path.suffix}")
                for name, path in paths.items()
                if (directory := get_seeds_directory(path.as_posix()))
            }

        for seed in later_seeds:
            logger.info(f"seed {seed}")
            yield StageContext(
                {**self.params, "seed": seed},
                self.inputs | locate_paths(self.inputs, seed),
                locate_paths(self.outputs, seed),
                self.checkpoint_directory / str(seed),
            )


def load_plugins(params: Params, project: Path = Path()) -> list[str]:
    return [load_plugin(project / path) for path in params.get("plugins") or []]


def compute_code_digests(stage: Stage, detector: str = "") -> dict[Path, str]:
    """Map each file in which `configure` records a digest for this stage to the digest of the installed code."""
    roots = {"stages": STAGES_DIRECTORY, "vad": PACKAGE_DIRECTORY}
    paths = [
        roots[root] / relative_path for root, _, relative_path in (path.partition("/") for path in stage.code_paths)
    ]
    digests = {Path(CONFIG, "stages", stage.name): hash_code(paths)}
    if detector := stage.detector or detector:
        digests[Path(DETECTOR_DIGEST.format(detector=detector))] = hash_code(list_code_paths(detector))
    return digests


def _validate_options(stage: Stage, options: dict[str, str], params: Params) -> None:
    for option, values in stage.matrix.items():
        if option == "detector":
            choices = list_detector_names()
        else:
            choices = values if isinstance(values, list) else list(params.get(values.strip("${}")) or [])
        if options[option] not in choices:
            raise UsageError(f"--{option} is {options[option]!r}; choose from {', '.join(map(str, choices)) or 'none'}")


@contextmanager
def open_stage(stage: Stage, **options: str) -> Iterator[StageContext]:
    """Fail if the settings, inputs or code change meanwhile. DVC hashes them afterwards, and would record the edit."""
    params = read_params(PARAMS_PATH)
    uses_detector_code = bool(stage.detector) or "code" in stage.inputs
    if uses_detector_code or "detector" in options:
        load_plugins(params)
    _validate_options(stage, options, params)
    inputs, outputs = (
        {name.format(**options): Path(path.format(**options)) for name, path in paths.items()}
        for paths in (stage.inputs, stage.outputs)
    )
    input_paths, output_paths = (
        [Path(path.format(**options)) for path in stage.list_paths(paths)] for paths in (stage.inputs, stage.outputs)
    )
    is_run_by_dvc = "DVC_STAGE" in os.environ
    for path in inputs.values():
        if not path.exists():
            raise UsageError(f"the input {path} does not exist; `dvc repro {stage.name}` runs the earlier stages")

    def take_snapshot() -> tuple[dict[str, Any], dict[Path, str], list[Any]]:
        current_params = read_params(PARAMS_PATH)
        keys = [key.format(**options) for key in stage.params]
        code_digests = compute_code_digests(stage, options.get("detector", "") if uses_detector_code else "")
        signatures = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in list_files(input_paths)]
        return {key: get_setting(current_params, key) for key in keys}, code_digests, signatures

    snapshot = values, code_digests, signatures = take_snapshot()
    changed_error = VadError(
        f"the settings, inputs or code of {stage.name} changed during the run; run `dvc repro` again"
    )
    if is_run_by_dvc and any(path.exists() and path.read_text() != digest for path, digest in code_digests.items()):
        raise changed_error
    stage_directory = CHECKPOINT_DIRECTORY / "-".join([stage.name, *options.values()])
    checkpoint_directory = stage_directory / hash_json([repr(values), list(code_digests.values()), signatures])[:16]
    for stale_directory in set(stage_directory.glob("*")) - {checkpoint_directory}:
        remove_path(stale_directory)
    for path in output_paths:
        remove_abandoned_files(path.parent)
        remove_path(path)
    try:
        with use_device(params.get("device")):  # no stage depends on it, so changing it reruns nothing
            yield StageContext(unflatten_keys(values), inputs, outputs, checkpoint_directory)
        for directory in output_paths[len(outputs) :]:  # with one seed they are empty, but DVC requires them
            directory.mkdir(parents=True, exist_ok=True)
        if repr(take_snapshot()) != repr(snapshot):
            raise changed_error
    except BaseException:
        for path in output_paths:
            remove_path(path)
        raise
    remove_path(stage_directory)


def write_plot(path: Path, columns: tuple[str, str], rows: list[Any]) -> None:
    import pandas as pd

    write_text(path, pd.DataFrame(rows, columns=columns).to_csv(index=False, float_format="%.6g", lineterminator="\n"))


def run_stage_command(command: Callable[..., None], stage: Stage | None = None) -> None:
    """Run `command` with Typer. Its help lists what `stage` reads and writes."""
    sections = (
        {"Settings": stage.params, "Inputs": stage.inputs.values(), "Outputs": stage.outputs.values()} if stage else {}
    )
    epilog = "\n\n".join(f"\b\n{title}:\n  " + "\n  ".join(items) for title, items in sections.items() if items)
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(epilog=epilog)(run_as_command()(command))
    app()
