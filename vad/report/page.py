"""The report: one HTML page, offline or served, with its media in a directory beside it."""

import base64
from collections import defaultdict
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from vad import __version__
from vad.core.files import copy_permissions, replace_atomically
from vad.core.paths import has_signature, validate_output_path
from vad.engine.results.detected_events import EventKey
from vad.engine.results.index import OUTDATED_REPORT_FILE, REPORT_FILE, REPORT_SIGNATURE
from vad.engine.results.similar_crops import name_similar_crop
from vad.engine.results.tables import get_event_fields
from vad.evaluation.summary import round_floats
from vad.report.media import MEDIA_DIRECTORY, MediaStore, StoredMedia
from vad.report.runs import Run, get_event_id
from vad.report.timelines import describe_timelines


def _describe_events(run: Run, media_by_key: dict[EventKey, StoredMedia | None]) -> list[dict[str, Any]]:
    """`parts` has the event's interval in each clip that it overlaps."""
    false_events = run.evaluation.metrics["false_events"] if run.evaluation else []
    false_keys = {(row["clip"], row["start_frame"], row["peak_score"]) for row in false_events}
    descriptions: dict[EventKey, dict[str, Any]] = defaultdict(lambda: {"parts": [], "media": None})
    for clip_index, clip in enumerate(run.batch.clips):
        shown_events = run.list_shown_events(clip)
        crops = run.get_similar_crops(clip, list(shown_events.values()))
        for key, event in shown_events.items():
            description = descriptions[key]
            description["parts"].append([clip_index, round(event.start_s, 3), round(event.end_s, 3)])
            if content := crops.get(name_similar_crop(event)):
                description["similar"] = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
            if (media := media_by_key.get(key)) and media.clip_name == clip.name:
                description["media"] = f"{MEDIA_DIRECTORY}/{media.stem}"
                description["excerpt"] = {"clip": clip_index, "start_s": media.start_s}
            if key[0] == clip.name:
                description |= get_event_fields(event) | {"id": get_event_id(clip, event), "clip": clip_index}
                description["is_false"] = (clip.name, event.start_frame, round_floats(event.peak_score)) in false_keys
    return list(descriptions.values())


def describe_run(run: Run, media_store: MediaStore) -> dict[str, Any]:
    labelled_intervals = run.evaluation.anomaly_intervals_s if run.evaluation else {}
    return {
        "name": run.name,
        "threshold": asdict(run.detected.threshold),
        "failures": run.batch.failures,
        "skipped": [f"{path}: {reason}" for path, reason in run.batch.skipped.items()],
        "monitored_fraction": run.detected.compute_monitored_fraction(run.batch.clips),
        "highest_normal": [asdict(peak) for peak in run.detected.highest_normal],
        "clips": [
            clip | {"labelled": labelled_intervals.get(clip["name"], [])}
            for clip in describe_timelines(run.batch.clips)
        ],
        "events": _describe_events(run, media_store.provide_media(run)),
        "metrics": run.evaluation and run.evaluation.metrics | {"bootstrap": None, "false_events": None},
        "curves": run.evaluation and run.evaluation.curves,
        "verdicts": {},
        "unmatched_verdicts": [],
    } | run.verdicts


def render_page(
    title: str, descriptions: list[dict[str, Any]], is_dated: bool = True, review: dict[str, Any] | None = None
) -> str:
    """With `review`, the page saves verdicts through its server. A stage's is undated, and shows its file's time."""
    template = Environment(loader=PackageLoader("vad.report"), autoescape=True).get_template("report.html")
    written_at = datetime.now().astimezone().isoformat(timespec="seconds") if is_dated else None
    return template.render(title=title, version=__version__, runs=descriptions, review=review, written_at=written_at)


def find_previous_page(directory: Path) -> Path:
    outdated_path = directory / OUTDATED_REPORT_FILE
    return outdated_path if has_signature(outdated_path, REPORT_SIGNATURE) else directory / REPORT_FILE


def write_page(directory: Path, title: str, runs: list[Run], is_dated: bool = True) -> Path:
    page_path, previous_path = directory / REPORT_FILE, find_previous_page(directory)
    validate_output_path(page_path, REPORT_SIGNATURE)
    media_store = MediaStore(directory / MEDIA_DIRECTORY, previous_path)
    descriptions = [describe_run(run, media_store) for run in runs]
    videos = [sorted(clip.entry.video_digest or clip.name for clip in run.batch.clips) for run in runs]
    for description, run_videos in zip(descriptions, videos, strict=True):
        description["has_other_clips"] = run_videos != videos[0]
    with replace_atomically(page_path) as temporary_path:
        temporary_path.write_text(render_page(title, descriptions, is_dated), "utf-8", "backslashreplace")
        if previous_path != page_path:
            copy_permissions(previous_path, temporary_path)
    if previous_path != page_path:
        previous_path.unlink()
    media_store.remove_replaced_media()
    return page_path
