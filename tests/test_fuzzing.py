"""Only `VadError` may escape from a parser. `make fuzz` runs these tests with many more, random examples."""

import copy
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vad
from tests.support import write_video
from vad.core.tensor_file import save_arrays
from vad.datasets.ground_truth import parse_ucsd_ranges
from vad.datasets.labels import read_labels
from vad.video.files import image_names
from vad.video.files.clock_times import parse_clock_time

TIMES_S = {"Gate": np.arange(2000) / 25, "07": np.arange(1) / 25}
CELLS = ["Gate", "07", "1", "4,4", "1:00", "9f", "2s", "1e9", "9e99", ".5", "nan", '"', "", "\0", "\r", "٣", "9" * 5000]
HEADER_VALUES = [None, True, -1, 0, 1, 3, 0.5, 60_000, 10**9, 1e300, "", "x", [], [1], {}, {"a": 1}]
NAME_PARTS = [*"0129-_:.T Z+٣", "2026", "12", "31", "02", "30", "24", "59", "2359", "1798639200", "+19:59", "123"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing")


@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["", "_s", "_frame"]),
    st.lists(st.lists(st.sampled_from(CELLS) | st.text(max_size=6), max_size=4), max_size=4),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.binary(max_size=3),
    st.booleans(),
)
def test_labels(directory, delimiter, unit, rows, encoding, trailer, is_damaged):
    rows = [
        ["clip", f"start{unit}", f"end{unit}", "kind"],
        *(["Gate", *row[1:]] if len(row) % 2 else row for row in rows),
    ]
    (directory / "labels.csv").write_bytes("\n".join(map(delimiter.join, rows)).encode(encoding, "replace") + trailer)
    try:
        ground_truth_by_clip = read_labels(
            directory / "labels.csv", TIMES_S, {"Gate": np.arange(2000)} if is_damaged else {}
        )
    except vad.UsageError as error:
        assert "labels.csv" in str(error)
    else:
        assert [len(ground_truth.labels) for ground_truth in ground_truth_by_clip.values()] == [2000, 1]


@given(st.text("0123456789:, ;-[]x%٣\n", max_size=30) | st.text())
def test_ucsd_ranges(vector):
    try:
        clips = parse_ucsd_ranges(f"gt_frame = [{vector}];", Path("x.m"))
    except vad.UsageError as error:
        assert "x.m" in str(error)
    else:
        assert all(0 <= indices.start < indices.stop for clip in clips for indices in clip)


@given(
    st.lists(st.lists(st.sampled_from(NAME_PARTS), max_size=12).map("".join), min_size=2, max_size=4),
    st.text(max_size=3),
)
def test_clock_times(stems, suffix):
    paths = [Path(f"cam{stems[0]}", f"x{stem}{suffix}.png") for stem in stems]
    for path in paths:
        clock_time = parse_clock_time(path, path.stem)
        assert clock_time is None or -86_400 < clock_time.seconds < 5e9
    with suppress(vad.VadError):
        if clock_times := image_names.parse_clock_times(paths):
            assert min(image_names.unwrap_midnight(clock_times)) == 0


def list_key_paths(value):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    return [path for key, child in items for path in [(key,), *((key, *rest) for rest in list_key_paths(child))]]


def test_model_header(fast_model, normal_frames, tmp_path):
    arrays, valid_header = fast_model.serialize()
    clip_path = write_video(tmp_path / "clip.mp4", normal_frames[:8])

    @given(st.sampled_from(list_key_paths(valid_header)), st.sampled_from(HEADER_VALUES))
    def score_with_edited_header(key_path, value):
        header = copy.deepcopy(valid_header)
        reduce(getitem, key_path[:-1], header)[key_path[-1]] = value
        save_arrays(tmp_path / "a.vad", arrays, header)
        with suppress(vad.VadError):
            results = vad.score(vad.load(tmp_path / "a.vad"), clip_path, tmp_path / "out", replace=True)
            assert np.isfinite(results.clips["clip"].scores).all()

    score_with_edited_header()


def test_model_header_cannot_request_huge_layers(fast_model, tmp_path):
    """The settings must refuse these sizes. An attempt to allocate them gets the process killed, or not, by chance."""
    arrays, valid_header = fast_model.serialize()
    size_keys = {"widths", "latent", "filters", "kernels_px", "patch_px", "hidden", "chains"}
    for key_path in list_key_paths(valid_header):
        if size_keys & set(key_path) and isinstance(reduce(getitem, key_path, valid_header), int):
            header = copy.deepcopy(valid_header)
            reduce(getitem, key_path[:-1], header)[key_path[-1]] = 10**9
            save_arrays(tmp_path / "a.vad", arrays, header)
            with pytest.raises(vad.UsageError, match="less than or equal to"):
                vad.load(tmp_path / "a.vad")
