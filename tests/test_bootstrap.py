import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import vad
from benchmarks.coverage import measure_coverage, simulate_clips
from vad.evaluation.bootstrap import compute_wilson_interval, sample_clip_weights
from vad.evaluation.regions import RegionMetrics
from vad.evaluation.roc import compute_roc_curve, resample_roc
from vad.evaluation.settings import EvaluationSettings
from vad.evaluation.summary import average_seeds


@given(st.integers(0, 10_000), st.sampled_from([3, 2000]))
def test_resampled_roc_equals_the_roc_of_repeated_clips(seed, level_count):
    rng = np.random.default_rng(seed)
    labels = {name: rng.random(300) < rng.choice([0, 0.05, 0.5]) for name in "abcd"}
    scores = {name: rng.integers(0, level_count, 300) + values * level_count // 3 for name, values in labels.items()}
    weights = sample_clip_weights(4, 3, seed)
    for row, auc, eer in zip(weights, *resample_roc(labels, scores, weights), strict=True):
        repeated = (
            {name: np.tile(arrays[name], int(count)) for name, count in zip(labels, row, strict=True)}
            for arrays in (labels, scores)
        )
        curve = compute_roc_curve(*repeated)
        assert (auc, eer) == pytest.approx((curve.auc, curve.eer) if curve else (np.nan,) * 2, abs=3e-3, nan_ok=True)


def test_resampled_region_criteria_equal_those_of_repeated_clips():
    rng = np.random.default_rng(0)
    clips = [(rng.random((6, 9, 9), np.float32), rng.random((6, 9, 9)) < 0.5) for _ in range(3)]

    def accumulate_clips(indices):
        regions = RegionMetrics(np.array([0.999, 0.99, 0.9, 0.6]), EvaluationSettings())
        for index in indices:
            regions.start_clip()
            for pair in zip(*clips[index], strict=True):
                regions.add(*pair)
        return regions

    resampled = accumulate_clips([0, 1, 2]).resample(np.array([[2.0, 0, 1]]))
    expected = accumulate_clips([0, 0, 2]).compute()
    assert {key: value for key, (value,) in resampled.items()} == pytest.approx(expected) and expected["rbdc"] > 0


@pytest.mark.parametrize("separation", [1.8, 3.6])
def test_interval_covers_the_true_auc(separation):
    assert 0.88 <= measure_coverage(clip_count=36, separation=separation, trial_count=150, sample_count=300) < 1


def test_paired_interval_resolves_a_change_that_the_separate_intervals_cannot():
    scores, labels = simulate_clips(12, 1.5, np.random.default_rng(0))
    baseline = vad.evaluate(scores, labels)
    improved = vad.evaluate({name: values + 0.1 * labels[name] for name, values in scores.items()}, labels)
    change, low, high = vad.compare(improved, baseline)
    assert 0 < low < change < high and improved["frame_auc_ci_low"] < baseline["frame_auc"]
    assert vad.evaluate(dict(reversed(scores.items())), labels)["bootstrap"] == baseline["bootstrap"]
    with pytest.raises(vad.UsageError, match="same two or more clips"):
        vad.compare(vad.evaluate(scores, labels | {"0": ~labels["0"]}), baseline)

    mean = average_seeds({0: baseline, 1: improved})
    assert vad.compare(mean, baseline) == pytest.approx((change / 2, low / 2, high / 2), abs=1e-4)


def test_perfect_recall_is_not_certain():
    labels = {name: [0, 1] for name in range(12)}
    metrics = vad.evaluate(labels, labels, threshold=0.5)
    expected = binomtest(12, 12).proportion_ci(method="wilson")
    assert (metrics["event_recall_ci_low"], metrics["event_recall_ci_high"]) == pytest.approx(expected, abs=1e-6)
    assert compute_wilson_interval(0.3, 10) == pytest.approx(binomtest(3, 10).proportion_ci(method="wilson"))


def test_single_clip_has_no_interval():
    metrics = vad.evaluate([1, 2, 3], [0, 0, 1])
    assert (metrics["frame_auc"], metrics["frame_auc_ci_low"]) == (1, None)
