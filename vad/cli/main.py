"""The `vad` command. Each command imports what it needs, so that `vad --help` is fast."""

import json
import math
import os
import re
import signal
import sys
import threading
import warnings
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

import vad
from vad.cli import plots, research
from vad.cli.arguments import AddressHidingGroup, reveal_address
from vad.cli.options import (
    VIDEO_HELP,
    AlarmRateOption,
    DeviceOption,
    FpsOption,
    IgnoreOption,
    ModelArgument,
    PluginOption,
    ResultsArgument,
    SetOption,
    load_model,
)
from vad.core.command import run_as_command
from vad.core.devices import use_device
from vad.core.errors import UsageError
from vad.core.log import format_count, logger
from vad.core.paths import parse_path

app = typer.Typer(
    cls=AddressHidingGroup,
    help="Learn a fixed camera's scene from normal video, then find what is unusual in it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, such as a stream's password
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"vad-pipeline {vad.__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _exit_with_status(failures: list[str], is_monitored: bool = True) -> None:
    for message in failures:
        logger.error(message)
    raise typer.Exit(0 if is_monitored and not failures else 1)


def _find_temporary_parent(model_path: Path) -> Path:
    """Frames are stored beside the model, because the system's temporary directory is often in memory."""
    return next(parent for parent in model_path.absolute().parents if parent.exists())


@app.command("fit")
@run_as_command()
def fit_model(
    normal: Annotated[list[Path], typer.Argument(help=VIDEO_HELP)],
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    detector: Annotated[
        str | None, typer.Option(metavar="NAME", help="pace (the default), vae, cdbn, differencing or a plug-in.")
    ] = None,
    assignments: SetOption = None,
    fps: FpsOption = None,
    ignore_path: IgnoreOption = None,
    device: DeviceOption = None,
    plugin_paths: PluginOption = None,
) -> None:
    """Learn a scene from normal video."""
    from vad.core.settings import unflatten_keys
    from vad.core.yaml_files import parse_assignments
    from vad.detectors.common.registry import DEFAULT_DETECTOR, get_declaration, load_plugin
    from vad.engine.fitting import fitting
    from vad.engine.fitting.calibration import log_model_summary
    from vad.model.model import validate_model_path
    from vad.video.files.discovery import ClipFinder, log_skipped_files

    output_path = parse_path(output_path)
    validate_model_path(output_path)
    plugin_names = [load_plugin(path) for path in plugin_paths or []]
    options = {key: value for key, value in (("extract.fps", fps), ("device", device)) if value}
    params = unflatten_keys(parse_assignments(assignments or []) | options)
    settings = fitting.resolve_fit_settings(get_declaration(detector or [DEFAULT_DETECTOR, *plugin_names][-1]), params)
    finder = ClipFinder(normal)
    log_skipped_files(finder.skipped)
    model, failures = fitting.fit_model(
        finder.clips,
        settings,
        ignore_path and parse_path(ignore_path),
        _find_temporary_parent(output_path),
        may_fork=True,
    )
    model.save(output_path)
    log_model_summary(model)
    logger.info(f"wrote {output_path}")
    _exit_with_status(failures)


@app.command("update")
@run_as_command()
def update_model(
    model_path: ModelArgument,
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="NEW", help="The model file to write.")],
    normal: Annotated[list[Path] | None, typer.Argument(help=f"More normal video. {VIDEO_HELP}")] = None,
    reviewed: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Results with verdicts from `vad review`; repeatable.")
    ] = None,
    fps: FpsOption = None,
    device: DeviceOption = None,
    plugin_paths: PluginOption = None,
) -> None:
    """Write a new model that also knows more normal video and the dismissed events."""
    from vad.api import IncompleteVideoWarning
    from vad.engine.fitting.calibration import log_model_summary
    from vad.model.model import log_blind_regions, validate_model_path

    model, output_path = load_model(model_path, plugin_paths, None, None), parse_path(output_path)
    if output_path.exists() and output_path.samefile(parse_path(model_path)):
        raise UsageError(f"{output_path} is the model to update, which is never overwritten; choose another --output")
    validate_model_path(output_path)
    with warnings.catch_warnings(action="ignore", category=IncompleteVideoWarning):
        result = vad.update(
            model, normal or [], reviewed or [], fps=fps, scratch=_find_temporary_parent(output_path), device=device
        )
    result.model.save(output_path)
    (log_model_summary if normal else log_blind_regions)(result.model)
    outcomes = {"stopped": result.stopped, "still raised": result.persisting, "incident found": result.confirmed}
    for outcome, descriptions in outcomes.items():
        for description in descriptions:
            logger.info(f"{outcome}: {description}")
    if reviewed:
        logger.info(
            f"{len(result.stopped)} of {format_count(len(result.stopped) + len(result.persisting), 'dismissed alarm')} "
            f"stopped, and {format_count(len(result.confirmed), 'confirmed incident')} checked"
        )
    logger.info(f"wrote {output_path}")
    _exit_with_status(result.failures)


@app.command("score")
@run_as_command()
def score_videos(
    context: typer.Context,
    model_path: ModelArgument,
    inputs: Annotated[list[Path], typer.Argument(help=VIDEO_HELP)],
    output_directory: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The results directory.")],
    fps: FpsOption = None,
    alarms_per_hour: AlarmRateOption = None,
    ignore_path: IgnoreOption = None,
    overlay: Annotated[bool, typer.Option("--overlay", help="Also write annotated videos.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Drop the clips of earlier runs from DIR.")] = False,
    jobs: Annotated[int, typer.Option(min=1, help="Local processes to score with.")] = 1,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to score on.")] = None,
    device: DeviceOption = None,
    plugin_paths: PluginOption = None,
) -> None:
    """Score video, and add it to DIR/scores.csv and DIR/events.csv."""
    from vad.api import IncompleteVideoWarning

    model = load_model(model_path, plugin_paths, alarms_per_hour, ignore_path)
    cluster = cluster and reveal_address(context, cluster)
    with warnings.catch_warnings(action="ignore", category=IncompleteVideoWarning):
        results = vad.score(
            model,
            inputs,
            output_directory,
            fps=fps,
            overlay=overlay,
            jobs=jobs,
            cluster=cluster,
            replace=replace,
            device=device,
        )
    frame_count = sum(len(clip.scores) for clip in results.clips.values())
    logger.info(results.threshold.describe())
    kinds = [event.kind for events in results.events.values() for event in events]
    anomaly_count = kinds.count("anomaly")
    monitored_percent = math.floor(1000 * results.monitored_fraction + 1e-6) / 10
    logger.info(
        f"scored {frame_count} frames, monitored {monitored_percent:g}% of their time, and found "
        f"{format_count(anomaly_count, 'anomaly', 'anomalies')} and "
        f"{format_count(len(kinds) - anomaly_count, 'unmonitored period')}: see {output_directory}"
    )
    _exit_with_status(results.failures, is_monitored=results.monitored_fraction == 1)


@app.command("report")
@run_as_command()
def write_report(
    directory: ResultsArgument,
    labels: Annotated[Path | None, typer.Option(help="A labels.csv to measure against.")] = None,
    compare: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="Another model's results.")] = None,
) -> None:
    """Write DIR/report.html, to review the events."""
    logger.info(f"open {vad.write_report(directory, labels, compare or []).absolute().as_uri()}")


@app.command("review")
@run_as_command()
def review_events(
    directory: ResultsArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The default is any free one.")] = 0,
) -> None:
    """Serve the report on this machine, and save verdicts and ignore zones in DIR/review."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise UsageError('`vad review` needs the extra `review`: run pip install ".[review]" in the clone')
    from vad.report.server import serve_review

    def announce_address(address: str) -> None:
        logger.info("Open this address in a browser. Ctrl-C stops the server.")
        print(address, flush=True)

    with suppress(KeyboardInterrupt):
        serve_review(parse_path(directory), port, announce_address)


@app.command("watch")
@run_as_command()
def watch_source(
    context: typer.Context,
    model_path: ModelArgument,
    source_name: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A file, a camera number, or an RTSP or HTTP address.")
    ],
    fps: FpsOption = None,
    alarms_per_hour: AlarmRateOption = None,
    ignore_path: IgnoreOption = None,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds without a frame before reconnecting.")] = 5,
    realtime: Annotated[bool, typer.Option("--realtime", help="Play a file at its own speed.")] = False,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PEM certificate to trust, such as the camera's own.")
    ] = None,
    tls_hostname: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name in that certificate, if it differs.")
    ] = None,
    device: DeviceOption = None,
    plugin_paths: PluginOption = None,
) -> None:
    """Score a source as it plays, and print a JSON line when an event starts and when it ends.

    The environment variable VAD_CAMERA_PASSWORD supplies the password of an address that has only a user name.
    """
    from vad.engine import live
    from vad.engine.scoring.frame_rates import get_frame_rate
    from vad.model.model import log_blind_regions
    from vad.video.processing.image_ops import tune_for_small_images
    from vad.video.streams.connection import ConnectionSettings
    from vad.video.streams.source import Source

    model = load_model(model_path, plugin_paths, alarms_per_hour, ignore_path)
    if ca_file and not parse_path(ca_file).is_file():
        raise UsageError(f"--ca-file {ca_file} is not a file")
    settings = ConnectionSettings(timeout, ca_file and parse_path(ca_file), tls_hostname)
    stop = threading.Event()
    source = Source(reveal_address(context, source_name), get_frame_rate(model.state, fps), stop, settings, realtime)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    logger.info(f"watching, with a delay of {model.delay_s:.1f} s; {model.threshold.describe()}")
    log_blind_regions(model)
    try:
        with use_device(device), use_device(live.select_watch_device(model, source)), tune_for_small_images():
            for message in live.watch_source(model, source):
                print(json.dumps(message), flush=True)
    except BrokenPipeError:  # the reader has finished, as `head` does; Python would flush again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@app.command("init", context_settings={"allow_extra_args": True})
@run_as_command()
def initialize_project(
    context: typer.Context,
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new directory, or a project to update.")],
    scenes: Annotated[
        list[str] | None, typer.Option("--scene", metavar="NAME=PATH", help="One for each camera.")
    ] = None,
    detectors: Annotated[
        list[str] | None, typer.Option("--detector", metavar="NAME", help="The default is pace, vae and cdbn.")
    ] = None,
    plugin_paths: PluginOption = None,
    seeds: Annotated[
        str, typer.Option("--seeds", metavar="N...", help="Train once for each, as in --seeds 0 1 2.")
    ] = "",
) -> None:
    """Create or update a git and DVC project that is ready for `dvc repro`."""
    from vad.pipeline import project

    # `--scene a=x b=y` and `--detector vae pace` work as well as repeating the option.
    scenes = [*(scenes or []), *(argument for argument in context.args if "=" in argument)]
    seed_texts = [*re.findall(r"[^,\s\[\]]+", seeds), *filter(str.isdecimal, context.args)]
    if not all(map(str.isdecimal, seed_texts)):
        raise UsageError("--seeds takes whole numbers, as in --seeds 0 1 2")
    detectors = [*(detectors or []), *(name for name in context.args if "=" not in name and name not in seed_texts)]
    project.initialize_project(
        parse_path(directory),
        scenes,
        detectors,
        [parse_path(path) for path in plugin_paths or []],
        list(map(int, seed_texts)),
    )
    logger.info(f"{directory} is ready: run `dvc repro` in it")


app.command("evaluate")(research.evaluate_scores)
app.command("compare")(research.compare_runs)
app.command("check")(research.check_metrics)
app.add_typer(plots.app, name="plot")


@app.command("export")
@run_as_command()
def export_model(
    model_path: ModelArgument,
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .onnx file to write.")],
    alarms_per_hour: AlarmRateOption = None,
    ignore_path: IgnoreOption = None,
    plugin_paths: PluginOption = None,
) -> None:
    """Write the model as one ONNX graph, from frames to anomaly maps."""
    from vad.engine.export.onnx_file import write_onnx_file

    with use_device("cpu"):  # the graph must not depend on this machine's device or precision
        write_onnx_file(load_model(model_path, plugin_paths, alarms_per_hour, ignore_path), parse_path(output_path))
    logger.info(f"wrote {output_path}")


@app.command("download")
@run_as_command()
def download_dataset(
    name: Annotated[str, typer.Argument(help="ucsd or avenue.")],
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to unpack it.")],
) -> None:
    """Download, verify and unpack a public data set."""
    from vad.datasets.download import ARCHIVES, download_archives

    if name not in ARCHIVES:
        raise UsageError(f"no data set is named {name!r}; choose ucsd or avenue (ShanghaiTech is a manual download)")
    download_archives(ARCHIVES[name], parse_path(directory))
