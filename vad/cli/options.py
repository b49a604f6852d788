"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

import vad

VIDEO_HELP = "Video files, directories of images, or directories of those."
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `vad fit`.")]
ResultsArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A results directory from `vad score`.")]
FpsOption = Annotated[float | None, typer.Option(min=0.01, max=1000, help="Overrides the frame rate of every source.")]
AlarmRateOption = Annotated[
    float | None, typer.Option(help="False alarms to allow an hour. The default is the model's.")
]
IgnoreOption = Annotated[
    Path | None, typer.Option("--ignore", metavar="MASK", help="An image that is white on the regions to ignore.")
]
PluginOption = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE", help="A Python file that defines a detector.")
]
DeviceOption = Annotated[
    str | None, typer.Option(metavar="auto|cpu|cuda", help="The default, auto, uses CUDA where that is faster.")
]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A params.yaml setting.")]
SceneFilter = Annotated[list[str] | None, typer.Option("--scene", metavar="NAME", help="Only these scenes.")]
DetectorFilter = Annotated[list[str] | None, typer.Option("--detector", metavar="NAME", help="Only these detectors.")]


def load_model(
    path: Path, plugin_paths: list[Path] | None, alarms_per_hour: float | None, ignore_path: Path | None
) -> "vad.Model":
    for plugin_path in plugin_paths or []:
        vad.load_plugin(plugin_path)
    return vad.load(path).adjusted(alarms_per_hour, ignore_path)
