from typing import Annotated

import typer

from vad.core.yaml_files import read_params
from vad.pipeline.context import PARAMS_PATH, DetectorOption, SceneOption, load_plugins, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage


def run_detector_step(
    detector: DetectorOption,
    step: Annotated[str, typer.Option(help="The name of one of the detector's steps.")],
    scene: SceneOption,
    modality: Annotated[str, typer.Option(help="Required if the step declares modalities.")] = "",
) -> None:
    """Run a training step that has no command of its own, such as a plug-in's.

    It reads artifacts/frames/SCENE and earlier steps' outputs, and writes artifacts/steps/SCENE/STEP. The last step
    writes artifacts/fitted/SCENE/DETECTOR.safetensors.
    """
    load_plugins(read_params(PARAMS_PATH))
    run_step_stage(get_step_stage(detector, step), scene, modality)


if __name__ == "__main__":
    run_stage_command(run_detector_step)
