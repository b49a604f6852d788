"""Check CUDA against two CPU cores on the synthetic scene, and time both: python -m benchmarks.devices"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import vad
from vad.core.devices import use_device
from vad.datasets.layouts import open_layout
from vad.datasets.synthetic import write_scene
from vad.detectors.common.registry import PIPELINE_DETECTORS
from vad.detectors.maps.inference import BATCH_SIZE, stabilize_timesteps
from vad.engine.scoring.shards import resample_for_detector
from vad.evaluation.roc import compute_auc
from vad.video.files.clips import ClipReader

MAX_SCORE_DIFFERENCE = 0.03  # the mean difference of frame scores, as a fraction of their range
MAX_AUC_DIFFERENCE = 0.01
MAX_TRAINING_AUC_DIFFERENCE = 0.04  # the devices draw different random numbers
CPU_CORE_COUNT = 2
MIN_TIMING_S = 1.0


class Measurement(NamedTuple):
    scores: np.ndarray
    auc: float
    fps: float
    detector_fps: float  # from uint8 images to cue maps, both in the host's memory


def _fit_model(detector: str, scene: Path, model_path: Path, device: str) -> float:
    start = time.perf_counter()
    vad.fit(scene / "normal", detector, {"device": device}).save(model_path)
    return time.perf_counter() - start


def _time_detector(model: vad.Model, scene: Path) -> float:
    state, detector = model.state, model.state.detector
    timesteps = resample_for_detector(state, ClipReader(open_layout(scene).test[0]), state.sampling_spec.period_s)
    images = np.stack([step.image for step in stabilize_timesteps(state, timesteps)])
    batch_size = max(BATCH_SIZE, detector.min_batch_size)
    batch = images.take(np.arange(batch_size + 2 * state.temporal_radius), axis=0, mode="wrap")
    detector.compute_anomaly_maps(batch)
    start, step_count = time.perf_counter(), 0
    while (duration_s := time.perf_counter() - start) < MIN_TIMING_S:
        step_count += len(detector.compute_anomaly_maps(batch))
    return step_count * state.sampling_spec.period_s * state.source_fps / duration_s


def _score_scene(model_path: Path, scene: Path, device: str) -> Measurement:
    model = vad.load(model_path)
    with use_device(device), TemporaryDirectory() as directory:
        detector_fps = _time_detector(model, scene)
        start = time.perf_counter()
        clips = vad.score(model, scene / "test", directory).clips
        duration_s = time.perf_counter() - start
    ground_truth = open_layout(scene).read_ground_truth({name: clip.times_s for name, clip in clips.items()})
    scores = {name: clip.scores for name, clip in clips.items()}
    auc = compute_auc({name: ground_truth[name].labels for name in clips}, scores)
    all_scores = np.concatenate(list(scores.values()))
    return Measurement(all_scores, auc or 0.0, len(all_scores) / duration_s, detector_fps)


def _initialize_worker(device: str) -> None:
    """The two workers run at once, and share no core."""
    cores = sorted(os.sched_getaffinity(0))
    cores = cores[:CPU_CORE_COUNT] if device == "cpu" else cores[CPU_CORE_COUNT:] or cores
    os.sched_setaffinity(0, cores)
    os.environ["OMP_NUM_THREADS"] = str(len(cores))
    import torch

    torch.optim.Adam([torch.zeros(1, device=device)])  # imports are not part of the times


def _compare_detector(detector: str, scene: Path, workers: dict[str, ProcessPoolExecutor]) -> bool:
    paths = {device: scene.with_name(f"{device}.vad") for device in workers}
    fits = {device: workers[device].submit(_fit_model, detector, scene, paths[device], device) for device in workers}
    do_devices_agree, aucs = True, []
    for fit_device, fit in fits.items():
        print(f"{detector}: fitted on {fit_device} in {fit.result():.1f} s", flush=True)
        futures = {device: workers[device].submit(_score_scene, paths[fit_device], scene, device) for device in workers}
        reference = futures["cpu"].result()
        aucs.append(reference.auc)
        for device, future in futures.items():
            scores, auc, fps, detector_fps = future.result()
            difference = np.abs(scores - reference.scores).mean() / np.ptp(reference.scores)
            do_devices_agree &= difference <= MAX_SCORE_DIFFERENCE and abs(auc - reference.auc) <= MAX_AUC_DIFFERENCE
            print(
                f"  scored on {device}: {fps:,.0f} fps, {detector_fps:,.0f} for the detector alone, AUC {auc:.4f}, "
                f"{difference:.3%} from the CPU's scores"
            )
    return do_devices_agree and max(aucs) - min(aucs) <= MAX_TRAINING_AUC_DIFFERENCE


def compare_devices(directory: Path, devices: list[str]) -> bool:
    write_scene(directory / "scene", seed=0)
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {
            device: stack.enter_context(ProcessPoolExecutor(1, context, _initialize_worker, (device,)))
            for device in devices
        }
        agreements = [_compare_detector(detector, directory / "scene", workers) for detector in PIPELINE_DETECTORS]
    return all(agreements)


def run_benchmark() -> None:
    import torch

    has_cuda = torch.cuda.is_available()
    with TemporaryDirectory() as directory:
        if not compare_devices(Path(directory), ["cpu", "cuda"] if has_cuda else ["cpu"]):
            sys.exit("CUDA and the CPU disagree")
    if not has_cuda:
        sys.exit("no CUDA device: only the CPU was timed, and nothing was compared")


if __name__ == "__main__":
    run_benchmark()
