"""The stored thumbnail and video excerpt of each event. They are kept when their video is gone, as its only copy."""

import json
import re
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from threading import Event as ThreadEvent
from typing import NamedTuple

from vad.core.digests import hash_json
from vad.core.errors import UnreadableClipError
from vad.core.locks import create_temporary_directory, remove_abandoned_files
from vad.core.log import logger, track_progress
from vad.core.paths import create_output_directory, validate_output_path
from vad.engine.results.detected_events import EventKey
from vad.engine.scoring.scored_clip import ScoredClip
from vad.events.event import Event
from vad.events.threshold import Threshold
from vad.report.excerpts import Excerpt, plan_excerpt, write_excerpts
from vad.report.runs import Run
from vad.video.files.clips import Clip

MEDIA_DIRECTORY = "report-media"
SUFFIXES = (".mp4", ".jpg")  # the thumbnail is stored last, so it marks a complete pair
VIDEO_ID_LENGTH = 16
STEM_PATTERN = re.compile(r"(?P<video_id>[0-9a-f]{16})-(?P<peak_frame>[0-9]+)-(?P<start_ms>[0-9]+)ms-[0-9a-f]{8}")
FORMAT_1_LEAD_S = 2.0  # before the peak


class StoredMedia(NamedTuple):
    stem: str
    clip_name: str
    start_s: float  # of the excerpt in that clip


def _read_format_1_stems(page_path: Path) -> dict[tuple[int, int, str], str]:
    """A format 1 report numbered its files, so only its page says which event each one shows."""
    text = page_path.read_text("utf-8", "replace") if page_path.is_file() else ""
    match = re.search(r"^const runs = (.*);$", text, re.MULTILINE)
    return {
        (event["start_frame"], event["end_frame"], f"{event['peak_score']:.6g}"): Path(event["media"]).name
        for run in (json.loads(match[1]) if match else [])
        for event in run["events"]
        if event["media"] and event["peak_score"] is not None and not STEM_PATTERN.search(event["media"])
    }


def _name_excerpt(clip: ScoredClip, excerpt: Excerpt, threshold: Threshold) -> str:
    """The name changes with anything that changes the images."""
    key = hash_json([clip.entry.video_id, clip.entry.shard_names, astuple(excerpt.event), threshold.level])[:8]
    start_ms = round(1000 * clip.times_s[excerpt.positions.start])
    return f"{clip.entry.video_id[:VIDEO_ID_LENGTH]}-{excerpt.event.peak_frame}-{start_ms}ms-{key}"


class MediaStore:
    def __init__(self, directory: Path, previous_page: Path) -> None:
        validate_output_path(directory)
        create_output_directory(directory)
        remove_abandoned_files(directory)
        self._directory = directory
        self._cancelled = ThreadEvent()
        self._format_1_stems = _read_format_1_stems(previous_page)
        self._stored_peaks: dict[str, dict[str, int]] = defaultdict(dict)  # video ID -> file stem -> peak frame
        for path in sorted(directory.glob("*.jpg")):
            if match := STEM_PATTERN.fullmatch(path.stem):
                self._stored_peaks[match["video_id"]][path.stem] = int(match["peak_frame"])
        self._current_stems: set[str] = set()
        self._readable_video_ids: set[str] = set()

    def _has_files(self, stem: str) -> bool:
        return all((self._directory / f"{stem}{suffix}").exists() for suffix in SUFFIXES)

    def _store_excerpts(
        self, clip: ScoredClip, video: Clip, excerpts: dict[str, Excerpt], threshold: Threshold
    ) -> None:
        with suppress(UnreadableClipError), create_temporary_directory(self._directory) as directory:
            paths = {directory / stem: excerpt for stem, excerpt in excerpts.items()}
            write_excerpts(clip, video, paths, threshold, self._cancelled)
            for suffix in () if self._cancelled.is_set() else SUFFIXES:
                for path in directory.glob(f"*{suffix}"):
                    path.replace(self._directory / path.name)

    def _find_media(self, clip: ScoredClip, event: Event, current_stem: str) -> StoredMedia | None:
        """Without the files of `current_stem`, use those of an earlier report."""
        stem: str | None = current_stem
        if not self._has_files(current_stem):
            peaks = self._stored_peaks.get(clip.entry.video_id[:VIDEO_ID_LENGTH], {})
            stem = min(
                (stem for stem, peak_frame in peaks.items() if event.start_frame <= peak_frame <= event.end_frame),
                key=lambda stem: abs(peaks[stem] - event.peak_frame),
                default=self._format_1_stems.get((event.start_frame, event.end_frame, f"{event.peak_score or 0:.6g}")),
            )
        if not (stem and self._has_files(stem)):
            return None
        match = STEM_PATTERN.fullmatch(stem)
        start_s = int(match["start_ms"]) / 1000 if match else max(event.peak_s - FORMAT_1_LEAD_S, 0)
        return StoredMedia(stem, clip.name, start_s)

    def provide_media(self, run: Run) -> dict[EventKey, StoredMedia | None]:
        """Write what is missing, from the clip in which each event peaks."""
        threshold, executor = run.detected.threshold, ThreadPoolExecutor(2)
        jobs: list[tuple[ScoredClip, dict[EventKey, tuple[Event, str]], bool, Future | None]] = []
        try:
            for clip in run.batch.clips:
                events: dict[EventKey, tuple[Event, str]] = {}
                missing: dict[str, Excerpt] = {}
                for key, event in run.list_shown_events(clip).items():
                    if 0 <= event.peak_frame <= clip.end[0]:
                        stem = _name_excerpt(clip, excerpt := plan_excerpt(clip, event), threshold)
                        events[key] = event, stem
                        missing |= {} if self._has_files(stem) else {stem: excerpt}
                video, future = run.find_video(clip), None
                # Opening a video can take a pass over all of it, which Ctrl-C interrupts only on the main thread.
                with suppress(UnreadableClipError):
                    if video and missing and video.source:
                        future = executor.submit(self._store_excerpts, clip, video, missing, threshold)
                jobs.append((clip, events, bool(video), future))
            media: dict[EventKey, StoredMedia | None] = {}
            for clip, events, has_video, future in track_progress(jobs, "writing excerpts"):
                if future:
                    future.result()
                media |= self._collect_media(clip, events, has_video)
            return media
        except BaseException:
            self._cancelled.set()
            raise
        finally:
            executor.shutdown(cancel_futures=True)

    def _collect_media(
        self, clip: ScoredClip, events: dict[EventKey, tuple[Event, str]], has_video: bool
    ) -> dict[EventKey, StoredMedia | None]:
        stems = [stem for _, stem in events.values()]
        self._current_stems.update(stems)
        if has_video and all(map(self._has_files, stems)):
            self._readable_video_ids.add(clip.entry.video_id[:VIDEO_ID_LENGTH])
        media = {key: self._find_media(clip, *pair) for key, pair in events.items()}
        if not all(media.values()):
            logger.warning(
                f"the video of {clip.name} is gone or has changed since scoring, so some events have no media"
            )
        return media

    def remove_replaced_media(self) -> None:
        """Remove only the files that are unused and can be drawn again from their video."""
        for video_id in self._readable_video_ids:
            for stem in self._stored_peaks[video_id].keys() - self._current_stems:
                for suffix in SUFFIXES:
                    (self._directory / f"{stem}{suffix}").unlink(missing_ok=True)
