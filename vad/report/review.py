"""The state behind `vad review`: one results directory, which another process may score into meanwhile."""

import csv
import io
from pathlib import Path
from threading import RLock

from vad.core.digests import get_file_signature
from vad.core.errors import VadError
from vad.engine.results.detected_events import EventKey
from vad.engine.results.directory import MAPS_DIRECTORY, lock_results
from vad.engine.results.index import open_results
from vad.engine.results.recordings import select_segments
from vad.engine.review import verdicts
from vad.engine.review.labels import format_label_rows
from vad.engine.review.source_videos import VideoFinder, write_interval
from vad.engine.review.verdicts import Label, Verdict
from vad.engine.review.zones import Zones, read_zones, save_zones
from vad.engine.scoring.scored_clip import CLIP_INDEX_FILE
from vad.report.media import MEDIA_DIRECTORY, MediaStore
from vad.report.page import describe_run, find_previous_page, render_page
from vad.report.runs import get_event_id
from vad.report.stored_runs import create_run, describe_verdicts

DOWNLOAD_MARGIN_S = 3.0
MAX_DOWNLOAD_S = 300.0


class Review:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._lock = RLock()
        self._index_signature: list[int] | None = None
        self._refresh_index()

    def _refresh_index(self) -> None:
        index_path = self.directory / MAPS_DIRECTORY / CLIP_INDEX_FILE
        signature = get_file_signature(index_path) if index_path.exists() else []
        if signature != self._index_signature:
            self._index = index = open_results(self.directory)
            self._keys_by_id = {
                get_event_id(clip, event): (clip.name, event_index)
                for clip in index.batch.clips
                for event_index, event in enumerate(index.detected.events[clip.name])
            }
            self._description: dict | None = None
            self._index_signature = signature

    def _find_event(self, event_id: str) -> EventKey:
        self._refresh_index()
        if event_id not in self._keys_by_id:
            raise VadError("the results have changed, and no longer have this event; reload the page")
        return self._keys_by_id[event_id]

    def _read_verdicts(self) -> list[Verdict]:
        return list(verdicts.read_verdicts(self.directory))

    def render_page(self) -> str:
        """Write any missing media first, which waits for a run that is scoring into the directory."""
        with self._lock:
            self._refresh_index()
            if not self._description:
                with lock_results(self.directory):
                    self._refresh_index()
                    media_store = MediaStore(self.directory / MEDIA_DIRECTORY, find_previous_page(self.directory))
                    self._description = describe_run(create_run(self.directory, self._index), media_store)
            description = self._description | describe_verdicts(self._index, self._read_verdicts())
            review = {"zones": read_zones(self.directory), "directory": str(self.directory)}
            return render_page(self.directory.resolve().name, [description], review=review)

    def set_verdict(self, event_id: str, label: Label, note: str) -> None:
        """An empty label with an empty note removes the verdict."""
        with self._lock:
            key = self._find_event(event_id)
            event = self._index.detected.events[key[0]][key[1]]
            if event.kind != "anomaly":
                raise VadError("an unmonitored period takes no verdict")
            previous = verdicts.find_verdict(self.directory, self._index, key)
            current = None
            if (label or note) and previous and previous.event == event:  # tracing a long event takes seconds
                current = previous.model_copy(update={"label": label, "note": note})
            elif label or note:
                current = verdicts.create_verdict(self._index, key, label, note)
            if current:
                verdicts.save_verdict(self.directory, current)
            if previous and not (current and current.file_name == previous.file_name):
                verdicts.delete_verdict(self.directory, previous)

    def set_zones(self, zones: Zones) -> None:
        with self._lock:
            save_zones(self.directory, zones, self._index.batch.clips[0].source_size)

    def format_labels(self) -> str:
        with self._lock, io.StringIO() as file:
            self._refresh_index()
            csv.writer(file, lineterminator="\n").writerows(format_label_rows(self._index, self._read_verdicts()))
            return file.getvalue()

    def export_event(self, event_id: str, path: Path) -> None:
        with self._lock:
            (clip_name, event_index), index = self._find_event(event_id), self._index
        event = index.detected.events[clip_name][event_index]
        start_s = event.start_s - DOWNLOAD_MARGIN_S
        end_s = min(event.end_s + DOWNLOAD_MARGIN_S, start_s + MAX_DOWNLOAD_S)
        segments = select_segments(index.recordings[clip_name], clip_name, event.start_s, end_s)
        sources = list(map(verdicts.describe_source, segments))
        write_interval(path, VideoFinder(self.directory, index).find_videos(sources, start_s, end_s), start_s, end_s)
