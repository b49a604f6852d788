"""The figures of `vad plot` that show scores against labels. Each is sized for a two-column paper."""

import math
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from vad.core.errors import UsageError
from vad.core.files import replace_atomically
from vad.core.paths import validate_output_path
from vad.datasets.ground_truth import list_intervals
from vad.datasets.labels import ClipNames
from vad.detectors.common.tiles import FIGURE_WIDTH_INCHES
from vad.evaluation.alignment import LabelledScores
from vad.evaluation.label_sources import format_names
from vad.evaluation.scene import Evaluation
from vad.video.files.clips import ClipReader
from vad.video.files.frames import FrameScaler

FORMATS = (".png", ".svg", ".pdf")
FIGURE_SIGNATURE = "vad-pipeline"
SIGNATURE_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
DATE_KEYS = {".svg": "Date", ".pdf": "CreationDate"}
STYLE = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": FIGURE_SIGNATURE,
    "savefig.dpi": 250,
    "text.parse_math": False,
}
# The Okabe-Ito colors. With the dashes, curves also differ in gray.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("-", "--", "-.", ":")
LABEL_COLOR = "#fbe3c8"
UNMONITORED_COLOR = "0.85"
OUTLINE_COLOR = "#00e676"
DETECTION_COLOR = "#ff1744"
MAX_PANEL_COUNT = 48
MAX_IMAGE_WIDTH = 960
DEFAULT_CLIP_COUNT = 4


def save_figure(path: Path, draw_figure: Callable[[], Figure]) -> None:
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise UsageError(f"the output {path.name} must end in {', '.join(FORMATS)}")
    if not (path.is_file() and FIGURE_SIGNATURE.encode() in path.read_bytes()):
        validate_output_path(path, FIGURE_SIGNATURE)
    metadata = {SIGNATURE_KEYS[suffix]: FIGURE_SIGNATURE} | ({DATE_KEYS[suffix]: None} if suffix in DATE_KEYS else {})
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = draw_figure()
        with replace_atomically(path) as temporary_path:
            figure.savefig(temporary_path, metadata=metadata)


def _create_grid(
    row_count: int, column_count: int, width: float, height: float, is_y_shared: bool = False
) -> tuple[Figure, np.ndarray]:
    if row_count * column_count > MAX_PANEL_COUNT:
        raise UsageError(f"the figure would have over {MAX_PANEL_COUNT} panels; choose fewer clips or detectors")
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, sharey="row" if is_y_shared else "none")


def draw_roc_curves(evaluations: dict[str, dict[str, Evaluation]]) -> Figure:
    """`evaluations` is by scene, and then by method."""
    panels = [
        (scene, level)
        for scene, methods in evaluations.items()
        for level in ("frame", "pixel")
        if any(level in evaluation.curves for evaluation in methods.values())
    ]
    if not panels:
        raise UsageError("there is no ROC curve: the labels must have both normal and anomalous frames")
    column_count = min(len(panels), 2)
    row_count = math.ceil(len(panels) / column_count)
    figure, grid = _create_grid(row_count, column_count, FIGURE_WIDTH_INCHES / 2 * column_count, 3.4 * row_count)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes, (scene, level) in zip(grid.flat, panels, strict=False):
        axes.plot([0, 1], [0, 1], color="0.8", lw=0.6)
        lines, labels = [], []
        for (name, evaluation), color, dashes in zip(evaluations[scene].items(), cycle(COLORS), cycle(DASHES)):
            if level in evaluation.curves:
                auc, low, high = (evaluation.metrics[f"{level}_auc{part}"] for part in ("", "_ci_low", "_ci_high"))
                interval = "" if low is None else f" [{100 * low:.1f}, {100 * high:.1f}]"
                lines += axes.plot(*np.transpose(evaluation.curves[level]), dashes, color=color, clip_on=False)
                labels.append(f"{name}: {100 * auc:.1f}{interval}")
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xlabel="False positive rate", ylabel="True positive rate")
        axes.set_title(f"{scene}, {level} level" if scene else f"{level.capitalize()} level")
        axes.legend(lines, labels, title="AUC, % [95% interval]", loc="lower right", title_fontsize=7, frameon=True)
    return figure


def select_clips(run: LabelledScores, texts: list[str]) -> list[str]:
    """Without `texts`, return the first few clips that have an anomaly."""
    names = list(run.score_set.clips)
    if not texts:
        return ([name for name in names if run.ground_truth_by_clip[name].labels.any()] or names)[:DEFAULT_CLIP_COUNT]
    clip_names = ClipNames(names)
    for text in texts:
        if len(clip_names.list_matches(text)) != 1:
            raise UsageError(f"no single clip is named {text!r}; choose from {format_names(names)}")
    return [clip_names.list_matches(text)[0] for text in texts]


def _shade_frames(axes: Axes, positions: np.ndarray, flags: np.ndarray, color: str) -> None:
    for indices in list_intervals(flags):
        axes.axvspan(positions[indices.start] - 0.5, positions[indices.stop - 1] + 0.5, color=color, lw=0)


def draw_score_curves(runs: list[LabelledScores], clip_names: list[str], show_cues: bool) -> Figure:
    """Each method has its own row, since their scales differ."""
    column_count = min(len(clip_names), DEFAULT_CLIP_COUNT)
    row_count = len(runs) * math.ceil(len(clip_names) / column_count)
    figure, grid = _create_grid(row_count, column_count, FIGURE_WIDTH_INCHES, 0.7 + 1.25 * row_count, is_y_shared=True)
    legend = {"score": Line2D([], [], color=COLORS[0]), "labelled anomaly": Patch(color=LABEL_COLOR)}
    cue_styles = iter(zip(cycle(COLORS[1:]), cycle(DASHES), strict=False))
    styles: dict[str, tuple[str, str]] = {}
    for (row, column), axes in np.ndenumerate(grid):
        block, run_index = divmod(row, len(runs))
        if block * column_count + column >= len(clip_names):
            axes.remove()
            continue
        name, (score_set, ground_truth_by_clip, _) = clip_names[block * column_count + column], runs[run_index]
        clip = score_set.clips[name]
        _shade_frames(axes, clip.frame_indices, ground_truth_by_clip[name].labels, LABEL_COLOR)
        if not clip.is_monitored.all():
            _shade_frames(axes, clip.frame_indices, ~clip.is_monitored, UNMONITORED_COLOR)
            legend["not monitored"] = Patch(color=UNMONITORED_COLOR)
        for cue, scores in clip.cue_scores.items() if show_cues else ():
            color, dashes = styles[cue] = styles.get(cue) or next(cue_styles)
            (legend[cue],) = axes.plot(clip.frame_indices, scores, dashes, color=color, lw=0.7)
        axes.plot(clip.frame_indices, np.where(clip.is_monitored, clip.scores, np.nan), color=COLORS[0])
        if score_set.threshold is not None:
            legend["threshold"] = axes.axhline(score_set.threshold, color="0.3", linestyle="--", lw=0.7)
        axes.margins(x=0)
        axes.set(title=name if run_index == 0 else "", xlabel="Frame" if run_index == len(runs) - 1 else "")
        axes.set_ylabel("" if column else score_set.name)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=min(len(legend), 6))
    return figure


def select_frame(run: LabelledScores, clip_name: str, frame_index: int | None) -> int:
    """Return the frame's row in the clip. The default is the middle of the longest labelled interval."""
    clip = run.score_set.clips[clip_name]
    if frame_index is None:
        indices = max(run.ground_truth_by_clip[clip_name].intervals, key=len, default=range(len(clip.scores)))
        return indices[len(indices) // 2]
    if frame_index not in clip.frame_indices:
        raise UsageError(f"{clip_name} has no frame {frame_index}; its last is {clip.frame_indices[-1]}")
    return int(np.searchsorted(clip.frame_indices, frame_index))


def _read_image(run: LabelledScores, clip_name: str, row: int) -> np.ndarray:
    if not (video := run.videos.get(clip_name)) or not (frame := next(islice(ClipReader(video), row, None), None)):
        raise UsageError(f"the video of {clip_name} is unknown or has changed; give a scene directory as --labels")
    scale = min(1, MAX_IMAGE_WIDTH / frame.display_size[0])
    width, height = (round(side * scale) for side in frame.display_size)
    return FrameScaler(width, height, color=True).convert(frame)


def _draw_regions(axes: Axes, values: np.ndarray, level: float, color: str, is_filled: bool) -> None:
    """Draw the regions of `values` above `level`. They cover the image, at any resolution."""
    if values.max() <= level:
        return
    width, height = axes.get_xlim()[1], axes.get_ylim()[0]
    # A border below the level closes the regions that touch the image's edge.
    padded = np.pad(np.pad(values, 1, "edge"), 1, constant_values=min(values.min(), level - 1))
    x, y = (
        (np.arange(count + 4) - 1.5) * side / count
        for count, side in zip(values.shape[::-1], (width, height), strict=True)
    )
    if is_filled:
        axes.contourf(x, y, padded, [level, np.inf], colors=color, alpha=0.3)
    axes.contour(x, y, padded, [level], colors=color, linewidths=0.8)


def draw_detections(runs: list[LabelledScores], examples: list[tuple[str, int]]) -> Figure:
    """`examples` has each column's clip, and its frame's row in that clip."""
    images = [_read_image(runs[0], *example) for example in examples]
    width = min(FIGURE_WIDTH_INCHES, 0.3 + 3.2 * len(examples))
    panel_height = (width - 0.3) / len(examples) * images[0].shape[0] / images[0].shape[1]
    figure, grid = _create_grid(len(runs), len(examples), width, 0.55 + panel_height * len(runs))
    legend = {"above the threshold": Patch(facecolor=f"{DETECTION_COLOR}4d", edgecolor=DETECTION_COLOR)}
    for (run_index, column), axes in np.ndenumerate(grid):
        (name, row), image = examples[column], images[column]
        score_set, ground_truth_by_clip, _ = runs[run_index]
        clip = score_set.clips[name]
        if not clip.read_maps or score_set.threshold is None:
            raise UsageError(f"{score_set.name} has no maps, so it has no regions to show; give a results directory")
        axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
        axes.autoscale(False)
        _draw_regions(axes, next(islice(clip.read_maps(), row, None)), score_set.threshold, DETECTION_COLOR, True)
        if read_masks := ground_truth_by_clip[name].read_masks:
            _draw_regions(axes, next(islice(read_masks(), row, None)).astype(float), 0.5, OUTLINE_COLOR, False)
            legend["ground truth"] = Patch(facecolor="none", edgecolor=OUTLINE_COLOR)
        title = f"{name}, frame {clip.frame_indices[row]}" if run_index == 0 else ""
        axes.set(xticks=[], yticks=[], frame_on=False, title=title, ylabel="" if column else score_set.name)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=2)
    return figure
