"""A results directory as a run of the report, with its verdicts."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vad.core.digests import DigestCache
from vad.engine.results.directory import DIGESTS_FILE, MAPS_DIRECTORY, find_video, read_similar_crops
from vad.engine.results.index import ResultsIndex
from vad.engine.review.verdicts import Verdict, match_verdicts, read_verdicts
from vad.evaluation.scene import Evaluation
from vad.report.runs import Run, get_event_id


def describe_verdicts(index: ResultsIndex, verdicts: list[Verdict]) -> dict[str, Any]:
    matches = match_verdicts(index, verdicts)
    clips = {clip.name: clip for clip in index.batch.clips}
    matched_names = {verdict.file_name for verdict in matches.values()}
    return {
        "verdicts": {
            get_event_id(clips[name], index.detected.events[name][position]): verdict.model_dump(
                include={"label", "note"}
            )
            for (name, position), verdict in matches.items()
        },
        "unmatched_verdicts": [
            {"label": verdict.label, "note": verdict.note, "clip": verdict.entry.name, "start_s": verdict.event.start_s}
            for verdict in verdicts
            if verdict.file_name not in matched_names
        ],
    }


def create_run(directory: Path, index: ResultsIndex, evaluation: Evaluation | None = None) -> Run:
    return Run(
        index.detected.detector,
        index.batch,
        index.detected,
        evaluation,
        partial(find_video, digest_cache=DigestCache(directory / MAPS_DIRECTORY / DIGESTS_FILE)),
        read_similar_crops,
        describe_verdicts(index, list(read_verdicts(directory))),
    )


def distinguish_runs(runs: list[Run], directories: list[Path]) -> list[Run]:
    """Add its directory to the name of each run whose detector another run also has."""
    counts = Counter(run.name for run in runs)
    names = [directory.resolve().name for directory in directories]
    labels = names if len(set(names)) == len(names) else list(map(str, directories))
    return [
        replace(run, name=f"{run.name} ({label})") if counts[run.name] > 1 else run
        for run, label in zip(runs, labels, strict=True)
    ]
