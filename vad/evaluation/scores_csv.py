"""Reading another method's scores from a table with the columns clip, frame and score."""

import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from vad.core.errors import UsageError
from vad.core.limits import MAX_SCORE_BYTES, MAX_SCORED_FRAMES
from vad.datasets.ground_truth import read_table_text
from vad.datasets.labels_csv import MAX_HEADER_ROW

COLUMN_PATTERNS = {
    "clip": "(clip|video|file)(name|id)?",
    "frame": "frame(index|idx|id|number|no)?",
    "score": "(anomaly)?scores?",
    "time_s": "times",
}
REQUIRED_COLUMNS = ("clip", "frame", "score")


class FrameTable(NamedTuple):
    """The rows of one clip, in the order of their frames."""

    frame_numbers: np.ndarray
    scores: np.ndarray
    times_s: np.ndarray | None = None


def _find_header(text: str, path: Path) -> tuple[int, str, dict[str, int], int]:
    """Return the header's line index, the delimiter, each known column's index and the number of columns."""
    for line_index, line in enumerate(text.split("\n", MAX_HEADER_ROW)[:MAX_HEADER_ROW]):
        for delimiter in ",;\t|":
            headings = [re.sub("[^a-z]", "", heading.casefold()) for heading in line.split(delimiter)]
            matches = [
                (name, index)
                for name, pattern in COLUMN_PATTERNS.items()
                for index, heading in enumerate(headings)
                if re.fullmatch(pattern, heading)
            ]
            if set(REQUIRED_COLUMNS) <= (columns := dict(matches)).keys():
                if len(columns) < len(matches):
                    raise UsageError(f"{path} has two columns of the same meaning in its header; remove one")
                return line_index, delimiter, columns, len(headings)
    raise UsageError(f"{path} needs a header row with the columns clip, frame and score")


def _parse_numbers(column: pd.Series, name: str, path: Path) -> np.ndarray:
    text = column.str.strip()
    numbers = pd.to_numeric(text.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-"), errors="coerce")
    is_valid = np.isfinite(numbers.to_numpy(float))
    requirement = "a finite number"
    if name == "frame":
        is_valid &= text.str.fullmatch(r"[0-9]{1,9}(\.0)?").to_numpy(bool) & (numbers < MAX_SCORED_FRAMES).to_numpy()
        requirement = f"a whole number from 0 to {MAX_SCORED_FRAMES:,}, without separators"
    if not is_valid.all():
        row = column.index[is_valid.argmin()]
        raise UsageError(f"{path}, row {row}: the {name} is {text[row][:40]!r}; it must be {requirement}")
    return numbers.to_numpy(int if name == "frame" else float)


def read_score_table(path: Path) -> dict[str, FrameTable]:
    text = io.StringIO(read_table_text(path, MAX_SCORE_BYTES), newline=None).read()
    header_index, delimiter, columns, column_count = _find_header(text, path)
    try:
        table = pd.read_csv(
            io.StringIO(text.split("\n", header_index)[-1]),
            sep=delimiter,
            header=None,
            names=range(column_count + 1),
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        raise UsageError(f"{path} has an unclosed quote, or a row with more cells than the header: {error}") from None
    table.index += header_index + 1
    # A repeated header comes from concatenated files.
    table = table[(table != "").any(axis=1) & (table[columns["score"]] != table[columns["score"]].iloc[0])]
    if table.empty:
        raise UsageError(f"{path} has a header but no rows")
    if len(long_rows := table.index[table[column_count] != ""]):
        raise UsageError(f"{path}, row {long_rows[0]} has more cells than the header; write decimals with a point")

    values = {name: _parse_numbers(table[index], name, path) for name, index in columns.items() if name != "clip"}
    names = table[columns["clip"]].str.strip().str.replace(r"^'(?=\s*[-=+@])", "", regex=True)
    tables = {}
    for name, rows in names.groupby(names, sort=False).indices.items():
        rows = rows[np.argsort(values["frame"][rows], kind="stable")]
        if len(repeats := rows[1:][np.diff(values["frame"][rows]) == 0]):
            raise UsageError(
                f"{path}, row {table.index[repeats[0]]} repeats frame {values['frame'][repeats[0]]} of {name!r}"
            )
        times_s = values["time_s"][rows] if "time_s" in values else None
        tables[str(name)] = FrameTable(values["frame"][rows], values["score"][rows], times_s)
    return tables
