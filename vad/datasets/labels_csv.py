"""Parsing labels.csv, as people type it and as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from vad.core.errors import UsageError
from vad.core.limits import MAX_LABEL_ROWS

type Unit = Literal["frames", "seconds", "unknown"]

COLUMN_WORDS = {
    "clip": ("clip", "video", "file"),
    "start": ("start", "from", "begin"),
    "end": ("end", "to", "stop"),
    "kind": ("kind",),
}
UNIT_WORDS: dict[str, Unit] = {
    **dict.fromkeys(("", "name", "time"), "unknown"),
    **dict.fromkeys(("f", "frame", "frames"), "frames"),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "times", "hmmss", "hhmmss", "mmss"), "seconds"),
}
NORMAL_KINDS = ("normal", "gap", "scene_changed")  # rows that mark no anomaly, as when events.csv is edited into labels
MAX_HEADER_ROW = 50
CLOCK_PATTERN = re.compile(r"(?:([0-9]{1,4}):)?([0-9]{1,4}):([0-5][0-9](?:[.,][0-9]{1,9})?)")
NUMBER_PATTERN = re.compile(r"((?:[0-9]{1,9}(?:[.,][0-9]{1,20})?|[.,][0-9]{1,20})(?:e[-+]?[0-9]{1,2})?) ?([a-z]*)")
THOUSANDS_PATTERN = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")


class Position(NamedTuple):
    value: float
    unit: Unit


@dataclass(frozen=True)
class LabelRow:
    location: str  # the file and the row, for messages
    clip_name: str
    interval: tuple[Position, Position] | None  # None if the row marks no anomaly
    kind: str


def _parse_heading(heading: str) -> tuple[str, Unit] | None:
    letters = re.sub("[^a-z]", "", heading.casefold())
    for column, words in COLUMN_WORDS.items():
        for word in words:
            if letters.startswith(word) and (unit := UNIT_WORDS.get(letters.removeprefix(word))):
                return column, unit
    return None


def _parse_position(text: str, column_unit: Unit, delimiter: str, location: str) -> Position:
    if clock := CLOCK_PATTERN.fullmatch(text):
        return Position(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", ".")), "seconds")
    match = NUMBER_PATTERN.fullmatch(text.casefold())
    if not match or match[2] not in UNIT_WORDS:
        raise UsageError(
            f"{location}: cannot read {text[:40]!r}; write a frame (120f), seconds (4.8s) or a time (0:01:15)"
        )
    value = float(match[1].replace(",", "."))
    unit = UNIT_WORDS[match[2]] if match[2] else column_unit
    # A spreadsheet that delimits with semicolons has a decimal comma. Any other has a decimal point.
    if grouping := THOUSANDS_PATTERN.fullmatch(match[1]):
        is_decimal_mark = grouping[1] == ("," if delimiter == ";" else ".") or (grouping[1] == "." and match[2])
        if unit != "seconds" or not is_decimal_mark:
            raise UsageError(
                f"{location}: {text} could be thousands or a decimal; drop the separator, or write {value:g}s"
            )
    if unit == "frames" and not value.is_integer():
        raise UsageError(f"{location}: {text} is not a whole frame number")
    return Position(value, unit if value.is_integer() else "seconds")


def _parse_row(
    cells: list[str], width: int, columns: dict[str, tuple[int, Unit]], delimiter: str, location: str
) -> LabelRow:
    for cell in cells:
        if any(line.count(delimiter) >= 2 and re.search("[0-9]", line) for line in cell.splitlines()[1:]):
            raise UsageError(
                f'{location} has a quote that is not closed, so the next rows are part of it; remove the ", or close it'
            )
    if any(cells[width:]):
        raise UsageError(f"{location} has more cells than the header; quote any cell that contains {delimiter!r}")
    values = {name: cells[index] if index < len(cells) else "" for name, (index, _) in columns.items()}
    values |= {name: unicodedata.normalize("NFKC", values.get(name, "")) for name in ("start", "end", "kind")}
    kind = values["kind"].casefold().rstrip(".")
    if not (values["start"] or values["end"]) or re.sub("[ -]", "_", kind) in NORMAL_KINDS:
        return LabelRow(location, values["clip"], None, kind)
    start, end = (_parse_position(values[name], columns[name][1], delimiter, location) for name in ("start", "end"))
    # A spreadsheet stores 0:01:15 as 0.000868 days, and saves that if the cell loses its format.
    if (
        0 < end.value < 1
        and ":" not in values["end"]
        and (round(end.value, 3) != end.value or end.value - start.value < 0.02)
    ):
        raise UsageError(
            f"{location}: {values['end']} looks like a spreadsheet's fraction of a day; format the cells as h:mm:ss, "
            "or write seconds as 0:00.5"
        )
    return LabelRow(location, values["clip"], (start, end), kind)


def parse_label_rows(text: str, source: Path) -> list[LabelRow]:
    for delimiter in ",;\t|":
        table = enumerate(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True), 1)
        columns: dict[str, tuple[int, Unit]] = {}
        rows: list[LabelRow] = []
        number = 0
        try:
            for number, headings in islice(table, MAX_HEADER_ROW):  # noqa: B007 (the error message uses it)
                parsed = [(index, heading) for index, heading in enumerate(map(_parse_heading, headings)) if heading]
                # If a file has both frames and seconds, as events.csv does, the first column is used.
                columns = {name: (index, unit) for index, (name, unit) in reversed(parsed)}
                if {"clip", "start", "end"} <= columns.keys():
                    break
            else:
                continue
            for number, cells in table:
                if len(rows) == MAX_LABEL_ROWS:
                    raise UsageError(
                        f"{source} exceeds the limit of {MAX_LABEL_ROWS:,} rows; give one row for each interval"
                    )
                if any(stripped := [cell.strip() for cell in cells]) and cells != headings:
                    rows.append(_parse_row(stripped, len(headings), columns, delimiter, f"{source}, row {number}"))
        except csv.Error:
            if {"clip", "start", "end"} <= columns.keys():
                raise UsageError(
                    f"{source}, row {number + 1} has a quote that is not closed, or a cell of over 128 kB"
                ) from None
            continue
        if not rows:
            raise UsageError(
                f"{source} has a header but no rows; to label a clip as normal, list it with an empty start and end"
            )
        return rows
    raise UsageError(f"{source} needs a header row with the columns clip, start and end")
