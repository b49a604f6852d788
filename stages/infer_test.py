import os
from dataclasses import replace

from vad.core.log import logger
from vad.detectors.common.state import DetectorState
from vad.engine.scoring.batch import BatchScorer
from vad.engine.scoring.executors import ExecutorOptions, open_executor
from vad.engine.scoring.shards import ShardScorer
from vad.pipeline.context import DetectorOption, SceneOption, open_stage, run_stage_command
from vad.pipeline.scenes import open_recorded_scene
from vad.pipeline.stages import INFER_TEST


def infer_test_video(scene: SceneOption, detector: DetectorOption) -> None:
    """Run the detector on the test video, and cache its raw maps for scoring."""
    with open_stage(INFER_TEST, scene=scene, detector=detector) as context:
        for run in context.iterate_seeds():
            scorer = ShardScorer(DetectorState.load(run.inputs["state"]), postprocessor=None)
            directory = run.outputs["cues"]
            with (
                open_recorded_scene(run.inputs["test"]) as recorded,
                open_executor(scorer, recorded.layout.test, directory, ExecutorOptions()) as submit_shard,
            ):
                batch_scorer = BatchScorer(scorer, submit_shard, directory, recorded.digest_cache)
                batch = batch_scorer.score_clips(recorded.layout.test, recorded.settings.fps)
            for clip in batch.clips:  # without absolute paths, every clone gets the same bytes
                clip.entry = replace(clip.entry, path=os.path.relpath(clip.entry.path, recorded.directory))
            batch.save(directory)
            for message in batch.failures:
                logger.warning(message)


if __name__ == "__main__":
    run_stage_command(infer_test_video, INFER_TEST)
