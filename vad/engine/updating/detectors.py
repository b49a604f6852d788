"""Passing more normal video to each detector of a model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np

from vad.core.errors import UsageError
from vad.core.iterators import prefetch, split_before
from vad.detectors.common.contract import NormalBatch, resolve_reference
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.state import DetectorState
from vad.detectors.maps.inference import BATCH_SIZE, StabilizedStep, stabilize_timesteps
from vad.detectors.maps.records import TimestepInfo
from vad.video.processing.resampling import Timestep

type MaskFunction = Callable[[TimestepInfo, tuple[int, ...]], np.ndarray]  # gives a bool mask of that shape


class NormalVideo(NamedTuple):
    timesteps: Iterable[Timestep]
    compute_mask: MaskFunction  # the region of each timestep that is known to be normal
    fold: int = 0


def require_updatable(state: DetectorState) -> None:
    if not all(get_declaration(member.detector_name).update_function for member in state.scoring_states):
        raise UsageError(
            f"a {state.detector_name} model cannot be updated, unlike pace, dino and pace_dino; "
            "run `vad fit` on all of its normal video instead"
        )


def _read_batches(state: DetectorState, videos: Iterable[NormalVideo]) -> Iterator[NormalBatch]:
    radius, stride = state.temporal_radius, state.detector.sample_stride
    for timesteps, compute_mask, fold in videos:
        steps = prefetch(stabilize_timesteps(state, (item for item in timesteps if item.step_index % stride == 0)))
        for matches_background, group in groupby(steps, lambda step: step.info.matches_background):
            for sequence in split_before(group, lambda step: step.info.starts_sequence) if matches_background else ():
                window: list[StabilizedStep] = []
                for batch in batched(sequence, BATCH_SIZE):
                    window = [*window[max(len(window) - 2 * radius, 0) :], *batch]
                    if middle_steps := window[radius : len(window) - radius]:
                        masks = np.stack([compute_mask(step.info, step.image.shape) for step in middle_steps])
                        yield NormalBatch(np.stack([step.image for step in window]), masks, fold)


def extend_detectors(state: DetectorState, read_videos: Callable[[], Iterable[NormalVideo]]) -> DetectorState:
    """The result also has the arrays that were fitted without each fold."""
    if state.members:
        return replace(state, members=tuple(extend_detectors(member, read_videos) for member in state.members))
    update_arrays = resolve_reference(get_declaration(state.detector_name).update_function)
    return replace(state, arrays=state.arrays | update_arrays(state.detector, _read_batches(state, read_videos())))


def extend_backgrounds(state: DetectorState, backgrounds: np.ndarray) -> DetectorState:
    """`backgrounds` starts with the state's own, which keep defining the brightness that the detector knows."""
    limits, earlier_count = state.correction_limits, len(state.backgrounds)
    state = replace(
        state,
        backgrounds=backgrounds,
        correction_limits=limits._replace(reference_count=limits.reference_count or earlier_count),
        members=tuple(extend_backgrounds(member, backgrounds) for member in state.members),
    )
    if "backgrounds" not in state.arrays:
        return state
    added = [state.stabilizer.stabilize(background).image for background in backgrounds[earlier_count:]]
    return replace(state, arrays=state.arrays | {"backgrounds": np.stack([*state.arrays["backgrounds"], *added])})
