"""`vad plot`: figures of a project's detectors, of results directories, and of anyone's scores."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vad.cli.options import DetectorFilter, FpsOption, ModelArgument, PluginOption, SceneFilter, load_model
from vad.core.command import run_as_command
from vad.core.errors import UsageError
from vad.core.log import logger
from vad.core.paths import parse_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vad.evaluation.alignment import LabelledScores
    from vad.evaluation.label_sources import LabelSource

app = typer.Typer(help="Draw a figure, as PNG, SVG or PDF.", no_args_is_help=True, rich_markup_mode=None)

SourcesArgument = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[SCORES]...", help="Results directories or CSV files. The default is the project's runs."),
]
OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .png, .svg or .pdf file.")]
LabelsOption = Annotated[Path | None, typer.Option(help="A labels.csv or a scene directory, for SCORES.")]
ClipOption = Annotated[list[str] | None, typer.Option("--clip", metavar="NAME", help="The default is the first four.")]


def _save_figure(path: Path, draw_figure: Callable[[], "Figure"]) -> None:
    from vad.report.figures import save_figure

    save_figure(parse_path(path), draw_figure)
    logger.info(f"wrote {path}")


def _load_runs(
    sources: list[Path] | None, labels: Path | None, scenes: list[str] | None, detectors: list[str] | None
) -> list["LabelledScores"]:
    """Without `labels`, the sources are drawn beside the project's detectors, against the labels of its scene."""
    from vad.evaluation.alignment import TableOptions, load_labelled_scores
    from vad.pipeline import artifacts

    if labels:
        if not sources or scenes or detectors:
            raise UsageError("--labels is for SCORES; --scene and --detector are for a project, with its own labels")
        source: Path | LabelSource = parse_path(labels)
        runs = []
    else:
        if sources and not Path("params.yaml").exists():
            raise UsageError("give the labels of the scores with --labels")
        scenes, detectors = artifacts.select_runs(scenes or [], detectors or [])
        if len(scenes) != 1:
            raise UsageError(f"choose one scene with --scene: {', '.join(scenes)}")
        source = scene_labels = artifacts.open_scene_labels(scenes[0], detectors[0])
        runs = [artifacts.load_run(scenes[0], detector, scene_labels) for detector in detectors]
    for path in map(parse_path, sources or []):
        runs.append(load_labelled_scores(path, source, TableOptions()))
        if runs[-1].score_set.clips.keys() != runs[0].score_set.clips.keys():
            raise UsageError(f"{path} has other clips than {runs[0].score_set.name}")
    names = [run.score_set.name for run in runs]
    for index, path in enumerate(sources or [], len(runs) - len(sources or [])):
        if names.count(names[index]) > 1:
            runs[index] = runs[index]._replace(score_set=replace(runs[index].score_set, name=str(path)))
    return runs


@app.command("roc")
@run_as_command()
def plot_roc_curves(
    output_path: OutputOption,
    sources: SourcesArgument = None,
    labels: LabelsOption = None,
    scenes: SceneFilter = None,
    detectors: DetectorFilter = None,
) -> None:
    """The ROC curves of several detectors, with their AUCs."""
    from vad.evaluation.scene import evaluate_scene
    from vad.evaluation.settings import EvaluationSettings
    from vad.pipeline import artifacts
    from vad.report.figures import draw_roc_curves

    evaluations = {}
    if not labels and (not sources or Path("params.yaml").exists()):
        scenes, detectors = artifacts.select_runs(scenes or [], detectors or [])
        evaluations = {
            scene: {name: item for name in detectors if (item := artifacts.load_evaluation(scene, name))}
            for scene in scenes
        }
    if sources or labels:
        for run in _load_runs(sources, labels, scenes, detectors)[-len(sources or []) :]:
            evaluations.setdefault(scenes[0] if scenes else "", {})[run.score_set.name] = evaluate_scene(
                run.score_set, run.ground_truth_by_clip, EvaluationSettings()
            )
    _save_figure(output_path, lambda: draw_roc_curves(evaluations))


@app.command("scores")
@run_as_command()
def plot_score_curves(
    output_path: OutputOption,
    sources: SourcesArgument = None,
    labels: LabelsOption = None,
    scenes: SceneFilter = None,
    detectors: DetectorFilter = None,
    clips: ClipOption = None,
    show_cues: Annotated[bool, typer.Option("--cues", help="Also draw each cue or modality.")] = False,
) -> None:
    """Each frame's score, over the shaded ground truth."""
    from vad.report.figures import draw_score_curves, select_clips

    runs = _load_runs(sources, labels, scenes, detectors)
    _save_figure(output_path, lambda: draw_score_curves(runs, select_clips(runs[0], clips or []), show_cues))


@app.command("detections")
@run_as_command()
def plot_detections(
    output_path: OutputOption,
    sources: SourcesArgument = None,
    labels: LabelsOption = None,
    scenes: SceneFilter = None,
    detectors: DetectorFilter = None,
    clips: ClipOption = None,
    frames: Annotated[
        list[int] | None,
        typer.Option("--frame", min=0, help="One for each clip, or several of one. The default is in mid-anomaly."),
    ] = None,
) -> None:
    """The regions above the threshold, over the outlines of the ground truth."""
    from vad.report.figures import draw_detections, select_clips, select_frame

    runs = _load_runs(sources, labels, scenes, detectors)
    names = select_clips(runs[0], clips or [])
    names *= len(frames) if frames and len(names) == 1 else 1
    if frames and len(frames) != len(names):
        raise UsageError("give one --frame for each --clip, or several frames of one clip")
    examples = [
        (name, select_frame(runs[0], name, frames[index] if frames else None)) for index, name in enumerate(names)
    ]
    _save_figure(output_path, lambda: draw_detections(runs, examples))


@app.command("features")
@run_as_command()
def plot_features(
    model_path: ModelArgument,
    video_path: Annotated[Path, typer.Argument(metavar="CLIP", help="A video file or a directory of images.")],
    output_path: OutputOption,
    frame_index: Annotated[int, typer.Option("--frame", min=0, help="It counts from 0.")],
    fps: FpsOption = None,
    plugin_paths: PluginOption = None,
) -> None:
    """What the detector computes for one frame: the papers' feature figures, or each cue's map."""
    from vad.report.feature_figures import draw_features
    from vad.video.files.discovery import find_clips

    model, clips = load_model(model_path, plugin_paths, None, None), find_clips([video_path])
    if len(clips) != 1:
        raise UsageError(f"{video_path} holds {len(clips)} clips; give one")
    _save_figure(output_path, lambda: draw_features(model, clips[0], frame_index, fps))
