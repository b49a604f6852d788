"""Fitting without DVC: the same steps as the stages, in one process."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vad.core.devices import use_device
from vad.core.errors import UsageError
from vad.core.locks import create_temporary_directory, remove_abandoned_files
from vad.core.processes import can_fork, open_process_pool
from vad.core.settings import Params, flatten_keys, load_section
from vad.core.tensor_file import Arrays
from vad.detectors.common.contract import DetectorDeclaration, resolve_reference
from vad.detectors.common.registry import list_parts
from vad.detectors.common.settings import DetectorSettings
from vad.detectors.common.state import DetectorState
from vad.detectors.common.steps import StepResult, assemble_ensemble, create_state, run_step
from vad.detectors.maps.inference import compute_calibration_records
from vad.engine.fitting.calibration import calibrate
from vad.events.settings import EventSettings
from vad.model.model import Model
from vad.video.extraction.extraction import extract_frames
from vad.video.extraction.settings import ExtractSettings
from vad.video.files.clips import Clip
from vad.video.files.ignore_mask import read_ignore_mask
from vad.video.processing.frame_store import FrameStore
from vad.video.processing.image_ops import tune_for_small_images


class FitSettings(NamedTuple):
    declaration: DetectorDeclaration
    detector: DetectorSettings
    extract: ExtractSettings
    events: EventSettings
    device: str | None = None


def find_unused_keys(declaration: DetectorDeclaration, params: Params) -> list[str]:
    """Return the dotted keys of `params` that have no effect on fitting this detector."""
    used_keys = {"extract", "events", "device", *declaration.params_keys.values()} - {
        declaration.params_keys["tolerance"]
    }
    for member in declaration.members:
        used_keys |= {value for key, value in member.params_keys.items() if key not in ("smoothing", "tolerance")}
    prefixes = tuple(f"{key}." for key in used_keys)
    return [key for key in flatten_keys(params) if not f"{key}.".startswith(prefixes)]


def resolve_fit_settings(declaration: DetectorDeclaration, params: Params) -> FitSettings:
    if unused_keys := find_unused_keys(declaration, params):
        raise UsageError(
            f"{unused_keys[0]} is not a setting that fitting {declaration.name} uses; --detector chooses the detector"
        )
    return FitSettings(
        declaration,
        declaration.resolve_settings(params),
        load_section(ExtractSettings, params, "extract"),
        load_section(EventSettings, params, "events"),
        params.get("device"),
    )


def train_detector(
    declaration: DetectorDeclaration,
    settings: DetectorSettings,
    frame_store: FrameStore,
    step_runner: Callable[..., StepResult] = run_step,
) -> DetectorState:
    """Run every step in order. `step_runner` has the signature of `run_step`, and may cache its results."""
    if declaration.members:
        pairs = zip(declaration.members, settings.member_settings, strict=True)
        return assemble_ensemble(declaration.name, [train_detector(*pair, frame_store, step_runner) for pair in pairs])
    outputs: dict[str, Arrays] = {}
    for step in declaration.steps:
        outputs[step.name] = {}
        for modality in step.modalities or [""]:
            outputs[step.name] |= step_runner(declaration, step, settings, frame_store, outputs, modality).arrays
    return create_state(declaration, settings, frame_store, outputs[declaration.steps[-1].name])


def calibrate_detector(
    state: DetectorState, settings: FitSettings, frame_store: FrameStore, ignore_path: Path | None = None
) -> Model:
    return calibrate(
        state,
        settings.detector,
        ignore_path,
        settings.events,
        compute_calibration_records(state, frame_store),
        frame_store.list_timestamps(state.sampling_spec),
        frame_store.directory,
    )


def _import_steps(declaration: DetectorDeclaration) -> None:
    for part in list_parts(declaration.name):
        for step in part.steps:
            resolve_reference(step.function)
    if torch := sys.modules.get("torch"):
        torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports torch's compiler


def _extract_in_fork(extract: Callable[[], list[str]], declaration: DetectorDeclaration) -> list[str]:
    """Importing torch meanwhile takes as long as extracting a few minutes of video."""
    with tune_for_small_images(), open_process_pool(1, "fork") as pool:
        future = pool.submit(extract)
        _import_steps(declaration)
        return future.result()


def fit_model(
    clips: list[Clip], settings: FitSettings, ignore_path: Path | None, temporary_parent: Path, may_fork: bool = False
) -> tuple[Model, list[str]]:
    """Return the model, and a message for each clip that could not be read in full.

    `may_fork` saves seconds, but a log handler that keeps its messages in memory then misses some.
    """
    parts = zip(
        list_parts(settings.declaration.name), [*settings.detector.member_settings, settings.detector], strict=True
    )
    for declaration, detector_settings in parts:
        if declaration.check_requirements:
            resolve_reference(declaration.check_requirements)(detector_settings)
    uses_color = settings.extract.color and settings.declaration.uses_color
    remove_abandoned_files(temporary_parent)
    with (
        use_device(settings.device),
        create_temporary_directory(temporary_parent) as directory,
    ):
        extract = partial(
            extract_frames, clips, directory / "frames", settings.extract.model_copy(update={"color": uses_color})
        )
        failures = _extract_in_fork(extract, settings.declaration) if may_fork and can_fork() else extract()
        frame_store = FrameStore(directory / "frames", uses_color)
        if ignore_path:
            read_ignore_mask(ignore_path, frame_store.extraction_spec)  # an invalid mask fails before training
        with tune_for_small_images():
            state = train_detector(settings.declaration, settings.detector, frame_store)
            return calibrate_detector(state, settings, frame_store, ignore_path), failures
