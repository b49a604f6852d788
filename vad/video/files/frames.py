"""Decoded frames, and their conversion to images."""

from dataclasses import dataclass, field
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from vad.video.processing.image_ops import halve_image
from vad.video.processing.resampling import FrameTimestamp
from vad.video.processing.sampling_spec import SamplingSpec

# FFmpeg cannot scale YCgCo and other rare color spaces. Their first plane is still luma, which detection uses.
SCALABLE_COLORSPACES = {0, 1, 2, 4, 5, 6, 7, 9}
UNSPECIFIED_COLORSPACE = 2
# These have 8-bit luma as their first plane.
LIMITED_RANGE_FORMATS = {"yuv420p", "yuv422p", "yuv444p", "nv12"}  # unless the frame says otherwise
FULL_RANGE_FORMATS = {"yuvj420p", "yuvj422p", "yuvj444p"}
BLACK_LUMA: Any = 16
LUMA_GAIN = 255 / 219
MIN_HALVED_RATIO = 4


@dataclass(slots=True)
class Frame:
    index: int
    time_s: float
    av_frame: av.VideoFrame
    pixel_aspect_ratio: float = 1.0

    @property
    def quarter_turns(self) -> int:
        return round(self.av_frame.rotation / 90) % 4

    @property
    def size(self) -> tuple[int, int]:
        """The width and height after rotation."""
        width, height = self.av_frame.width, self.av_frame.height
        return (height, width) if self.quarter_turns % 2 else (width, height)

    @property
    def display_size(self) -> tuple[int, int]:
        """The size after rotation, in square pixels."""
        width, height = round(self.av_frame.width * self.pixel_aspect_ratio), self.av_frame.height
        return (height, width) if self.quarter_turns % 2 else (width, height)


@dataclass(frozen=True)
class SeekPoint:
    """A frame at which decoding can start."""

    index: int = 0
    time_s: float = 0.0


@dataclass(frozen=True)
class FrameDemand:
    """What the reader of a clip makes of its frames. A decoder may save work on the rest."""

    period_s: float  # of the timesteps
    spec: SamplingSpec  # has the size of the scaled images
    has_idle_cores: bool = False


@dataclass
class ReadDiagnostics:
    """What went wrong while a clip was read."""

    warnings: list[str] = field(default_factory=list)
    incomplete: str | None = None  # why some of the clip could not be read
    gap_reason: str = "missing"
    declared_end: FrameTimestamp | None = None  # where the clip should end, if that is after its last frame
    has_read_error: bool = False  # the cause may be temporary, so the result must not be cached


class FrameScaler:
    """Converts frames to images of one size: uint8 [H, W] in gray, or [H, W, 3] in RGB."""

    def __init__(self, width: int, height: int, color: bool = False) -> None:
        self.size = width, height
        self._format = "rgb24" if color else "gray"
        self._reformatter = VideoReformatter()

    def _scale_frame(self, av_frame: av.VideoFrame, width: int, height: int) -> np.ndarray:
        scaled = self._reformatter.reformat(av_frame, width, height, self._format, interpolation="AREA", threads=1)
        return scaled.to_ndarray()

    def _scale_luma(self, av_frame: av.VideoFrame, width: int, height: int) -> np.ndarray:
        """OpenCV is faster at halving an image and at changing its range. Only halving changes the result."""
        plane = av_frame.planes[0]
        luma = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        while min(len(luma) / height, luma.shape[1] / width) >= MIN_HALVED_RATIO and not any(
            side % 2 for side in luma.shape
        ):
            luma = halve_image(luma)
        if luma.shape != (height, width):
            if len(luma) == plane.height:
                return self._scale_frame(av_frame, width, height)
            luma = self._scale_frame(av.VideoFrame.from_numpy_buffer(luma, "gray"), width, height)
        if av_frame.color_range == ColorRange.JPEG or av_frame.format.name in FULL_RANGE_FORMATS:
            return luma.copy()
        return cv2.convertScaleAbs(cv2.subtract(luma, BLACK_LUMA), alpha=LUMA_GAIN)

    def convert(self, frame: Frame) -> np.ndarray:
        turns = frame.quarter_turns
        width, height = self.size[::-1] if turns % 2 else self.size
        av_frame = frame.av_frame
        if av_frame.colorspace not in SCALABLE_COLORSPACES:
            av_frame.colorspace = UNSPECIFIED_COLORSPACE
        has_luma = self._format == "gray" and av_frame.format.name in LIMITED_RANGE_FORMATS | FULL_RANGE_FORMATS
        image = (self._scale_luma if has_luma else self._scale_frame)(av_frame, width, height)
        return np.ascontiguousarray(np.rot90(image, turns) if turns else image)


def create_av_frame(image: np.ndarray) -> av.VideoFrame:
    return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), "gray" if image.ndim == 2 else "rgb24")
