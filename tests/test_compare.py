"""`vad compare` and `vad check`, on a git repository with metrics files."""

import csv
import json

import numpy as np
import pytest

import vad
from benchmarks.coverage import simulate_clips
from tests.projects import commit_all
from tests.support import assert_one_error, invoke_vad, run_command

BASELINE = {"frame_auc": 0.95, "pixel_auc": 0.8, "event_recall": 1.0, "false_alarms": 0, "rbdc": 0.7}


@pytest.fixture
def write_state(tmp_path, monkeypatch):
    """Write params.yaml and each detector's metrics, and optionally commit them."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "metrics/gate").mkdir(parents=True)
    run_command(tmp_path, "git", "init", "--initial-branch", "main")

    def write_files(metrics_by_detector, commit=False, **params):
        params = {"scenes": {"gate": {"path": "video"}}, "detectors": list(metrics_by_detector), "seed": 0} | params
        (tmp_path / "params.yaml").write_text(json.dumps(params | {"preset": {"pace": "default", "vae": "default"}}))
        for detector, metrics in metrics_by_detector.items():
            (tmp_path / f"metrics/gate/{detector}.json").write_text(json.dumps(metrics))
        if commit:
            commit_all(tmp_path)

    return write_files


def run_check(*options):
    result = invoke_vad("check", *options)
    assert result.exit_code == ("FAIL" in result.stdout), result.output
    return result.stdout


def create_tolerance(**values):
    return {"tolerance": {"pace": values}}


@pytest.mark.parametrize(
    ("base_metrics", "current_metrics", "has_passed"),
    [
        (BASELINE, BASELINE, True),
        (BASELINE, BASELINE | {"frame_auc": 0.935, "pixel_auc": 0.9, "false_alarms": 1, "rbdc": 0}, True),
        (BASELINE, BASELINE | {"frame_auc": 0.934}, False),
        (BASELINE, BASELINE | {"pixel_auc": 0.75}, False),
        (BASELINE, BASELINE | {"event_recall": 0}, False),
        (BASELINE, BASELINE | {"false_alarms": 2}, False),
        (BASELINE, BASELINE | {"pixel_auc": None}, False),
        (BASELINE, BASELINE | {"frame_auc": float("nan")}, False),
        (BASELINE, {}, False),
        ({"frame_auc": None}, {"frame_auc": None}, False),
        ({"events": 3}, {"events": 3}, False),
    ],
)
def test_check_verdict(base_metrics, current_metrics, has_passed, write_state):
    write_state({"pace": base_metrics}, commit=True)
    write_state({"pace": current_metrics}, seed=1)
    summary = run_check()
    assert ("FAIL" not in summary) == has_passed and "| seed      | 0    | 1   |" in summary


def test_change_cannot_loosen_its_own_tolerance_but_can_gate_any_metric(write_state):
    write_state({"pace": BASELINE}, commit=True, check=create_tolerance(frame_auc=0.05))
    write_state({"pace": BASELINE | {"frame_auc": 0.55}}, check=create_tolerance(frame_auc=0.9))
    assert "FAIL | gate pace frame_auc | 95.0 | 55.0 | -40.0  | 5.0" in run_check()
    write_state({"pace": BASELINE | {"rbdc": 0.6}}, check=create_tolerance(rbdc=0.05, rdbc=0.1))
    assert "FAIL | gate pace rbdc" in run_check() and "rdbc names no metric" in run_check()


def test_committed_fall_is_compared_with_the_parent_or_the_merge_base(write_state, tmp_path):
    write_state({"pace": BASELINE}, commit=True)
    assert "the first revision" in run_check()
    write_state({"pace": BASELINE | {"frame_auc": 0.3}}, commit=True)
    assert "FAIL" in run_check() and "the parent of HEAD" in run_check()
    write_state({"pace": BASELINE}, commit=True)
    run_command(tmp_path, "git", "switch", "--create", "feature")
    for seed in (1, 2):
        write_state({"pace": BASELINE | {"frame_auc": 0.3}}, commit=True, seed=seed)
    assert "FAIL" in run_check() and "the merge base with main" in run_check()
    assert "FAIL" not in run_check("--base", "HEAD^", "-o", "summary.md")
    assert (tmp_path / "summary.md").read_text() == run_check("--base", "HEAD^")
    assert invoke_vad("check", "--base", "nowhere").exit_code == 2


def test_committed_metrics_must_equal_the_recomputed_ones(write_state):
    write_state({"pace": BASELINE}, commit=True)
    write_state({"pace": BASELINE | {"frame_auc": 0.5}}, commit=True)
    write_state({"pace": BASELINE})
    for base in ("HEAD^", "HEAD"):
        assert "committed as 50.0, but is 95.0 when recomputed" in run_check("--base", base)


def test_removed_detector_is_reported_once(write_state):
    write_state({"pace": BASELINE, "vae": BASELINE}, commit=True)
    write_state({"pace": BASELINE})
    assert [line for line in run_check().splitlines() if "vae" in line and "detectors" not in line] == [
        "- FAIL: vae was removed"
    ]
    assert "vae" not in invoke_vad("compare").stdout


def test_revisions_show_the_changed_parameters_and_the_paired_interval(write_state):
    scores, labels = simulate_clips(12, 1.5, np.random.default_rng(0))
    first = vad.evaluate(scores, labels)
    second = vad.evaluate({name: values + 0.1 * labels[name] for name, values in scores.items()}, labels)
    write_state({"pace": first, "vae": second}, commit=True, extract={"width": 100, "color": False})
    write_state({"pace": second, "vae": second}, extract={"width": 200, "color": False})
    change, low, high = (100 * value for value in vad.compare(second, first))
    expected_text = f"{change:+.1f} [{low:+.1f}, {high:+.1f}]"
    table = invoke_vad("compare", "HEAD").stdout
    assert expected_text in table and "extract.width" in table and "color" not in table
    assert expected_text in invoke_vad("compare", "HEAD", "HEAD", "--baseline", "pace").stdout
    rows = list(csv.DictReader(invoke_vad("compare", "HEAD", "workspace", "--format", "csv").stdout.splitlines()))
    assert (rows[1]["revision"], rows[1]["extract.width"]) == ("workspace", "200")
    assert float(rows[1]["change_ci_low"]) == round(low, 2) and float(rows[1]["value"]) == round(
        100 * second["frame_auc"], 2
    )
    assert_one_error(invoke_vad("compare", "--metric", "frame_acu"), 2, "frame_acu")
    assert_one_error(invoke_vad("compare", "--scene", "yard"), 2, "choose from gate")


def test_names_stay_text_in_every_format(write_state, tmp_path):
    write_state({"pace": BASELINE})
    (tmp_path / r"metrics/gate/=a_b|<i>&50%\x.json").write_text(json.dumps({"frame_auc": 0.96}))
    assert r"| =a_b\|\<i\>\&50%\\x | 96.0" in invoke_vad("compare").stdout
    expected = r"=a\_b\textbar{}\textless{}i\textgreater{}\&50\%\textbackslash{}x & \textbf{96.0} & -- \\"
    assert expected in invoke_vad("compare", "--format", "latex").stdout
    assert "\n'=a_b" in invoke_vad("compare", "--format", "csv").stdout
