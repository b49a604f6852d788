"""Stabilizing timesteps and running a detector on them."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, tee
from typing import NamedTuple

import cv2
import numpy as np

from vad.core.errors import VadError
from vad.core.iterators import buffer_items, prefetch, split_before
from vad.detectors.common.state import DetectorState
from vad.detectors.maps.idle_images import StreamStabilizer
from vad.detectors.maps.records import NO_SNAPSHOT, CueRecord, TimestepInfo
from vad.detectors.maps.sliding_window import Window, map_sliding_window
from vad.detectors.maps.snapshots import count_snapshot_steps
from vad.video.processing.cuts import HISTORY_LENGTH, CutDetector, measure_change
from vad.video.processing.frame_store import FrameStore
from vad.video.processing.resampling import Timestep

BATCH_SIZE = 16


class StabilizedStep(NamedTuple):
    info: TimestepInfo
    thumbnail: np.ndarray
    snapshot: np.ndarray
    image: np.ndarray  # as the detector gets it
    extracted_image: np.ndarray  # for an ensemble's members of another size


def count_context_steps(state: DetectorState) -> int:
    """Return how many timesteps from a multiple of `REFRESH_STEPS` can differ if decoding starts there."""
    max_stride = max(member.detector.sample_stride for member in state.scoring_states)
    return 2 * state.temporal_radius + HISTORY_LENGTH + 1 + max_stride


def stabilize_timesteps(state: DetectorState, timesteps: Iterable[Timestep]) -> Iterator[StabilizedStep]:
    object_px = state.sampling_spec.object_px
    snapshot_stride = count_snapshot_steps(state.sampling_spec)
    cut_detector = CutDetector(object_px)
    stabilizer = StreamStabilizer(state.stabilizer, all(item.detector.ignores_noise for item in state.scoring_states))
    previous = previous_sample = None
    for timestep in timesteps:
        current = stabilizer.stabilize(timestep)
        match = current.match
        change, noise_fraction = 0.0, math.nan
        pixel_sample = timestep.image[::4, ::4].copy()
        starts_sequence = True
        if previous:
            change = 0.0 if current is previous else measure_change(previous.image, current.image)
            noise_fraction = np.count_nonzero(pixel_sample != previous_sample) / pixel_sample.size
            is_cut = cut_detector.detect_cut(change)
            is_match_changed = current.matches_background != previous.matches_background
            starts_sequence = is_cut or is_match_changed or timestep.follows_gap
        info = TimestepInfo(
            timestep.step_index,
            timestep.frames,
            *timestep.source_size,
            starts_sequence=starts_sequence,
            matches_background=current.matches_background,
            matching_fraction=match.matching_fraction,
            brightness_gain=match.brightness_gain,
            change=change / object_px**2,
            noise_fraction=noise_fraction,
            flat_fraction=current.comparison.flat_fraction,
            blocked_fraction=match.blocked_fraction,
            shift=current.shift,
            sharpness=current.comparison.sharpness,
            similarity=current.comparison.similarity,
            frame_interval_s=timestep.frame_interval_s,
            is_corrupt=timestep.is_corrupt,
        )
        has_snapshot = current.matches_background and timestep.step_index % snapshot_stride == 0
        snapshot = stabilizer.encode_snapshot(current) if has_snapshot else NO_SNAPSHOT
        yield StabilizedStep(info, current.thumbnail, snapshot, current.image, timestep.image)
        previous, previous_sample = current, pixel_sample


def compute_cue_maps(state: DetectorState, frames: np.ndarray) -> np.ndarray:
    """Call the detector and check its contract: uint8 [T + 2 temporal_radius, H, W] -> float32 [T, K, h, w]."""
    maps = np.asarray(state.detector.compute_anomaly_maps(frames), np.float32)
    expected_count = len(frames) - 2 * state.temporal_radius
    if maps.ndim not in (3, 4) or len(maps) != expected_count:
        raise VadError(
            f"the detector {state.detector_name} returned maps of shape {maps.shape} for {len(frames)} frames; "
            f"expected ({expected_count}, height, width)"
        )
    # NaN compares below every threshold, so it would hide an anomaly.
    if np.isnan(maps.max()):
        raise VadError(f"the detector {state.detector_name} returned NaN in an anomaly map")
    return maps if maps.ndim == 4 else maps[:, None]


def _select_image(state: DetectorState, step: StabilizedStep) -> np.ndarray:
    spec = state.sampling_spec
    is_same_size = step.image.shape == (spec.height, spec.width, *[3] * spec.color)
    return step.image if is_same_size else state.stabilizer.stabilize(step.extracted_image).image


def _map_sequence(state: DetectorState, sequence: Iterable[StabilizedStep], batch_size: int) -> Iterator[np.ndarray]:
    """Yield each timestep's cue maps."""
    if state.members:
        copies = zip(state.members, tee(sequence, len(state.members)), strict=True)
        yield from map(stack_member_maps, *(_map_sequence(member, steps, batch_size) for member, steps in copies))
    elif (stride := state.detector.sample_stride) > 1:
        for index, step in enumerate(sequence):
            if index == 0 or (step.info.step_index % stride == 0 and step.info.matches_background):
                (cue_maps,) = compute_cue_maps(state, _select_image(state, step)[None])
            yield cue_maps
    else:
        window = Window(state.temporal_radius, state.temporal_radius, state.left_padding, right_padding=0)
        batch_size = max(batch_size, state.detector.min_batch_size) if batch_size > 1 else 1
        items = ((None, _select_image(state, step)) for step in sequence)
        yield from (maps for _, maps in map_sliding_window(items, partial(compute_cue_maps, state), window, batch_size))


def stack_member_maps(*member_maps: np.ndarray) -> np.ndarray:
    """Each [K, h, w] -> all the cues, on the finest of their grids."""
    size = max(maps.shape[:0:-1] for maps in member_maps)
    return np.stack([cv2.resize(cue_map, size) for maps in member_maps for cue_map in maps])


def compute_cue_records(
    state: DetectorState, timesteps: Iterable[Timestep], batch_size: int = BATCH_SIZE, reads_ahead: bool = False
) -> Iterator[CueRecord]:
    """A `batch_size` of 1 gives each record as early as possible. `reads_ahead` uses a second thread."""
    steps = stabilize_timesteps(state, buffer_items(timesteps, batch_size))
    steps = prefetch(steps) if reads_ahead else buffer_items(steps, batch_size)
    for sequence in split_before(steps, lambda step: step.info.starts_sequence):
        mapped_steps, recorded_steps = tee(sequence)
        for cue_maps, step in zip(_map_sequence(state, mapped_steps, batch_size), recorded_steps, strict=True):
            yield CueRecord(step.info, step.thumbnail, cue_maps, step.snapshot)


def compute_calibration_records(state: DetectorState, frame_store: FrameStore) -> Iterator[CueRecord]:
    """Score each fold of the normal video with the state that was fitted without it."""
    spec = state.sampling_spec
    pairs = zip(frame_store.list_timestamps(spec), frame_store.read_timesteps(spec), strict=True)
    for fold, group in groupby(pairs, lambda pair: pair[0].fold):
        yield from compute_cue_records(state.select_fold(fold), (timestep for _, timestep in group), reads_ahead=True)
