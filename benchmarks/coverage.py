"""How often the 95% interval covers the true AUC of simulated clips: python -m benchmarks.coverage"""

from statistics import NormalDist

import numpy as np
from scipy.signal import lfilter

from vad.evaluation.bootstrap import compute_fraction_interval, sample_clip_weights
from vad.evaluation.roc import ArraysByClip, resample_roc

FRAME_COUNT = 200
OFFSET_STD = 0.5  # of each clip's scores
STRENGTH_STD = 0.8  # of each clip's anomaly
AUTOCORRELATION = 0.95


def simulate_clips(clip_count: int, separation: float, rng: np.random.Generator) -> tuple[ArraysByClip, ArraysByClip]:
    """Return scores and labels. Each clip has one anomaly, and noise of unit variance that changes slowly."""
    scores, labels = {}, {}
    for name in map(str, range(clip_count)):
        start, stop = np.sort(rng.choice(FRAME_COUNT, 2, replace=False))
        labels[name] = (start <= np.arange(FRAME_COUNT)) & (np.arange(FRAME_COUNT) < stop)
        innovations = rng.normal(size=FRAME_COUNT)
        innovations[1:] *= (1 - AUTOCORRELATION**2) ** 0.5
        noise = lfilter([1], [1, -AUTOCORRELATION], innovations)
        scores[name] = noise + rng.normal(0, OFFSET_STD) + rng.normal(separation, STRENGTH_STD) * labels[name]
    return scores, labels


def compute_true_auc(separation: float) -> float:
    return NormalDist(0, (2 + 2 * OFFSET_STD**2 + STRENGTH_STD**2) ** 0.5).cdf(separation)


def measure_coverage(clip_count: int, separation: float, trial_count: int, sample_count: int = 1000) -> float:
    rng, weights = np.random.default_rng(0), sample_clip_weights(clip_count, sample_count, seed=0)[1:]
    covered_count = 0
    for _ in range(trial_count):
        scores, labels = simulate_clips(clip_count, separation, rng)
        low, high = compute_fraction_interval(resample_roc(labels, scores, weights)[0], clip_count) or (0, 0)
        covered_count += low <= compute_true_auc(separation) <= high
    return covered_count / trial_count


if __name__ == "__main__":
    for clip_count in (12, 36):
        for separation in (1.2, 2.3, 3.6):
            coverage = measure_coverage(clip_count, separation, trial_count=500)
            print(f"{clip_count} clips, AUC {compute_true_auc(separation):.1%}: coverage {coverage:.1%}")
