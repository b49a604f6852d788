"""Every file is scored or listed with a cause, and every second is monitored or lies in an event."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vad
from tests.support import assert_one_error, invoke_vad, read_csv, write_images, write_video
from vad.datasets import synthetic
from vad.video.files.discovery import ClipFinder, find_clips

FILE_NAMES = ["a.mp4", "b.MXF", "c.unknown", "notes.txt", "still.png", ".hidden.mp4", *[f"{n}.jpg" for n in range(10)]]


@pytest.fixture(scope="module")
def video_bytes(normal_frames, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", normal_frames[:5]).read_bytes()


@given(st.dictionaries(st.sampled_from([".", "x", "x/y", "z_gt"]), st.sets(st.sampled_from(FILE_NAMES))))
def test_every_file_is_in_one_clip_or_is_listed(video_bytes, tree):
    with tempfile.TemporaryDirectory() as root:
        paths = [
            Path(root, "first.mp4"),
            *(Path(root, parent, name) for parent, names in tree.items() for name in names),
        ]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(video_bytes if path.suffix == ".unknown" else b"text")
        finder = ClipFinder([root])
        scored_paths = [path for clip in finder.clips for path in clip.files]
        for path in paths:
            is_listed = bool({str(path), str(path.parent)} & finder.skipped.keys())
            assert scored_paths.count(path) + is_listed == 1
            assert not (is_listed and path.suffix == ".unknown" and path.parent.name != "z_gt")


@settings(max_examples=8)
@given(st.lists(st.tuples(st.sampled_from(["normal", "covered", "lost"]), st.integers(40, 80)), min_size=1, max_size=4))
def test_monitored_fraction_matches_the_damage(model, normal_frames, parts):
    states = ["normal"] * 40 + [state for state, length in parts for _ in range(length)] + ["normal"] * 40
    indices = [index for index, state in enumerate(states) if state != "lost"]
    frames = [normal_frames[index % 200] * (states[index] == "normal") for index in indices]
    with tempfile.TemporaryDirectory() as root:
        results = vad.score(
            model, write_video(Path(root, "a.mkv"), frames, times_s=np.array(indices) / 25), Path(root, "out")
        )
        assert results.clips["a"].times_s == pytest.approx(np.array(indices) / 25)
    is_reported = np.zeros(len(states), bool)
    for event in (event for event in results.events["a"] if event.kind != "anomaly"):
        is_reported[max(0, round(25 * event.start_s) - 2) : round(25 * event.end_s) + 3] = True
    assert is_reported[np.array(states) != "normal"].all()
    assert results.monitored_fraction == pytest.approx(states.count("normal") / len(states), abs=0.04)


def test_unmonitored_clip_is_no_anomaly_and_exits_with_1(model_path, normal_frames, tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.rot90(frame, 2) for frame in normal_frames[:50]])
    result = invoke_vad("score", model_path, path, "-o", tmp_path / "out")
    assert result.exit_code == 1
    assert "monitored 0% of their time, and found 0 anomalies and 1 unmonitored period" in result.stderr


def test_bad_files_do_not_stop_a_batch(model_path, normal_frames, tmp_path):
    write_video(tmp_path / "in/good.mp4", normal_frames[:30])
    write_images(tmp_path / "in", normal_frames[:20])
    (tmp_path / "in/bad.mp4").write_text("not a video")
    (tmp_path / "in/notes.txt").write_text("text")
    (tmp_path / "in/dangling.mp4").symlink_to(tmp_path / "absent")
    (tmp_path / "in/lost+found").mkdir(0)
    result = invoke_vad("score", model_path, tmp_path / "in", "-o", tmp_path / "out")
    assert result.exit_code == 1
    for expected_text in ("bad.mp4 is not a video", "dangling.mp4 cannot be read: No such", "notes.txt", "lost+found"):
        assert expected_text in result.stderr
    assert len(read_csv(tmp_path / "out/scores.csv")) == 50


def test_dangling_argument_names_the_cause(model_path, tmp_path):
    (tmp_path / "a.mp4").symlink_to(tmp_path / "absent")
    assert_one_error(invoke_vad("score", model_path, tmp_path / "a.mp4", "-o", tmp_path / "out"), 2, "a.mp4 is a link")


def test_names_are_made_unique_only_where_they_collide(tmp_path):
    for name in ("a/x.mp4", "b/x.mp4", "b/y.mp4", "b/y.avi", "b/z.mp4", "c/d/x/1.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    names = [clip.name for clip in find_clips([tmp_path, tmp_path / "b/z.mp4"])]
    assert names == ["a/x", "b/x", "y.avi", "y.mp4", "z", "d/x"]


def test_names_that_are_not_utf_8_stay_distinct(model, video_bytes, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("大门".encode("gbk"), "后门".encode("gbk"), "Вход".encode("cp1251")):
        (tmp_path / "in" / os.fsdecode(name + b".mp4")).write_bytes(video_bytes)
    vad.score(model, tmp_path / "in", tmp_path / "out", overlay=True)
    assert len({row["clip"] for row in read_csv(tmp_path / "out/scores.csv")}) == 3
    assert len(list(tmp_path.glob("out/overlay/*.mp4"))) == 3
    assert vad.write_report(tmp_path / "out").exists()


def test_each_directory_is_visited_once(tmp_path):
    (tmp_path / "a.mp4").touch()
    for name in ("first", "second"):
        (tmp_path / name).symlink_to(".")
    assert [clip.name for clip in find_clips([tmp_path])] == ["a"]


def test_fit_names_the_clips_of_a_second_camera(scene, tmp_path, caplog):
    other_path = write_video(
        tmp_path / "other.mp4", [np.rot90(image, 2) for image, _ in synthetic.render_clip(1, 0, 200)]
    )
    vad.fit([scene / "normal/walk_1.mp4", scene / "normal/walk_2.mp4", other_path], "differencing")
    assert "other" in caplog.text and "camera" in caplog.text


def test_video_at_another_speed_than_an_assumed_rate_is_refused(normal_frames, tmp_path):
    model = vad.fit(write_images(tmp_path / "normal", normal_frames), "differencing")
    with pytest.raises(vad.UsageError, match="--fps"):
        vad.score(model, write_video(tmp_path / "a.mp4", normal_frames[::2], 12.5), tmp_path / "out")
