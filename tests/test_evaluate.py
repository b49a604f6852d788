"""`vad evaluate`, on other methods' scores and on our own."""

import json

import numpy as np
import pytest

import vad
from tests.support import DATA_DIRECTORY, assert_one_error, invoke_vad, read_csv, requires_data
from vad.datasets.ground_truth import list_intervals

SCORES = "clip,frame,score\n01,0,0.1\n01,1,0.9\n01,2,0.4\nNA,0,0.5\nNA,1,0.2\n"
LABELS = "clip,start_frame,end_frame\n01,1,2\n"


@pytest.fixture
def evaluate_text(tmp_path):
    def run_evaluate(scores, *options, labels=LABELS, encoding="utf-8"):
        (tmp_path / "scores.csv").write_text(scores, encoding, newline="")
        (tmp_path / "labels.csv").write_text(labels)
        paths = tmp_path / "scores.csv", "--labels", tmp_path / "labels.csv", "-o", tmp_path / "metrics.json"
        result = invoke_vad("evaluate", *paths, *options)
        return result if result.exit_code else json.loads((tmp_path / "metrics.json").read_text())

    return run_evaluate


@requires_data
@pytest.mark.parametrize(
    ("name", "micro", "macro", "clip_count"), [("ped2", 0.965650, 0.982658, 8), ("avenue", 0.865656, 0.816508, 21)]
)
def test_published_scores_give_the_published_aucs(name, micro, macro, clip_count, evaluate_text):
    data = np.load(DATA_DIRECTORY / f"published_scores/ammcnet_{name}.npz")
    scores, labels = "clip,frame,score\n", "clip,start_frame,end_frame\n"
    for clip in np.unique(data["clip"]):
        rows = data["clip"] == clip
        scores += "".join(f"{clip},{index},{score}\n" for index, score in enumerate(data["score"][rows].tolist()))
        labels += "".join(f"{clip},{item[0]},{item[-1]}\n" for item in list_intervals(data["label"][rows] > 0))
    metrics = evaluate_text(scores, labels=labels)
    assert (metrics["frame_auc"], metrics["frame_macro_auc"], metrics["frame_macro_clips"]) == (
        micro,
        macro,
        clip_count,
    )
    assert metrics["frame_auc_ci_low"] < micro < metrics["frame_auc_ci_high"]
    assert metrics == vad.evaluate(data["score"], data["label"], clips=data["clip"])


@pytest.mark.parametrize(
    ("scores", "encoding"),
    [
        (SCORES.replace("\n", "\r\n"), "utf-8-sig"),
        (SCORES.replace(",", "\t"), "utf-16"),
        (SCORES.replace(",", ";").replace(".", ","), "cp1252"),
        ("My method\n\n" + SCORES.replace("clip,frame,score", '"Video", Frame ,Anomaly score') + ",,\n\n", "utf-8"),
        ("\n".join([SCORES.split()[0], *SCORES.split()[:0:-1]]), "utf-8"),
        (SCORES.replace("NA,0", "clip,frame,score\nNA,0"), "utf-8"),
        ("".join(f"{index or ''},{line}\n" for index, line in enumerate(SCORES.split())), "utf-8"),
    ],
)
def test_saved_variants_equal_the_clean_file(scores, encoding, evaluate_text):
    expected, actual = evaluate_text(SCORES), evaluate_text(scores, encoding=encoding)
    assert expected["frame_auc"] == pytest.approx(5 / 6, abs=1e-6)
    assert actual | {"clips": None} == expected | {"clips": None}


@pytest.mark.parametrize(
    ("original", "edited", "expected_text"),
    [
        ("0.9", "nan", "row 3: the score is 'nan'"),
        ("0.9", "0,9", "row 3 has more cells"),
        ("01,1,", "01,1.5,", "row 3: the frame"),
        ("01,1,", "01,0,", "row 3 repeats frame 0"),
        ("01,1,0.9\n", "", "01 (2 scores for 3 frames, none for 1 to 1)"),
        ("01,2,0.4\n", "", "past the end of 01"),
        ("01,", "02,", "no single test clip is named '01'"),
        ("score", "value", "header row"),
        ("NA,1", '"NA,1', "unclosed quote"),
    ],
)
def test_invalid_scores_are_named(original, edited, expected_text, evaluate_text):
    assert_one_error(evaluate_text(SCORES.replace(original, edited)), 2, expected_text)


def test_frame_numbering_and_times_are_never_guessed(evaluate_text):
    expected = evaluate_text(SCORES)["frame_auc"]
    from_one = "clip,frame,score\n01,1,0.1\n01,2,0.9\n01,3,0.4\nNA,1,0.5\nNA,2,0.2\n"
    assert_one_error(evaluate_text(from_one), 2, "--first-frame")
    assert evaluate_text(from_one, "--first-frame", 1)["frame_auc"] == expected
    labels = "clip,start_s,end_s\n01,2,4\n"
    assert_one_error(evaluate_text(SCORES, labels=labels), 2, "--fps")
    assert evaluate_text(SCORES, "--fps", 0.5, labels=labels)["frame_auc"] == expected
    metrics = evaluate_text(SCORES.replace("01,1,0.9\n", ""), "--allow-missing")
    assert (metrics["unmonitored_frames"], metrics["monitored_fraction"]) == (1, 0.8)


def test_threshold_gives_misses_and_false_alarms(evaluate_text):
    assert evaluate_text(SCORES)["event_recall"] is None
    metrics = evaluate_text(SCORES, "--threshold", 0.45, labels=f"{LABELS}NA,1,1\n".replace("01,1,2", "01,1,1"))
    assert (metrics["event_recall"], metrics["false_alarms"], metrics["false_alarms_per_hour"]) == (0.5, 1, None)
    rows = metrics["missed_intervals"] + metrics["false_events"]
    assert [(row["clip"], row["start_frame"], row["peak_score"]) for row in rows] == [("NA", 1, 0.2), ("NA", 0, 0.5)]


def test_mismatched_arrays_are_named():
    with pytest.raises(vad.UsageError, match="no labels for b; there are no scores for c"):
        vad.evaluate({"a": [1], "b": [1]}, {"a": [1], "c": [0]})
    with pytest.raises(vad.UsageError, match=r"a \(2 scores for 3 frames"):
        vad.evaluate({"a": [1, 2]}, {"a": [0, 1, 1]})
    with pytest.raises(vad.UsageError, match="labels of a must be"):
        vad.evaluate({"a": [0, 1]}, {"a": [0.2, 0.7]})
    assert vad.evaluate({1: [0, 1], 2: [2]}, {"Test001": [0, 1], "Test002": [0]})["frame_auc"] == 0.5


def test_results_equal_their_exported_scores_and_maps(model, scene, tmp_path):
    results = vad.score(model, scene / "test", tmp_path / "out")
    expected = vad.evaluate(tmp_path / "out", scene)
    assert (
        expected["frame_auc"] > 0.9
        and len(expected["cues"]) == 6
        and expected["score_delay_s"] == round(model.delay_s, 6)
    )
    for name, clip in results.clips.items():
        np.save(tmp_path / f"{name}.npy", list(clip.maps()))
    metrics = vad.evaluate(tmp_path / "out/scores.csv", scene, maps=tmp_path, threshold=results.threshold.level)
    assert metrics.keys() == expected.keys()
    for key in ("frame_auc", "pixel_auc", "pixel_auc_ci_low", "rbdc", "tbdc", "patch_accuracy"):
        assert metrics[key] == expected[key]
    settings = {"evaluate.mask_coverage": 1.0, "evaluate.region_iou": 0.6, "evaluate.track_fraction": 0.9}
    strict = vad.evaluate(tmp_path / "out", scene, settings=settings)
    assert all(strict[key] < expected[key] for key in ("pixel_auc", "rbdc", "tbdc"))

    rows = [row for row in read_csv(tmp_path / "out/scores.csv") if row["clip"] != "lawn"]
    lines = ["clip,frame,score", *(f"{row['clip']},{int(row['frame']) + 1},{row['score']}" for row in rows)]
    (tmp_path / "partial.csv").write_text("\n".join(lines))
    assert_one_error(invoke_vad("evaluate", tmp_path / "partial.csv", "--labels", scene), 2, "no scores for lawn")
    result = invoke_vad("evaluate", tmp_path / "out", "--labels", scene, "--baseline", tmp_path / "out/scores.csv")
    assert "[+0.0, +0.0]" in result.stdout and "## Cues" in result.stdout
    assert_one_error(
        invoke_vad("evaluate", tmp_path / "out", "--labels", scene, "-o", tmp_path / "partial.csv"), 2, "not written"
    )
