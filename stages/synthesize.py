from typing import Annotated

import typer

from vad.core.settings import load_section
from vad.datasets.settings import SyntheticSettings
from vad.datasets.synthetic import write_scene
from vad.pipeline.context import open_stage, run_stage_command
from vad.pipeline.stages import SYNTHESIZE


def synthesize_scene(name: Annotated[str, typer.Option(help="A name under `synthesize` in params.yaml.")]) -> None:
    """Render a synthetic scene, with labels and masks."""
    with open_stage(SYNTHESIZE, name=name) as context:
        write_scene(
            context.outputs["scene"], load_section(SyntheticSettings, context.params, f"synthesize.{name}").seed
        )


if __name__ == "__main__":
    run_stage_command(synthesize_scene, SYNTHESIZE)
