from vad.core.log import logger
from vad.core.settings import load_section
from vad.pipeline.context import SceneOption, open_stage, run_stage_command
from vad.pipeline.scenes import open_recorded_scene
from vad.pipeline.stages import EXTRACT
from vad.video.extraction.extraction import extract_frames
from vad.video.extraction.settings import ExtractSettings


def extract_scene(scene: SceneOption) -> None:
    """Decode the normal video, at a resolution and rate that follow from the objects that move in it."""
    with open_stage(EXTRACT, scene=scene) as context, open_recorded_scene(context.inputs["normal"]) as recorded:
        overrides = {name: value for name, value in recorded.settings if value and name in ExtractSettings.model_fields}
        settings = load_section(ExtractSettings, context.params, "extract").model_copy(update=overrides)
        for message in extract_frames(recorded.layout.normal, context.outputs["frames"], settings):
            logger.warning(message)


if __name__ == "__main__":
    run_stage_command(extract_scene, EXTRACT)
