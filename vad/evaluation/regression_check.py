"""Comparing metrics with a baseline's, and the summary of `vad check`."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from vad.detectors.common.settings import Tolerance
from vad.evaluation.comparison import (
    MISSING_TEXT,
    RunKey,
    Snapshot,
    find_changed_params,
    format_interval,
    format_value,
    measure_metric,
)
from vad.evaluation.metric_names import format_metric, get_metric, get_metric_info
from vad.evaluation.tables import escape_markdown, format_markdown_table

ROUNDING_TOLERANCE = 1e-9
MAX_ROW_COUNT = 30

type ToleranceGetter = Callable[[str], Mapping[str, float]]  # a detector's name -> the tolerance of each gated metric


class MetricChange(NamedTuple):
    run: RunKey
    key: str
    base: float | None
    current: float | None
    tolerance: float

    @property
    def has_passed(self) -> bool:
        if self.base is None or self.current is None:
            return self.current is not None
        loss = self.current - self.base if get_metric_info(self.key).is_lower_better else self.base - self.current
        return loss <= self.tolerance + ROUNDING_TOLERANCE

    def format_values(self) -> list[str]:
        values = self.base, self.current
        return [MISSING_TEXT if value is None else format_metric(self.key, value) for value in values]


def list_changes(base: Snapshot, current: Snapshot, get_tolerances: ToleranceGetter) -> Iterator[MetricChange]:
    """Yield each gated metric of the current runs, except a default one that the scene's labels cannot give."""
    for run, metrics in current.runs.items():
        base_metrics = base.runs.get(run, {})
        for key, tolerance in get_tolerances(run[1]).items():
            values = get_metric(base_metrics, key), get_metric(metrics, key)
            is_required = key == "frame_auc" and key in metrics | base_metrics
            if values != (None, None) or is_required:
                yield MetricChange(run, key, *values, tolerance)


def find_unknown_metrics(current: Snapshot, get_tolerances: ToleranceGetter) -> Iterator[str]:
    """A misspelled key would otherwise gate nothing."""
    for detector in dict.fromkeys(detector for _, detector in current.runs):
        runs = [metrics for (_, name), metrics in current.runs.items() if name == detector]
        for key in get_tolerances(detector).keys() - Tolerance.model_fields.keys():
            if all(get_metric(metrics, key) is None for metrics in runs):
                yield f"check.tolerance.{detector}.{key} names no metric that {detector} has"


def find_removed_runs(base: Snapshot, current: Snapshot) -> list[str]:
    scenes, detectors = ({run[axis] for run in current.runs} for axis in (0, 1))
    names = [
        detector if detector not in detectors else scene if scene not in scenes else f"{detector} on {scene}"
        for scene, detector in base.runs
        if (scene, detector) not in current.runs
    ]
    return [f"{name} was removed" for name in dict.fromkeys(names)]


def find_unreproduced_metrics(committed: Snapshot, current: Snapshot, get_tolerances: ToleranceGetter) -> Iterator[str]:
    """Either direction counts, since the committed values are the next baseline. Machines differ as seeds do."""
    for change in list_changes(committed, current, get_tolerances):
        is_reverse_passed = change._replace(base=change.current, current=change.base).has_passed
        if change.base is not None and not (change.has_passed and is_reverse_passed):
            committed_text, current_text = change.format_values()
            yield (
                f"{' '.join(change.run)} {change.key} is committed as {committed_text}, but is {current_text} when "
                "recomputed; commit the recomputed metrics"
            )


def _describe_change(change: MetricChange, base: Snapshot, current: Snapshot) -> list[str]:
    measurement = measure_metric(current.runs[change.run], change.key, base.runs.get(change.run))
    difference = ["missing: run dvc repro, with both normal and anomalous frames labelled"]
    if measurement and measurement.change is None:
        difference = ["new"]
    elif measurement and measurement.change is not None:
        difference = [format_metric(change.key, measurement.change, is_signed=True)]
        difference += format_interval(change.key, measurement.change_interval, is_signed=True)
    return [
        "ok" if change.has_passed else "FAIL",
        " ".join([*change.run, change.key]),
        *change.format_values(),
        " ".join(difference),
        format_metric(change.key, change.tolerance),
    ]


def _format_table(header: list[str], rows: list[list[str]]) -> list[str]:
    remainder = [f"{len(rows) - MAX_ROW_COUNT} more are not shown."] if len(rows) > MAX_ROW_COUNT else []
    return [format_markdown_table([header, *rows[:MAX_ROW_COUNT]]), *remainder] if rows else []


def format_summary(
    base: Snapshot, current: Snapshot, changes: list[MetricChange], problems: list[str]
) -> tuple[str, bool]:
    """Return Markdown for a pull request, and whether the check passed."""
    has_passed = not problems and all(change.has_passed for change in changes)
    moved = [change for change in changes if not change.has_passed or len(set(change.format_values())) > 1]
    moved.sort(key=lambda change: change.has_passed)
    blocks = [
        f"## vad check: {'ok' if has_passed else 'FAIL'}",
        escape_markdown(f"Compared with {base.name}. {len(moved)} of {len(changes)} gated metrics moved."),
        "\n".join(f"- FAIL: {escape_markdown(problem)}" for problem in problems[:MAX_ROW_COUNT]),
        *_format_table(
            ["Parameter", "Base", "Now"],
            [
                [key, format_value(base.params[key]), format_value(current.params[key])]
                for key in find_changed_params([base, current])
            ],
        ),
        *_format_table(
            ["", "Metric", "Base", "Now", "Change", "Tolerance"],
            [_describe_change(change, base, current) for change in moved],
        ),
        "Rates and AUCs are in percent. Brackets hold paired 95% intervals." if moved else "",
    ]
    return "\n\n".join(filter(None, blocks)), has_passed
