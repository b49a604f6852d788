"""Dismiss the false events in the first half of each clip, update, and count what remains: make updates"""

import multiprocessing
import os
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import typer

import vad
from benchmarks import field, pages
from benchmarks.common import RESULTS_DIRECTORY
from vad.core.files import write_json
from vad.core.locks import remove_path
from vad.engine.results.index import open_results
from vad.engine.review.verdicts import Verdict, create_verdict, save_verdict
from vad.events.event import Event

DEFAULT_RATES = [1.0, 120.0, 240.0, 400.0]


def read_scene_labels(name: str, test: Path, clip_names: list[str]) -> tuple[list[field.Label], list[field.Label]]:
    if name != field.WEATHER:
        return field.read_boxed_labels(test.parent / "labels.csv"), field.read_boxed_labels(test.parent / "either.csv")
    pairs = [field.list_weather_labels(condition) for condition in clip_names]
    return [label for labels, _ in pairs for label in labels], [label for _, optional in pairs for label in optional]


def measure_update(name: str, test: Path, model_path: Path, alarms_per_hour: float) -> dict[str, Any]:
    """The incidents of the first halves are confirmed. Those of the second halves get no verdict."""
    warnings.simplefilter("ignore")
    directory = model_path.with_name(f"{model_path.stem}-reviewed")
    remove_path(directory / "review")
    model = vad.load(model_path)
    results = vad.score(model.adjusted(alarms_per_hour), test, directory, replace=True)
    labels, optional = read_scene_labels(name, test, list(results.clips))
    # A weather clip ends with its incident, so the halves are those of its normal part.
    middles = {
        clip.name: (field.LAST_NORMAL_FRAME if name == field.WEATHER else len(clip.scores)) / 2
        for clip in results.clips.values()
    }

    def is_false(clip_name: str, event: Event) -> bool:
        if name == field.WEATHER:
            return event.start_frame <= field.LAST_NORMAL_FRAME
        return not any(label.matches_event(clip_name, event) for label in labels + optional)

    def count_outcomes(results: vad.Results, suffix: str) -> dict[str, int]:
        anomalies = [(key, event) for key, events in results.events.items() for event in events if event.box]
        halves = Counter(event.start_frame >= middles[key] for key, event in anomalies if is_false(key, event))
        return {
            f"first_half_{suffix}": halves[False],
            f"second_half_{suffix}": halves[True],
            f"found_{suffix}": sum(any(label.matches_event(*pair) for pair in anomalies) for label in labels),
        }

    index = open_results(directory)
    dismissed: list[Verdict] = []
    for clip_name, events in index.detected.events.items():
        for position, event in enumerate(events):
            if not event.box or event.start_frame >= middles[clip_name]:
                continue
            # An event that runs on into an incident is not dismissed.
            if not any(label.matches_event(clip_name, event) for label in labels + optional):
                dismissed.append(create_verdict(index, (clip_name, position), "false_alarm", ""))
                save_verdict(directory, dismissed[-1])
            elif any(label.matches_event(clip_name, event) for label in labels):
                save_verdict(directory, create_verdict(index, (clip_name, position), "incident", ""))
    counts: dict[str, Any] = {"dismissed": len(dismissed), "incidents": len(labels)} | count_outcomes(results, "before")
    if not dismissed:
        return counts | {"stopped": 0} | count_outcomes(results, "after")
    start = time.perf_counter()
    update = vad.update(model, reviewed=directory)
    counts["update_s"] = round(time.perf_counter() - start, 1)
    results = vad.score(update.model.adjusted(alarms_per_hour), test, f"{directory}-updated", replace=True)
    counts["stopped"] = sum(not any(map(item.covers_event, results.events[item.entry.name])) for item in dismissed)
    return counts | count_outcomes(results, "after")


def measure_scene(name: str, normal: Path, test: Path, detector: str, rates: list[float], reuse: bool) -> dict:
    model_path = field.provide_model(name, normal, detector, 0, reuse)
    return {f"{rate:g}": measure_update(name, test, model_path, rate) for rate in rates}


def measure_updates(
    data: Annotated[Path, typer.Option(help="The directory that holds field/ and weather.py.")],
    ucsd: Annotated[Path, typer.Option(help="The directory that holds UCSDped2.")],
    detector: str = "pace",
    rates: Annotated[list[float] | None, typer.Option("--rate", help="False alarms an hour; repeatable.")] = None,
    scene_names: Annotated[list[str] | None, typer.Option("--scene", help="The default is all.")] = None,
    reuse_models: Annotated[bool, typer.Option(help="Keep the models of `make field`.")] = False,
    job_count: Annotated[int, typer.Option("--jobs")] = os.cpu_count() or 1,
) -> None:
    scenes = {name: paths for name, paths in field.list_scenes(data, ucsd).items() if name in (scene_names or [name])}
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn")) as executor:
        futures = {
            name: executor.submit(measure_scene, name, *paths, detector, rates or DEFAULT_RATES, reuse_models)
            for name, paths in scenes.items()
        }
        results = {name: future.result() for name, future in futures.items()}
    write_json(RESULTS_DIRECTORY / "updates" / f"{detector}.json", results)
    print(pages.format_table(f"updates {detector}"))
    pages.rewrite_tables()


if __name__ == "__main__":
    typer.run(measure_updates)
