"""A detector with its defaults on Ped2 at other resolutions and frame rates, and on the Avenue sample."""

import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import vad
from benchmarks import pages
from benchmarks.common import CACHE_DIRECTORY, store_metrics
from vad.datasets.layouts import open_layout
from vad.evaluation.summary import average_seeds
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.frames import FrameScaler
from vad.video.files.writer import VideoWriter
from vad.video.processing.image_ops import blend_images

# Pedestrians cross UCSD's frames as they would at about 30 fps, so that is taken as its true rate.
TRUE_FPS = 30
CAMERAS = {
    "Ped2 at 180x120, 30 fps": ((180, 120), 30),
    "Ped2 at 360x240, 5 fps": ((360, 240), 5),
    "Ped2 at 360x240, 60 fps": ((360, 240), 60),
    "Ped2 at 1440x960, 15 fps": ((1440, 960), 15),
}


def transcode_clips(clips: list[Clip], directory: Path, size: tuple[int, int], fps: int) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    scaler = FrameScaler(*size)
    for clip in clips:
        images = [
            scaler.convert(frame) for frame in itertools.islice(ClipReader(clip), 0, None, max(1, TRUE_FPS // fps))
        ]
        if fps > TRUE_FPS:
            images = [blend_images(*pair, weight) for pair in itertools.pairwise(images) for weight in (0, 0.5)]
        with VideoWriter(directory / f"{clip.name}.mp4", size, fps, crf=18) as writer:
            for index, image in enumerate(images):
                writer.write(image, index / fps)
    return directory


def measure_camera(name: str, root: Path, detector: str, seed_count: int) -> dict[str, Any]:
    layout, directory = open_layout(root), CACHE_DIRECTORY / "cameras" / name
    times_s = {clip.name: np.array([frame.time_s for frame in ClipReader(clip)]) for clip in layout.test}
    ground_truth_by_clip = layout.read_ground_truth(times_s)
    normal_paths, test_paths = ([clip.path for clip in clips] for clips in (layout.normal, layout.test))
    frame_stride = 1.0
    if name in CAMERAS:
        normal_paths = [transcode_clips(layout.normal, directory / "normal", *CAMERAS[name])]
        test_paths = [transcode_clips(layout.test, directory / "test", *CAMERAS[name])]
        frame_stride = TRUE_FPS / CAMERAS[name][1]
    metrics_by_seed = {}
    for seed in range(seed_count):
        model = vad.fit(normal_paths, detector, {"seed": seed})
        clips = vad.score(model, test_paths, directory / "results", replace=True).clips
        scores = {clip_name: clip.scores for clip_name, clip in clips.items()}
        labels = {
            clip_name: ground_truth_by_clip[clip_name].labels[(np.arange(len(values)) * frame_stride).astype(int)]
            for clip_name, values in scores.items()
        }
        metrics = vad.evaluate(scores, labels)
        metrics_by_seed[seed] = {key: metrics[key] for key in ("frame_auc", "frame_macro_auc")}
    return average_seeds(metrics_by_seed)


def measure_cameras(
    ucsd: Annotated[Path, typer.Option(help="The directory that holds UCSDped2.")],
    avenue_sample: Path | None = None,
    detector: str = "pace",
    seed_count: Annotated[int, typer.Option("--seeds")] = 3,
    only: Annotated[str, typer.Option(help="Measure only the cameras whose name contains this.")] = "",
) -> None:
    roots = dict.fromkeys(CAMERAS, ucsd / "UCSDped2") | ({"Avenue sample": avenue_sample} if avenue_sample else {})
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as executor:
        futures = {
            name: executor.submit(measure_camera, name, root, detector, seed_count)
            for name, root in roots.items()
            if only in name
        }
        for name, future in futures.items():
            print(f"{name}: frame AUC {future.result()['frame_auc']}")
            keys = ("cameras", detector, name) if name in CAMERAS else ("samples", name, detector)
            store_metrics(*keys, future.result())
    pages.rewrite_tables()


if __name__ == "__main__":
    typer.run(measure_cameras)
