"""The commands that measure and compare: `vad evaluate`, `vad compare` and `vad check`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import vad
from vad.cli.options import DetectorFilter, SceneFilter, SetOption
from vad.core.command import run_as_command
from vad.core.errors import UsageError
from vad.core.paths import parse_path, validate_output_path

METRICS_SIGNATURE = '"anomalous_frames":'
SUMMARY_SIGNATURE = "## vad check"


class TableFormat(StrEnum):
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"


@run_as_command()
def evaluate_scores(
    scores: Annotated[Path, typer.Argument(help="A results directory, or a CSV file with clip,frame,score.")],
    labels: Annotated[Path, typer.Option(help="A labels.csv, or a scene or data set directory.")],
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A JSON file for every metric.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="SCORES", help="Other scores or their JSON, for paired intervals.")
    ] = None,
    maps: Annotated[Path | None, typer.Option(metavar="DIR", help="A CLIP.npy of maps for each clip.")] = None,
    threshold: Annotated[float | None, typer.Option(help="Frames that score at least this are events.")] = None,
    fps: Annotated[float | None, typer.Option(help="For labels in seconds, and for rates per hour.")] = None,
    first_frame: Annotated[int | None, typer.Option(min=0, help="The number that the CSV gives frame 0.")] = None,
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Leave unscored frames out.")] = False,
    assignments: SetOption = None,
) -> None:
    """Measure scores against labels, with intervals, and list the worst clips, the misses and the false alarms."""
    from vad.core.files import write_json
    from vad.core.yaml_files import parse_assignments
    from vad.evaluation.error_analysis import format_analysis
    from vad.pipeline.revisions import parse_metrics

    if output_path:
        validate_output_path(parse_path(output_path), METRICS_SIGNATURE)
    settings = parse_assignments(assignments or [])
    metrics = vad.evaluate(
        scores,
        labels,
        maps=maps,
        threshold=threshold,
        fps=fps,
        first_frame=first_frame,
        allow_missing=allow_missing,
        settings=settings,
    )
    baseline_metrics = None
    if baseline and baseline.suffix == ".json":
        baseline_metrics = parse_metrics(parse_path(baseline).read_bytes(), str(baseline))
    elif baseline:
        baseline_metrics = vad.evaluate(baseline, labels, settings=settings)
    if baseline_metrics is not None and any(
        baseline_metrics.get(key) != metrics[key] for key in ("frames", "anomalous_frames")
    ):
        raise UsageError(f"{baseline} covers other frames or labels than {scores}, so they cannot be compared")
    if output_path:
        write_json(parse_path(output_path), metrics)
    print(format_analysis(metrics, baseline_metrics))


@run_as_command()
def compare_runs(
    revisions: Annotated[
        list[str] | None,
        typer.Argument(metavar="[REV]...", help="Git revisions, DVC experiments, `workspace` or metrics directories."),
    ] = None,
    table_format: Annotated[TableFormat, typer.Option("--format")] = TableFormat.MARKDOWN,
    metrics: Annotated[
        list[str] | None, typer.Option("--metric", metavar="KEY", help="The default is frame_auc and pixel_auc.")
    ] = None,
    scenes: SceneFilter = None,
    detectors: DetectorFilter = None,
    baseline: Annotated[str, typer.Option(metavar="DETECTOR", help="Add each change from this detector.")] = "",
    add_experiments: Annotated[bool, typer.Option("--experiments", help="Add every experiment on HEAD.")] = False,
    show_ranges: Annotated[bool, typer.Option("--ranges/--no-ranges", help="The range over seeds.")] = True,
    show_intervals: Annotated[bool, typer.Option("--intervals/--no-intervals", help="The 95% intervals.")] = True,
) -> None:
    """Print a table of detectors and scenes. Across revisions it adds the parameters that differ, and the change."""
    from vad.evaluation.comparison import Comparison
    from vad.pipeline.revisions import load_snapshots

    snapshots = load_snapshots(revisions or [], add_experiments)
    table = Comparison(snapshots, metrics or [], scenes or [], detectors or [], baseline, show_ranges, show_intervals)
    print(getattr(table, f"format_{table_format}")())


@run_as_command()
def check_metrics(
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REV", help="The default is HEAD; with nothing uncommitted, the merge base or the parent."
        ),
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write the summary here.")
    ] = None,
) -> None:
    """Fail if a gated metric worsened by more than its tolerance, or is stale or missing. Prints Markdown."""
    from vad.core.files import write_text
    from vad.pipeline.gate import check_project

    if output_path:
        validate_output_path(parse_path(output_path), SUMMARY_SIGNATURE)
    summary, has_passed = check_project(base)
    print(summary)
    if output_path:
        write_text(parse_path(output_path), f"{summary}\n")
    raise typer.Exit(0 if has_passed else 1)
