"""`vad plot`. An SVG keeps each text as a comment, so its content can be read."""

import cv2
import numpy as np
import pytest

import vad
from tests.support import assert_one_error, invoke_vad


@pytest.fixture
def results(model, scene, tmp_path):
    vad.score(model, scene / "test", tmp_path / "out")
    return tmp_path / "out"


def draw_plot(path, *arguments):
    result = invoke_vad("plot", *arguments, "-o", path)
    assert result.exit_code == 0, result.output
    return path.read_bytes()


def test_roc_legend_has_each_auc_and_files_are_reproducible(results, scene, tmp_path):
    other_path = (results / "scores.csv").rename(tmp_path / "_my $method$.csv")
    arguments = "roc", results, other_path, "--labels", scene
    text = draw_plot(tmp_path / "roc.svg", *arguments).decode()
    auc = 100 * vad.evaluate(results, scene)["frame_auc"]
    assert f"pace: {auc:.1f} [" in text and f"_my $method$: {auc:.1f} [" in text and "Pixel level" in text
    content = draw_plot(tmp_path / "roc.pdf", *arguments)
    assert content.startswith(b"%PDF") and content == draw_plot(tmp_path / "roc.pdf", *arguments)
    (tmp_path / "photo.png").write_text("the user's own file")
    assert_one_error(invoke_vad("plot", *arguments, "-o", tmp_path / "photo.png"), 2, "not written by vad")
    assert_one_error(invoke_vad("plot", *arguments, "-o", tmp_path / "roc.doc"), 2, ".png, .svg, .pdf")


def test_score_curves_show_the_chosen_clip_and_the_cues(results, scene, tmp_path):
    arguments = "scores", results, "--labels", scene / "labels.csv", "--cues", "--clip"
    text = draw_plot(tmp_path / "scores.svg", *arguments, "lawn.mp4").decode()
    assert all(f"<!-- {word} -->" in text for word in ("lawn", "direction", "threshold")) and "cyclist" not in text
    assert_one_error(invoke_vad("plot", *arguments, "yard", "-o", tmp_path / "a.png"), 2, "choose from cart")


def test_detection_lies_on_the_outline(results, scene, tmp_path):
    draw_plot(tmp_path / "a.png", "detections", results, "--labels", scene, "--clip", "cyclist", "--frame", 80)
    image = cv2.imread(tmp_path / "a.png")[:-120]  # without the legend
    detection, outline = (np.argwhere((image == color).all(axis=2)) for color in ((68, 23, 255), (118, 230, 0)))
    assert (detection.min(axis=0) < outline.mean(axis=0)).all() and (outline.mean(axis=0) < detection.max(axis=0)).all()
    assert np.ptp(detection[:, 1]) < image.shape[1] / 2


def test_feature_figure_follows_the_chosen_frame(fast_model, scene, tmp_path):
    fast_model.save(tmp_path / "model.vad")
    arguments = "features", tmp_path / "model.vad", scene / "test/cyclist.mp4", "--frame"
    assert draw_plot(tmp_path / "a.svg", *arguments, 0) != draw_plot(tmp_path / "a.svg", *arguments, 199)
    assert_one_error(invoke_vad("plot", *arguments, 200, "-o", tmp_path / "a.svg"), 2, "no frame 200")
