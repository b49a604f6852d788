"""Consecutive segments of one camera are monitored as one stream."""

import pytest

import vad
from tests.support import read_csv, write_video

NAME_FORMATTERS = {
    "clock": lambda index: f"gate_2026-12-30_14-00-{2 * index:02}.mp4",
    "next day": lambda index: (
        f"2026-12-{30 + (index > 1)}/{['23-59-56', '23-59-58', '00-00-00', '00-00-02'][index]}.mp4"
    ),
    "hour directory": lambda index: f"2026-12-30/14/gate/05.{2 * index:02}.mp4",
    "checksum": lambda index: (
        f"Rec_20261230_1400{2 * index:02}_1400{2 * index + 2:02}_6D2{index}8_{'ABCD'[index]}7C1F.mp4"
    ),
    "end time": lambda index: f"2026-12-30/14.00.{2 * index:02}-14.00.{2 * index + 2:02}[R][0@0][0].mp4",
    "unix time": lambda index: f"{1_798_639_200 + 2 * index}.ts",
    "counter": lambda index: f"part{8 + index}.mp4",
}


def write_segments(directory, frames, format_name):
    return [write_video(directory / format_name(index), frames[50 * index :][:50]) for index in range(4)]


def list_events(results):
    return [event for events in results.events.values() for event in events]


@pytest.mark.parametrize("naming", NAME_FORMATTERS)
def test_incident_across_segments_is_one_event(naming, model, cyclist_frames, tmp_path):
    paths = write_segments(tmp_path / "in", cyclist_frames, NAME_FORMATTERS[naming])
    (event,) = list_events(vad.score(model, tmp_path / "in", tmp_path / "out"))
    assert (event.start_s, event.end_s) == pytest.approx((0.3, 4.0), abs=0.35)
    assert [row["clip"] for row in read_csv(tmp_path / "out/events.csv")] == [paths[1].stem]
    rows = read_csv(tmp_path / "out/scores.csv")
    assert [(row["clip"], int(row["frame"])) for row in rows] == [(path.stem, n) for path in paths for n in range(50)]


def test_segments_of_separate_runs_are_joined_and_give_the_start_time(model, cyclist_frames, tmp_path):
    for path in write_segments(tmp_path, cyclist_frames, NAME_FORMATTERS["clock"]):
        vad.score(model, path, tmp_path / "out")
        path.unlink()
    (row,) = read_csv(tmp_path / "out/events.csv")
    assert row["start_time"].startswith("2026-12-30T14:00:02.")
    assert float(row["end_s"]) > 3.5


def test_lost_segment_is_a_gap(model, normal_frames, tmp_path):
    write_segments(tmp_path / "in", normal_frames, NAME_FORMATTERS["clock"])[2].unlink()
    results = vad.score(model, tmp_path / "in", tmp_path / "out")
    (gap,) = list_events(results)
    assert (gap.kind, gap.end_s - gap.start_s) == ("gap", pytest.approx(2, abs=0.1))
    assert results.monitored_fraction == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(
    "names",
    [
        ("Test001", "Test002"),
        ("north_2026-12-30_14-00-00", "south_2026-12-30_14-00-02"),
        ("gate_2026-12-30_14-00-00", "gate_2026-12-30_14-07-31"),
    ],
)
def test_unrelated_clips_are_not_joined(names, model, cyclist_frames, tmp_path):
    paths = [write_video(tmp_path / f"{name}.mp4", cyclist_frames[75:125]) for name in names]
    results = vad.score(model, paths, tmp_path / "out")
    assert [len(events) for events in results.events.values()] == [1, 1]
    assert results.monitored_fraction == 1


def test_gap_that_spans_segments_leaves_none_of_them_monitored(model, cyclist_frames, tmp_path):
    for index in range(3):
        write_video(tmp_path / f"in/gate_2027-01-08_12-00-{8 * index:02}.mp4", cyclist_frames[::10], fps=2.5)
    results = vad.score(model, tmp_path / "in", tmp_path / "out")
    assert [event.reason for events in results.events.values() for event in events] == ["low_fps"]
    assert results.monitored_fraction < 0.05
