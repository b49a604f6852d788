"""The text that `vad evaluate` prints: the headline metrics, and where the method fails."""

from typing import Any

from vad.evaluation.comparison import MISSING_TEXT, format_interval, measure_metric
from vad.evaluation.metric_names import METRICS, format_metric
from vad.evaluation.tables import format_markdown_table

MAX_ROW_COUNT = 20


def _format_section(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    remainder = [f"The JSON has {len(rows) - MAX_ROW_COUNT} more."] if len(rows) > MAX_ROW_COUNT else []
    return [f"## {title}", format_markdown_table([header, *rows[:MAX_ROW_COUNT]]), *remainder]


def _describe_interval(row: dict[str, Any]) -> list[str]:
    cue_scores = row["cue_scores"]
    return [
        row["clip"],
        f"{row['start_frame']} to {row['end_frame']}",
        "not monitored" if row["peak_score"] is None else f"{row['peak_score']:.3g}",
        max(cue_scores, key=cue_scores.get, default=MISSING_TEXT),
    ]


def format_analysis(metrics: dict[str, Any], baseline: dict[str, Any] | None = None) -> str:
    rows = [["Metric", "Value", "95% interval", *(["Change", "Paired 95% interval"] if baseline else [])]]
    for key, info in METRICS.items():
        if measurement := measure_metric(metrics, key, baseline):
            row = [info.title + ", %" * info.is_fraction, format_metric(key, measurement.value)]
            row.append("".join(format_interval(key, measurement.interval)))
            if baseline:
                row.append("" if measurement.change is None else format_metric(key, measurement.change, True))
                row.append("".join(format_interval(key, measurement.change_interval, is_signed=True)))
            rows.append(row)
    sections = [format_markdown_table(rows)]
    sections += [f"There is no frame AUC: {metrics['reason']}."] if "reason" in metrics else []
    for title, name_key, items in (("Clips, worst first", "clip", "clips"), ("Cues", "cue", "cues")):
        aucs = sorted((item["frame_auc"], item[name_key]) for item in metrics[items] if item["frame_auc"] is not None)
        rows = [[name, format_metric("frame_auc", auc)] for auc, name in aucs]
        sections += _format_section(title, [name_key.capitalize(), "Frame AUC, %"], rows)
    for title, key in (("Missed intervals", "missed_intervals"), ("False alarms", "false_events")):
        header = ["Clip", "Frames", "Peak score", "Strongest cue"]
        sections += _format_section(title, header, list(map(_describe_interval, metrics[key])))
    return "\n\n".join(sections)
