"""Time and peak memory of each interface, beside FFmpeg and DVR-Scan. Run it on an idle machine."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import vad
from benchmarks import pages
from benchmarks.common import CACHE_DIRECTORY, RESULTS_DIRECTORY, ROOT, update_results
from benchmarks.speed_inputs import FPS, SpeedInputs
from vad.core.locks import remove_path
from vad.detectors.common.registry import PIPELINE_DETECTORS
from vad.video.files.clips import Clip
from vad.video.files.timeline import FrameRate

type Command = Sequence[object]
type Tasks = Iterator[tuple[str, Callable[[], dict[str, Any]]]]

DIRECTORY = CACHE_DIRECTORY / "speed"
OUTPUT = DIRECTORY / "out"
RELEASE = "e8ff1cd"
MAX_ROUND_COUNT = 3
MAX_REPEATED_S = 180  # no round starts after this total. Each command runs equally often, or its best would be biased
ONE_CORE = "taskset", "--cpu-list", "0"


def time_command(*command: object, directory: Path = DIRECTORY) -> dict[str, float]:
    """From process start to exit. GNU time reports the peak of the largest process."""
    usage = DIRECTORY / "usage"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    arguments = ["/usr/bin/time", "-f", "%M", "-o", str(usage), *map(str, command)]
    start_time = time.perf_counter()
    process = subprocess.run(arguments, cwd=directory, env=environment, input="", capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{arguments[5:]} exited with {process.returncode}: {process.stderr[-1000:]}")
    return {"seconds": round(time.perf_counter() - start_time, 2), "peak_mb": round(int(usage.read_text()) / 1024)}


def time_in_turns(commands: dict[str, Command]) -> dict[str, float]:
    """Return each command's best time. Taking turns spreads the changes of the machine's speed over all of them."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(MAX_ROUND_COUNT):
        for name, command in commands.items():
            remove_path(OUTPUT)
            times[name].append(time_command(*command)["seconds"])
        if sum(map(sum, times.values())) >= MAX_REPEATED_S:
            break
    return {name: min(values) for name, values in times.items()}


class SpeedBenchmark:
    def __init__(self, ped2: Path, dvr_scan: Path) -> None:
        self._ped2 = ped2
        self._dvr_scan = dvr_scan
        self._inputs = SpeedInputs(ped2, DIRECTORY)

    def _create_fit_command(self, detector: str) -> Command:
        return "vad", "fit", self._ped2 / "Train", "--fps", FPS, "--detector", detector, "-o", f"{detector}.vad"

    def _provide_model(self, detector: str) -> Path:
        if not (path := DIRECTORY / f"{detector}.vad").exists():
            time_command(*self._create_fit_command(detector))
        return path

    def _create_score_command(self, detector: str, path: Path, *options: object) -> Command:
        return "vad", "score", self._provide_model(detector), path, "-o", OUTPUT, *options

    def _time_peers(self, provide_video: Callable[[], Path], includes_dvr_scan: bool) -> dict[str, float]:
        path = provide_video()
        commands = {
            "ffmpeg": ("ffmpeg", "-i", path, "-f", "null", "-"),
            "vad": self._create_score_command("pace", path),
        }
        if includes_dvr_scan:
            commands["dvr-scan"] = self._dvr_scan, "-i", path, "-so", "-q"
        frame_count = round(Clip(path.name, path).source.get_duration_s(FrameRate()) * FPS)
        return time_in_turns(commands) | {"frames": frame_count}

    def _time_watch(self) -> dict[str, float]:
        path = next(iter(self._inputs.list_peer_videos().values()))()
        watch = *ONE_CORE, "vad", "watch", self._provide_model("pace"), path
        return time_in_turns({"vad watch": watch, "vad score": (*ONE_CORE, *self._create_score_command("pace", path))})

    def _time_fit(self) -> dict[str, float]:
        source = DIRECTORY / RELEASE
        archive = subprocess.run(
            ["git", "archive", f"--prefix={RELEASE}/", RELEASE], cwd=ROOT, capture_output=True, check=True
        )
        subprocess.run(["tar", "x"], cwd=DIRECTORY, input=archive.stdout, check=True)
        arguments = "fit", self._ped2 / "Train", "-o", OUTPUT
        released = "env", f"PYTHONPATH={source}", sys.executable, "-m", "vad", *arguments
        return time_in_turns({"vad fit": ("vad", *arguments), RELEASE: released})

    def list_comparisons(self) -> Tasks:
        for name, provide_video in self._inputs.list_peer_videos().items():
            yield f"peers/{name}", partial(self._time_peers, provide_video, "idle" not in name)
        yield "pairs/vad watch/vad score", self._time_watch
        yield f"pairs/vad fit/{RELEASE}", self._time_fit

    def _time_scoring(self, detector: str, provide_input: Callable[[], Path], *options: object) -> dict[str, float]:
        remove_path(OUTPUT)
        return time_command(*self._create_score_command(detector, provide_input(), *options))

    def _time_python_scoring(self, provide_input: Callable[[], Path]) -> dict[str, float]:
        model, path = vad.load(self._provide_model("pace")), provide_input()
        remove_path(OUTPUT)
        start_time = time.perf_counter()
        vad.score(model, path, OUTPUT)
        return {"seconds": round(time.perf_counter() - start_time, 2)}

    def _time_evaluation(self) -> dict[str, float]:
        """Label the first second of the first clip."""
        clip_name = (OUTPUT / "scores.csv").read_text().splitlines()[1].partition(",")[0]
        (labels := DIRECTORY / "labels.csv").write_text(f"clip,start_s,end_s\n{clip_name},0,1\n")
        return time_command("vad", "evaluate", OUTPUT, "--labels", labels)

    def _list_input_commands(self, provide_input: Callable[[], Path], is_one_file: bool) -> Tasks:
        def time_pace_command(command: str, *options: object) -> dict[str, float]:
            return time_command("vad", command, self._provide_model("pace"), provide_input(), *options)

        for detector in (*PIPELINE_DETECTORS[1:], "differencing", "pace_dino"):
            yield f"vad score, {detector}", partial(self._time_scoring, detector, provide_input)
        yield "vad score --jobs 2", partial(self._time_scoring, "pace", provide_input, "--jobs", 2)
        yield "vad.score, with a loaded model", partial(self._time_python_scoring, provide_input)
        yield "vad score", partial(self._time_scoring, "pace", provide_input)
        # The next three use that run's results.
        yield "vad score, again", partial(time_pace_command, "score", "-o", OUTPUT)
        yield "vad evaluate", self._time_evaluation
        yield "vad report", partial(time_command, "vad", "report", OUTPUT)
        if is_one_file:
            yield "vad watch", partial(time_pace_command, "watch")
        yield "vad update", partial(time_pace_command, "update", "-o", "updated.vad")
        yield "vad fit", lambda: time_command("vad", "fit", provide_input(), "-o", "fitted.vad")

    def list_commands(self) -> Tasks:
        for input_name, provide_input in self._inputs.list_command_inputs().items():
            for command, task in self._list_input_commands(provide_input, "clips" not in input_name):
                yield f"commands/{command}/{input_name}", task

    def list_project_commands(self) -> Tasks:
        project = DIRECTORY / "project"

        def time_new_project() -> dict[str, float]:
            remove_path(project)
            time_command("vad", "init", project, "--scene", f"ped2={self._ped2}", "--detector", *PIPELINE_DETECTORS)
            return time_command("dvc", "repro", directory=project)

        def time_changed_parameter() -> dict[str, float]:
            params = project / "params.yaml"
            params.write_text(re.sub(r"alarms_per_hour: \S+", "alarms_per_hour: 30", params.read_text()))
            return time_command("dvc", "repro", directory=project)

        for detector in (*PIPELINE_DETECTORS, "pace_dino"):
            yield f"project/vad fit, {detector}", partial(time_command, *self._create_fit_command(detector))
        yield "project/dvc repro, cold", time_new_project
        yield "project/dvc repro, idle", partial(time_command, "dvc", "repro", directory=project)
        yield "project/dvc repro, new alarm rate", time_changed_parameter
        yield "project/vad compare", partial(time_command, "vad", "compare", directory=project)
        yield "project/vad --help", partial(time_command, "vad", "--help")


def measure_speed(
    ucsd: Annotated[Path, typer.Option(help="The directory that holds UCSDped2.")],
    dvr_scan: Annotated[Path, typer.Option(help="The dvr-scan program.")],
    only: Annotated[str, typer.Option(help="A pattern; other measurements keep their stored values.")] = "",
) -> None:
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    benchmark = SpeedBenchmark(ucsd.resolve() / "UCSDped2", dvr_scan.absolute())
    for name, task in (*benchmark.list_project_commands(), *benchmark.list_comparisons(), *benchmark.list_commands()):
        if re.search(only, name):
            result = task()
            print(f"{name}: {result}", flush=True)
            update_results(RESULTS_DIRECTORY / "speed.json", {name: result})
    pages.rewrite_tables()


if __name__ == "__main__":
    typer.run(measure_speed)
