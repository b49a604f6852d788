from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from vad.core.files import write_json
from vad.core.settings import load_section
from vad.core.tensor_file import Arrays, add_prefix, save_arrays, select_prefix
from vad.datasets.layouts import Layout
from vad.detectors.common.contract import METRIC_PREFIX
from vad.engine.results.detected_events import DetectedEvents
from vad.engine.scoring.scored_clip import ScoredBatch
from vad.evaluation.pixels import PatchDecision
from vad.evaluation.scene import Evaluation, evaluate_scene
from vad.evaluation.score_sets import collect_scores
from vad.evaluation.settings import EvaluationSettings
from vad.evaluation.summary import average_seeds, round_floats
from vad.model.model import Model
from vad.pipeline.context import DetectorOption, SceneOption, StageContext, open_stage, run_stage_command, write_plot
from vad.pipeline.scenes import open_recorded_scene
from vad.pipeline.stages import EVALUATE


class SeedResult(NamedTuple):
    metrics: dict[str, Any]
    failures: list[str]
    evaluation: Evaluation | None = None
    frames: Arrays = {}  # each monitored frame's label and normalized score, for pooling scenes


def _evaluate_seed(run: StageContext, layout: Layout) -> SeedResult:
    model, batch = Model.load(run.inputs["model"]), ScoredBatch.load(run.inputs["maps"])
    detected = DetectedEvents.load(run.inputs["events"])
    score_set = collect_scores(batch.clips, detected)
    fitted_values = {key: float(value) for key, value in select_prefix(METRIC_PREFIX, model.state.arrays).items()}
    if batch.failures or not layout.label_paths:
        anomaly_count = sum(event.kind == "anomaly" for events in detected.events.values() for event in events)
        metrics: dict[str, Any] = {"events": anomaly_count, "monitored_fraction": score_set.monitored_fraction}
        metrics["reason"] = "the scene has no labels"
        if batch.failures:  # metrics over part of the video would be mistaken for metrics over all of it
            metrics |= {"frame_auc": None, "reason": "some test video could not be scored in full"}
        return SeedResult(round_floats(metrics | fitted_values), batch.failures)

    ground_truth = layout.read_ground_truth(score_set.times_s)
    threshold = model.state.decision_threshold
    decision = None if threshold is None else PatchDecision(threshold, model.postprocessor.gain)
    settings = load_section(EvaluationSettings, run.params, "evaluate")
    evaluation = evaluate_scene(score_set, ground_truth, settings, decision)
    clips = score_set.clips
    frames = {
        "labels": np.concatenate([ground_truth[name].labels[clip.is_monitored] for name, clip in clips.items()]),
        "scores": model.calibration.normalize(
            np.concatenate([clip.scores[clip.is_monitored] for clip in clips.values()])
        ),
    }
    return SeedResult(evaluation.metrics | fitted_values, [], evaluation, frames)


def evaluate_detector(scene: SceneOption, detector: DetectorOption) -> None:
    """Measure the scores and events against the scene's labels, if it has any, and average over the seeds."""
    with open_stage(EVALUATE, scene=scene, detector=detector) as context:
        with open_recorded_scene(context.inputs["labels"]) as recorded:
            results = {run.params["seed"]: _evaluate_seed(run, recorded.layout) for run in context.iterate_seeds()}
        metrics = average_seeds({seed: result.metrics for seed, result in results.items()})
        write_json(context.outputs["metrics"], metrics)

        _, failures, evaluation, _ = next(iter(results.values()))
        header = {"dataset": recorded.layout.dataset, "metrics": metrics, "failures": failures, "seeds": list(results)}
        frames: Arrays = {}
        for index, result in enumerate(results.values()):
            frames |= add_prefix(str(index), result.frames)
        save_arrays(context.outputs["result"], frames, header | {"evaluation": evaluation and asdict(evaluation)})
        for level in ("frame", "pixel"):
            points = evaluation.curves.get(level, []) if evaluation else []
            write_plot(context.outputs[f"{level}_roc"], ("false_positive_rate", "true_positive_rate"), points)


if __name__ == "__main__":
    run_stage_command(evaluate_detector, EVALUATE)
