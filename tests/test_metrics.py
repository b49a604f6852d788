import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vad.datasets.ground_truth import GroundTruth
from vad.evaluation.events import evaluate_events
from vad.evaluation.pixels import PatchDecision, PixelMetrics
from vad.evaluation.regions import RegionMetrics
from vad.evaluation.roc import compute_auc_by_parity, compute_frame_metrics, compute_roc_curve
from vad.evaluation.score_sets import ClipScores, ScoreSet
from vad.evaluation.settings import EvaluationSettings
from vad.events.event import Event


def compute_clip_roc(labels, scores):
    return compute_roc_curve({"clip": np.array(labels, bool)}, {"clip": np.array(scores)})


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=1))
def test_auc_equals_the_fraction_of_ordered_pairs_with_ties(pairs):
    labels, scores = map(np.array, zip((True, 2), (False, 2), *pairs, strict=True))
    expected = np.mean(np.sign(scores[labels, None] - scores[~labels]) / 2 + 0.5)
    assert compute_clip_roc(labels, scores).auc == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scores", "eer"), [([0, 1, 2, 3], 0), ([3, 2, 1, 0], 1), ([1, 1, 1, 1], 0.5), ([0, 1, 1, 2], 0.25)]
)
def test_eer_is_interpolated(scores, eer):
    assert compute_clip_roc(np.array([0, 0, 1, 1]), np.array(scores)).eer == pytest.approx(eer)


def test_one_class_gives_null_and_a_reason():
    metrics = compute_frame_metrics({"a": np.ones(5, bool)}, {"a": np.arange(5.0)}, {})
    assert metrics["frame_auc"] is None and "anomalous" in metrics["reason"]


@given(st.integers(0, 10_000))
def test_pixel_auc_is_the_swept_40_percent_rule_and_at_most_frame_auc(seed):
    rng = np.random.default_rng(seed)
    maps, masks = rng.integers(0, 30, (12, 4, 5)).astype(np.float32), rng.random((12, 4, 5)) < 0.3
    masks[:5], masks[5:, 0, 0] = False, True
    pixel_metrics = PixelMetrics(0.4)
    for pair in zip(maps, masks, strict=True):
        pixel_metrics.add("clip", *pair)
    false_positive_rates, true_positive_rates = [], []
    for threshold in range(30, -1, -1):
        flagged = maps >= threshold
        false_positive_rates.append(flagged[:5].any(axis=(1, 2)).mean())
        true_positive_rates.append(
            np.mean(10 * (flagged & masks)[5:].sum(axis=(1, 2)) >= 4 * masks[5:].sum(axis=(1, 2)))
        )
    assert pixel_metrics.compute()[0]["pixel_auc"] == pytest.approx(
        np.trapezoid(true_positive_rates, false_positive_rates)
    )
    assert (
        pixel_metrics.compute()[0]["pixel_auc"]
        <= compute_clip_roc(masks.any(axis=(1, 2)), maps.max(axis=(1, 2))).auc + 1e-12
    )


def draw_square(left, value=1.0, side=10):
    image = np.zeros((40, 100), np.float32)
    image[10 : 10 + side, left : left + side] = value
    return image


def test_patch_accuracy_with_and_without_empty_frames():
    pixel_metrics = PixelMetrics(0.4, PatchDecision(0.5))
    pixel_metrics.add("clip", draw_square(15), draw_square(10) > 0)  # IoU 1/3
    pixel_metrics.add("clip", draw_square(0, 0), draw_square(0, 0) > 0)
    assert [pixel_metrics.compute()[0]["patch_accuracy"][key] for key in ("iou_30", "iou_40")] == [1, 0.5]
    assert [pixel_metrics.compute()[0]["patch_accuracy_anomalous_frames"][key] for key in ("iou_30", "iou_40")] == [
        1,
        0,
    ]


def test_odd_and_even_clips_are_measured_apart():
    labels = {"Test001": [0, 1], "Test002": [0, 1, 1], "lobby": [0, 1], "Test013": [0]}
    labels = {name: np.array(values, bool) for name, values in labels.items()}
    scores = {"Test001": [1, 3], "Test002": [5, 4, 6], "lobby": [9, 0], "Test013": [2]}
    assert compute_auc_by_parity("auc", labels, scores) == {"auc_odd_clips": 1, "auc_even_clips": 0.5}
    assert set(compute_auc_by_parity("auc", {"lobby": labels["lobby"]}, scores).values()) == {None}


def create_region_metrics():
    regions = RegionMetrics(np.array([2.5, 1.5, 0.5]), EvaluationSettings())
    regions.start_clip()
    return regions


def test_regions_of_adjacent_thresholds_are_counted_separately():
    regions, anomaly_map = create_region_metrics(), np.zeros((8, 8), np.float32)
    anomaly_map[0], anomaly_map[-1] = 2, 3
    regions.add(anomaly_map, np.zeros((8, 8), bool))
    assert regions.clips[0].false_positive_counts.tolist() == [1, 2, 2]


def compute_region_metrics(draw_map):
    regions = create_region_metrics()
    for frame in range(10):
        regions.add(draw_map(frame), draw_square(10 + frame) > 0)
    return regions.compute()


def test_region_and_track_criteria():
    assert compute_region_metrics(lambda frame: draw_square(10 + frame)) == {"rbdc": 1, "tbdc": 1}
    assert compute_region_metrics(lambda frame: draw_square(10 + frame, frame < 2)) == pytest.approx(
        {"rbdc": 0.2, "tbdc": 1}
    )
    assert compute_region_metrics(lambda frame: np.full((40, 100), 3, np.float32)) == {"rbdc": 0, "tbdc": 0}
    # Half a false region per frame comes first, so half the area is lost.
    assert compute_region_metrics(lambda frame: draw_square(10 + frame) + draw_square(70, 2 * (frame % 2))) == {
        "rbdc": 0.5,
        "tbdc": 0.5,
    }


def test_event_metrics():
    labels = np.zeros(100, bool)
    labels[10:30] = labels[60:70] = True
    events = [
        Event(kind, start, end, start / 10, end / 10, 0, 0)
        for kind, start, end in [("anomaly", 15, 34), ("anomaly", 80, 84), ("gap", 60, 70)]
    ]
    indices = np.arange(100)
    clip = ClipScores(indices % 65, indices / 10, indices, indices >= 0, dict(enumerate(events)))
    metrics, _, missed, false = evaluate_events(
        ScoreSet("method", {"a": clip}, 1, threshold=1), {"a": GroundTruth(labels)}
    )
    assert [(row["start_frame"], row["end_frame"], row["peak_frame"]) for row in missed + false] == [
        (60, 69, 64),
        (80, 84, 84),
    ]
    expected = {
        "event_recall": 0.5,
        "event_precision": 0.5,
        "event_delay_s": 0.5,
        "false_alarms_per_hour": 3600 / 7,
        "anomalous_frames_covered": 0.5,
        "normal_frames_covered": 10 / 70,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
