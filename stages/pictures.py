from typing import cast

from vad.core.digests import list_files
from vad.detectors.cdbn.declaration import DETECTOR
from vad.detectors.cdbn.figures import draw_figures
from vad.detectors.cdbn.settings import CdbnSettings
from vad.pipeline.context import SceneOption, open_stage, run_stage_command
from vad.pipeline.stages import PICTURES
from vad.pipeline.steps import load_step_output
from vad.video.processing.frame_store import FrameStore


def draw_cdbn_figures(scene: SceneOption) -> None:
    """Draw the oriented energies, motion maps and learned filters of `cdbn`, for `dvc plots`."""
    with open_stage(PICTURES, scene=scene) as context:
        arrays = load_step_output(list_files([context.inputs["patches"], context.inputs["networks"]]))
        settings = cast(CdbnSettings, DETECTOR.resolve_settings(context.params)).energy
        draw_figures(context.outputs["figures"], FrameStore(context.inputs["frames"].parent), arrays, settings)


if __name__ == "__main__":
    run_stage_command(draw_cdbn_figures, PICTURES)
