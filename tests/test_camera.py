"""Camera effects must raise no alarm, and anomalies in the scene must."""

import cv2
import numpy as np
import pytest

import vad
from tests.support import assert_single_cyclist_event, select_settings, write_images, write_video
from vad.datasets import synthetic
from vad.video.extraction.extraction import extract_frames
from vad.video.extraction.settings import ExtractSettings
from vad.video.files.discovery import find_clips
from vad.video.processing.frame_store import FrameStore


def scale_brightness(frame, gain):
    return cv2.convertScaleAbs(frame, alpha=gain)


def translate_frame(frame, x, y):
    return cv2.warpAffine(
        frame,
        np.float32([[1, 0, x], [0, 1, y]]),
        frame.shape[1::-1],
        flags=cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_REFLECT,
    )


def draw_clock(frame, index):
    return cv2.putText(
        frame.copy(),
        f"12:{59 + (index + 1400) // 1500}:{(56 + index // 25) % 60:02}",
        (3, 11),
        cv2.FONT_HERSHEY_PLAIN,
        0.7,
        (255,) * 3,
    )


def add_shadow(frame, index):
    gain = 1 - 0.4 * np.exp(-(((np.arange(frame.shape[1]) - 2 * index % 300) / 30) ** 2))
    return (frame * gain[:, None]).astype(np.uint8)


def add_rain(frame, index):
    streaks = np.zeros_like(frame)
    for x, y in np.random.default_rng(index).integers(0, 192, (40, 2)).tolist():
        cv2.line(streaks, (x, y), (x - 2, y + 9), (45,) * 3)
    return cv2.add(frame, streaks)


DISTURBANCES = {
    "shadow": lambda frames: [add_shadow(frame, index) for index, frame in enumerate(frames)],
    "rain": lambda frames: [add_rain(frame, index) for index, frame in enumerate(frames)],
    "dusk": lambda frames: [scale_brightness(frame, 1 - index / 260) for index, frame in enumerate(frames)],
    "knock": lambda frames: frames[:30] + [translate_frame(frame, 7, -4) for frame in frames[30:]],
    "drift": lambda frames: [translate_frame(frame, index / 25, 0) for index, frame in enumerate(frames)],
    "nothing": lambda frames: frames,
    "slow light": lambda frames: [scale_brightness(frame, 1 - index / 450) for index, frame in enumerate(frames)],
    "exposure jump": lambda frames: frames[:90] + [scale_brightness(frame, 1.3) for frame in frames[90:]],
    "shake": lambda frames: [
        translate_frame(frame, *np.random.default_rng(index).uniform(-1, 1, 2)) for index, frame in enumerate(frames)
    ],
    "repeated frame": lambda frames: frames[:90] + frames[89:],
    "dropped frame": lambda frames: frames[:90] + frames[91:],
    "jump cut": lambda frames: frames[:170] + frames[:40],
    "clock": lambda frames: [draw_clock(frame, index) for index, frame in enumerate(frames)],
}


@pytest.mark.parametrize("name", DISTURBANCES)
def test_camera_effects_raise_no_alarm_and_hide_no_anomaly(name, detect_events, normal_frames, cyclist_frames):
    assert detect_events(DISTURBANCES[name](normal_frames)) == []
    assert_single_cyclist_event(detect_events(DISTURBANCES[name](cyclist_frames)))


def test_compression_noise_raises_no_alarm(detect_events, normal_frames):
    assert detect_events(normal_frames, options={"crf": "30", "g": "25"}) == []


@pytest.mark.parametrize("kind", synthetic.ANOMALIES)
def test_each_synthetic_anomaly_is_detected(kind, detect_events, scene):
    events = detect_events(scene / f"test/{kind}.mp4")
    covered = {frame for event in events for frame in range(event.start_frame, event.end_frame + 1)}
    assert len(covered & set(synthetic.ANOMALY_FRAMES)) > 80
    assert len(covered - set(synthetic.ANOMALY_FRAMES)) < 20
    reasons = {"lawn": "location", "wrong_way": "direction", "cart": "appearance", "cyclist": "speed"}
    assert all(event.reason == reasons.get(kind, event.reason or None) for event in events)


def cover_left_half(frame):
    return np.hstack([np.full_like(frame[:, :96], 150), frame[:, 96:]])


FAULTS = {
    "covered": lambda frames: [np.full_like(frame, 90) for frame in frames],
    "occluded": lambda frames: list(map(cover_left_half, frames)),
    "defocused": lambda frames: [cv2.GaussianBlur(frame, (0, 0), 5) for frame in frames],
    "moved": lambda frames: [translate_frame(frame, 40, 9) for frame in frames],
    "illumination": lambda frames: [scale_brightness(frame, 0.1) for frame in frames],
    "frozen": lambda frames: frames[:1] * len(frames),
    "frozen under a clock": lambda frames: [draw_clock(frames[0], index) for index in range(len(frames))],
    "low_fps": lambda frames: [frames[index - index % 10] for index in range(len(frames))],
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_one_event_and_monitoring_resumes(name, detect_events, normal_frames, cyclist_frames):
    fault, anomaly = detect_events(normal_frames[:50] + FAULTS[name](normal_frames[50:]) + cyclist_frames)
    assert (fault.kind, fault.reason) == ("gap" if name == "low_fps" else "scene_changed", name.split()[0])
    assert (fault.start_frame, fault.end_frame) == pytest.approx((50, 199), abs=11)
    assert (anomaly.kind, anomaly.start_frame) == ("anomaly", pytest.approx(258, abs=8))


@pytest.mark.parametrize("frame_stride", [10, 40])
def test_slow_video_is_one_gap(frame_stride, detect_events, cyclist_frames):
    (gap,) = detect_events(cyclist_frames[::frame_stride], fps=25 / frame_stride)
    assert (gap.kind, gap.reason) == ("gap", "low_fps") and gap.end_s - gap.start_s > 6


def test_scene_that_empties_without_noise_is_not_frozen(detect_events, normal_frames):
    background = np.median(normal_frames, axis=0).astype(np.uint8)
    frames = [background.copy() for _ in range(400)]
    for index, frame in enumerate(frames[:150]):
        cv2.rectangle(frame, (100 + index * 2 // 3, 62), (106 + index * 2 // 3, 88), (60, 60, 80), -1)
    assert [event for event in detect_events(frames) if event.kind != "anomaly"] == []


@pytest.mark.parametrize("has_ripples", [False, True])
def test_anything_that_moves_in_an_empty_scene_is_one_event(has_ripples, normal_frames, tmp_path):
    rng, background = np.random.default_rng(0), np.median(normal_frames, axis=0)

    def render_frame(walker_x=None):
        frame = background + rng.normal(0, 2, background.shape)
        frame[100:] += has_ripples * cv2.resize(rng.normal(0, 25, (14, 48)), (192, 28))[..., None]
        frame = frame.clip(0, 255).astype(np.uint8)
        return frame if walker_x is None else cv2.ellipse(frame, (walker_x, 70), (5, 14), 0, 0, 360, (50, 50, 70), -1)

    normal_path = write_video(tmp_path / "normal.mp4", [render_frame() for _ in range(300)])
    model = vad.fit(normal_path, settings={"train_pace.steps": 330})
    frames = [render_frame(index - 100 if index > 90 else None) for index in range(250)]
    (event,) = vad.score(model, write_video(tmp_path / "test.mp4", frames), tmp_path / "out").events["test"]
    assert (event.reason, event.end_frame) == ("location", 249) and 90 <= event.start_frame < 115


def test_background_mismatch_is_reported(detect_events, normal_frames, caplog):
    (event,) = detect_events([np.rot90(frame, 2) for frame in normal_frames])
    assert (event.kind, event.start_frame, event.end_frame) == ("scene_changed", 0, 199)
    assert "another camera" in caplog.text


def test_a_model_fitted_on_day_and_night_works_in_both(scene, cyclist_frames, tmp_path):
    def darken_frames(frames):
        return [scale_brightness(frame, 0.3) for frame in frames]

    dark = [
        write_video(
            tmp_path / f"night{clip_index}.mp4",
            darken_frames(image for image, _ in synthetic.render_clip(0, clip_index, 300)),
        )
        for clip_index in (70, 71)
    ]
    model = vad.fit(
        [*dark, scene / "normal/walk_1.mp4", scene / "normal/walk_2.mp4"], settings={"train_pace.steps": 330}
    )
    clips = [
        write_video(tmp_path / "day.mp4", cyclist_frames),
        write_video(tmp_path / "dark.mp4", darken_frames(cyclist_frames)),
    ]
    for events in vad.score(model, clips, tmp_path / "out").events.values():
        assert_single_cyclist_event(events)


@pytest.mark.parametrize(("scale", "duplication_factor"), [(4, 1), (1, 2)])
def test_sampling_spec_is_invariant_to_scale_and_frame_duplication(scale, duplication_factor, normal_frames, tmp_path):
    def derive_spec(frames, fps, name):
        clips = find_clips([write_video(tmp_path / f"{name}.mp4", frames, fps)])
        extract_frames(clips, tmp_path / name, ExtractSettings())
        return FrameStore(tmp_path / name).derive_sampling_spec(object_px=12, motion=0.04)

    plain = derive_spec(normal_frames, 25, "plain")
    other = derive_spec(
        [cv2.resize(frame, None, fx=scale, fy=scale) for frame in normal_frames for _ in range(duplication_factor)],
        25 * duplication_factor,
        "other",
    )
    assert other.width == pytest.approx(plain.width, rel=0.15)
    assert other.period_s == pytest.approx(plain.period_s)


def test_settings_override_the_sampling_spec(scene):
    spec = vad.fit(
        scene / "normal/walk_1.mp4",
        "vae",
        select_settings("vae") | {"extract.width": 120, "extract.frame_step": 3, "extract.color": True},
    ).state.sampling_spec
    assert (spec.width, spec.height, spec.period_s, spec.color) == (120, 80, pytest.approx(0.12), True)


def test_a_mostly_empty_scene_can_be_learned(normal_frames, scene, tmp_path):
    empty = write_video(tmp_path / "a_empty.mp4", [np.median(normal_frames, axis=0).astype(np.uint8)] * 3000)
    model = vad.fit(
        [empty, scene / "normal/walk_1.mp4", scene / "normal/walk_2.mp4"],
        settings={"train_pace.steps": 270, "train_pace.pool_frames": 900},
    )
    events = vad.score(model, [scene / "test/cyclist.mp4", scene / "test/quiet.mp4"], tmp_path / "out").events
    assert_single_cyclist_event(events["cyclist"])
    assert events["quiet"] == []


def test_assumed_frame_rate_is_not_converted(normal_frames, tmp_path, caplog):
    model = vad.fit(write_images(tmp_path / "normal", normal_frames), settings=select_settings("pace"))
    lossless = write_video(tmp_path / "video.mkv", normal_frames[:60], 25, "libx264rgb", "rgb24", options={"crf": "0"})
    clips = vad.score(model, [lossless, write_images(tmp_path / "frames", normal_frames[:60])], tmp_path / "out").clips
    np.testing.assert_allclose(clips["video"].scores, clips["frames"].scores, rtol=0.02)
    assert (clips["video"].times_s[10], clips["frames"].times_s[10]) == pytest.approx((0.4, 1.0))
    assert "--fps" in caplog.text


def test_ignore_mask_suppresses_only_its_region(model, scene, tmp_path):
    mask = np.zeros((256, 384), np.uint8)
    mask[180:] = 255
    write_images(tmp_path, [mask], "mask.png")
    clips = [scene / "test/lawn.mp4", scene / "test/cyclist.mp4"]
    events = vad.score(model.adjusted(ignore=tmp_path / "mask.png"), clips, tmp_path / "out").events
    assert (len(events["lawn"]), len(events["cyclist"])) == (0, 1)
