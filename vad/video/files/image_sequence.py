"""An image sequence: a directory of images, or a multi-page TIFF."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np

from vad.core.digests import DigestCache
from vad.core.errors import UnreadableClipError
from vad.video.files import image_names
from vad.video.files.frames import Frame, FrameDemand, ReadDiagnostics, SeekPoint, create_av_frame
from vad.video.files.images import TiffPages, count_pages, read_image
from vad.video.files.timeline import FrameRate, estimate_period_s, repair_timestamps
from vad.video.processing.image_ops import create_motion_interpolator
from vad.video.processing.resampling import MAX_INTERPOLATION_GAP_S

SEEK_POINT_INTERVAL = 16
BIT_DEPTH_SAMPLE_COUNT = 16
MAX_WARNING_COUNT = 20


class ImageSequence:
    def __init__(self, path: Path, files: list[Path]) -> None:
        if not files:
            raise UnreadableClipError(f"{path} holds no images")
        self.path = path
        self.files = files
        self.fps: float | None = None  # only clock times give one
        self.creation_time: datetime | None = None
        self.origin_s = None
        self._image_count = count_pages(files[0]) if len(files) == 1 else len(files)
        self._clock_s: list[float] | None = None
        self._frame_indices = np.arange(self._image_count)
        self._stride = 1
        if len(self.files) > 1 and (clock_times := image_names.parse_clock_times(self.files)):
            seconds = image_names.unwrap_midnight(clock_times)
            order = np.argsort(seconds, kind="stable")
            self.files = [self.files[index] for index in order]
            self._clock_s = sorted(seconds)
            self.fps = 1 / estimate_period_s(np.array(self._clock_s), seconds[order[-1]] / (len(seconds) - 1))
            self.creation_time = clock_times[order[0]].time if clock_times[0].has_date else None
        elif len(self.files) > 1 and (numbers := image_names.parse_frame_numbers(self.files)):
            steps = np.diff(numbers)
            self._stride = int(np.quantile(steps, 0.1, method="lower"))
            self._frame_indices = np.append(0, np.rint(steps / self._stride).clip(1).astype(int).cumsum())

    def _get_period_s(self, rate: FrameRate) -> float:
        if self.fps:
            return 1 / (rate.fps if rate.is_forced else self.fps)
        # Steps that would each be a gap are timestamps in an unknown unit, and not frame numbers.
        return (self._stride if self._stride / rate.fps <= MAX_INTERPOLATION_GAP_S else 1) / rate.fps

    def _list_timestamps(self, rate: FrameRate) -> tuple[np.ndarray, np.ndarray]:
        """Return the frame index and the time of each image."""
        period_s = self._get_period_s(rate)
        if self._clock_s and self.fps:
            return self._frame_indices, repair_timestamps(
                self._clock_s, 1 / self.fps, rate.fps if rate.is_forced else None
            )
        return self._frame_indices, self._frame_indices * period_s

    def get_duration_s(self, rate: FrameRate) -> float:
        return self._image_count * self._get_period_s(rate)

    def list_times_s(self, rate: FrameRate) -> np.ndarray | None:
        """Return every frame's time, or None if some are missing, since only reading tells which are interpolated."""
        frame_indices, times_s = self._list_timestamps(rate)
        return times_s if frame_indices[-1] == len(frame_indices) - 1 else None

    def list_seek_points(self, rate: FrameRate) -> list[SeekPoint]:
        times_s = self._list_timestamps(rate)[1]
        return [
            SeekPoint(position, float(times_s[position])) for position in range(0, len(times_s), SEEK_POINT_INTERVAL)
        ]

    def _read_raw_image(self, position: int, pages: TiffPages | None) -> np.ndarray | None:
        return pages.read_page(position) if pages else read_image(self.files[position])

    def _measure_full_scale(self, pages: TiffPages | None) -> float:
        """Cameras store 10, 12 or 14 bits in 16-bit files. One scale for the whole clip keeps its brightness steady."""
        maximum = 0.0
        for position in np.linspace(0, self._image_count - 1, BIT_DEPTH_SAMPLE_COUNT).astype(int).tolist():
            with suppress(OSError):
                if (image := self._read_raw_image(position, pages)) is not None:
                    maximum = max(maximum, float(np.nanmax(image)))
        return 1.0 if maximum <= 1 else 2 ** max(8, 2 * math.ceil(math.log2(min(maximum, 2**32) + 1) / 2)) - 1

    def _read_images(self, start: int, diagnostics: ReadDiagnostics) -> Iterator[tuple[int, np.ndarray | str]]:
        """Yield each position with its 8-bit image, or with the reason why it has none."""
        with ExitStack() as stack:
            pages = (
                stack.enter_context(TiffPages(self.path if self.path.is_file() else self.files[0]))
                if self._image_count > len(self.files)
                else None
            )
            full_scale = None
            for position in range(start, self._image_count):
                name = f"{self.path}, page {position + 1}," if pages else str(self.files[position])
                try:
                    image = self._read_raw_image(position, pages)
                except OSError as error:
                    diagnostics.has_read_error = True
                    yield position, f"{name} cannot be read: {error.strerror}"
                    continue
                if image is not None and image.dtype != np.uint8:
                    full_scale = full_scale or self._measure_full_scale(pages)
                    image = cv2.convertScaleAbs(image, alpha=255 / full_scale)
                yield position, f"{name} cannot be decoded" if image is None else image

    def read_frames(
        self, rate: FrameRate, seek_point: SeekPoint, diagnostics: ReadDiagnostics, _: FrameDemand | None
    ) -> Iterator[Frame]:
        """Interpolate the missing and unreadable frames of a short hole. A longer one is a gap."""
        frame_indices, times_s = (values.tolist() for values in self._list_timestamps(rate))
        start = seek_point.index
        while start and isinstance(next(self._read_images(start, ReadDiagnostics()))[1], str):
            start -= 1  # a hole is interpolated from the image before it
        previous: Frame | None = None
        previous_image = None
        causes: list[str] = []

        def fill_hole(
            first: tuple[int, float], last: tuple[int, float], images: tuple[np.ndarray, np.ndarray]
        ) -> Iterator[Frame]:
            """Yield the frames between `first` and `last`, which are not included."""
            indices = range(first[0] + 1, last[0])
            if not indices:
                return
            if len(indices) > 1 and last[1] - first[1] > MAX_INTERPOLATION_GAP_S:
                cause = f"are unreadable ({causes[0]})" if causes else "are missing"
                diagnostics.incomplete = (
                    diagnostics.incomplete or f"{self.path}: frames {indices[0]} to {indices[-1]} {cause}"
                )
                diagnostics.gap_reason = "corrupt" if causes else diagnostics.gap_reason
                return
            if len(diagnostics.warnings) < MAX_WARNING_COUNT:
                messages = causes or [f"{self.path}: frame {index} is missing" for index in indices]
                diagnostics.warnings += [f"{message}; it is interpolated" for message in messages]
            interpolate = create_motion_interpolator(*images)
            for index in indices:
                weight = (index - first[0]) / (last[0] - first[0])
                time_s = known_times_s.get(index, first[1] + weight * (last[1] - first[1]))
                yield Frame(index, time_s, create_av_frame(interpolate(weight)))

        known_times_s = dict(zip(frame_indices, times_s, strict=True))
        for position, image in self._read_images(start, diagnostics):
            if isinstance(image, str):
                causes.append(image)
                continue
            frame = Frame(frame_indices[position], times_s[position], create_av_frame(image))
            first_image = (
                previous_image if previous_image is not None and previous_image.shape == image.shape else image
            )
            hole_start = (previous.index, previous.time_s) if previous else (frame_indices[start] - 1, times_s[start])
            yield from fill_hole(hole_start, (frame.index, frame.time_s), (first_image, image))
            yield frame
            previous, previous_image = frame, image
            causes.clear()
        if previous is None or previous_image is None:
            raise UnreadableClipError(f"{self.path} holds no frame that can be decoded ({causes[0]})")
        if causes:
            diagnostics.declared_end = frame_indices[-1], times_s[-1]
            yield from fill_hole(
                (previous.index, previous.time_s),
                (frame_indices[-1] + 1, times_s[-1]),
                (previous_image, previous_image),
            )

    def hash_frames(self, digest_cache: DigestCache) -> set[bytes]:
        return {digest_cache.hash_readable_file(path)[:16].encode() for path in self.files}
