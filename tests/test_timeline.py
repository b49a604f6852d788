"""Good timelines are damaged at random, and must come back as they were."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from vad.video.files.timeline import build_timeline, repair_timestamps
from vad.video.streams.packets import Arrival
from vad.video.streams.source import remove_clock_steps

FRAME_COUNT = 600
periods_s = st.sampled_from([1 / 30, 1 / 25, 0.1, 0.2])
jumps_s = st.sampled_from([-95_443.7, -3600, -30, 30, 3600, 90_000])
# Damaged regions do not overlap.
positions = st.lists(st.integers(1, 10), min_size=1, max_size=4, unique=True).map(lambda slots: 50 * np.array(slots))


@given(periods_s, positions, jumps_s, st.integers(1, 20), st.floats(-1e5, 1e5))
def test_outliers_move_no_frame(period_s, starts, jump_s, length, origin_s):
    expected_s = period_s * np.arange(FRAME_COUNT)
    timestamps_s = origin_s + expected_s
    for start in starts:
        timestamps_s[start : start + length] += jump_s
    np.testing.assert_allclose(repair_timestamps(timestamps_s, period_s), expected_s, atol=1e-6)


@given(periods_s, st.sampled_from([0, -1]), jumps_s)
def test_outlier_at_an_end_moves_no_frame(period_s, index, jump_s):
    expected_s = period_s * np.arange(FRAME_COUNT)
    timestamps_s = expected_s.copy()
    timestamps_s[index] += jump_s
    np.testing.assert_allclose(repair_timestamps(timestamps_s, period_s), expected_s, atol=1e-6)


@given(periods_s, positions, st.booleans())
def test_wraps_and_restarts_move_no_frame(period_s, starts, is_wrap):
    expected_s = period_s * np.arange(FRAME_COUNT)
    timestamps_s = expected_s.copy()
    for start in sorted(starts):
        timestamps_s[start:] -= 95_443.7 if is_wrap else timestamps_s[start]
    np.testing.assert_allclose(repair_timestamps(timestamps_s, period_s), expected_s, atol=1e-6)


@given(periods_s, positions, st.integers(3, 40))
def test_bursts_after_a_stall_move_no_frame(period_s, starts, length):
    expected_s = period_s * np.arange(FRAME_COUNT)
    timestamps_s = expected_s.copy()
    for start in starts:
        timestamps_s[start : start + length] = expected_s[start + length - 1] + 1e-4 * np.arange(1 - length, 1)
    np.testing.assert_allclose(repair_timestamps(timestamps_s, period_s), expected_s, atol=0.1 * period_s)


@given(periods_s, positions, st.integers(1, 5))
def test_absent_timestamps_move_no_frame(period_s, starts, length):
    expected_s = period_s * np.arange(FRAME_COUNT)
    timestamps_s = [
        None if any(0 <= index - starts < length for starts in starts) else time_s
        for index, time_s in enumerate(expected_s)
    ]
    np.testing.assert_allclose(repair_timestamps(timestamps_s, period_s), expected_s, atol=1e-6)


@given(periods_s, positions, st.sampled_from([1, 3, 40, 10_000]))
def test_dropped_frames_and_gaps_are_kept(period_s, starts, dropped_count):
    expected_s = period_s * np.arange(FRAME_COUNT)
    for start in starts:
        expected_s[start:] += dropped_count * period_s
    np.testing.assert_allclose(repair_timestamps(7 + expected_s, period_s), expected_s, atol=1e-6)


@example([-759_704.0, None, 288_873.0, 288_874.0, 288_873.0], 1, None)
@given(st.lists(st.none() | st.floats(-1e6, 1e6), max_size=60), st.sampled_from([1, 8, 1024]), st.none() | st.just(10))
def test_any_timestamps_give_each_item_an_increasing_time(timestamps_s, lookahead, forced_fps):
    timeline = list(build_timeline(enumerate(timestamps_s), 0.1, lookahead, forced_fps))
    assert [index for index, _ in timeline] == list(range(len(timestamps_s)))
    assert (np.diff([time_s for _, time_s in timeline]) > 0).all()


@given(periods_s, st.sampled_from([1, 10, 50]))
def test_forced_rate_spaces_frames_evenly(period_s, fps):
    jitter_s = np.random.default_rng(0).uniform(-0.3, 0.3, FRAME_COUNT) * period_s
    times_s = repair_timestamps(period_s * np.arange(FRAME_COUNT) + jitter_s, period_s, fps)
    np.testing.assert_allclose(times_s, np.arange(FRAME_COUNT) / fps)


@given(periods_s, positions, jumps_s, st.sampled_from([1, FRAME_COUNT]))
def test_live_clock_steps_move_no_frame(period_s, starts, jump_s, length):
    expected_s = period_s * np.arange(FRAME_COUNT)
    timestamps_s = expected_s.copy()
    for start in starts:
        timestamps_s[start : start + length] += jump_s
    arrivals = [Arrival(None, *times_s, True) for times_s in zip(timestamps_s, expected_s, strict=True)]
    timeline = build_timeline(remove_clock_steps(arrivals, period_s), period_s, 8)
    np.testing.assert_allclose([time_s for _, time_s in timeline], expected_s, atol=1e-6)


def test_live_outage_is_kept():
    expected_s = np.arange(100) / 10 + 4 * (np.arange(100) >= 50)
    arrivals = [Arrival(None, time_s, time_s, True) for time_s in expected_s]
    timeline = build_timeline(remove_clock_steps(arrivals, 0.1), 0.1, 8)
    assert [time_s for _, time_s in timeline] == pytest.approx(expected_s)
