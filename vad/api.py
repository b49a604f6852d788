"""Fit, score and report without DVC. The `vad` command is a thin layer over these functions."""

import tempfile
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vad.core.devices import use_device
from vad.core.errors import UsageError, VadError
from vad.core.log import logger
from vad.core.paths import Location, parse_path, validate_output_path
from vad.core.settings import flatten_keys, load_section, unflatten_keys
from vad.detectors.common.registry import BUILT_IN_PACKAGES, DEFAULT_DETECTOR, get_declaration, list_parts, load_plugin
from vad.engine.results.detected_events import DetectedEvents
from vad.engine.results.directory import (
    lock_results,
    update_results,
)
from vad.engine.scoring.executors import ExecutorOptions
from vad.engine.scoring.scored_clip import ScoredClip
from vad.events.event import Event
from vad.events.threshold import Threshold
from vad.model.model import Model, log_blind_regions
from vad.model.validation import load_model
from vad.report.annotation import ClipAnnotator
from vad.report.overlays import OVERLAY_DIRECTORY, update_overlays
from vad.video.extraction.settings import ExtractSettings
from vad.video.files.discovery import ClipFinder, log_skipped_files
from vad.video.processing.stabilization import BACKGROUND_MISMATCH_MESSAGE, MISMATCH_REASONS

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from vad.engine.updating.update import Update
    from vad.evaluation.arrays import ClipArrays

__all__ = [
    "Model",
    "Results",
    "UsageError",
    "VadError",
    "compare",
    "evaluate",
    "fit",
    "load",
    "load_plugin",
    "score",
    "update",
    "write_report",
]

type Locations = Location | Iterable[Location]


class IncompleteVideoWarning(UserWarning):
    """A clip could not be read in full. The `vad` command exits with 1 for the same cause."""


@dataclass(frozen=True)
class Results:
    """The results of one call. The tables also list the clips of earlier calls."""

    clips: dict[str, ScoredClip]
    events: dict[str, list[Event]]
    threshold: Threshold
    failures: list[str]  # one message for each clip that could not be scored in full
    monitored_fraction: float  # of the scored clips' time; the rest lies in `gap` and `scene_changed` events


def _list_locations(inputs: Locations) -> list[Location]:
    return [inputs] if isinstance(inputs, str | PathLike) else list(inputs)


def _find_inputs(inputs: Locations) -> ClipFinder:
    if not (locations := _list_locations(inputs)):
        raise UsageError("no video was given")
    finder = ClipFinder(locations)
    log_skipped_files(finder.skipped)
    return finder


def _warn_of_failures(failures: list[str]) -> None:
    for message in failures:
        warnings.warn(message, IncompleteVideoWarning, stacklevel=3)


def _log_blind_spots(model: Model, detected: DetectedEvents, clips: list[ScoredClip]) -> None:
    log_blind_regions(model)
    for clip in clips:
        if (fraction := detected.compute_monitored_fraction([clip])) < 1:
            reasons = {
                event.reason for event in detected.find_overlapping(clip.name).values() if event.kind != "anomaly"
            }
            cause = BACKGROUND_MISMATCH_MESSAGE if reasons & MISMATCH_REASONS else ", ".join(sorted(reasons))
            logger.warning(f"{1 - fraction:.1%} of {clip.name} is not monitored: {cause}")


def _drop_other_detectors(settings: Mapping[str, Any], detector: str) -> dict[str, Any]:
    """Validate and drop the settings of the other built-in detectors, so that one mapping can serve them all."""
    params, values = unflatten_keys(settings), flatten_keys(settings)
    for declaration in map(get_declaration, BUILT_IN_PACKAGES.keys() - {part.name for part in list_parts(detector)}):
        prefixes = tuple(f"{key}." for key in declaration.params_keys.values() if key != "seed")
        if unused_keys := [key for key in values if f"{key}.".startswith(prefixes)]:
            declaration.resolve_settings(params)
            logger.warning(f"{detector} does not use {', '.join(unused_keys)}")
            values = {key: value for key, value in values.items() if key not in unused_keys}
    return unflatten_keys(values)


def fit(
    normal: Locations,
    detector: str = DEFAULT_DETECTOR,
    settings: Mapping[str, Any] | None = None,
    ignore: Location | None = None,
    scratch: Location | None = None,
) -> Model:
    """Learn a scene. `settings` has the dotted keys of params.yaml, and `scratch` is the temporary directory."""
    from vad.engine.fitting.fitting import fit_model, resolve_fit_settings

    fit_settings = resolve_fit_settings(get_declaration(detector), _drop_other_detectors(settings or {}, detector))
    ignore_path = parse_path(ignore) if ignore else None
    model, failures = fit_model(
        _find_inputs(normal).clips, fit_settings, ignore_path, parse_path(scratch or tempfile.gettempdir())
    )
    _warn_of_failures(failures)
    return model


def update(
    model: Model,
    normal: Locations = (),
    reviewed: Locations = (),
    *,
    fps: float | None = None,
    scratch: Location | None = None,
    device: str | None = None,
) -> "Update":
    """Teach a copy of `model` more normal video, and the verdicts and zones of the results directories `reviewed`."""
    from vad.engine.updating.update import update_model

    load_section(ExtractSettings, {"extract": {"fps": fps}}, "extract")
    clips = _find_inputs(locations).clips if (locations := _list_locations(normal)) else []
    directories = list(map(parse_path, _list_locations(reviewed)))
    with use_device(device):
        result = update_model(model, clips, directories, fps, parse_path(scratch or tempfile.gettempdir()))
    _warn_of_failures(result.failures)
    return result


def load(path: Location) -> Model:
    return load_model(parse_path(path))


def score(
    model: Model,
    inputs: Locations,
    output: Location,
    *,
    fps: float | None = None,
    overlay: bool = False,
    jobs: int = 1,
    cluster: str | None = None,
    replace: bool = False,
    device: str | None = None,
) -> Results:
    """Add the clips to scores.csv and events.csv in `output`. With `replace`, drop the clips of earlier calls."""
    finder, directory = _find_inputs(inputs), parse_path(output)
    load_section(ExtractSettings, {"extract": {"fps": fps}}, "extract")
    if overlay:
        validate_output_path(directory / OVERLAY_DIRECTORY)
    options = ExecutorOptions(jobs, cluster, device)
    with lock_results(directory):
        batch, index = update_results(directory, model, finder, fps, options, drop_earlier=replace)
        detected = index.detected
        annotators = [
            ClipAnnotator(clip, list(detected.find_overlapping(clip.name).values()), model.threshold)
            for clip in index.batch.clips
        ]
        clips = {clip.name: clip for clip in batch.clips}
        update_overlays(
            directory / OVERLAY_DIRECTORY,
            annotators,
            {clip.name: clip for clip in finder.clips if overlay and clip.name in clips},
        )
    _log_blind_spots(model, detected, batch.clips)
    _warn_of_failures(batch.failures)
    return Results(
        clips,
        detected.list_once(list(clips)),
        model.threshold,
        batch.failures,
        detected.compute_monitored_fraction(batch.clips),
    )


def write_report(folder: Location, labels: Location | None = None, compare: Iterable[Location] = ()) -> Path:
    """Write report.html in the results directory `folder`, with the results in `compare` beside its own."""
    from vad.datasets.labels import read_labels
    from vad.engine.results.index import open_results
    from vad.evaluation.scene import evaluate_scene
    from vad.evaluation.score_sets import collect_scores
    from vad.evaluation.settings import EvaluationSettings
    from vad.report.page import write_page
    from vad.report.runs import Run
    from vad.report.stored_runs import create_run, distinguish_runs

    def load_run(directory: Path) -> Run:
        index = open_results(directory)
        evaluation = None
        if labels:
            batch = index.batch
            damaged_clips = {Path(path).stem: np.empty(0) for path in batch.errors}
            damaged_clips = {
                name: indices for name, indices in damaged_clips.items() if name not in index.detected.events
            }
            damaged_clips |= {clip.name: clip.frame_indices for clip in batch.clips if clip.diagnostics.incomplete}
            ground_truth_by_clip = read_labels(
                parse_path(labels), {clip.name: clip.times_s for clip in batch.clips}, damaged_clips
            )
            evaluation = evaluate_scene(
                collect_scores(batch.clips, index.detected), ground_truth_by_clip, EvaluationSettings()
            )
        return create_run(directory, index, evaluation)

    directories = [parse_path(location) for location in (folder, *compare)]
    with lock_results(directories[0]):
        runs = distinguish_runs(list(map(load_run, directories)), directories)
        return write_page(directories[0], directories[0].resolve().name, runs)


def evaluate(
    scores: "Location | ClipArrays",
    labels: "Location | ClipArrays",
    *,
    clips: "ArrayLike | None" = None,
    maps: "Location | ClipArrays | None" = None,
    masks: "ClipArrays | None" = None,
    threshold: float | None = None,
    fps: float | None = None,
    first_frame: int | None = None,
    allow_missing: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return every metric, as in a metrics file. An array argument is a dict by clip, or is split by `clips`."""
    from vad.evaluation import alignment
    from vad.evaluation.arrays import create_tables, split_by_clip
    from vad.evaluation.label_sources import open_labels, wrap_label_arrays
    from vad.evaluation.scene import evaluate_scene
    from vad.evaluation.settings import EvaluationSettings

    params = unflatten_keys(settings or {})
    for key in params.keys() - {"evaluate"}:
        raise UsageError(f"{key} is not a setting of the evaluation; those start with `evaluate.`")
    evaluation_settings = load_section(EvaluationSettings, params, "evaluate")
    load_section(ExtractSettings, {"extract": {"fps": fps}}, "extract")
    if isinstance(labels, str | PathLike) and masks is not None:
        raise UsageError("`masks` needs `labels` as arrays too")
    source = (
        parse_path(labels)
        if isinstance(labels, str | PathLike)
        else wrap_label_arrays(split_by_clip("labels", labels, clips), split_by_clip("masks", masks, clips))
    )
    maps_by_clip = (
        alignment.read_map_files(parse_path(maps))
        if isinstance(maps, str | PathLike)
        else split_by_clip("maps", maps, clips)
    )
    options = alignment.TableOptions(fps, threshold, first_frame, allow_missing, maps_by_clip)
    if isinstance(scores, str | PathLike):
        labelled = alignment.load_labelled_scores(parse_path(scores), source, options)
    else:
        tables = create_tables(split_by_clip("scores", scores, clips))
        source = open_labels(source, tables, fps) if isinstance(source, Path) else source
        labelled = alignment.align_tables("scores", tables, source, options)
    return evaluate_scene(labelled.score_set, labelled.ground_truth_by_clip, evaluation_settings).metrics


def compare(metrics: Mapping[str, Any], baseline: Mapping[str, Any], key: str = "frame_auc") -> tuple[float, ...]:
    """Return the change in `key` from `baseline`, and the low and high bounds of its paired 95% interval."""
    from vad.evaluation.comparison import measure_metric

    measurement = measure_metric(dict(metrics), key, dict(baseline))
    if not (measurement and measurement.change is not None and measurement.change_interval):
        raise UsageError(f"{key} has no paired interval: it needs a headline metric, on the same two or more clips")
    return measurement.change, *measurement.change_interval
