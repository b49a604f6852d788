"""Confidence intervals from a bootstrap over clips. Frames of one clip are correlated, so they are not resampled."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

CONFIDENCE = 0.95
MISSING_CODE = 2**16 - 1
CODE_SCALE = 50_000
MIN_FRACTION = 1e-3  # keeps a logit finite

type Interval = tuple[float, float]


def sample_clip_weights(clip_count: int, sample_count: int, seed: int) -> np.ndarray:
    """[1 + sample_count, clip_count]: how often each clip is drawn. The first row is the original sample."""
    # NumPy guarantees the stream of RandomState only, and runs of different releases must stay paired.
    draws = np.random.RandomState(seed).randint(clip_count, size=(sample_count, clip_count))
    return np.array([np.ones(clip_count), *(np.bincount(row, minlength=clip_count) for row in draws)])


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _compute_z_score(clip_count: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(clip_count - 1, (1 + CONFIDENCE) / 2) * (clip_count / (clip_count - 1)) ** 0.5)


def compute_interval(replicates: np.ndarray, clip_count: int) -> Interval | None:
    """The expanded percentile interval (Hesterberg 2015). Plain percentiles are too narrow for few clips."""

    values = replicates[np.isfinite(replicates)]
    if clip_count < 2 or not len(values):
        return None
    tail = NormalDist().cdf(-_compute_z_score(clip_count))
    low, high = np.quantile(values, [tail, 1 - tail])
    return float(low), float(high)


def compute_fraction_interval(replicates: np.ndarray, clip_count: int) -> Interval | None:
    """Also cover the normal interval of the logit. A near-perfect sample may lack the rare clips that fail."""
    from scipy.special import expit, logit

    interval = compute_interval(replicates, clip_count)
    if not interval or interval[0] == interval[1]:
        return interval
    values = replicates[np.isfinite(replicates)].clip(MIN_FRACTION, 1 - MIN_FRACTION)
    radius = _compute_z_score(clip_count) * logit(values).std()
    low, high = expit(logit(values.mean()) + np.array([-radius, radius])).tolist()
    return min(interval[0], low), max(interval[1], high)


@dataclass(frozen=True)
class Replicates:
    """One metric on each bootstrap sample. Two runs are paired if they have the same `sample_digest`."""

    values: np.ndarray  # from 0 to 1, or NaN where the sample does not define the metric
    clip_count: int  # of the clips that contribute to the metric
    sample_digest: str  # covers the clips, their labels and the draws

    def compute_paired_interval(self, baseline: "Replicates") -> Interval | None:
        """Return the interval of this run's metric minus the baseline's."""
        if self.sample_digest != baseline.sample_digest:
            return None
        return compute_interval(self.values - baseline.values, min(self.clip_count, baseline.clip_count))


def serialize_replicates(replicates_by_metric: Mapping[str, Replicates]) -> list[dict[str, Any]]:
    """DVC shows no column for a list. The values are 16-bit fixed point, so that each metric takes one line."""
    return [
        {
            "metric": metric,
            "clip_count": replicates.clip_count,
            "sample_digest": replicates.sample_digest,
            "values": base64.b64encode(codes.astype("<u2").tobytes()).decode(),
        }
        for metric, replicates in replicates_by_metric.items()
        for codes in [np.nan_to_num(np.round(replicates.values * CODE_SCALE), nan=MISSING_CODE)]
    ]


def read_replicates(metrics: Mapping[str, Any]) -> dict[str, Replicates]:
    """Return the replicates in the contents of a metrics file, by metric."""
    return {
        entry["metric"]: Replicates(
            np.where(codes == MISSING_CODE, np.nan, codes / CODE_SCALE), entry["clip_count"], entry["sample_digest"]
        )
        for entry in metrics.get("bootstrap", [])
        for codes in [np.frombuffer(base64.b64decode(entry["values"]), "<u2")]
    }


def compute_wilson_interval(proportion: float, count: int) -> Interval:
    variance_term = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) ** 2 / count
    radius = (variance_term * (proportion * (1 - proportion) + variance_term / 4)) ** 0.5
    low, high = ((proportion + variance_term / 2 + sign * radius) / (1 + variance_term) for sign in (-1, 1))
    return low, high


def describe_intervals(replicates_by_metric: Mapping[str, Replicates]) -> dict[str, float | None]:
    bounds: dict[str, float | None] = {}
    for metric, replicates in replicates_by_metric.items():
        is_recall = metric == "event_recall"
        interval = (compute_interval if is_recall else compute_fraction_interval)(
            replicates.values, replicates.clip_count
        )
        if interval and is_recall:  # every resample of 12 hits in 12 has no miss, which proves little
            low, high = compute_wilson_interval(float(np.nanmean(replicates.values)), replicates.clip_count)
            interval = min(interval[0], low), max(interval[1], high)
        bounds |= zip((f"{metric}_ci_low", f"{metric}_ci_high"), interval or (None, None), strict=True)
    return bounds


def compare_metrics(metrics: Mapping[str, Any], baseline: Mapping[str, Any], key: str) -> Interval | None:
    """Return the paired interval of the change in `key`, or None if the runs have different clips or labels."""
    replicates, baseline_replicates = (read_replicates(values).get(key) for values in (metrics, baseline))
    return replicates.compute_paired_interval(baseline_replicates) if replicates and baseline_replicates else None
