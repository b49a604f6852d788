"""Kill `vad fit`, `vad score` and `dvc repro` at random moments, and check that no output is ever wrong."""

import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tests.projects import create_project, create_scene
from tests.support import create_environment, format_set_options, run_command
from vad.datasets import synthetic

type Outputs = dict[Path, bytes]

PIPELINE_OUTPUTS = ("metrics/**/*.*", "artifacts/models/**/*.vad", "artifacts/events/**/*.csv")
DVC_LOCK_FILES = ("dvc.lock", ".dvc/tmp/rwlock")
MAX_PIPELINE_DELAY_S = 12.0


def read_outputs(directory: Path, patterns: tuple[str, ...]) -> Outputs:
    paths = (path.relative_to(directory) for pattern in patterns for path in directory.glob(pattern))
    # Temporary files are hidden.
    return {path: (directory / path).read_bytes() for path in paths if "/." not in f"/{path}"}


def kill_command(directory: Path, command: list[str], delay_s: float) -> bool:
    """Kill the command's process group after `delay_s`. Return false if it finished first."""
    with subprocess.Popen(
        command,
        cwd=directory,
        env=create_environment(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        process_group=0,
    ) as process:
        with suppress(subprocess.TimeoutExpired):
            errors = process.communicate(timeout=delay_s)[1]
            if process.returncode:
                raise SystemExit(f"{command} failed: {errors.decode()}")
            return False
        os.killpg(process.pid, signal.SIGKILL)
    return True


def require_valid_outputs(actual: Outputs, *versions: Outputs) -> None:
    """Each file must be as it is in one of `versions`. It may be absent only if it is absent from one."""
    for path in {*actual, *versions[-1]}:
        if actual.get(path) not in [version.get(path) for version in versions]:
            raise SystemExit(f"{path} is wrong")


def check_command(
    directory: Path, command: list[str], patterns: tuple[str, ...], kill_count: int, rng: random.Random
) -> None:
    """`command` updates directory/out, which already holds the outputs of an earlier run."""
    output_directory, backup_directory = directory / "out", directory / "backup"
    shutil.copytree(output_directory, backup_directory)
    earlier = read_outputs(output_directory, patterns)
    start = time.monotonic()
    run_command(directory, *command)
    duration_s = time.monotonic() - start
    expected = read_outputs(output_directory, patterns)
    while kill_count:
        shutil.rmtree(output_directory)
        shutil.copytree(backup_directory, output_directory)
        # The square root favors the end of the run, when the outputs are written.
        kill_count -= kill_command(directory, command, duration_s * rng.random() ** 0.5)
        require_valid_outputs(read_outputs(output_directory, patterns), earlier, expected)
        run_command(directory, *command)
        require_valid_outputs(read_outputs(output_directory, patterns), expected)
    shutil.rmtree(backup_directory)


def check_pipeline(directory: Path, scene: Path, kill_count: int, rng: random.Random) -> int:
    """Restart `dvc repro` after each kill. Return how often one of DVC's own lock files had to be deleted."""
    project = create_project(directory, scene, "pace")
    run_command(project, "dvc", "repro")
    expected = read_outputs(project, PIPELINE_OUTPUTS)
    empty_lock_count = 0
    while kill_count:
        shutil.rmtree(project)
        project = create_project(directory, scene, "pace")
        while kill_count and kill_command(project, ["dvc", "repro"], rng.uniform(0, MAX_PIPELINE_DELAY_S)):
            kill_count -= 1
            require_valid_outputs(read_outputs(project, PIPELINE_OUTPUTS), {}, expected)
            for lock_path in (project / name for name in DVC_LOCK_FILES):
                if lock_path.exists() and not lock_path.stat().st_size:
                    lock_path.unlink()  # the remedy in docs/pipeline.md
                    empty_lock_count += 1
        run_command(project, "dvc", "repro")
        require_valid_outputs(read_outputs(project, PIPELINE_OUTPUTS), expected)
    return empty_lock_count


def check_kills(
    kill_count: Annotated[int, typer.Option("--kills", help="The total for the three commands.")] = 100, seed: int = 0
) -> None:
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        scene = create_scene(directory / "scene")
        synthetic.write_clip(directory / "later.mp4", 0, 2, 1000, "cyclist")
        fit_command = ["vad", "fit", "scene/normal", "-o", "out/model.vad", *format_set_options()]
        run_command(directory, *fit_command, "--set", "seed=1")
        check_command(directory, fit_command, ("*.vad",), kill_count // 4, rng)
        print(f"vad fit: {kill_count // 4} kills left no wrong output", flush=True)

        score_command = ["vad", "score", "out/model.vad", "-o", "out/results", "--overlay"]
        run_command(directory, *score_command, "scene/test")
        check_command(
            directory, [*score_command, "later.mp4"], ("results/*.csv", "results/overlay/*.mp4"), kill_count // 3, rng
        )
        print(f"vad score: {kill_count // 3} kills left no wrong output", flush=True)

        kill_count -= kill_count // 4 + kill_count // 3
        empty_lock_count = check_pipeline(directory, scene, kill_count, rng)
        print(f"dvc repro: {kill_count} kills left no wrong output, and {empty_lock_count} left a lock file empty")


if __name__ == "__main__":
    typer.run(check_kills)
