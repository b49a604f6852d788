"""The index of a results directory. Replacing this one file commits a run."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from vad import __version__
from vad.core.errors import UsageError
from vad.core.files import read_json
from vad.core.tensor_file import FORMAT_VERSION, require_known_format
from vad.engine.results.detected_events import DetectedEvents
from vad.engine.results.recordings import Segment, group_recordings
from vad.engine.scoring.scored_clip import CLIP_INDEX_FILE, ScoredBatch, ScoredClip
from vad.model.migrations import FORMAT_1_VERSION
from vad.model.model import Model

MAPS_DIRECTORY = "maps"
REPORT_FILE = "report.html"
OUTDATED_REPORT_FILE = "report-outdated.html"
REPORT_SIGNATURE = 'name="generator" content="vad-pipeline"'
FORMAT_1_FILES = ("clips.json", "events.json", "failures.json")


@dataclass(frozen=True)
class ResultsIndex:
    batch: ScoredBatch
    detected: DetectedEvents
    model_digest: str | None  # None in format 1
    cache_keys: dict[str, str]  # by clip name: the code and ignore mask that it was scored with
    table_digests: dict[str, list[str]]  # by file name: the contents that vad wrote, newest first; empty in format 1
    video_aliases: dict[str, str] = field(default_factory=dict)  # an earlier ID of each video that has grown

    @cached_property
    def recordings(self) -> dict[str, list[Segment]]:
        """Map each clip's name to its recording."""
        return {segment.clip.name: segments for segments in group_recordings(self.batch.clips) for segment in segments}

    @cached_property
    def _clips_by_video(self) -> dict[str, list[ScoredClip]]:
        clips = defaultdict(list)
        for clip in self.batch.clips:
            clips[clip.entry.video_id].append(clip)
        return clips

    def resolve_video_id(self, video_id: str) -> str:
        return video_id if video_id in self._clips_by_video else self.video_aliases.get(video_id, video_id)

    def find_clips(self, video_id: str) -> list[ScoredClip]:
        return self._clips_by_video.get(self.resolve_video_id(video_id), [])

    def is_from_model(self, model: Model) -> bool:
        if self.model_digest:
            return self.model_digest == model.digest
        identity = self.detected.detector, self.detected.highest_normal, FORMAT_1_VERSION
        return identity == (model.detector, model.highest_normal, model.vad_version)

    def serialize(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "vad_version": __version__,
            "model_digest": self.model_digest,
            "cache_keys": self.cache_keys,
            "table_digests": self.table_digests,
            "video_aliases": self.video_aliases,
            **self.batch.serialize(),
            "detected": self.detected.serialize(),
        }


def _read_format_1(directory: Path) -> dict[str, Any]:
    entries, detected, failures = (read_json(directory / name) for name in FORMAT_1_FILES)
    detected["threshold"]["low_level"] = detected["threshold"].pop("release")
    clips = [
        {
            "name": entry["name"],
            "path": entry["path"],
            "video_digest": None,
            "fps": entry["folder_fps"],
            "period_s": entry["period_s"],
            "shard_names": entry["parts"],
        }
        for entry in entries
    ]
    errors = {
        re.split(" (?:is|has|holds) ", message)[0]: message
        for message in failures
        if not message.endswith("(incomplete)")
    }
    return {
        "format": 1,
        "model_digest": None,
        "cache_keys": {},
        "table_digests": {},
        "clips": clips,
        "errors": errors,
        "detected": detected,
    }


def load_index(directory: Path, skip_missing_shards: bool = False) -> ResultsIndex | None:
    """Return None if no run has finished in `directory`, the `maps` directory of the results."""
    try:
        if (directory / CLIP_INDEX_FILE).exists():
            stored = read_json(directory / CLIP_INDEX_FILE)
        elif all((directory / name).exists() for name in FORMAT_1_FILES):
            stored = _read_format_1(directory)
        else:
            return None
        require_known_format(directory, stored["format"])
        if skip_missing_shards:
            stored["clips"] = [
                entry for entry in stored["clips"] if all((directory / name).exists() for name in entry["shard_names"])
            ]
        return ResultsIndex(
            ScoredBatch.deserialize(directory, stored),
            DetectedEvents.deserialize(stored["detected"]),
            stored["model_digest"],
            stored["cache_keys"],
            stored["table_digests"],
            stored.get("video_aliases", {}),
        )
    except (KeyError, TypeError, ValueError):
        raise UsageError(f"the index of {directory} is damaged; restore it, or choose another output") from None


def open_results(directory: Path) -> ResultsIndex:
    if not (index := load_index(directory / MAPS_DIRECTORY)):
        raise UsageError(f"{directory} holds no finished results; run `vad score MODEL INPUT -o {directory}` first")
    return index
