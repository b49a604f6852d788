"""Computing `pace`'s six cues, and fitting the statistics that they need. The code runs on NumPy and torch alike."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from vad.core.devices import get_device_setting
from vad.core.iterators import prefetch
from vad.core.tensor_file import Arrays, add_prefix
from vad.detectors.common.contract import FOLD_PREFIX, Detector, StepContext, resolve_reference
from vad.detectors.pace.architecture import HeadOutputs
from vad.detectors.pace.declaration import TEMPORAL_RADIUS, PaceSettings
from vad.detectors.pace.intensity import STATIC_THRESHOLD, IntensityHistogram, score_intensity_deviation
from vad.detectors.pace.motion_prior import (
    DIRECTION_COUNT,
    compute_direction_histograms,
    estimate_reliability,
    fit_motion_prior,
)
from vad.video.processing.frame_store import FOLD_COUNT
from vad.video.processing.sampling_spec import SamplingSpec

BATCH_SIZE = 16
ONNX_RUNTIME = "vad.detectors.pace.onnx_runtime:OnnxRuntime"
TORCH_RUNTIME = "vad.detectors.pace.torch_runtime:TorchRuntime"


class Runtime(Protocol):
    """The few operations that differ between the array libraries."""

    namespace: Any
    min_batch_size: int

    def upload_array(self, array: np.ndarray) -> Any: ...

    def download_array(self, array: Any) -> np.ndarray: ...

    def average_cells(self, images: Any) -> Any:
        """uint8 [T, H, W] -> each cell's rounded mean, as float32 [T, h, w]."""

    def predict_heads(self, frames: Any, is_moving: Any) -> HeadOutputs:
        """Run the network on the bounding box of each frame's moving cells."""


def select_runtime() -> str:
    """With a GPU too, decoding and stabilization are the limit, and ONNX Runtime lets them run in forks."""
    return ONNX_RUNTIME if get_device_setting() != "cuda" and find_spec("onnxruntime") else TORCH_RUNTIME


def create_runtime(reference: str, arrays: Arrays, settings: PaceSettings) -> Runtime:
    return resolve_reference(reference)(arrays, settings.training.illumination_px)


def analyze_frames(runtime: Runtime, frames: Any) -> tuple[HeadOutputs, Any, Any]:
    """uint8 [T + 4, H, W] -> the network's outputs, and each cell's mean intensity and mean temporal range."""
    previous_frames = frames[: -2 * TEMPORAL_RADIUS]
    current_frames = frames[TEMPORAL_RADIUS:-TEMPORAL_RADIUS]
    next_frames = frames[2 * TEMPORAL_RADIUS :]
    maximum, minimum = (
        select(select(previous_frames, current_frames), next_frames)
        for select in (runtime.namespace.maximum, runtime.namespace.minimum)
    )
    change = runtime.average_cells(maximum - minimum)
    return runtime.predict_heads(frames, change > STATIC_THRESHOLD), runtime.average_cells(current_frames), change


def fit_location_statistics(context: StepContext[PaceSettings]) -> Arrays:
    """Fit the motion prior and the intensity bounds on all training frames."""
    network_arrays = context.inputs["train_pace"]
    runtime = create_runtime(select_runtime(), network_arrays, context.settings)
    grid_shape = network_arrays["position_embeddings"].shape[2:]
    intensity_histogram = IntensityHistogram(grid_shape)
    histogram_sums = np.zeros((FOLD_COUNT, DIRECTION_COUNT, *grid_shape), np.float32)
    for sequence, folds in zip(prefetch(context.read_sequences(), batch_size=1), context.list_folds(), strict=True):
        for start in range(0, len(sequence) - 2 * TEMPORAL_RADIUS, BATCH_SIZE):
            frames = sequence[start : start + BATCH_SIZE + 2 * TEMPORAL_RADIUS]
            heads, intensity, change = analyze_frames(runtime, runtime.upload_array(frames))
            intensity_histogram.add(runtime.download_array(intensity).astype(int), runtime.download_array(change))
            histograms = runtime.download_array(compute_direction_histograms(heads, runtime.namespace))
            for fold, histogram in zip(folds[start + TEMPORAL_RADIUS :], histograms, strict=False):
                histogram_sums[fold] += histogram
    if network_arrays["is_scene_empty"]:  # what the network still takes for motion there must not become typical
        histogram_sums[:] = 0

    location_factor, direction_factor = estimate_reliability(histogram_sums)

    def fit_prior(fold_histograms: np.ndarray) -> Arrays:
        location_nll, direction_nll = fit_motion_prior(fold_histograms.sum(axis=0))
        return {"location_nll": location_factor * location_nll, "direction_nll": direction_factor * direction_nll}

    arrays = network_arrays | fit_prior(histogram_sums) | {"intensity_bounds": intensity_histogram.compute_bounds()}
    for fold in range(FOLD_COUNT):
        arrays |= add_prefix(FOLD_PREFIX.format(fold=fold), fit_prior(np.delete(histogram_sums, fold, axis=0)))
    return arrays


def _create_cue_function(runtime: Runtime, arrays: Arrays) -> Callable[[Any], Any]:
    namespace = runtime.namespace
    location_nll, direction_nll, intensity_bounds = (
        runtime.upload_array(arrays[name]) for name in ("location_nll", "direction_nll", "intensity_bounds")
    )
    # Scales the appearance cues: the location term already penalizes cells with no training motion.
    occupancy_weight = namespace.exp(-location_nll)

    # There the speed output says only whether something moves, which is more certain than in which direction.
    is_scene_empty = bool(arrays["is_scene_empty"])

    def compute_softplus(logits: Any) -> Any:
        return logits.clip(0) + namespace.log(1 + namespace.exp(-abs(logits)))  # NumPy's log1p is not vectorized

    def compute_cue_maps(frames: Any) -> Any:
        heads, intensity, change = analyze_frames(runtime, frames)
        histograms = compute_direction_histograms(heads, namespace)
        cue_maps = [  # in the order of `PaceCueWeights`
            heads.speed.clip(0),
            compute_softplus(heads.speedup_logit),
            occupancy_weight * compute_softplus(heads.appearance_logit),
            namespace.einsum("tkhw,khw->thw", histograms, direction_nll),
            (heads.speed.clip(0, 1) if is_scene_empty else histograms.sum(1)) * location_nll,
            occupancy_weight * score_intensity_deviation(intensity, change, intensity_bounds),
        ]
        return namespace.stack(cue_maps, 1)

    return compute_cue_maps


class PaceDetector(Detector[PaceSettings]):
    uses_one_core = True
    ignores_noise = True

    def __init__(self, settings: PaceSettings, arrays: Arrays, sampling_spec: SamplingSpec) -> None:
        super().__init__(settings, arrays, sampling_spec)
        self.runtime = create_runtime(select_runtime(), arrays, settings)
        self.min_batch_size = self.runtime.min_batch_size
        self._compute_cue_maps = _create_cue_function(self.runtime, arrays)

    def compute_anomaly_maps(self, frames: np.ndarray) -> np.ndarray:
        return self.runtime.download_array(self._compute_cue_maps(self.runtime.upload_array(frames)))

    def create_traceable_function(self) -> Callable[[Any], Any]:
        return _create_cue_function(create_runtime(TORCH_RUNTIME, self.arrays, self.settings), self.arrays)
