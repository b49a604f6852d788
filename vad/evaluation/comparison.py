"""The table of `vad compare`: detectors by scenes, for one revision or several."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from vad.core.errors import UsageError
from vad.engine.results.tables import escape_formula
from vad.evaluation.bootstrap import Interval, compare_metrics
from vad.evaluation.metric_names import format_metric, get_metric, get_metric_info, scale_metric
from vad.evaluation.tables import format_latex_cell, format_latex_table, format_markdown_table

DEFAULT_METRICS = ("frame_auc", "pixel_auc")
MISSING_TEXT = "\N{EN DASH}"

type RunKey = tuple[str, str]  # scene, detector


class Snapshot(NamedTuple):
    """The metrics of one revision, and the parameters that they were computed with."""

    name: str
    runs: dict[RunKey, dict[str, Any]]
    params: Mapping[str, Any] = {}  # by dotted key


class Measurement(NamedTuple):
    value: float
    seed_range: Interval | None
    seed_count: int
    interval: Interval | None
    change: float | None
    change_interval: Interval | None


def format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def find_changed_params(snapshots: list[Snapshot]) -> list[str]:
    """A key that one revision lacks is a new setting or a new scene, and not a change."""
    keys = dict.fromkeys(key for snapshot in snapshots for key in snapshot.params)
    values = {key: [snapshot.params[key] for snapshot in snapshots if key in snapshot.params] for key in keys}
    return [key for key in keys if any(value != values[key][0] for value in values[key])]


def measure_metric(metrics: dict[str, Any], key: str, baseline: dict[str, Any] | None = None) -> Measurement | None:
    if (value := get_metric(metrics, key)) is None:
        return None
    seed_values = [item for run in metrics.get("seeds", []) if (item := get_metric(run, key)) is not None]
    low, high = (get_metric(metrics, f"{key}_ci_{side}") for side in ("low", "high"))
    baseline_value = get_metric(baseline, key)
    return Measurement(
        value,
        (min(seed_values), max(seed_values)) if seed_values else None,
        len(seed_values) or 1,
        None if low is None or high is None else (low, high),
        None if baseline_value is None else value - baseline_value,
        compare_metrics(metrics, baseline, key) if baseline else None,
    )


def format_interval(key: str, interval: Interval | None, is_signed: bool = False) -> list[str]:
    return [f"[{', '.join(format_metric(key, bound, is_signed) for bound in interval)}]"] if interval else []


@dataclass
class Comparison:
    """Changes are from `baseline_detector` in the same revision if that is set, and else from the first revision."""

    snapshots: list[Snapshot]
    metrics: list[str] = field(default_factory=list)
    scenes: list[str] = field(default_factory=list)
    detectors: list[str] = field(default_factory=list)
    baseline_detector: str = ""
    show_ranges: bool = True
    show_intervals: bool = True

    def __post_init__(self) -> None:
        keys = [key for snapshot in self.snapshots for key in snapshot.runs]
        scenes, detectors = (list(dict.fromkeys(key[axis] for key in keys)) for axis in (0, 1))
        selected_detectors = [*self.detectors, *filter(None, [self.baseline_detector])]
        for kind, names, choices in (("scene", self.scenes, scenes), ("detector", selected_detectors, detectors)):
            for name in set(names) - set(choices):
                raise UsageError(f"there are no metrics for the {kind} {name!r}; choose from {', '.join(choices)}")
        self.scenes, self.detectors = self.scenes or scenes, self.detectors or detectors
        for key in set(self.metrics) - {key for _, key in self._columns}:
            raise UsageError(f"no run has a value for the metric {key!r}; docs/metrics.md lists the keys")
        if not self._columns:
            raise UsageError("no run has an AUC, which needs labels; choose another metric with --metric")

    @cached_property
    def _rows(self) -> list[tuple[Snapshot, str]]:
        return [
            (snapshot, detector)
            for detector in self.detectors
            for snapshot in self.snapshots
            if any((scene, detector) in snapshot.runs for scene in self.scenes)
        ]

    @cached_property
    def _measurements(self) -> dict[tuple[str, str], list[Measurement | None]]:
        """For each scene and metric, one item for each row."""
        return {
            (scene, key): [self._measure_cell(*row, scene, key) for row in self._rows]
            for scene in self.scenes
            for key in self.metrics or DEFAULT_METRICS
        }

    @cached_property
    def _columns(self) -> list[tuple[str, str]]:
        return [column for column, measurements in self._measurements.items() if any(measurements)]

    def _measure_cell(self, snapshot: Snapshot, detector: str, scene: str, key: str) -> Measurement | None:
        metrics = snapshot.runs.get((scene, detector), {})
        baseline_snapshot = snapshot if self.baseline_detector else self.snapshots[0]
        baseline = baseline_snapshot.runs.get((scene, self.baseline_detector or detector))
        return measure_metric(metrics, key, None if baseline is metrics else baseline)

    def _list_labels(self) -> list[list[str]]:
        """Return the header and each row of the columns that identify a run."""
        if len(self.snapshots) == 1:
            return [["Detector"], *([detector] for _, detector in self._rows)]
        keys = find_changed_params(self.snapshots)
        return [["Detector", "Revision", *keys]] + [
            [detector, snapshot.name]
            + [format_value(snapshot.params[key]) if key in snapshot.params else "" for key in keys]
            for snapshot, detector in self._rows
        ]

    def _format_cell(self, key: str, measurement: Measurement | None) -> list[str]:
        if not measurement:
            return [MISSING_TEXT]
        lines = [format_metric(key, measurement.value)]
        if self.show_ranges and measurement.seed_range:
            low, high = (format_metric(key, bound) for bound in measurement.seed_range)
            lines += [f"({low}\N{EN DASH}{high})"] if low != high else []
        has_change = self.baseline_detector or len(self.snapshots) > 1  # its paired interval is the relevant one
        return lines + format_interval(key, measurement.interval if self.show_intervals and not has_change else None)

    def _format_change(self, key: str, measurement: Measurement | None) -> list[str]:
        if not measurement or measurement.change is None:
            return [""]
        interval = measurement.change_interval if self.show_intervals else None
        return [format_metric(key, measurement.change, is_signed=True), *format_interval(key, interval, is_signed=True)]

    def _list_value_columns(self) -> list[tuple[str, str, list[list[str]], list[bool]]]:
        """Return each column's scene, title, cells, and whether each cell has the best value."""
        columns = []
        for scene, key in self._columns:
            measurements, info = self._measurements[scene, key], get_metric_info(key)
            cells = [self._format_cell(key, measurement) for measurement in measurements]
            best_value = (min if info.is_lower_better else max)(item.value for item in measurements if item)
            is_best = [len(cells) > 1 and cell[0] == format_metric(key, best_value) for cell in cells]
            columns.append((scene, info.title, cells, is_best))
            cells = [self._format_change(key, measurement) for measurement in measurements]
            if any(cell[0] for cell in cells):
                columns.append((scene, "change", cells, [False] * len(cells)))
        return columns

    def _describe_notation(self) -> str:
        measurements = [item for column in self._columns for item in self._measurements[column] if item]
        seed_counts = " or ".join(map(str, sorted({item.seed_count for item in measurements})))
        changes = [item for item in measurements if item.change is not None]
        notes = ["Rates and AUCs are in percent."]
        if seed_counts != "1":
            notes.append(f"Means of {seed_counts} seeds{', with their range in parentheses' * self.show_ranges}.")
        if changes:
            notes.append(f"Changes are from {self.baseline_detector or self.snapshots[0].name}.")
        if self.show_intervals and any(item.change_interval if changes else item.interval for item in measurements):
            notes.append(f"Brackets hold 95% intervals from a {'paired ' * bool(changes)}bootstrap over clips.")
        if self.show_intervals and any(item.interval and not item.change_interval for item in changes):
            notes.append("A change has no interval if the two runs do not share their clips, labels and samples.")
        return " ".join(notes)

    def format_markdown(self) -> str:
        header, *rows = self._list_labels()
        for scene, title, cells, _ in self._list_value_columns():
            header.append(title if title == "change" else f"{scene} {title}")
            for row, cell in zip(rows, cells, strict=True):
                row.append(" ".join(cell))
        return f"{format_markdown_table([header, *rows])}\n\n{self._describe_notation()}"

    def format_latex(self) -> str:
        header, *labels = self._list_labels()
        rows = [[format_latex_cell([label]) for label in row] for row in labels]
        groups: dict[str, list[str]] = {}
        for scene, title, cells, is_best in self._list_value_columns():
            groups.setdefault(scene, []).append(title)
            for row, cell, is_bold in zip(rows, cells, is_best, strict=True):
                row.append(format_latex_cell(cell, is_bold))
        comments = f"% Requires \\usepackage{{booktabs}}.\n% {' '.join(self._describe_notation().split())}"
        return f"{comments}\n{format_latex_table(header, groups, rows)}"

    def format_csv(self) -> str:
        """One row for each value, with a column for each number."""
        import pandas as pd

        header, *labels = self._list_labels()
        records = []
        for scene, key in self._columns:
            for row_labels, item in zip(labels, self._measurements[scene, key], strict=True):
                if not item:
                    continue
                numbers: dict[str, float | None] = {"value": item.value}
                numbers |= zip(("min", "max"), item.seed_range or (None, None), strict=True)
                numbers |= zip(("ci_low", "ci_high"), item.interval or (None, None), strict=True)
                numbers["change"] = item.change
                numbers |= zip(("change_ci_low", "change_ci_high"), item.change_interval or (None, None), strict=True)
                texts = dict(zip(map(str.lower, header), row_labels, strict=True)) | {"scene": scene, "metric": key}
                records.append(
                    {escape_formula(name): escape_formula(text) for name, text in texts.items()}
                    | {"seed_count": item.seed_count}
                    | {name: value and round(scale_metric(key, value), 2) for name, value in numbers.items()}
                )
        return pd.DataFrame(records).to_csv(index=False, lineterminator="\n").rstrip("\n")
