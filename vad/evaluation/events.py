"""How well events match the labelled intervals, and which are missed or false."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vad.datasets.ground_truth import GroundTruth
from vad.evaluation.score_sets import ClipScores, ScoreSet


class EventEvaluation(NamedTuple):
    metrics: dict[str, Any]
    counts_by_clip: dict[str, tuple[int, int]]  # the intervals that were found, and all intervals
    missed_intervals: list[dict[str, Any]]
    false_events: list[dict[str, Any]]


def _divide(numerator: Any, denominator: Any) -> float | None:
    return float(numerator / denominator) if denominator else None


def _describe_frames(name: str, clip: ClipScores, frames: slice, has_times: bool) -> dict[str, Any]:
    rows = np.arange(len(clip.scores))[frames]
    is_monitored = clip.is_monitored[rows]
    peak = rows[np.where(is_monitored, clip.scores[rows], -np.inf).argmax()]
    positions = {"start": rows[0], "end": rows[-1], "peak": peak}
    return {
        "clip": name,
        **{f"{key}_frame": int(clip.frame_indices[row]) for key, row in positions.items()},
        **{f"{key}_s": float(clip.times_s[row]) if has_times else None for key, row in positions.items()},
        "peak_score": float(clip.scores[peak]) if is_monitored.any() else None,
        "monitored_fraction": float(is_monitored.mean()),
        "cue_scores": {cue: float(scores[peak]) for cue, scores in clip.cue_scores.items()},
    }


def evaluate_events(score_set: ScoreSet, ground_truth_by_clip: Mapping[str, GroundTruth]) -> EventEvaluation:
    """An event that overlaps an anomalous frame is a true positive."""
    delays_s, alarms_by_clip, missed_intervals = [], [], []
    counts_by_clip = {}
    true_keys = set()
    descriptions: dict[Any, dict[str, Any]] = {}  # of each anomaly event, in the first clip that it overlaps
    alarms_by_kind = defaultdict(list)
    normal_s = 0.0
    for name, clip in score_set.clips.items():
        ground_truth, times_s = ground_truth_by_clip[name], clip.times_s
        alarms = np.zeros_like(ground_truth.labels)
        for key, event in clip.events.items():
            frames = event.select_frames(times_s)
            if event.kind == "anomaly" and frames.start < frames.stop:
                alarms[frames] = True
                true_keys |= {key} if ground_truth.labels[frames].any() else set()
                details = {"peak_score": event.peak_score, "reason": event.reason}
                descriptions.setdefault(key, _describe_frames(name, clip, frames, score_set.has_times) | details)
        intervals = [slice(indices.start, indices.stop) for indices in ground_truth.intervals]
        for frames in intervals:
            if alarms[frames].any():
                delays_s.append(times_s[frames][alarms[frames].argmax()] - times_s[frames.start])
                continue
            kinds = [kind for kind, labels in ground_truth.labels_by_kind.items() if labels[frames].any()]
            missed_intervals.append(_describe_frames(name, clip, frames, score_set.has_times) | {"kinds": kinds})
        counts_by_clip[name] = sum(bool(alarms[frames].any()) for frames in intervals), len(intervals)
        for kind, labels in ground_truth.labels_by_kind.items():
            alarms_by_kind[kind].append(alarms[labels])
        alarms_by_clip.append(alarms)
        if score_set.has_times and len(times_s) > 1:  # time in which no alarm is possible must not lower the rate
            normal_s += np.median(np.diff(times_s)) * np.sum(~ground_truth.labels & clip.is_monitored)

    alarms = np.concatenate(alarms_by_clip)
    labels = np.concatenate([ground_truth_by_clip[name].labels for name in score_set.clips])
    interval_count = len(delays_s) + len(missed_intervals)
    false_events = [description for key, description in descriptions.items() if key not in true_keys]
    metrics: dict[str, Any] = {
        "events": len(descriptions),
        "intervals": interval_count,
        "intervals_found": len(delays_s),
        "event_recall": _divide(len(delays_s), interval_count),
        "event_precision": _divide(len(true_keys), len(descriptions)),
        "event_delay_s": float(np.median(delays_s)) if delays_s and score_set.has_times else None,
        "false_alarms": len(false_events),
        "false_alarms_per_hour": _divide(len(false_events), normal_s / 3600),
        "promised_alarms_per_hour": score_set.promised_alarms_per_hour,
        "anomalous_frames_covered": _divide(alarms[labels].sum(), labels.sum()),
        "normal_frames_covered": _divide(alarms[~labels].sum(), (~labels).sum()),
    }
    if alarms_by_kind:
        metrics["recall_by_kind"] = {
            kind: _divide(np.concatenate(values).sum(), sum(map(len, values)))
            for kind, values in alarms_by_kind.items()
        }
    if score_set.threshold is None:
        return EventEvaluation(dict.fromkeys(metrics) | {"intervals": interval_count}, {}, [], [])
    return EventEvaluation(metrics, counts_by_clip, missed_intervals, false_events)
