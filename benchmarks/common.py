"""Where the benchmarks keep their results and intermediate files."""

from pathlib import Path
from typing import Any

from vad.core.files import read_json, write_json

ROOT = Path(__file__).parents[1]
RESULTS_DIRECTORY = ROOT / "benchmarks/results"
CACHE_DIRECTORY = ROOT / ".benchmark"
UNSTORED_KEYS = ("clips", "missed_intervals", "false_events")


def read_results(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def update_results(path: Path, entries: dict[str, Any]) -> None:
    """Replace the entries that were measured again, and keep the others."""
    write_json(path, dict(sorted((read_results(path) | entries).items())))


def store_metrics(table: str, scene: str, row_name: str, metrics: dict[str, Any]) -> None:
    """Write a file of the directory that `vad compare` reads as `table`, without the lists that no page shows."""
    kept_metrics = {key: value for key, value in metrics.items() if key not in UNSTORED_KEYS}
    write_json(RESULTS_DIRECTORY / table / scene / f"{row_name}.json", kept_metrics)
