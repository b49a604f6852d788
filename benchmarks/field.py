"""Count incidents and false events on real cameras and in painted weather: make field"""

import multiprocessing
import os
import runpy
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pandas as pd
import typer

import vad
from benchmarks import pages
from benchmarks.common import CACHE_DIRECTORY, RESULTS_DIRECTORY
from vad.core.files import write_json
from vad.events.event import Box, Event
from vad.events.regions import measure_box_distance

DIRECTORY = CACHE_DIRECTORY / "field"
WEATHER = "weather"
LAST_NORMAL_FRAME = 449
CART_FRAMES = (480, 629)
# The cart's path, and a cyclist who follows it in Ped2's Test004.
CART_BOX = (200, 130, 160, 110)
FAULT_REASONS = {
    "frozen": "frozen",
    "frozen_with_clock": "frozen",
    "walkway_hidden": "occluded",
    "out_of_focus": "defocused",
    "packet_loss": "corrupt",
}


class Label(NamedTuple):
    clip: str
    start_frame: int
    end_frame: int
    kind: str
    box: Box | None = None

    def matches_event(self, clip_name: str, event: Event) -> bool:
        return (
            clip_name == self.clip
            and event.start_frame <= self.end_frame
            and event.end_frame >= self.start_frame
            and not (self.box and event.box and measure_box_distance(self.box, event.box))
            and (self.kind != "stationary" or event.reason == "stationary")
        )


def read_boxed_labels(path: Path) -> list[Label]:
    table = pd.read_csv(path) if path.exists() else pd.DataFrame()
    return [
        Label(
            row.clip, row.start_frame, row.end_frame, row.kind, row[4:] if pd.notna(getattr(row, "x", None)) else None
        )
        for row in table.itertuples(index=False)
    ]


def count_events(results: vad.Results, names: list[str], labels: list[Label], optional: list[Label]) -> dict[str, Any]:
    anomalies = [(name, event) for name in names for event in results.events[name] if event.kind == "anomaly"]
    faults = [event for name in names for event in results.events[name] if event.kind != "anomaly"]
    event_counts = [sum(label.matches_event(*pair) for pair in anomalies) for label in labels]
    duration_s = sum(results.clips[name].duration_s for name in names)
    return {
        "kinds": sorted({label.kind for label in labels}),
        "incidents": len(labels),
        "found": sum(map(bool, event_counts)),
        "most_events_per_incident": max(event_counts, default=0),
        "false_events": sum(not any(label.matches_event(*pair) for label in labels + optional) for pair in anomalies),
        "promised_false_events": round(results.threshold.alarms_per_hour * duration_s / 3600, 3),
        "unmonitored_fraction": round(sum(event.end_s - event.start_s for event in faults) / duration_s, 4),
        "fault_reasons": [event.reason for event in faults],
    }


def list_weather_labels(condition: str) -> tuple[list[Label], list[Label]]:
    """Return the clip's incidents, and what may or may not raise an event."""
    labels = [] if condition in FAULT_REASONS else [Label(condition, *CART_FRAMES, "cart", CART_BOX)]
    return labels, [Label(condition, LAST_NORMAL_FRAME + 1, CART_FRAMES[1], "other")]


def provide_model(name: str, normal: Path, detector: str, seed: int, reuse_models: bool) -> Path:
    model_path = DIRECTORY / f"{name}-{detector}-{seed}.vad"
    if not (reuse_models and model_path.exists()):
        settings = {"seed": seed, "extract.fps": 10 if name == WEATHER else None}
        vad.fit(normal, detector, settings).save(model_path)
    return model_path


def measure_scene(
    name: str, normal: Path, test: Path, detector: str, seed: int, reuse_models: bool
) -> dict[str, dict[str, Any]]:
    warnings.simplefilter("ignore")  # one of the conditions is a damaged file
    model_path = provide_model(name, normal, detector, seed, reuse_models)
    results = vad.score(vad.load(model_path), test, model_path.with_suffix(""), replace=True)
    if name != WEATHER:
        labels, optional = (read_boxed_labels(test.parent / file_name) for file_name in ("labels.csv", "either.csv"))
        return {name: count_events(results, list(results.clips), labels, optional)}
    return {
        f"{WEATHER}/{condition}": count_events(results, [condition], *list_weather_labels(condition))
        | {
            "false_events": sum(event.kind == "anomaly" and event.start_frame <= LAST_NORMAL_FRAME for event in events),
            "expected_reason": FAULT_REASONS.get(condition),
        }
        for condition, events in results.events.items()
    }


def render_weather(script_path: Path) -> Path:
    directory, script = DIRECTORY / "conditions", runpy.run_path(str(script_path))
    directory.mkdir(parents=True, exist_ok=True)
    for condition in script["MONITORABLE"] | script["UNMONITORABLE"]:
        if not (directory / f"{condition}.mp4").exists():
            script["write_clip"](condition, directory)
    return directory


def list_scenes(data: Path, ucsd: Path) -> dict[str, tuple[Path, Path]]:
    """Return each scene's normal video and its test video."""
    scenes = {path.parent.name: (path, path.with_name("test")) for path in sorted(data.glob("field/*/normal"))}
    return scenes | {WEATHER: (ucsd / "UCSDped2/Train", render_weather(data / "weather.py"))}


def measure_field(
    data: Annotated[Path, typer.Option(help="The directory that holds field/ and weather.py.")],
    ucsd: Annotated[Path, typer.Option(help="The directory that holds UCSDped2.")],
    detector: str = "pace",
    seed_count: Annotated[int, typer.Option("--seeds")] = 3,
    reuse_models: Annotated[bool, typer.Option(help="Keep the last run's models, after a change to events.")] = False,
    job_count: Annotated[int, typer.Option("--jobs")] = os.cpu_count() or 1,
) -> None:
    scenes = list_scenes(data, ucsd)
    os.environ["OMP_NUM_THREADS"] = "1"
    counts_by_seed: dict[str, list[dict[str, Any]]] = {}
    with ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn")) as executor:
        futures = [
            executor.submit(measure_scene, name, *paths, detector, seed, reuse_models)
            for seed in range(seed_count)
            for name, paths in scenes.items()
        ]
        for future in futures:
            for name, counts in future.result().items():
                counts_by_seed.setdefault(name, []).append(counts)
    write_json(RESULTS_DIRECTORY / "field" / f"{detector}.json", counts_by_seed)
    for table in ("field", "weather"):
        print(pages.format_table(f"{table} {detector}"), end="\n\n")
    pages.rewrite_tables()


if __name__ == "__main__":
    typer.run(measure_field)
