"""Directories of images and multi-page TIFF files."""

from datetime import datetime, timedelta

import cv2
import numpy as np
import pytest

import vad
from tests.support import (
    assert_one_error,
    assert_single_cyclist_event,
    invoke_vad,
    read_csv,
    read_times_s,
    write_images,
)
from vad.video.processing.image_ops import create_motion_interpolator


@pytest.mark.parametrize(
    ("name", "bits"),
    [("{}.PNG", 8), ("{:03}.tif", 16), ("{:03}.tif", 12), ("img_{}.png", 10), ("{}.jpg", 8), ("{}.bmp", 8)],
)
def test_formats_and_bit_depths(name, bits, detect_events, cyclist_frames, tmp_path):
    frames = [frame.astype(np.uint16) << (bits - 8) if bits > 8 else frame for frame in cyclist_frames]
    directory = write_images(tmp_path / "clip", frames, name)
    for hidden_name in (".DS_Store", "._1.png", "Thumbs.db"):
        (directory / hidden_name).write_bytes(b"\0\1")
    assert_single_cyclist_event(detect_events(directory))


def test_multi_page_tiff(detect_events, cyclist_frames, tmp_path):
    cv2.imwritemulti(str(tmp_path / "a.tif"), [frame[..., ::-1] for frame in cyclist_frames])
    assert_single_cyclist_event(detect_events(tmp_path / "a.tif"))


@pytest.mark.parametrize(
    ("pattern", "first_time", "period_s"),
    [
        ("%H%M%S", "10:06:50", 1),
        ("%H-%M-%S", "23:59:50", 1),
        ("gate_%Y%m%d_%H%M%S.%f", "23:59:59", 0.04),
        ("%Y-%m-%d %H.%M.%S", "09:59:40", 2),
    ],
)
def test_clock_names_give_the_order_and_times(pattern, first_time, period_s, model, normal_frames, tmp_path):
    start = datetime.fromisoformat(f"2026-12-31T{first_time}")
    for index, frame in enumerate(normal_frames[:30]):
        write_images(tmp_path / "clip", [frame], f"{start + timedelta(seconds=index * period_s):{pattern}}.png")
    vad.score(model, tmp_path / "clip", tmp_path / "out")
    assert read_times_s(tmp_path / "out") == pytest.approx(period_s * np.arange(30))


@pytest.mark.parametrize("stride", [3, 8])
def test_stride_gives_the_times_and_no_alarm(stride, detect_events, normal_frames, tmp_path):
    for index in range(0, 200, stride):
        write_images(tmp_path / "clip", [normal_frames[index]], first=index + 1)
    assert [event.reason for event in detect_events(tmp_path / "clip")] == (["low_fps"] if stride == 8 else [])
    assert read_times_s(tmp_path / "out") == pytest.approx(np.arange(0, 200, stride) / 25)


def test_motion_interpolation_moves_a_texture():
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (64, 120), np.uint8), None, 1.5)
    image = create_motion_interpolator(texture[:, :100], texture[:, 4:104])(0.25)
    assert np.abs(image.astype(int) - texture[:, 1:101])[:, 8:-8].mean() < 1


def test_short_holes_are_interpolated(model_path, normal_frames, tmp_path):
    directory = write_images(tmp_path / "clip", normal_frames[:60])
    for name in ("1.png", "22.png", "60.png"):
        (directory / name).write_bytes((directory / name).read_bytes()[:500])
    for number in range(40, 46):
        (directory / f"{number}.png").unlink()
    result = invoke_vad("score", model_path, directory, "-o", tmp_path / "out")
    assert result.exit_code == 0
    assert all(expected_text in result.stderr for expected_text in ("1.png", "22.png", "60.png", "frame 39 is missing"))
    assert [int(row["frame"]) for row in read_csv(tmp_path / "out/scores.csv")] == list(range(60))
    assert read_csv(tmp_path / "out/events.csv") == []


@pytest.mark.parametrize(
    ("first", "last", "is_deleted"), [(21, 120, True), (21, 120, False), (21, 200, False), (1, 100, False)]
)
def test_long_hole_is_a_gap(first, last, is_deleted, model_path, normal_frames, tmp_path):
    directory = write_images(tmp_path / "clip", normal_frames)
    for path in (directory / f"{number}.png" for number in range(first, last + 1)):
        path.unlink() if is_deleted else path.write_bytes(b"")
    result = invoke_vad("score", model_path, directory, "-o", tmp_path / "out")
    assert_one_error(result, 1, f"frames {first - 1} to {last - 1}")
    (gap,) = read_csv(tmp_path / "out/events.csv")
    assert (gap["kind"], int(gap["start_frame"]), int(gap["end_frame"])) == ("gap", max(0, first - 2), min(last, 199))
    assert read_times_s(tmp_path / "out") == pytest.approx([n / 25 for n in range(200) if not first <= n + 1 <= last])
