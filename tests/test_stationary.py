"""Stationary objects, on a drawn scene. The detector is `differencing`, since the monitor serves them all."""

import threading

import cv2
import numpy as np
import pytest

import vad
from tests.support import record_verdicts, select_settings, write_images, write_video
from vad.engine.live import watch_source
from vad.video.files.timeline import FrameRate
from vad.video.streams.connection import ConnectionSettings
from vad.video.streams.source import Source

FPS = 10
TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).normal(140, 70, (96, 160)), None, 1.5)
BAG_X, QUEUE_X, ROW = 40, 120, 60


def draw_box(image, x, y, width, height, value):
    cv2.rectangle(image, (round(x), y, width, height), value, -1)


def draw_object(image, time_s, x, arrival_s, departure_s):
    """It slides in from the left, stays, and leaves to the right."""
    offset_s = min(time_s - arrival_s, 0) + max(time_s - departure_s, 0)
    draw_box(image, x + 20 * offset_s, ROW, 12, 14, 30)


def render_scene(duration_s, draw=None):
    rng, frames = np.random.default_rng(1), []
    for time_s in np.arange(duration_s * FPS) / FPS:
        image = TEXTURE.copy()
        image = draw(image, time_s) if draw else image
        draw_box(image, (20 * time_s) % 180 - 10, 12, 8, 24, 40)
        draw_box(image, 170 - (17 * time_s) % 190, ROW - 6, 8, 24, 230)  # it passes in front of the objects
        frames.append(
            cv2.cvtColor((image + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)
        )
    return frames


def create_object_drawer(*trajectories):
    def draw(image, time_s):
        for trajectory in trajectories:
            draw_object(image, time_s, *trajectory)
        return image

    return draw


@pytest.fixture(scope="module")
def normal_path(tmp_path_factory):
    return write_video(
        tmp_path_factory.mktemp("normal") / "a.mp4", render_scene(40, create_object_drawer((QUEUE_X, 20, 34))), FPS
    )


@pytest.fixture(scope="module")
def model(normal_path):
    return vad.fit(normal_path, "differencing")


def find_stationary_events(model, path, output_directory):
    results = vad.score(model, path, output_directory, replace=True)
    return [event for events in results.events.values() for event in events if event.reason == "stationary"]


def test_object_gives_one_event_from_arrival_to_departure_in_score_and_watch(model, tmp_path):
    path = write_video(tmp_path / "a.mp4", render_scene(50, create_object_drawer((BAG_X, 5, 38))), FPS)
    (event,) = find_stationary_events(model, path, tmp_path / "out")
    assert event.kind == "anomaly" and (event.start_s, event.end_s) == pytest.approx((5, 38), abs=3)
    assert event.box == pytest.approx((BAG_X, ROW, 12, 14), abs=4)
    source = Source(str(path), FrameRate(FPS), threading.Event(), ConnectionSettings(), False)
    start, end = (message for message in watch_source(model, source) if message["reason"] == "stationary")
    assert 20 <= start["video_time_s"] <= 25 and end["video_time_s"] <= 45
    assert (end["start_frame"], end["end_frame"]) == (event.start_frame, event.end_frame)


def test_object_is_one_event_across_a_gap_and_a_covered_lens(model, tmp_path):
    frames = render_scene(50, create_object_drawer((BAG_X, 5, 99)))
    frames[280:320] = [np.zeros_like(frames[0])] * 40
    times_s = [index / FPS + 4 * (index > 400) for index in range(len(frames))]
    (event,) = find_stationary_events(
        model, write_video(tmp_path / "a.mkv", frames, FPS, times_s=times_s), tmp_path / "out"
    )
    assert event.end_s > 50


def add_shadow(image, time_s):
    image[40:80, : int(np.clip(15 * (time_s - 4), 0, 50))] *= 0.5
    return image


def add_lamp(image, time_s):
    image[50:80, 30:70] *= 1 + 0.6 * (time_s > 5)
    return image


@pytest.mark.parametrize(
    "draw",
    [
        add_shadow,
        add_lamp,
        create_object_drawer((BAG_X, 5, 15)),
        create_object_drawer((QUEUE_X, 8, 32)),
        create_object_drawer((BAG_X, -9, 5)),
    ],
    ids=["shadow", "lamp", "short dwell time", "usual waiting location", "removed object"],
)
def test_normal_change_gives_no_stationary_event(draw, model, tmp_path):
    assert (
        find_stationary_events(model, write_video(tmp_path / "a.mp4", render_scene(36, draw), FPS), tmp_path / "out")
        == []
    )


def test_duration_is_a_setting_and_the_ignore_mask_applies(normal_path, tmp_path):
    path = write_video(tmp_path / "a.mp4", render_scene(24, create_object_drawer((BAG_X, 5, 17))), FPS)
    model = vad.fit(normal_path, "differencing", {"events.min_stationary_s": 6})
    assert len(find_stationary_events(model, path, tmp_path / "out")) == 1
    mask = np.zeros(TEXTURE.shape, np.uint8)
    mask[50:85, 30:65] = 255
    write_images(tmp_path, [mask], "mask.png")
    assert find_stationary_events(model.adjusted(ignore=tmp_path / "mask.png"), path, tmp_path / "out") == []


def test_update_allows_a_dismissed_stay_at_its_location_alone(normal_path, tmp_path):
    model = vad.fit(normal_path, settings=select_settings("pace")).adjusted(1e-3)
    clips = {"short": (BAG_X, 5, 28), "long": (BAG_X, 5, 58), "elsewhere": (80, 5, 28)}
    for name, trajectory in clips.items():
        write_video(
            tmp_path / f"clips/{name}.mp4", render_scene(trajectory[2] + 6, create_object_drawer(trajectory)), FPS
        )
    assert len(find_stationary_events(model, tmp_path / "clips", tmp_path / "out")) == 3
    record_verdicts(tmp_path / "out", short="false_alarm", long="incident")
    update = vad.update(model, reviewed=tmp_path / "out")
    assert not update.persisting and not update.failures
    events = vad.score(update.model, tmp_path / "clips", tmp_path / "out").events
    assert {name for name in clips for event in events[name] if event.reason == "stationary"} == {"long", "elsewhere"}
