from dataclasses import replace

from vad.core.tensor_file import load_arrays
from vad.core.yaml_files import read_params
from vad.engine.results.detected_events import DetectedEvents
from vad.engine.results.similar_crops import render_similar_crops
from vad.engine.scoring.scored_clip import ScoredBatch
from vad.evaluation.scene import Evaluation
from vad.model.model import Model
from vad.pipeline.context import PARAMS_PATH, SceneOption, load_plugins, open_stage, run_stage_command
from vad.pipeline.scenes import open_recorded_scene
from vad.pipeline.stages import REPORT
from vad.report.page import write_page
from vad.report.runs import Run


def write_report(scene: SceneOption) -> None:
    """Write the scene's HTML report, with every detector in it."""
    load_plugins(read_params(PARAMS_PATH))
    with open_stage(REPORT, scene=scene) as context, open_recorded_scene(context.inputs["test"]) as recorded:
        videos = {clip.name: clip for clip in recorded.layout.test}

        def load_run(detector: str) -> Run:
            evaluation = load_arrays(context.inputs["results"] / f"{detector}.safetensors").header["evaluation"]
            model = Model.load(context.inputs["models"] / f"{detector}.vad")
            return Run(
                detector,
                replace(ScoredBatch.load(context.inputs["maps"] / detector), skipped=recorded.layout.skipped),
                DetectedEvents.load(context.inputs["events"] / detector),
                evaluation and Evaluation(**evaluation),
                lambda clip: videos.get(clip.name),
                lambda clip, events: dict(render_similar_crops(model, clip, videos[clip.name], events)),
            )

        write_page(context.outputs["report"], scene, list(map(load_run, context.params["detectors"])), is_dated=False)


if __name__ == "__main__":
    run_stage_command(write_report, REPORT)
