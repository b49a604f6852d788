"""Combining metrics over seeds and over scenes."""

from dataclasses import replace
from typing import Any

import numpy as np

from vad.core.tensor_file import Arrays
from vad.evaluation.bootstrap import describe_intervals, read_replicates, serialize_replicates
from vad.evaluation.roc import compute_roc_curve

SUMMARY_METRICS = (
    "frame_auc",
    "frame_auc_min",
    "frame_auc_max",
    "frame_auc_ci_low",
    "frame_auc_ci_high",
    "frame_eer",
    "pixel_auc",
    "pixel_edr",
    "rbdc",
    "tbdc",
    "event_recall",
    "events",
    "false_alarms",
    "monitored_fraction",
    "reason",
)
RANGE_METRICS = ("frame_auc", "frame_eer", "pixel_auc", "pixel_edr", "rbdc", "tbdc", "event_recall")


def round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(round_floats, value))
    return round(float(value), 6) if isinstance(value, float) else value


def _average_values(values: list[Any]) -> Any:
    """A metric that one seed lacks is null, since a mean of the others would look better than the truth."""
    first = values[0]
    if all(value == first for value in values):
        return first
    if all(isinstance(value, dict) for value in values):
        return {key: _average_values([value.get(key) for value in values]) for key in first}
    if all(isinstance(value, int | float) for value in values):
        return float(np.mean(values))
    return next((value for value in values if isinstance(value, str)), None)


def average_seeds(metrics_by_seed: dict[int, dict[str, Any]]) -> dict[str, Any]:
    """Return the mean of each metric, with each seed's own values under `seeds`. One seed's metrics are unchanged."""
    runs = list(metrics_by_seed.values())
    if len(runs) == 1:
        return runs[0]
    scalars = [{key: value for key, value in run.items() if not isinstance(value, list)} for run in runs]
    metrics = {key: _average_values([run.get(key) for run in scalars]) for run in scalars for key in run}
    for key in RANGE_METRICS:
        if metrics.get(key) is not None:
            metrics |= {f"{key}_min": min(run[key] for run in runs), f"{key}_max": max(run[key] for run in runs)}
    replicates_by_seed = list(map(read_replicates, runs))
    replicates = {
        key: replace(first, values=np.mean([run[key].values for run in replicates_by_seed], axis=0))
        for key, first in replicates_by_seed[0].items()
        if all(key in run for run in replicates_by_seed)
    }
    metrics |= describe_intervals(replicates)
    metrics["seeds"] = [{"seed": seed} | values for seed, values in zip(metrics_by_seed, scalars, strict=True)]
    if all("clips" in run for run in runs):
        for key in ("clips", "cues"):
            metrics[key] = [_average_values(list(rows)) for rows in zip(*(run[key] for run in runs), strict=False)]
        for key in ("missed_intervals", "false_events"):
            metrics[key] = [{"seed": seed} | row for seed, run in metrics_by_seed.items() for row in run[key]]
        metrics["bootstrap"] = serialize_replicates(replicates)
    return round_floats(metrics)


def pool_scenes(frames_by_scene: dict[str, Arrays]) -> dict[str, Any]:
    """Measure one ROC curve over several scenes. Each has the `labels` and normalized `scores` of its frames."""
    labels, scores = ({scene: frames[key] for scene, frames in frames_by_scene.items()} for key in ("labels", "scores"))
    curve = compute_roc_curve(labels, scores)
    return round_floats({"frame_auc": curve and curve.auc, "frame_eer": curve and curve.eer, "scenes": len(labels)})
