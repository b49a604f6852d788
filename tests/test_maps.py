"""The detector contract, and the stateless half of scoring."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vad
from tests.support import create_info, write_images, write_video
from vad.detectors.common.settings import Cue, SmoothingSettings
from vad.detectors.maps.local_normalization import LocalScoreNormalizer
from vad.detectors.maps.postprocessing import Postprocessor
from vad.detectors.maps.records import CueRecord
from vad.detectors.maps.sliding_window import Window, map_sliding_window
from vad.video.files.frames import Frame, create_av_frame
from vad.video.processing.cuts import NOISE_THRESHOLD, measure_change
from vad.video.processing.image_ops import translate_image
from vad.video.processing.resampling import find_unused_frames, resample_frames
from vad.video.processing.sampling_spec import SamplingSpec


@given(st.integers(1, 30), st.integers(0, 3), st.integers(0, 3), st.integers(1, 9), st.data())
def test_streamed_windows_equal_whole_clip_windows(count, steps_before, steps_after, batch_size, data):
    left_padding, right_padding = data.draw(st.integers(0, steps_before)), data.draw(st.integers(0, steps_after))
    length = steps_before + steps_after + 1

    def convolve_values(values):
        return np.convolve(values, 3.0 ** np.arange(length), "valid")

    values = np.arange(count) ** 2.0
    outputs = convolve_values(np.pad(values, (left_padding, max(right_padding, length - count - left_padding)), "edge"))
    expected = outputs[np.clip(np.arange(count) - (steps_before - left_padding), 0, len(outputs) - 1)]
    window = Window(steps_before, steps_after, left_padding, right_padding)
    assert list(map_sliding_window(enumerate(values), convolve_values, window, batch_size)) == list(enumerate(expected))


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(0, 3), st.integers(0, 3), st.integers(1, 9))
def test_repeated_windows_give_the_same_outputs_without_being_computed(run_lengths, before, after, batch_size):
    window, computed_counts = Window(before, after, before, after), []

    def convolve_values(values):
        computed_counts.append(len(values) - before - after)
        return np.convolve(values[:, 0], 7.0 ** np.arange(before + after + 1), "valid")

    arrays = [array for value, length in enumerate(run_lengths) for array in [np.array([value])] * length]
    actual = list(map_sliding_window(enumerate(arrays), convolve_values, window, batch_size))
    assert sum(computed_counts) <= len(run_lengths) * (before + after + 1)
    assert actual == list(map_sliding_window(enumerate(map(np.copy, arrays)), convolve_values, window, batch_size))


@given(st.lists(st.sampled_from([0.004, 0.02, 0.04, 0.05, 1.2]), max_size=60), st.sampled_from([0.04, 0.07, 0.2, 1]))
def test_unused_frames_are_never_converted(intervals_s, period_s):
    av_frame, times_s, used_indices = create_av_frame(np.zeros((2, 2), np.uint8)), np.cumsum([0, *intervals_s]), []

    def convert_frame(frame):
        used_indices.append(frame.index)
        return np.zeros((1, 1))

    list(resample_frames((Frame(*item, av_frame) for item in enumerate(times_s)), period_s, convert_frame))
    assert not find_unused_frames(times_s, period_s)[used_indices].any()


@given(st.lists(st.sampled_from([0.01, 0.04, 0.1, 0.3, 2.5]), max_size=40), st.sampled_from([0.04, 0.07, 0.2]))
def test_every_frame_belongs_to_exactly_one_timestep(intervals_s, period_s):
    av_frame = create_av_frame(np.zeros((2, 2), np.uint8))
    frames = [Frame(index, time_s, av_frame) for index, time_s in enumerate(np.cumsum([0, *intervals_s]))]
    timesteps = list(resample_frames(frames, period_s, lambda frame: np.full((1, 1), frame.time_s)))
    assert [index for timestep in timesteps for index, _ in timestep.frames] == list(range(len(frames)))
    assert sum(timestep.follows_gap for timestep in timesteps) == intervals_s.count(2.5)
    for timestep in timesteps:
        assert timestep.image.item() == pytest.approx(timestep.step_index * period_s, abs=period_s)
        assert all(
            -0.05 * period_s < timestep.step_index * period_s - time_s < period_s for _, time_s in timestep.frames
        )


@given(st.integers(-160, 160), st.integers(-160, 160))
def test_translation_equals_a_bicubic_warp(x_units, y_units):
    image, x, y = np.random.default_rng(0).integers(0, 255, (20, 30), np.uint8), x_units / 32, y_units / 32
    matrix = np.array([[1, 0, -x], [0, 1, -y]])
    expected = cv2.warpAffine(image, matrix, (30, 20), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(translate_image(image, x, y).astype(int), expected, atol=1)


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
def test_change_is_the_summed_excess_over_noise(shape):
    first, second = np.random.default_rng(0).integers(0, 40, (2, *shape), np.uint8)
    assert measure_change(first, second) == (abs(first.astype(int) - second) - NOISE_THRESHOLD).clip(0).sum()


def test_local_gain_follows_score_height_and_not_frequency():
    normalizer = LocalScoreNormalizer()
    for index in range(100):
        anomaly_map = np.zeros((20, 40))
        anomaly_map[1:, :10], anomaly_map[1:, 10:20], anomaly_map[1:, 20:30] = 4, 4 * (index == 0), 2
        normalizer.add(anomaly_map)
    np.testing.assert_allclose(normalizer.compute_gain(0.5, 1)[10, [5, 15, 25, 35]], [1, 1, 4 / 3, 2], rtol=1e-3)


def test_dominant_cue_is_the_largest_weighted_contribution():
    cue_maps = np.zeros((3, 20, 40), np.float32)
    cue_maps[0], cue_maps[1, :, :20], cue_maps[2, :, 20:30] = 1, 3, 0.75
    postprocessor = Postprocessor(
        SamplingSpec(160, 80, 0.1, 16, 0.04), SmoothingSettings(), [Cue("a"), Cue("b", 0.5), Cue("c", 2)]
    )
    (record,) = postprocessor.apply([CueRecord(create_info(0), np.empty(0), cue_maps)], batch_size=1)
    assert record.dominant_cues[10, [5, 25, 35]].tolist() == [1, 2, 0]
    assert record.anomaly_map[10, [5, 25, 35]].tolist() == [2.5, 2.5, 1]
    assert record.cue_scores.tolist() == [1, 1.5, 1.5]


def compute_frame_scores(model, frames, directory):
    return vad.score(model, write_images(directory / "clip", frames), directory / "out").clips["clip"].scores


@pytest.mark.parametrize("cut_index", [13, 60])
def test_scores_are_causal_within_the_declared_delay(fast_model, normal_frames, cyclist_frames, cut_index, tmp_path):
    assert fast_model.delay_s <= 1 + 1e-9
    first = compute_frame_scores(fast_model, normal_frames[:90], tmp_path / "a")
    second = compute_frame_scores(
        fast_model, normal_frames[:cut_index] + cyclist_frames[cut_index + 20 : 110], tmp_path / "b"
    )
    unaffected_count = cut_index - round(25 * fast_model.delay_s) + 1
    np.testing.assert_allclose(first[:unaffected_count], second[:unaffected_count], rtol=2e-3)
    assert not np.allclose(first[cut_index:], second[cut_index:], rtol=2e-3)


def test_single_frame_and_black_clips_get_finite_scores(fast_model, normal_frames, tmp_path):
    write_images(tmp_path / "in/one", normal_frames[:1])
    write_video(tmp_path / "in/black.mp4", [0 * normal_frames[0]] * 30)
    results = vad.score(fast_model, tmp_path / "in", tmp_path / "out")
    assert {name: len(clip.scores) for name, clip in results.clips.items()} == {"one": 1, "black": 30}
    assert all(np.isfinite(clip.scores).all() for clip in results.clips.values())


def test_empty_scene_scores_low(fast_model, normal_frames, tmp_path):
    empty_scores = compute_frame_scores(
        fast_model, [np.median(normal_frames, axis=0).astype(np.uint8)] * 30, tmp_path / "a"
    )
    assert empty_scores.max() < np.median(compute_frame_scores(fast_model, normal_frames[:60], tmp_path / "b"))


def test_frame_score_is_the_maximum_of_its_map(fast_model, scene, tmp_path):
    clip = vad.score(fast_model, scene / "test/cart.mp4", tmp_path).clips["cart"]
    assert [anomaly_map.max() for anomaly_map in clip.maps()] == list(clip.scores)
