"""Running one of a detector's training steps as a stage."""

from collections.abc import Iterable
from pathlib import Path

from vad.core.errors import UsageError
from vad.core.tensor_file import Arrays, load_arrays, save_arrays
from vad.detectors.common.contract import FRAMES_INPUT, DetectorDeclaration, Step
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.state import DetectorState
from vad.detectors.common.steps import assemble_ensemble, create_state, run_step
from vad.pipeline.context import open_stage, write_plot
from vad.pipeline.stages import FRAMES, Stage, create_step_stage
from vad.video.processing.frame_store import FrameStore


def _find_step(detector: str, step_name: str) -> tuple[DetectorDeclaration, Step]:
    declaration = get_declaration(detector)
    steps = {step.name: step for step in declaration.steps}
    if step_name not in steps:
        raise UsageError(f"--step is {step_name!r}; choose from {', '.join(steps)}")
    return declaration, steps[step_name]


def get_step_stage(detector: str, step_name: str) -> Stage:
    return create_step_stage(*_find_step(detector, step_name))


def load_step_output(paths: Iterable[Path]) -> Arrays:
    """Merge the arrays of all the step's modalities."""
    return {name: array for path in paths for name, array in load_arrays(path).arrays.items()}


def run_step_stage(stage: Stage, scene: str, modality: str = "") -> None:
    declaration, step = _find_step(stage.detector, stage.name)
    with open_stage(stage, scene=scene, **({"modality": modality} if step.modalities else {})) as context:
        frame_store = None
        if FRAMES_INPUT in context.inputs:
            frame_store = FrameStore(Path(FRAMES.format(scene=scene)), declaration.uses_color)
        for run in context.iterate_seeds():
            if declaration.members:
                members = [DetectorState.load(run.inputs[member.name]) for member in declaration.members]
                assemble_ensemble(declaration.name, members).save(run.outputs["state"])
                continue
            settings = declaration.resolve_settings(run.params)
            inputs = {
                name: load_step_output(path for key, path in run.inputs.items() if key.startswith(f"{name}/"))
                for name in step.inputs
            }
            result = run_step(declaration, step, settings, frame_store, inputs, modality, run.checkpoint_directory)
            if frame_store and "state" in run.outputs:
                create_state(declaration, settings, frame_store, result.arrays).save(run.outputs["state"])
            else:
                save_arrays(run.outputs["arrays"], result.arrays)
            for name in run.outputs.keys() & {name.format(modality=modality) for name in step.loss_curves}:
                write_plot(run.outputs[name], ("step", "loss"), result.loss_curves.get(name, []))
