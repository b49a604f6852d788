"""Running a declaration's training steps. `vad fit`, the stages and the benchmarks all call these functions."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vad.core.errors import UsageError
from vad.core.tensor_file import Arrays, add_prefix
from vad.detectors.common.contract import FRAMES_INPUT, DetectorDeclaration, Step, StepContext, resolve_reference
from vad.detectors.common.settings import DetectorSettings
from vad.detectors.common.state import DetectorState
from vad.video.processing.frame_store import FrameStore
from vad.video.processing.stabilization import CorrectionLimits


class StepResult(NamedTuple):
    arrays: Arrays  # with the modality as a prefix, if the step has one
    loss_curves: dict[str, list[tuple[int, float]]]


def run_step(
    declaration: DetectorDeclaration,
    step: Step,
    settings: DetectorSettings,
    frame_store: FrameStore | None,
    inputs: dict[str, Arrays],
    modality: str = "",
    checkpoint_directory: Path | None = None,
) -> StepResult:
    """Give the step only the settings and inputs that it declares."""
    context = StepContext(
        settings=settings.select(["seed", *step.get_sections(modality)]),
        inputs={name: inputs[name] for name in step.inputs if name != FRAMES_INPUT},
        modality=modality,
        _declaration=declaration,
        _frame_store=frame_store if FRAMES_INPUT in step.inputs else None,
        _checkpoint_directory=checkpoint_directory,
    )
    arrays = resolve_reference(step.function)(context)
    if not isinstance(arrays, dict):
        raise UsageError(f"the step {step.name} returned {type(arrays).__name__}; expected a dict of NumPy arrays")
    return StepResult(add_prefix(modality, arrays) if modality else arrays, context.loss_curves)


def limit_steps_after(steps_after: int, max_delay_s: float, temporal_radius: int, period_s: float) -> int:
    """Reduce the smoothing's look-ahead to fit the delay. A frame also waits up to one period for its timestep."""
    return max(0, min(steps_after, math.floor(max_delay_s / period_s + 1e-3) - 1 - temporal_radius))


def create_state(
    declaration: DetectorDeclaration, settings: DetectorSettings, frame_store: FrameStore, arrays: Arrays
) -> DetectorState:
    """`arrays` is the result of the last step."""
    sampling = declaration.get_sampling_settings(settings)
    sampling_spec = frame_store.derive_sampling_spec(sampling.object_px, sampling.motion)
    radius = settings.temporal_radius
    # Padding keeps a sequence's first scores within the delay of the others. It follows the preset's smoothing and
    # not the user's, so that cached raw maps stay valid when the smoothing changes.
    smoothing = declaration.resolve_settings({"preset": {declaration.name: settings.preset}}).smoothing
    steps_after = limit_steps_after(smoothing.steps_after, smoothing.max_delay_s, radius, sampling_spec.period_s)
    stored_keys = {"seed", *declaration.training_sections}
    return DetectorState(
        detector_name=declaration.name,
        hyperparameters={key: value for key, value in settings.model_dump().items() if key in stored_keys},
        sampling_spec=sampling_spec,
        extraction_spec=frame_store.extraction_spec,
        source_fps=frame_store.source_fps,
        is_fps_assumed=frame_store.is_fps_assumed,
        is_scene_empty=frame_store.is_scene_empty,
        temporal_radius=radius,
        left_padding=max(0, radius - steps_after),
        decision_threshold=declaration.decision_threshold,
        frame_store_digest=frame_store.digest,
        correction_limits=CorrectionLimits(),
        arrays=arrays,
        backgrounds=frame_store.backgrounds,
    )


def assemble_ensemble(name: str, members: list[DetectorState]) -> DetectorState:
    """The ensemble stabilizes as its first member does."""
    first = members[0]
    for member in members:
        if not math.isclose(member.sampling_spec.period_s, first.sampling_spec.period_s):
            raise UsageError(
                f"the members of {name} need one timestep, but {first.detector_name} has "
                f"{first.sampling_spec.period_s:.3g} s and {member.detector_name} has "
                f"{member.sampling_spec.period_s:.3g} s; give both the same `motion`"
            )
        if member.extraction_spec.color:
            raise UsageError(f"the members of {name} must be gray, but {member.detector_name} uses extract.color")
    radius = max(member.temporal_radius for member in members)
    return replace(
        first,
        detector_name=name,
        hyperparameters={},
        temporal_radius=radius,
        left_padding=radius - max(member.temporal_radius - member.left_padding for member in members),
        decision_threshold=None,
        arrays={},
        members=tuple(members),
    )
