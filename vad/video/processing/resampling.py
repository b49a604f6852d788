"""From frames at any rate to timesteps: images at exact multiples of one period."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from vad.video.processing.image_ops import blend_images, create_motion_interpolator

if TYPE_CHECKING:
    from vad.video.files.frames import Frame

type FrameTimestamp = tuple[int, float]  # frame index, and time in seconds

TIME_TOLERANCE_S = 1e-5
MAX_INTERPOLATION_GAP_S = 1.05
MAX_CORRUPTION_S = 3.0  # without a keyframe, the damage is then static, and no longer looks like motion
MAX_BLEND_PERIODS = 1.3  # frames that are further apart are interpolated along their optical flow
# A frame this close to a timestep is used without blending. Containers round timestamps to milliseconds.
TIMESTAMP_TOLERANCE_PERIODS = 0.04


@dataclass(slots=True)
class Timestep:
    """One resampled timestep. `frames` lists the source frames since the previous timestep, which get its score."""

    step_index: int
    frames: list[FrameTimestamp]
    source_size: tuple[int, int]
    image: np.ndarray
    follows_gap: bool = False
    frame_interval_s: float = 0.0
    is_corrupt: bool = False


def get_max_gap_s(period_s: float) -> float:
    """Return the longest interval between two frames that is interpolated, and is not a gap."""
    return max(MAX_INTERPOLATION_GAP_S, 1.5 * period_s)


def find_unused_frames(times_s: np.ndarray, period_s: float) -> np.ndarray:
    """Return a mask of the frames whose images `resample_frames` is certain not to use."""
    positions, tolerance = times_s / period_s, TIMESTAMP_TOLERANCE_PERIODS
    previous, current, following = positions[:-2], positions[1:-1], positions[2:]
    # The factors keep rounding from deciding a frame that is at the tolerance.
    is_blended = np.ceil(previous + 0.9 * tolerance) <= following - 0.9 * tolerance
    is_at_timestep = np.abs(current - np.rint(current)) <= 1.1 * tolerance
    is_unused = np.zeros(len(times_s), bool)
    is_unused[1:-1] = ~(is_blended | is_at_timestep) & (following - previous < 1.5)
    return is_unused


def resample_frames(
    frames: Iterable["Frame"], period_s: float, convert_frame: Callable[["Frame"], np.ndarray]
) -> Iterator[Timestep]:
    """Blend the two frames around each timestep. A frame that no timestep needs is never converted."""
    previous_frame: Frame | None = None
    pending_frames: list[FrameTimestamp] = []
    step_index = 0
    follows_gap = is_corrupt = False
    interval_s = 0.0
    corrupt_until_s = -math.inf

    def emit_timestep(frame: "Frame", image: np.ndarray) -> Timestep:
        nonlocal step_index, pending_frames, follows_gap, is_corrupt
        timestep = Timestep(step_index, pending_frames, frame.size, image, follows_gap, interval_s, is_corrupt)
        step_index += 1
        pending_frames = []
        follows_gap = False
        is_corrupt = frame.time_s < corrupt_until_s
        return timestep

    max_gap_s = get_max_gap_s(period_s)
    for frame in frames:
        position = frame.time_s / period_s
        if previous_frame is None or frame.time_s - previous_frame.time_s > max_gap_s:
            if previous_frame and pending_frames:
                yield emit_timestep(previous_frame, convert_frame(previous_frame))
            follows_gap = previous_frame is not None
            previous_frame = frame
            step_index = math.ceil(position - TIMESTAMP_TOLERANCE_PERIODS)
        interval_s = frame.time_s - previous_frame.time_s
        if frame.av_frame.is_corrupt or frame.av_frame.key_frame:
            corrupt_until_s = frame.time_s + MAX_CORRUPTION_S if frame.av_frame.is_corrupt else -math.inf
        is_corrupt |= frame.time_s < corrupt_until_s
        previous_position = previous_frame.time_s / period_s
        interpolate = None
        while step_index < position - TIMESTAMP_TOLERANCE_PERIODS:
            if step_index <= previous_position + TIMESTAMP_TOLERANCE_PERIODS:
                yield emit_timestep(frame, convert_frame(previous_frame))
                continue
            if interpolate is None:
                images = convert_frame(previous_frame), convert_frame(frame)
                is_distant = position - previous_position > MAX_BLEND_PERIODS
                interpolate = create_motion_interpolator(*images) if is_distant else partial(blend_images, *images)
            yield emit_timestep(frame, interpolate((step_index - previous_position) / (position - previous_position)))
        pending_frames.append((frame.index, frame.time_s))
        if step_index <= position + TIMESTAMP_TOLERANCE_PERIODS:
            yield emit_timestep(frame, convert_frame(frame))
        previous_frame = frame
    if previous_frame and pending_frames:
        yield emit_timestep(previous_frame, convert_frame(previous_frame))
