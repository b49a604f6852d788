"""Running and evaluating the peer, PaDiM on single frames."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import vad
from vad.core.files import write_json
from vad.datasets.layouts import open_layout

NORMAL_FRAME_COUNT = 250  # PaDiM holds every embedding in memory
TEST_FRAME_STRIDE = 8


def run_padim(python: Path, normal_paths: list[Path], test_paths: list[Path]) -> dict[str, np.ndarray]:
    with TemporaryDirectory() as directory:
        job_path, output_path = Path(directory, "job.json"), Path(directory, "out.npz")
        write_json(job_path, {"normal": list(map(str, normal_paths)), "test": list(map(str, test_paths))})
        subprocess.run([python, Path(__file__).with_name("padim.py"), job_path, output_path], check=True)
        return dict(np.load(output_path))


def evaluate_padim(scene: Path, python: Path) -> dict[str, Any]:
    """Each frame gets the map of the nearest scored frame."""
    layout = open_layout(scene)
    normal_paths = [path for clip in layout.normal for path in clip.files]
    test_paths = [path for clip in layout.test for path in clip.files[::TEST_FRAME_STRIDE]]
    output = run_padim(python, normal_paths[:: len(normal_paths) // NORMAL_FRAME_COUNT], test_paths)
    maps_by_path = dict(zip(test_paths, output["maps"], strict=True))
    maps = {}
    for clip in layout.test:
        paths = clip.files[::TEST_FRAME_STRIDE]
        indices = (min(round(index / TEST_FRAME_STRIDE), len(paths) - 1) for index in range(len(clip.files)))
        maps[clip.name] = np.array([maps_by_path[paths[index]] for index in indices])
    return vad.evaluate({name: values.max(axis=(1, 2)) for name, values in maps.items()}, scene, maps=maps)
