"""What the stateless half of scoring produces for each timestep."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vad.video.processing.resampling import FrameTimestamp

MOTION_THRESHOLD = 0.3  # of `TimestepInfo.change`; one pedestrian causes several times this
NO_SNAPSHOT = np.empty(0, np.uint8)


@dataclass(frozen=True, slots=True)
class TimestepInfo:
    """A timestep's position in its clip, and the statistics of its image."""

    step_index: int
    frames: list[FrameTimestamp]  # the source frames that get its score
    source_width: int
    source_height: int
    starts_sequence: bool  # a gap, a cut or a change of `matches_background` restarts every sliding window
    matches_background: bool
    matching_fraction: float
    brightness_gain: float
    change: float  # from the previous image, in gray levels per pixel of a typical object's square
    noise_fraction: float  # of the pixels: they differ from the previous image's by any amount
    flat_fraction: float  # of the background's texture: it shows none now
    blocked_fraction: float  # of that texture: a solid block of it shows something else
    shift: float  # of the camera, as a fraction of the image's side
    sharpness: float  # relative to the background's
    similarity: float  # the correlation with the background
    frame_interval_s: float  # between the source frames around the timestep
    is_corrupt: bool  # the decoder reported damage in one of the frames, or in one that they are predicted from


class CueRecord(NamedTuple):
    info: TimestepInfo
    thumbnail: np.ndarray  # uint8 [48, 64]
    cue_maps: np.ndarray  # float32 [K, h, w], before weighting and smoothing
    snapshot: np.ndarray = NO_SNAPSHOT


class Record(NamedTuple):
    info: TimestepInfo
    thumbnail: np.ndarray  # uint8 [48, 64]
    anomaly_map: np.ndarray  # float16 [h, w]
    dominant_cues: np.ndarray  # uint8 [h, w]: the index of the cue that contributes most; empty in results of format 1
    cue_scores: np.ndarray  # float32 [K]: each weighted cue's maximum; empty if there is only one
    snapshot: np.ndarray = NO_SNAPSHOT  # the bytes of a JPEG; most timesteps have none

    @property
    def score(self) -> float:
        return float(self.anomaly_map.max())
