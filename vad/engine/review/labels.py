"""Verdicts as the rows of a labels.csv."""

from collections.abc import Iterator, Sequence

from vad.engine.results.index import ResultsIndex
from vad.engine.results.tables import escape_formula
from vad.engine.review.verdicts import Verdict

LABEL_COLUMNS = ("clip", "start_frame", "end_frame", "kind", "note")
KINDS = {"incident": "incident", "false_alarm": "normal"}


def format_label_rows(index: ResultsIndex, verdicts: list[Verdict]) -> Iterator[Sequence[object]]:
    """Yield a row for each of the results' clips that a verdict overlaps."""
    yield LABEL_COLUMNS
    for verdict in sorted(verdicts, key=lambda verdict: (verdict.entry.name, verdict.event.start_frame)):
        for entry, _, frame_offset in verdict.sources if verdict.label else ():
            for clip in index.find_clips(entry.video_id):
                start = max(verdict.event.start_frame - frame_offset, 0)
                end = min(verdict.event.end_frame - frame_offset, int(clip.frame_indices[-1]))
                if start <= end:
                    note = escape_formula(" ".join(verdict.note.split()))
                    yield escape_formula(clip.name), start, end, KINDS[verdict.label], note
