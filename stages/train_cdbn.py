from typing import Annotated

import typer

from vad.pipeline.context import SceneOption, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage

STAGE = get_step_stage("cdbn", "train_cdbn")


def train_network(scene: SceneOption, modality: Annotated[str, typer.Option(help="visual, energy or motion.")]) -> None:
    """Train the CDBN of one modality."""
    run_step_stage(STAGE, scene, modality)


if __name__ == "__main__":
    run_stage_command(train_network, STAGE)
