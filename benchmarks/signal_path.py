"""How much of the anomaly signal each step of `vae` and `cdbn` keeps, and what their networks learn.

A step's features replace the last step's under the detector's own Gaussians or SVM. Only odd-numbered clips are read.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
import typer
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.common import RESULTS_DIRECTORY
from benchmarks.scene_cache import open_scene
from benchmarks.variants import ABLATIONS
from vad.core.files import write_json
from vad.detectors.cdbn.crbm import measure_relative_error
from vad.detectors.cdbn.patches import Patches
from vad.detectors.cdbn.svm import OneClassSvm
from vad.detectors.common.local_gaussians import LocalGaussians, Moments, regularize_moments
from vad.detectors.common.state import DetectorState
from vad.detectors.vae.inference import create_frame_stacks
from vad.video.processing.frame_store import FrameStore

RUNS = [("vae", "default"), ("vae", "nonlinear decoder"), ("cdbn", "default"), ("cdbn", "pooling probabilities")]
SPEEDUP = 2
MOVING_CELL_CHANGE = 8  # gray levels
SVM_SAMPLE_COUNT = 1500
SVM_NU = 0.2
SVM_GAMMA = 0.3

type MapFunction = Callable[[Tensor], dict[str, Tensor]]  # uint8 frames -> each step's maps [T, h, w]


def create_vae_maps(detector: Any, sequences: list[Tensor]) -> MapFunction:
    def compute_features(frames: Tensor) -> dict[str, Tensor]:
        stacks = create_frame_stacks(frames, detector.settings.training)
        return {"input": F.avg_pool2d(stacks, 2), "mean map": detector.network.encode(stacks)[0]}

    settings = detector.settings.gaussians
    moments: dict[str, Moments] = {}
    for sequence in sequences:
        for name, features in compute_features(sequence).items():
            moments.setdefault(name, Moments(settings.weight_exponent)).add(features, np.zeros(len(features)))
    object_cells = detector.sampling_spec.object_px / 2
    gaussians = {
        name: LocalGaussians.from_moments(*regularize_moments(sums.compute_statistics(), settings, object_cells))
        for name, sums in moments.items()
    }
    return lambda frames: {
        name: (gaussians[name].compute_negative_log_likelihood(features) - gaussians[name].log_normalizer).log1p()
        for name, features in compute_features(frames).items()
    }


def compute_cdbn_features(encoder: Any, patches: Patches) -> dict[str, Tensor]:
    features = {}
    for modality, network in encoder.networks.items():
        values = patches.get_modality(modality, encoder.speed_thresholds)
        features[f"{modality} input"] = values.flatten(1)
        for number, layer in enumerate((network.layer_1, network.layer_2), 1):
            values = layer.compute_pooling_units(values, network.settings.rectified)
            features[f"{modality} layer {number}"] = values.flatten(1)
    joined = encoder.compute_mid_level_features(patches)
    return features | {"modalities joined": joined, "fusion": encoder.fuse_features(joined)}


def sample_patches(detector: Any, sequences: list[Tensor]) -> Patches:
    tensors = [torch.cat(parts) for parts in zip(*map(detector.patch_extractor, sequences), strict=True)]
    return Patches(*(tensor[:: max(1, len(tensor) // SVM_SAMPLE_COUNT)] for tensor in tensors))


def create_cdbn_maps(detector: Any, sequences: list[Tensor]) -> MapFunction:
    svms = {}
    for name, features in compute_cdbn_features(detector.encoder, sample_patches(detector, sequences)).items():
        svm = OneClassSvm.fit(features.numpy(), SVM_NU, SVM_GAMMA / float(features.var(dim=0).sum()))
        svms[name] = svm, svm(features).min()

    def compute_maps(frames: Tensor) -> dict[str, Tensor]:
        patches = detector.patch_extractor(frames)
        features = compute_cdbn_features(detector.encoder, patches)
        scores = torch.stack([(svm(features[name]) - lowest).clamp(min=0) for name, (svm, lowest) in svms.items()], 1)
        step_count = len(frames) - 2 * detector.settings.temporal_radius
        maps = detector.patch_extractor.scatter_scores(patches.grid_indices, scores, step_count, "mean")
        return dict(zip(svms, maps.unbind(dim=1), strict=True))

    return compute_maps


def read_held_out(state: DetectorState, store: FrameStore, speedup: int) -> Iterator[Tensor]:
    for chunk in store.chunks:
        images = store.read_chunk(chunk)[
            chunk.training_frame_count :: speedup * store.get_frame_stride(state.sampling_spec)
        ]
        if len(images) > 2 * state.temporal_radius:
            yield torch.from_numpy(np.stack([state.stabilizer.stabilize(image).image for image in images]))


def measure_speedup_aucs(state: DetectorState, store: FrameStore, compute_maps: MapFunction) -> dict[str, float]:
    """Rank the moving cells of held-out normal video that is sped up against those of the same video as it is."""
    radius = state.temporal_radius
    labels: list[bool] = []
    scores: dict[str, list[float]] = {}
    for speedup in (1, SPEEDUP):
        for frames in read_held_out(state, store, speedup):
            change = frames.float().diff(dim=0).abs()[radius : len(frames) - radius]
            is_moving = F.avg_pool2d(change, 2) > MOVING_CELL_CHANGE
            labels += [speedup > 1] * int(is_moving.sum())
            for name, maps in compute_maps(frames).items():
                scores.setdefault(name, []).extend(maps[is_moving].tolist())
    return {name: roc_auc_score(labels, values) for name, values in scores.items()}


def replace_cues(state: DetectorState, compute_maps: MapFunction) -> DetectorState:
    """Return a state whose detector gives each step's map as a cue."""
    probe = replace(state)
    vars(probe)["detector"] = SimpleNamespace(
        sample_stride=1,
        compute_anomaly_maps=lambda frames: torch.stack(list(compute_maps(torch.tensor(frames)).values()), dim=1),
    )
    return probe


def measure_vae_learning(detector: Any, held_out: list[Tensor]) -> dict[str, dict[str, float]]:
    network = detector.network
    stacks = torch.cat([create_frame_stacks(frames, detector.settings.training) for frames in held_out])
    targets = stacks * network.input_scale
    return {
        "vae": {"error": float((network.decoder(network.encode(stacks)[0]) - targets).square().mean() / targets.var())}
    }


def measure_cdbn_learning(detector: Any, held_out: list[Tensor]) -> dict[str, dict[str, float]]:
    encoder, patches = detector.encoder, sample_patches(detector, held_out)
    rows = {}
    for modality, network in encoder.networks.items():
        for index, layer in enumerate((network.layer_1, network.layer_2)):
            data = network.apply_layers(patches.get_modality(modality, encoder.speed_thresholds), index)
            reconstruction = layer.compute_visible_mean(layer.compute_hidden_probabilities(data))
            unit_filters = F.normalize(layer.weight.flatten(1))
            similarities = (unit_filters @ unit_filters.T).abs()
            rows[f"{modality} layer {index + 1}"] = {
                "error": float(measure_relative_error(data, reconstruction, layer.visible_mean)),
                "filter_similarity": float(similarities[~torch.eye(len(similarities), dtype=torch.bool)].mean()),
            }
    fusion, features = encoder.fusion, encoder.compute_mid_level_features(patches)
    reconstruction = fusion.compute_visible_mean(fusion.compute_hidden_probabilities(features))
    return rows | {"fusion": {"error": float(measure_relative_error(features, reconstruction, fusion.visible_mean))}}


PROBES = {"vae": (create_vae_maps, measure_vae_learning), "cdbn": (create_cdbn_maps, measure_cdbn_learning)}


def measure_signal_path(ucsd: Annotated[Path, typer.Option(help="The directory that holds UCSDped1.")]) -> None:
    results: dict[str, Any] = {"vae": {}, "cdbn": {}, "learning": {}}
    with open_scene(ucsd / "UCSDped1") as scene:  # every step nearly saturates Ped2's odd clips
        store = scene.frame_store
        for name, variant in RUNS:
            state, settings = scene.train_variant(name, ABLATIONS[name][variant])
            spec = state.sampling_spec
            sequences = store.read_sequences(spec, store.select_training_chunks(), store.get_frame_stride(spec))
            create_maps, measure_learning = PROBES[name]
            compute_maps = create_maps(state.detector, list(map(torch.from_numpy, sequences)))
            speedup_aucs = measure_speedup_aucs(state, store, compute_maps)
            probe = replace_cues(state, compute_maps)
            frame_aucs = scene.measure_frame_aucs(probe, settings.smoothing, scene.test_clips[::2], separates_cues=True)
            for (step, speedup_auc), frame_auc in zip(speedup_aucs.items(), frame_aucs, strict=True):
                results[name].setdefault(step, {})[variant] = [round(speedup_auc, 4), round(frame_auc, 4)]
            if variant == "default":
                results["learning"] |= measure_learning(state.detector, list(read_held_out(state, store, 1)))
    write_json(RESULTS_DIRECTORY / "signal_path.json", results)


if __name__ == "__main__":
    typer.run(measure_signal_path)
