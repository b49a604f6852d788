"""Rewriting the tables in docs/ and the README from the stored results. A table sits between two marker comments.

A marker holds a `vad compare` command, which runs in benchmarks/results, or the name of one of `TABLES`.
"""

import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from statistics import mean
from typing import Any

from benchmarks.common import RESULTS_DIRECTORY, ROOT, read_results
from vad.core.files import write_text
from vad.evaluation.tables import format_markdown_table

type Results = dict[str, Any]
type Rows = list[list[str]]


def list_peer_speeds(results: Results) -> Rows:
    rows = [["Video", "Frames", "FFmpeg, s", "DVR-Scan, s", "vad score, s", "Against DVR-Scan", "Of FFmpeg"]]
    for key, result in results.items():
        if key.startswith("peers/"):
            ffmpeg_s, dvr_scan_s, vad_s = result["ffmpeg"], result.get("dvr-scan"), result["vad"]
            times = [f"{time_s:.1f}" if time_s else "" for time_s in (ffmpeg_s, dvr_scan_s, vad_s)]
            ratios = [f"{dvr_scan_s / vad_s:.1f}x" if dvr_scan_s else "", f"{ffmpeg_s / vad_s:.0%}"]
            rows.append([key.removeprefix("peers/"), f"{result['frames']:,}", *times, *ratios])
    return rows


def list_speed_ratios(results: Results) -> Rows:
    rows = [["Command", "Seconds", "Compared with", "Seconds", "Relative speed"]]
    for key, result in results.items():
        if key.startswith("pairs/"):
            _, name, other = key.split("/")
            rows.append(
                [name, f"{result[name]:.1f}", other, f"{result[other]:.1f}", f"{result[other] / result[name]:.2f}"]
            )
    return rows


def list_command_costs(results: Results) -> Rows:
    """One row for each command, and one column for each input."""
    cells = {
        tuple(key.split("/")[1:]): f"{result['seconds']:.1f}"
        + (f" ({peak:,})" if (peak := result.get("peak_mb")) else "")
        for key, result in results.items()
        if key.startswith("commands/")
    }
    commands, inputs = (list(dict.fromkeys(key[index] for key in cells)) for index in (0, 1))
    return [["Command", *inputs]] + [
        [command, *(cells.get((command, name), "") for name in inputs)] for command in commands
    ]


def list_pipeline_costs(results: Results) -> Rows:
    return [["Command", "Seconds", "Peak MB"]] + [
        [key.removeprefix("project/"), f"{result['seconds']:.1f}", f"{result['peak_mb']:,}"]
        for key, result in results.items()
        if key.startswith("project/")
    ]


def format_seed_values(values: list[float], scale: float = 1) -> str:
    mean_text, low, high = (f"{scale * function(values):.1f}".removesuffix(".0") for function in (mean, min, max))
    return mean_text + (f" ({low}\N{EN DASH}{high})" if low != high else "")


def list_event_counts(results: Results, is_weather: bool) -> Rows:
    header = ["Incidents", "Found", "Events per incident", "False events", "Promised", "Unmonitored, %", "Reported as"]
    runs_by_name = {
        name.removeprefix("weather/"): runs for name, runs in results.items() if ("/" in name) == is_weather
    }
    rows = [["Condition" if is_weather else "Scene", *header]]
    for name, runs in runs_by_name.items():
        values = {key: [run[key] for run in runs] for key in runs[0]}
        incident_count = runs[0]["incidents"]
        rows.append(
            [
                name,
                f"{incident_count} {runs[0]['kinds'][0].replace('_', ' ')}" if incident_count else "",
                format_seed_values(values["found"]) if incident_count else "",
                format_seed_values(values["most_events_per_incident"]) if any(values["found"]) else "",
                format_seed_values(values["false_events"]),
                f"{mean(values['promised_false_events']):.1f}",
                format_seed_values(values["unmonitored_fraction"], 100),
                " or ".join(dict.fromkeys(", ".join(reasons) for reasons in values["fault_reasons"])),
            ]
        )
    false_totals, promised_totals = (
        [sum(run[key] for run in seed_runs) for seed_runs in zip(*runs_by_name.values(), strict=True)]
        for key in ("false_events", "promised_false_events")
    )
    rows.append(["All", "", "", "", format_seed_values(false_totals), f"{mean(promised_totals):.1f}", "", ""])
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def list_update_outcomes(results: Results) -> Rows:
    header = ["Stopped, of those dismissed", "False events in second halves", "Incidents found", "Longest update, s"]
    rows = [["Alarms an hour", "Video", *header]]
    for rate in next(iter(results.values())):
        for is_weather in (False, True):
            runs = [by_rate[rate] for name, by_rate in results.items() if (name == "weather") == is_weather]
            total = {key: sum(run[key] for run in runs) for key in runs[0] if key != "update_s"} if runs else {}
            if total.get("dismissed"):
                changes = (
                    f"{total[f'{key}_before']}, then {total[f'{key}_after']}" for key in ("second_half", "found")
                )
                duration_s = max(run.get("update_s", 0) for run in runs)
                video = "painted weather" if is_weather else "real cameras"
                rows.append([rate, video, f"{total['stopped']} of {total['dismissed']}", *changes, f"{duration_s:.0f}"])
    return rows


def list_step_aucs(results: Results, detector: str) -> Rows:
    variants = list(next(iter(results[detector].values())))
    header = [f"{variant}, {measure}" for variant in variants for measure in ("sped up", "odd clips")]
    return [["Step", *header]] + [
        [step, *(f"{100 * auc:.1f}" for variant in variants for auc in aucs[variant])]
        for step, aucs in results[detector].items()
    ]


def list_reconstruction_errors(results: Results) -> Rows:
    return [["Network", "Held-out error, % of variance", "Mean absolute cosine between filters"]] + [
        [name, f"{100 * row['error']:.0f}", f"{row['filter_similarity']:.2f}" if "filter_similarity" in row else ""]
        for name, row in results["learning"].items()
    ]


TABLES: dict[str, tuple[str, Callable[[Results], Rows]]] = {
    "peers": ("speed", list_peer_speeds),
    "speed ratios": ("speed", list_speed_ratios),
    "project commands": ("speed", list_pipeline_costs),
    **{f"steps {name}": ("signal_path", partial(list_step_aucs, detector=name)) for name in ("vae", "cdbn")},
    "learning": ("signal_path", list_reconstruction_errors),
    **{f"updates {name}": (f"updates/{name}", list_update_outcomes) for name in ("pace", "pace_dino")},
    "commands": ("speed", list_command_costs),
    **{
        f"{name} {detector}": (f"field/{detector}", partial(list_event_counts, is_weather=name == "weather"))
        for name in ("field", "weather")
        for detector in ("pace", "pace_dino")
    },
}


def format_table(marker: str) -> str:
    if marker in TABLES:
        source, list_rows = TABLES[marker]
        return format_markdown_table(list_rows(read_results(RESULTS_DIRECTORY / f"{source}.json")))
    command = [sys.executable, "-m", *shlex.split(marker)]
    output = subprocess.run(command, cwd=RESULTS_DIRECTORY, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    return output.partition("\n\n")[0]  # each page explains the notation once


def fill_tables(text: str) -> str:
    def format_match(match: re.Match[str]) -> str:
        return f"<!-- table: {match[1]} -->\n{format_table(match[1])}\n<!-- end -->"

    return re.sub(r"<!-- table: (.+?) -->.*?<!-- end -->", format_match, text, flags=re.DOTALL)


def rewrite_tables() -> None:
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        write_text(page, fill_tables(page.read_text(encoding="utf-8")))


if __name__ == "__main__":
    rewrite_tables()
