"""The work that scoring saves on idle images and unused frames changes no event, and hides no damage."""

import av
import numpy as np
import pytest

import vad
from tests.support import write_video
from vad.detectors.maps.idle_images import StreamStabilizer
from vad.detectors.pace.inference import PaceDetector
from vad.engine.scoring import shards
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.frames import Frame, FrameDemand, FrameScaler
from vad.video.processing.resampling import Timestep, resample_frames
from vad.video.processing.sampling_spec import SamplingSpec

SPEC = SamplingSpec(96, 64, 0.2, 20, 0.1)


def read_timesteps(path, demand):
    reader = ClipReader(Clip(path.name, path), demand=demand)
    frames = list(reader)
    return frames, list(resample_frames(frames, SPEC.period_s, FrameScaler(96, 64).convert)), reader.diagnostics


def test_idle_video_gives_the_same_events_and_can_be_split(model, normal_frames, cyclist_frames, tmp_path, monkeypatch):
    generator, background = np.random.default_rng(0), np.median(normal_frames[::10], axis=0)
    idle_frames = [generator.normal(background, 1.5).clip(0, 255).astype(np.uint8) for _ in range(150)]
    path = write_video(tmp_path / "a.mp4", idle_frames + cyclist_frames + idle_frames, options={"g": "40", "crf": "14"})
    skipped = vad.score(model, path, tmp_path / "skipped")
    monkeypatch.setattr(shards, "SHARD_STEPS", 20)
    np.testing.assert_allclose(vad.score(model, path, tmp_path / "split").clips["a"].scores, skipped.clips["a"].scores)
    monkeypatch.setattr(PaceDetector, "ignores_noise", False)
    complete = vad.score(model, path, tmp_path / "complete")
    assert skipped.events == complete.events and len(complete.events["a"]) == 1
    distinct_counts = [len(set(results.clips["a"].get_column("sharpness")[:70])) for results in (skipped, complete)]
    assert distinct_counts[0] < distinct_counts[1] / 4


@pytest.mark.parametrize(("brightness", "contrast"), [(1, 16), (0.25, 4)])
def test_small_faint_object_is_not_idle(model, brightness, contrast):
    stabilizer = StreamStabilizer(model.state.stabilizer, skips_idle_images=True)
    image = (model.state.backgrounds[0] * brightness).astype(np.uint8)
    changed_image = image.copy()
    changed_image[30:38, 50:58] += contrast
    first, same, changed = (
        stabilizer.stabilize(Timestep(index, [], (1, 1), item))
        for index, item in enumerate([image, image.copy(), changed_image], 1)
    )
    assert same is first and changed is not first


@pytest.mark.parametrize("fps", [25, 12.5, 29.97])
def test_skipping_unused_frames_changes_no_timestep(normal_frames, tmp_path, fps):
    path = write_video(tmp_path / "a.mp4", normal_frames[:80], fps, options={"crf": "30"})
    frames, actual, _ = read_timesteps(path, FrameDemand(SPEC.period_s, SPEC))
    _, expected, _ = read_timesteps(path, None)
    assert len({id(frame.av_frame) for frame in frames}) < 75
    assert [timestep.frames for timestep in actual] == [timestep.frames for timestep in expected]
    np.testing.assert_array_equal(*([timestep.image for timestep in steps] for steps in (actual, expected)))


def test_lost_sector_is_reported_although_frames_are_skipped(normal_frames, tmp_path):
    content = write_video(tmp_path / "a.mp4", normal_frames[:80], options={"crf": "30"}).read_bytes()
    reported_count = 0
    for offset in range(len(content) // 3, content.index(b"moov") - 512, 512):
        (path := tmp_path / "damaged.mp4").write_bytes(content[:offset] + bytes(512) + content[offset + 512 :])
        expected, actual = (read_timesteps(path, demand)[2] for demand in (None, FrameDemand(SPEC.period_s, SPEC)))
        assert actual.incomplete == expected.incomplete
        reported_count += bool(actual.incomplete)
    assert reported_count >= 5


def test_decoding_on_several_threads_gives_the_same_frames_and_reports_damage(normal_frames, tmp_path):
    frames = [np.tile(image, (6, 7, 1))[:720, :1280] for image in normal_frames[:12]]
    path = write_video(tmp_path / "a.mp4", frames, options={"preset": "ultrafast"})
    demand = FrameDemand(SPEC.period_s, SPEC, has_idle_cores=True)
    (frames, actual, diagnostics), (_, expected, _) = (read_timesteps(path, item) for item in (demand, None))
    assert frames[0].size == (1280, 720) and len(frames) == 12 and not diagnostics.incomplete
    np.testing.assert_array_equal(*([timestep.image for timestep in steps] for steps in (actual, expected)))
    content = path.read_bytes()
    offset = len(content) * 9 // 10
    path.write_bytes(content[:offset] + bytes(2000) + content[offset + 2000 :])
    assert read_timesteps(path, demand)[2].incomplete


@pytest.mark.parametrize("size", [(322, 242), (200, 150), (64, 48)])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "nv12", "yuv444p"])
def test_scaled_luma_equals_ffmpegs_gray(normal_frames, pixel_format, size):
    av_frame = av.VideoFrame.from_ndarray(normal_frames[0], "rgb24").reformat(322, 242, pixel_format)
    expected = av_frame.reformat(*size, "gray", interpolation="AREA").to_ndarray()
    errors = FrameScaler(*size).convert(Frame(0, 0, av_frame)).astype(int) - expected
    assert np.abs(errors).mean() < 0.8 and abs(errors.mean()) < 0.3


def test_damage_inside_a_slice_is_reported_on_several_cores(normal_frames, tmp_path):
    path = write_video(tmp_path / "a.mp4", normal_frames[:10], options={"x264-params": "slices=4", "crf": "10"})
    with av.open(path) as container:
        packet = next(container.demux())
    content, generator, reported_count = path.read_bytes(), np.random.default_rng(0), 0
    for offset in packet.pos + np.linspace(0.3, 0.95, 20) * packet.size:
        path.write_bytes(content[: int(offset)] + generator.bytes(4) + content[int(offset) + 4 :])
        reported_count += bool(read_timesteps(path, None)[2].incomplete)
    assert reported_count >= 15, reported_count
