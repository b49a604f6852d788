from pathlib import Path

import numpy as np
import pytest

from vad import UsageError
from vad.core.limits import MAX_LABEL_BYTES, MAX_LABEL_ROWS
from vad.datasets.ground_truth import parse_ucsd_ranges
from vad.datasets.labels import read_labels

TIMES = {"Gate": np.arange(2000) / 25, "07": np.arange(100) / 25}


def read_intervals(text, tmp_path):
    (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return {name: ground_truth.intervals for name, ground_truth in read_labels(tmp_path / "labels.csv", TIMES).items()}


@pytest.mark.parametrize(
    "text",
    [
        "clip,start_frame,end_frame\nGate,110,1500\n",
        "clip,start,end\nGate,110,1500",
        "clip,start,end\nGate,4.4,60\n",
        "clip,start,end\nGate,4.4s,60 s\n",
        "clip,start,end\nGate,0:00:04.4,0:01:00\n",
        "clip,start,end\nGate,0:04.4,1:00\n",
        "Clip;Start (s);End (s)\r\ngate.MP4;4,4;60\r\n;;\r\n\r\n",
        '\ufeffIncidents in May,,\n\nCLIP, START, END, note\n"Gate", "4,4", 60, "a bike, fast"\n07,,\n',
        "sep=;\nnote;end_frame;clip;start_frame\n;1500.0;test\\Gate.avi;110\n",
        "clip\tstart_s\tend_s\nGate\t4.4\t30\nGate\t20\t60\n",
        "clip,start_frame,end_frame\rGate,110,1500\r",
        "clip,start_s,end_s\nGate,4.4,6.0E+01\n",
        "clip,start_s,end_s\nGate,4.4,\uff16\uff10\n",
        "clip,start_s,end_s,kind\nGate,4.4,60,bike\nGate,70,75,normal\n07,0,1,gap\n07,1,2,Scene changed\n",
        'clip,start_s,end_s,note\nGate,4.4,60,"a note\nof two lines"\n',
        "clip\tstart_s\tend_s\tnote\r\nGate\t4.4\t60\tvélo\r\n".encode("utf-16"),
        "clip;start_s;end_s;note\r\nGate;4,4;60;vélo à 20 €\r\n".encode("cp1252"),
    ],
)
def test_equivalent_files_give_the_same_labels(text, tmp_path):
    assert read_intervals(text, tmp_path) == {"Gate": [range(110, 1501)], "07": []}


def test_clip_name_matches_without_its_leading_zero(tmp_path):
    assert read_intervals("clip,start_s,end_s\n7,1,4\n", tmp_path)["07"] == [range(25, 100)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip,start,end\nGate,10,20\n", "row 2.*frames or seconds"),
        ("clip,start,end\nGate,0:01,0:02\nGate,10,20\n", "row 3.*frames or seconds"),
        ("clip,start_s,end_s\n\nYard,1,2\n", "row 3.*'Yard'"),
        ("clip,start_frame,end_frame\n07,1,100\n", "row 2.*past the end"),
        ("clip,start_s,end_s\n07,1,5\n", "row 2.*past the end"),
        ("clip,start_s,end_s\nGate,9,2\n", "row 2.*before the start"),
        ("clip,start_s,end_s\nGate,-1,2\n", "row 2.*'-1'"),
        ("clip,start_s,end_s\nGate,1,\n", "row 2.*cannot read"),
        ("clip,start_s,end_s\nGate,1,5,2,5\n", "row 2.*more cells"),
        ("clip;start_frame;end_frame\nGate;1;1.500\n", "row 2.*thousands"),
        ("Gate,1,2\n", "header"),
        ("clip,start,end\n", "no rows"),
        ("clip,start,end\nGate,0.000868,0.000949\n", "row 2.*fraction of a day"),
        ("clip,start,end\nGate,110,1500\nGate,75,82\n", "row 3.*frames or seconds"),
        ('clip,start_s,end_s\nGate,"1,200","1,300"\n', "row 2.*thousands"),
        ('clip,start_s,end_s,note\nGate,1,2,"a 26 inch\nGate,5,6,bike\n07,1,2,\n', "row 2.*quote"),
        pytest.param("clip,start_s,end_s\n" + "07,1,2\n" * (MAX_LABEL_ROWS + 1), "limit", id="too many rows"),
    ],
)
def test_bad_labels_name_the_cause(text, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read_intervals(text, tmp_path)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "labels.csv").open("wb") as file:
        file.truncate(10_000 * MAX_LABEL_BYTES)
    with pytest.raises(UsageError, match="limit"):
        read_labels(tmp_path / "labels.csv", TIMES)


def test_ucsd_ranges_are_one_based_and_inclusive():
    text = "T = {};\n% T{end+1}.gt_frame = [1:2];\nT{end+1}.gt_frame = [5:90, 140 : 200];\r\nT{end+1}.gt_frame = [7];"
    assert parse_ucsd_ranges(text, Path("x.m")) == [[range(4, 90), range(139, 200)], [range(6, 7)]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_clip_names_match_in_each_encoding(encoding, tmp_path):
    (tmp_path / "labels.csv").write_text("clip,start_frame,end_frame\nEntrée,1,2\n", encoding)
    assert read_labels(tmp_path / "labels.csv", {"Entrée": np.arange(5.0)})["Entrée"].intervals == [range(1, 3)]
