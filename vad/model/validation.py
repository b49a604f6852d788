"""Checking a loaded model by running it. A valid checksum shows only that the file is as its author wrote it."""

import math
from pathlib import Path

import numpy as np

from vad.core.devices import use_device
from vad.core.errors import UsageError
from vad.core.limits import MAX_IMAGE_PIXELS
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.state import DetectorState
from vad.model.model import Model
from vad.video.processing.resampling import Timestep
from vad.video.processing.sampling_spec import MIN_SIDE_PX, SamplingSpec
from vad.video.processing.stabilization import MAX_BACKGROUND_COUNT

MAX_TEMPORAL_RADIUS = 50


def _is_spec_valid(spec: SamplingSpec) -> bool:
    return (
        all(isinstance(side, int) and side >= MIN_SIDE_PX for side in (spec.width, spec.height))
        and spec.width * spec.height <= MAX_IMAGE_PIXELS
        and 1e-3 <= spec.period_s <= 3600
        and 0 < spec.object_px <= 2 * max(spec.width, spec.height)
        and 0 < spec.motion < 1e6
        and isinstance(spec.color, bool)
    )


def _find_invalid_state(state: DetectorState) -> str | None:
    spec, extraction_spec = state.sampling_spec, state.extraction_spec
    # A detector's size is the extracted one or smaller, apart from rounding.
    if not (
        _is_spec_valid(spec)
        and _is_spec_valid(extraction_spec)
        and spec.width * spec.height <= 2 * extraction_spec.width * extraction_spec.height
    ):
        return "working size or period"
    if not 1e-3 <= state.source_fps <= 1e4:
        return "frame rate"
    image_shape = (extraction_spec.height, extraction_spec.width, *[3] * extraction_spec.color)
    if (
        state.backgrounds.shape[1:] != image_shape
        or state.backgrounds.dtype != np.uint8
        or not 0 < len(state.backgrounds) <= MAX_BACKGROUND_COUNT
    ):
        return "backgrounds"
    radius = max(member.detector.settings.temporal_radius for member in state.scoring_states)
    if not (
        isinstance(state.left_padding, int)
        and 0 <= state.left_padding <= state.temporal_radius == radius <= MAX_TEMPORAL_RADIUS
    ):
        return "temporal radius"
    return None


def _find_invalid_part(model: Model) -> str | None:
    state, postprocessor, calibration = model.state, model.postprocessor, model.calibration
    spec = state.sampling_spec
    if invalid_part := next(filter(None, map(_find_invalid_state, [*state.members, state])), None):
        return invalid_part
    if spec != postprocessor.sampling_spec:
        return "working size or period"
    if not (
        calibration.scores.shape == calibration.is_held_out.shape == calibration.has_motion.shape
        and math.isfinite(model.threshold.level)
    ):
        return "calibration"
    if not all(isinstance(cue.name, str) and isinstance(cue.reason, str) for cue in postprocessor.cues):
        return "cue names"
    if not all(
        isinstance(height, float) and height > 0 and factors.shape == np.shape(postprocessor.attenuation)  # type: ignore[arg-type]
        for height, factors in model.attenuations.items()
    ):
        return "attenuation"
    if postprocessor.smoothing.local_normalization and postprocessor.gain is None:
        return "local normalization"
    if not all(isinstance(peak.clip, str) and math.isfinite(peak.time_s + peak.score) for peak in model.highest_normal):
        return "list of normal scores"
    images = [np.roll(state.backgrounds[0], shift, axis=1) for shift in range(2 * state.temporal_radius + 1)]
    timesteps = [Timestep(index, [(0, 0.0)], (spec.width, spec.height), image) for index, image in enumerate(images)]
    record = next(model.compute_records(timesteps, batch_size=1))
    model.create_monitor(spec.period_s).update(record)
    return None if record.anomaly_map.ndim == 2 and np.isfinite(record.anomaly_map).all() else "weights"


def load_model(path: Path) -> Model:
    model = Model.load(path)
    get_declaration(str(model.detector))
    try:
        with use_device("cpu"):  # the job decides later whether CUDA is worth starting
            invalid_part = _find_invalid_part(model)
    except (ImportError, UsageError):
        raise
    except Exception as error:  # NumPy, OpenCV, torch and ONNX Runtime each have their own exception types
        invalid_part = f"contents ({type(error).__name__}: {str(error).partition(chr(10))[0][:120]})"
    if invalid_part:
        raise UsageError(f"{path} is not a valid model: check its {invalid_part}; fit it again")
    return model
