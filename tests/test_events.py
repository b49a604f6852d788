import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import create_info
from vad.detectors.maps.records import Record
from vad.events.camera_health import CameraHealth, HealthBaseline
from vad.events.monitor import Monitor
from vad.events.settings import EventSettings
from vad.events.threshold import CalibrationScores, Threshold, compute_ensemble_threshold
from vad.events.tracking import AnomalyTracker
from vad.video.processing.sampling_spec import SamplingSpec


def create_calibration(scores):
    return CalibrationScores(scores, np.arange(len(scores)) % 100 >= 80, scores != 0, 0.2, background_score=3)


def compute_level(scores, alarms_per_hour, **settings):
    settings = EventSettings(alarms_per_hour=alarms_per_hour, **{"min_evidence_s": 0.0} | settings)
    return create_calibration(scores).compute_threshold(settings).level


@given(st.lists(st.floats(3.5, 20), min_size=120, max_size=130), st.floats(0.01, 2))
def test_block_gathers_exactly_the_required_evidence_at_its_alarm_level(values, min_evidence_s):
    scores = np.array(values)
    for index, level in enumerate(create_calibration(scores).compute_alarm_levels(scores, min_evidence_s)):
        evidence_s = sum(0.2 * max(score - level, 0) / (level - 3) for score in values[10 * index : 10 * index + 10])
        assert evidence_s == pytest.approx(min_evidence_s)


def test_stated_rate_bounds_the_true_rate_of_short_video():
    """Each episode of 10 s has one exponential score, so the true rate above a level is known."""
    rng = np.random.default_rng(0)
    videos = [3 + np.repeat(rng.exponential(size=6), 50) for _ in range(200)]
    settings = EventSettings(alarms_per_hour=20, min_evidence_s=0.0)
    thresholds = [create_calibration(scores).compute_threshold(settings) for scores in videos]
    true_rate = np.mean([360 * np.exp(3 - threshold.level) for threshold in thresholds])
    assert true_rate < np.mean([threshold.alarms_per_hour for threshold in thresholds]) < 10 * true_rate


@pytest.mark.parametrize("episode_s", [0, 10])
def test_member_with_a_low_weight_adds_little_to_the_stated_rate(episode_s):
    member = create_calibration(3 + np.random.default_rng(0).exponential(size=600))
    equal, unequal = (
        compute_ensemble_threshold([member.rescale(1), member.rescale(weight)], EventSettings(episode_s=episode_s))
        for weight in (1, 0.2)
    )
    assert unequal.level == equal.level
    assert unequal.alarms_per_hour == pytest.approx(equal.alarms_per_hour / 2 + 0.5)


def test_threshold_gives_the_requested_rate_on_new_scores():
    rng = np.random.default_rng(0)
    rates = [18_000 * np.exp(-compute_level(rng.exponential(size=18_000), 6)) for _ in range(20)]
    assert 4 < np.median(rates) < 8


def test_short_video_gives_the_lowest_supported_rate():
    threshold = create_calibration(np.random.default_rng(0).exponential(size=600)).compute_threshold(EventSettings())
    assert threshold.requested_per_hour == 1 < threshold.alarms_per_hour
    assert "lowest rate" in threshold.describe()


@pytest.mark.parametrize("start", [500, 570])
def test_threshold_is_robust_to_an_incident(start):
    scores = np.random.default_rng(0).exponential(size=1500)
    expected = compute_level(scores.copy(), 1)
    scores[start : start + 50] += 100
    assert compute_level(scores, 1) == pytest.approx(expected, rel=0.15)


def test_static_frames_do_not_lower_the_threshold():
    pedestrian_scores = 5 + np.random.default_rng(0).exponential(0.2, size=200)
    assert compute_level(np.concatenate([np.zeros(40_000), pedestrian_scores]), 1) > pedestrian_scores.max()


def test_training_bias_does_not_lower_the_threshold():
    scores = np.random.default_rng(0).exponential(size=5000)
    biased_scores = scores - 3 * ~create_calibration(scores).is_held_out
    assert compute_level(biased_scores, 20) == pytest.approx(compute_level(scores, 20), rel=0.1)


@given(st.lists(st.floats(-100, 100, width=16), min_size=1, max_size=200))
def test_lower_rate_never_lowers_the_threshold(values):
    levels = [compute_level(np.array(values, np.float16), rate) for rate in (1e4, 1000, 1)]
    assert np.isfinite(levels).all() and levels == sorted(levels)


def create_monitor(noise_fraction=0.0):
    spec, event_ids = SamplingSpec(160, 80, 0.1, 16, 0.04), itertools.count(1)
    return Monitor(
        AnomalyTracker(Threshold(1.0, 0.7, 1, 1), EventSettings(), spec, ["speed", "location"], 0.1, event_ids),
        None,
        CameraHealth(HealthBaseline(noise_fraction=noise_fraction), spec, False, 0.1, event_ids),
        0.1,
        event_ids,
    )


def monitor_maps(maps, mismatched_indices=(), gap_index=None, thumbnails=None):
    """The left half of each map has the dominant cue `speed`, and the right half `location`."""
    monitor = create_monitor()
    thumbnails = np.zeros((len(maps), 48, 64), np.uint8) if thumbnails is None else thumbnails
    dominant_cues = np.tile(np.arange(40) >= 20, (20, 1)).astype(np.uint8)
    updates = []
    for index, anomaly_map in enumerate(maps):
        step_index = index + 50 * (gap_index is not None and index >= gap_index)
        info = create_info(
            step_index,
            frames=[(index, step_index / 10)],
            matches_background=index not in mismatched_indices,
        )
        updates += monitor.update(Record(info, thumbnails[index], anomaly_map, dominant_cues, np.empty(0)))
    updates += monitor.close()
    start_ids, end_ids = (
        sorted(update.event_id for update in updates if update.phase == phase) for phase in ("start", "end")
    )
    assert start_ids == end_ids == list(range(1, len(end_ids) + 1))
    return [update.event for update in updates if update.phase == "end"]


def list_intervals(events):
    return [(event.kind, event.start_frame, event.end_frame) for event in events]


def test_tracker_merges_short_gaps_and_drops_short_events():
    maps = np.zeros((80, 20, 40))
    maps[10:40, 5:8, 5:7] = np.tile([1.2, 0.8, 0, 0, 1.1], 6)[:, None, None]
    maps[25, 5:8, 5:7] = 3
    maps[70:72, 5, 5] = 9
    (event,) = monitor_maps(maps)
    assert (event.start_frame, event.end_frame, event.peak_frame, event.peak_score) == (10, 39, 25, 3)
    assert event.box == (50, 50, 20, 30)


def test_separate_regions_are_separate_events_with_their_own_reasons():
    maps = np.zeros((40, 20, 40))
    for index in range(5, 30):
        maps[index, 2:4, index // 2] = maps[index, 15:18, 35] = 2
    events = monitor_maps(maps)
    assert list_intervals(events) == [("anomaly", 5, 29)] * 2
    assert {event.box[0] > 200: event.reason for event in events} == {False: "speed", True: "location"}


def test_scene_change_is_one_event_and_suppresses_anomalies():
    maps = np.zeros((90, 20, 40))
    maps[20:60] = maps[75:85, 5, 5] = 5
    events = monitor_maps(maps, mismatched_indices=set(range(20, 60)) - {30, 31, 45})
    assert list_intervals(events) == [("scene_changed", 20, 59), ("anomaly", 75, 84)]


def test_missing_video_is_a_gap():
    (gap,) = monitor_maps(np.zeros((40, 20, 40)), gap_index=20)
    assert (gap.kind, gap.reason, gap.start_s, gap.end_s) == ("gap", "missing", 1.9, 7.0)


@pytest.mark.parametrize(
    ("score", "step_count", "event_count"), [(1.1, 20, 0), (1.1, 30, 1), (1.5, 8, 1), (0.9, 90, 0)]
)
def test_weak_evidence_alarms_only_once_it_has_accumulated(score, step_count, event_count):
    maps = np.zeros((100, 20, 40))
    maps[5 : 5 + step_count, 5, 5] = score
    assert list_intervals(monitor_maps(maps)) == [("anomaly", 5, 4 + step_count)] * event_count


def test_fragments_are_one_event_and_crossing_objects_stay_two():
    maps = np.zeros((40, 20, 40))
    for index in range(30):
        maps[index, 5:8, index : index + 10 : 2] = 2 + np.roll(np.arange(5), index)
    assert list_intervals(monitor_maps(maps)) == [("anomaly", 0, 29)]
    maps[:] = 0
    for index in range(36):
        maps[index, 5:8, index] = maps[index, 5:8, 36 - index] = 2
    assert list_intervals(monitor_maps(maps)) == [("anomaly", 0, 35)] * 2


@pytest.mark.parametrize(("leaving_index", "event_count"), [(200, 1), (40, 2)])
def test_incident_continues_after_a_rest_only_while_its_object_stays(leaving_index, event_count):
    maps, thumbnails = np.zeros((200, 20, 40)), np.full((200, 48, 64), 100, np.uint8)
    maps[10:30, 5:10, 5:10] = maps[150:170, 5:10, 5:10] = 2
    thumbnails[10:leaving_index, 12:24, 8:16] = 30
    assert len(monitor_maps(maps, thumbnails=thumbnails)) == event_count


@given(
    st.lists(st.tuples(st.sampled_from(["sound", "mismatch", "corrupt", "slow", "still", "gap"]), st.integers(1, 50)))
)
def test_every_event_starts_once_and_ends_once_and_no_anomaly_lies_in_a_fault(phases):
    values = {
        "mismatch": {"matches_background": False},
        "corrupt": {"is_corrupt": True},
        "slow": {"frame_interval_s": 0.5},
        "still": {"noise_fraction": 0.0},
    }
    monitor, updates, step_index = create_monitor(noise_fraction=0.5), [], 0
    arrays = np.zeros((48, 64), np.uint8), np.full((4, 4), 2.0), np.zeros((4, 4), np.uint8), np.empty(0)
    for phase, length in phases:
        for _ in range(length):
            step_index += 20 if phase == "gap" else 1
            updates += monitor.update(Record(create_info(step_index, **values.get(phase, {})), *arrays))
    updates += monitor.close()
    for event_id in {update.event_id for update in updates}:
        assert [update.phase for update in updates if update.event_id == event_id] == ["start", "end"]
    events = sorted((update.event for update in updates if update.phase == "end"), key=lambda event: event.start_s)
    assert all(
        first.end_s <= second.start_s
        for first, second in itertools.pairwise(events)
        if first.end_s > first.start_s and second.end_s > second.start_s
    )


def test_two_groups_of_normal_scores_do_not_make_the_threshold_unreachable():
    scores = 3 + np.repeat(np.tile([0.7, 0.7, 2.0], 12), 10)
    assert 3 + 2 < compute_level(scores, 1) <= 3 + 2 * 1.35 + 1e-9
