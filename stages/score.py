from vad.core.files import replace_atomically
from vad.core.tensor_file import load_arrays
from vad.detectors.maps.postprocessing import Postprocessor
from vad.engine.results.tables import SCORES_FILE, format_score_rows, write_table
from vad.engine.scoring.postprocessing import postprocess_batch
from vad.engine.scoring.scored_clip import ScoredBatch
from vad.pipeline.context import DetectorOption, SceneOption, open_stage, run_stage_command
from vad.pipeline.stages import SCORE


def score_test_video(scene: SceneOption, detector: DetectorOption) -> None:
    """Weight and smooth the test video's raw maps, and write each frame's score."""
    with open_stage(SCORE, scene=scene, detector=detector) as context:
        for run in context.iterate_seeds():
            arrays, header, _ = load_arrays(run.inputs["postprocessor"])
            cues = ScoredBatch.load(run.inputs["cues"])
            batch = postprocess_batch(cues, Postprocessor.deserialize(arrays, header), run.outputs["maps"])
            batch.save(run.outputs["maps"])
            with replace_atomically(run.outputs["table"] / SCORES_FILE) as path:
                write_table(path, format_score_rows(batch.clips))


if __name__ == "__main__":
    run_stage_command(score_test_video, SCORE)
