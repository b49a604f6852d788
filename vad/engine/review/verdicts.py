"""Verdicts on events. Each is one file that describes its event in full, so it outlives the results."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from vad.core.digests import hash_json
from vad.core.errors import UsageError
from vad.core.files import read_json, write_text
from vad.core.paths import OUTPUT_MARKER_FILE, validate_output_path
from vad.core.tensor_file import FORMAT_VERSION, require_known_format
from vad.engine.results.detected_events import EventKey
from vad.engine.results.index import ResultsIndex
from vad.engine.results.recordings import Segment, select_segments
from vad.engine.results.tracks import TrackPoint, find_nearest_point, trace_event
from vad.engine.scoring.scored_clip import ClipEntry
from vad.events.event import Event
from vad.events.regions import measure_box_distance
from vad.events.stationary import REASON as STATIONARY_REASON

REVIEW_DIRECTORY = "review"
VERDICT_PATTERN = "verdict-*.json"
MAX_NOTE_LENGTH = 2000
MAX_CONTEXT_S = 30.0  # of video around the event, for whatever scores it again
MATCH_MARGIN_S = 0.5

type Label = Literal["incident", "false_alarm", ""]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH)]


class VideoSource(NamedTuple):
    entry: ClipEntry
    offset_s: float  # from the start of the clip in which the event starts
    frame_offset: int


class Verdict(BaseModel, frozen=True):
    format: int = FORMAT_VERSION
    label: Label  # empty for a note alone
    note: Note
    entry: ClipEntry  # of the clip in which the event starts
    event: Event
    alarms_per_hour: Annotated[float, Field(gt=0)]  # that was requested when the event was found
    sources: list[VideoSource]
    track: Annotated[list[TrackPoint], Field(min_length=1)]

    @property
    def file_name(self) -> str:
        key = hash_json(_identify_event(self.event))[:8]
        return _get_video_pattern(self.entry.video_id).replace("*", f"{self.event.start_frame}-{key}")

    @property
    def is_stationary(self) -> bool:
        return self.event.reason == STATIONARY_REASON

    def describe(self) -> str:
        return f"{self.entry.name} at {self.event.start_s:.1f} s ({self.event.reason or 'anomaly'})"

    def covers_event(self, event: Event) -> bool:
        """Return whether `event` peaks on the reviewed track. Frames are compared, since --fps changes times."""
        own = self.event
        if not event.box or (event.reason == STATIONARY_REASON) != self.is_stationary:
            return False
        margin = MATCH_MARGIN_S * (own.end_frame - own.start_frame) / max(own.end_s - own.start_s, MATCH_MARGIN_S)
        return own.start_frame - margin <= event.peak_frame <= own.end_frame + margin and not measure_box_distance(
            find_nearest_point(self.track, "frame", event.peak_frame).box, event.box
        )


def _get_video_pattern(video_id: str) -> str:
    return VERDICT_PATTERN.replace("*", f"{hash_json(video_id)[:12]}-*")


def _identify_event(event: Event) -> tuple[int, ...]:
    return event.start_frame, event.end_frame, *(event.box or ())


def create_verdict(index: ResultsIndex, key: EventKey, label: Label, note: str) -> Verdict:
    clip_name, event_index = key
    event, threshold = index.detected.events[clip_name][event_index], index.detected.threshold
    recording = index.recordings[clip_name]
    segments = select_segments(recording, clip_name, event.start_s - MAX_CONTEXT_S, event.end_s + MAX_CONTEXT_S)
    return Verdict(
        label=label,
        note=note,
        entry=next(segment.clip.entry for segment in segments if segment.clip.name == clip_name),
        event=event,
        alarms_per_hour=threshold.requested_per_hour,
        sources=list(map(describe_source, segments)),
        track=trace_event(segments, event, threshold.low_level),
    )


def describe_source(segment: Segment) -> VideoSource:
    return VideoSource(segment.clip.entry, segment.offset_s, segment.frame_offset)


def create_review_directory(directory: Path) -> Path:
    """Unlike vad's other outputs, it cannot be computed again, so git does not ignore it."""
    review_directory = directory / REVIEW_DIRECTORY
    validate_output_path(review_directory)
    review_directory.mkdir(exist_ok=True)
    (review_directory / OUTPUT_MARKER_FILE).touch()
    return review_directory


def save_verdict(directory: Path, verdict: Verdict) -> None:
    # Pydantic's own JSON refuses the surrogates of a path that is not UTF-8.
    write_text(create_review_directory(directory) / verdict.file_name, json.dumps(verdict.model_dump()) + "\n")


def delete_verdict(directory: Path, verdict: Verdict) -> None:
    (directory / REVIEW_DIRECTORY / verdict.file_name).unlink(missing_ok=True)


def read_verdicts(directory: Path, pattern: str = VERDICT_PATTERN) -> Iterator[Verdict]:
    for path in sorted((directory / REVIEW_DIRECTORY).glob(pattern)):
        try:
            verdict = Verdict.model_validate(read_json(path))
        except ValueError:
            raise UsageError(f"{path} is not a valid verdict; restore it, or delete it") from None
        require_known_format(path, verdict.format)
        if path.name == verdict.file_name:  # a file manager's copy would otherwise outlive the verdict's removal
            yield verdict


def _match_clip_verdicts(verdicts: list[Verdict], events: list[Event]) -> dict[int, Verdict]:
    """Give each verdict to its own event, or else to the strongest other one that peaks on its track."""
    verdicts_by_key = {_identify_event(verdict.event): verdict for verdict in verdicts}
    keys = list(map(_identify_event, events))  # tracks that shared all their regions have one key
    matches = {index: verdicts_by_key[key] for index, key in enumerate(keys) if key in verdicts_by_key}
    unmatched = [verdicts_by_key[key] for key in sorted(verdicts_by_key.keys() - keys)]
    ranked = sorted(enumerate(events), key=lambda pair: -(pair[1].peak_score or 0))
    for verdict in sorted(unmatched, key=lambda verdict: verdict.label != "incident"):
        for index, event in ranked:
            if index not in matches and verdict.covers_event(event):
                matches[index] = verdict
                break
    return matches


def match_verdicts(index: ResultsIndex, verdicts: list[Verdict]) -> dict[EventKey, Verdict]:
    verdicts_by_video = defaultdict(list)
    for verdict in verdicts:
        verdicts_by_video[index.resolve_video_id(verdict.entry.video_id)].append(verdict)
    return {
        (clip.name, event_index): verdict
        for clip in index.batch.clips
        for event_index, verdict in _match_clip_verdicts(
            verdicts_by_video[clip.entry.video_id], index.detected.events[clip.name]
        ).items()
    }


def find_verdict(directory: Path, index: ResultsIndex, key: EventKey) -> Verdict | None:
    """As `match_verdicts`, but it reads only the verdicts of that event's video."""
    clip_name, event_index = key
    video_id = next(clip.entry.video_id for clip in index.batch.clips if clip.name == clip_name)
    video_ids = [video_id, *(earlier for earlier, later in index.video_aliases.items() if later == video_id)]
    verdicts = [verdict for item in video_ids for verdict in read_verdicts(directory, _get_video_pattern(item))]
    return _match_clip_verdicts(verdicts, index.detected.events[clip_name]).get(event_index)
