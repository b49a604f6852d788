"""A clip, which is a video file or an image sequence, and reading its frames."""

import bisect
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from vad.core.errors import UnreadableClipError
from vad.core.log import format_count, logger
from vad.video.files.clock_times import parse_clock_time
from vad.video.files.frames import Frame, FrameDemand, ReadDiagnostics, SeekPoint
from vad.video.files.image_names import IMAGE_SUFFIXES, list_image_files
from vad.video.files.image_sequence import ImageSequence
from vad.video.files.timeline import FrameRate
from vad.video.files.video_file import VideoFile
from vad.video.processing.resampling import TIME_TOLERANCE_S


@dataclass(frozen=True)
class Clip:
    name: str
    path: Path

    @cached_property
    def source(self) -> VideoFile | ImageSequence:
        """Opening it reads a video's packets, or lists a directory, once."""
        is_image_sequence = self.path.is_dir() or self.path.suffix.lower() in IMAGE_SUFFIXES
        try:
            return ImageSequence(self.path, self.files) if is_image_sequence else VideoFile(self.path)
        except OSError as error:
            raise UnreadableClipError(f"{self.path} cannot be read: {error.strerror}") from None

    @cached_property
    def files(self) -> list[Path]:
        return list_image_files(self.path) if self.path.is_dir() else [self.path]

    @property
    def start_time(self) -> str:
        """ISO 8601, from the name or else the metadata, and empty if neither has it."""
        clock_time = parse_clock_time(self.path, self.path.name if self.path.is_dir() else self.path.stem)
        is_in_name = clock_time and clock_time.has_date and not clock_time.may_be_counter
        time = clock_time.time if clock_time and is_in_name else self.source.creation_time
        return time.isoformat() if time else ""

    def get_fps(self, rate: FrameRate) -> float:
        return rate.fps if rate.is_forced else self.source.fps or rate.fps

    def read_intervals(self, rate: FrameRate, intervals_s: Iterable[tuple[float, float]]) -> Iterator[Frame]:
        """Yield each frame that lies in any of the intervals once, and seek past the others where that is possible."""
        seek_points = self.source.list_seek_points(rate)
        frames: Iterator[Frame] = iter(ClipReader(self, rate))
        frame = None
        for start_s, end_s in sorted(intervals_s):
            position = bisect.bisect_right(seek_points, start_s, key=lambda point: point.time_s) - 1
            if position > 0 and not (frame and frame.time_s >= seek_points[position].time_s):
                frames, frame = iter(ClipReader(self, rate, seek_points[position])), None
            while (frame := frame or next(frames, None)) and frame.time_s <= end_s + TIME_TOLERANCE_S:
                if frame.time_s >= start_s - TIME_TOLERANCE_S:
                    yield frame
                frame = None


@dataclass
class ClipReader:
    clip: Clip
    rate: FrameRate = field(default_factory=FrameRate)
    seek_point: SeekPoint = field(default_factory=SeekPoint)
    demand: FrameDemand | None = None
    diagnostics: ReadDiagnostics = field(default_factory=ReadDiagnostics)  # of the latest iteration

    def __iter__(self) -> Iterator[Frame]:
        self.diagnostics = ReadDiagnostics()
        is_empty = True
        for frame in self.clip.source.read_frames(self.rate, self.seek_point, self.diagnostics, self.demand):
            is_empty = False
            yield frame
        if is_empty and not self.seek_point.index:
            raise UnreadableClipError(f"{self.clip.path} holds no frame that can be decoded")


def warn_of_overridden_rates(clips: list[Clip], rate: FrameRate) -> None:
    conflicts = [
        clip
        for clip in clips
        if rate.is_forced and not math.isclose(clip.source.fps or rate.fps, rate.fps, rel_tol=0.02)
    ]
    if conflicts:
        logger.warning(
            f"{rate.fps:g} fps overrides the rate of {format_count(len(conflicts), 'clip')}, "
            f"such as {conflicts[0].name} with {conflicts[0].source.fps:.3g} fps"
        )
