"""Every metric for one method on one scene."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from vad.core.digests import hash_json
from vad.core.log import track_progress
from vad.datasets.ground_truth import GroundTruth
from vad.evaluation.bootstrap import (
    Replicates,
    describe_intervals,
    divide_or_nan,
    sample_clip_weights,
    serialize_replicates,
)
from vad.evaluation.events import evaluate_events
from vad.evaluation.pixels import PatchDecision, PixelMetrics
from vad.evaluation.regions import RegionMetrics, select_thresholds
from vad.evaluation.roc import ArraysByClip, compute_auc, compute_frame_metrics, compute_roc_curve, resample_roc
from vad.evaluation.score_sets import ScoreSet
from vad.evaluation.settings import EvaluationSettings
from vad.evaluation.summary import round_floats


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # the contents of a metrics file
    curves: dict[str, list[list[float]]]  # ROC points, for "frame" and "pixel"
    anomaly_intervals_s: dict[str, list[list[float]]]  # the labelled intervals of each clip


class _Bootstrap:
    """Collects each headline metric on the same samples of the clips."""

    def __init__(self, labels: ArraysByClip, settings: EvaluationSettings) -> None:
        self._names = sorted(labels)
        self._weights = sample_clip_weights(len(labels), settings.bootstrap_samples, settings.bootstrap_seed)[1:]
        label_digests = [hashlib.sha256(labels[name].tobytes()).hexdigest() for name in self._names]
        self._digest = hash_json([label_digests, settings.bootstrap_samples, settings.bootstrap_seed])[:12]
        self.replicates: dict[str, Replicates] = {}

    def select_weights(self, clips: Mapping[str, object]) -> np.ndarray:
        columns = {name: column for column, name in enumerate(self._names)}
        return self._weights[:, [columns[name] for name in clips]]

    def add(self, values_by_metric: Mapping[str, np.ndarray], clip_count: int) -> None:
        for metric, values in values_by_metric.items():
            self.replicates[metric] = Replicates(values, clip_count, self._digest)


def _compare_with_masks(
    score_set: ScoreSet,
    ground_truth_by_clip: Mapping[str, GroundTruth],
    settings: EvaluationSettings,
    decision: PatchDecision | None,
) -> tuple[PixelMetrics, RegionMetrics] | None:
    readers = {
        name: (clip.read_maps, read_masks)
        for name, clip in score_set.clips.items()
        if clip.is_monitored.any() and clip.read_maps and (read_masks := ground_truth_by_clip[name].read_masks)
    }
    if not readers:
        return None
    # Another method's frame scores need not be on the scale of its maps.
    maxima = [
        anomaly_map.max()
        for name, (read_maps, _) in readers.items()
        for anomaly_map in compress(read_maps(), score_set.clips[name].is_monitored)
    ]
    pixel_metrics = PixelMetrics(settings.mask_coverage, decision)
    region_metrics = RegionMetrics(select_thresholds(np.array(maxima, float)), settings)
    for name, (read_maps, read_masks) in track_progress(list(readers.items()), "comparing with masks"):
        region_metrics.start_clip()
        pairs = zip(read_maps(), read_masks(), strict=True)
        for anomaly_map, mask in compress(pairs, score_set.clips[name].is_monitored):
            pixel_metrics.add(name, anomaly_map, mask)
            region_metrics.add(anomaly_map, mask)
    return pixel_metrics, region_metrics


def _list_cue_aucs(score_set: ScoreSet, labels: ArraysByClip) -> list[dict[str, Any]]:
    clips = {name: score_set.clips[name] for name in labels}
    return [
        {
            "cue": cue,
            "frame_auc": compute_auc(
                labels, {name: clip.cue_scores[cue][clip.is_monitored] for name, clip in clips.items()}
            ),
        }
        for cue in next((clip.cue_scores for clip in clips.values()), ())
        if all(cue in clip.cue_scores for clip in clips.values())
    ]


def evaluate_scene(
    score_set: ScoreSet,
    ground_truth_by_clip: Mapping[str, GroundTruth],
    settings: EvaluationSettings,
    decision: PatchDecision | None = None,
) -> Evaluation:
    """Measure the scores of the monitored frames. The event metrics also count what was missed in the others.

    Patch accuracy uses `decision` if the method has one of its own, and otherwise the alarm threshold.
    """
    clips = score_set.clips
    monitored_clips = {name: clip for name, clip in clips.items() if clip.is_monitored.any()}
    labels = {name: ground_truth_by_clip[name].labels[clip.is_monitored] for name, clip in monitored_clips.items()}
    scores = {name: clip.scores[clip.is_monitored] for name, clip in monitored_clips.items()}
    bootstrap = _Bootstrap({name: ground_truth_by_clip[name].labels for name in clips}, settings)

    clip_aucs = {name: compute_auc({name: labels[name]}, scores) for name in labels}
    metrics = compute_frame_metrics(labels, scores, clip_aucs)
    metrics |= {} if labels else {"reason": "no test frame was monitored"}
    metrics["unmonitored_frames"] = int(sum(np.sum(~clip.is_monitored) for clip in clips.values()))
    metrics["monitored_fraction"] = score_set.monitored_fraction
    curves = {"frame": compute_roc_curve(labels, scores)}
    aucs, eers = resample_roc(labels, scores, bootstrap.select_weights(labels))
    bootstrap.add({"frame_auc": aucs, "frame_eer": eers}, len(labels))

    if not decision and score_set.threshold is not None:
        decision = PatchDecision(score_set.threshold)
    if accumulators := _compare_with_masks(score_set, ground_truth_by_clip, settings, decision):
        pixel_metrics, region_metrics = accumulators
        pixel_values, curves["pixel"] = pixel_metrics.compute()
        metrics |= pixel_values | region_metrics.compute()
        weights = bootstrap.select_weights(pixel_metrics.labels)
        aucs, eers = resample_roc(pixel_metrics.labels, pixel_metrics.scores, weights)
        bootstrap.add({"pixel_auc": aucs, "pixel_edr": 1 - eers} | region_metrics.resample(weights), weights.shape[1])

    events = evaluate_events(score_set, ground_truth_by_clip)
    counts = np.reshape(list(events.counts_by_clip.values()), (-1, 2))
    found_counts, interval_counts = (bootstrap.select_weights(events.counts_by_clip) @ counts).T
    bootstrap.add({"event_recall": divide_or_nan(found_counts, interval_counts)}, int(np.count_nonzero(counts[:, 1])))

    metrics |= events.metrics | {"score_delay_s": score_set.delay_s} | describe_intervals(bootstrap.replicates)
    metrics |= {
        "clips": [
            {
                "clip": name,
                "frames": len(clip.scores),
                "anomalous_frames": int(ground_truth_by_clip[name].labels.sum()),
                "frame_auc": clip_aucs.get(name),
            }
            for name, clip in clips.items()
        ],
        "missed_intervals": events.missed_intervals,
        "false_events": events.false_events,
        "cues": _list_cue_aucs(score_set, labels),
        "bootstrap": serialize_replicates(bootstrap.replicates),
    }
    intervals_s = {
        name: [clip.times_s[[indices[0], indices[-1]]].tolist() for indices in ground_truth_by_clip[name].intervals]
        for name, clip in clips.items()
    }
    points = {name: curve.resample() for name, curve in curves.items() if curve}
    return Evaluation(round_floats(metrics), points, intervals_s)
