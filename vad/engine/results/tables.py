"""scores.csv and events.csv. They are written without pandas, whose import takes as long as scoring a short clip."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vad.engine.scoring.scored_clip import ScoredClip

if TYPE_CHECKING:
    from vad.events.event import Event

SCORES_FILE = "scores.csv"
EVENTS_FILE = "events.csv"
SCORE_COLUMNS = ("clip", "frame", "time_s", "score")
EVENT_COLUMNS = (
    *("clip", "kind", "start_frame", "end_frame", "start_s", "end_s"),
    *("peak_score", "x", "y", "width", "height", "reason", "peak_s", "start_time"),
)


def escape_formula(text: str) -> str:
    """Keep a spreadsheet from evaluating a user's text."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def get_event_fields(event: "Event") -> dict[str, Any]:
    """Return an event's columns, as events.csv and `vad watch` give them."""
    fields: dict[str, Any] = vars(event) | dict(
        zip(("x", "y", "width", "height"), event.box or [None] * 4, strict=True)
    )
    fields |= {name: round(getattr(event, name), 3) + 0.0 for name in ("start_s", "end_s", "peak_s")}
    fields["peak_score"] = None if event.peak_score is None else float(f"{event.peak_score:.6g}")
    return {name: fields[name] for name in EVENT_COLUMNS[1:]}


def format_score_rows(clips: list[ScoredClip]) -> Iterator[Sequence[object]]:
    yield SCORE_COLUMNS
    for clip in clips:
        name = escape_formula(clip.name)
        for index, time_s, score in zip(
            clip.frame_indices.tolist(), clip.times_s.tolist(), clip.scores.tolist(), strict=True
        ):
            yield name, index, f"{time_s:.3f}", f"{score:.6g}"


def format_event_rows(events_by_clip: dict[str, list["Event"]]) -> Iterator[Sequence[object]]:
    yield EVENT_COLUMNS
    for name, events in events_by_clip.items():
        yield from ((escape_formula(name), *get_event_fields(event).values()) for event in events)


def write_table(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
