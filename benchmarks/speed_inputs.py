"""The videos that `benchmarks.speed` times, made from Ped2 with FFmpeg. Each is made once, when it is first needed."""

import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from vad.core.files import replace_atomically
from vad.video.files.clips import ClipReader
from vad.video.files.discovery import find_clips
from vad.video.files.frames import FrameScaler

SIZE = 360, 240
FPS = 10
FULL_HD = "-vf", "scale=1920:1080", "-preset", "veryfast"
BUSY_FRACTION = 0.05
SENSOR_NOISE = 1.5  # gray levels
SHORT_CLIP_COUNT = 2000
FFMPEG = "ffmpeg", "-v", "error", "-y"


class SpeedInputs:
    def __init__(self, ped2: Path, directory: Path) -> None:
        self._ped2 = ped2
        self._directory = directory

    def _read_images(self, part: str) -> Iterator[np.ndarray]:
        scaler = FrameScaler(*SIZE)
        return (scaler.convert(frame) for clip in find_clips([self._ped2 / part]) for frame in ClipReader(clip))

    def _read_busy_images(self, count: int | None = None) -> Iterator[np.ndarray]:
        return islice(chain(self._read_images("Test"), self._read_images("Train")), count)

    def _paint_idle_images(self, count: int) -> Iterator[np.ndarray]:
        """The empty scene with painted noise, and one run of real frames in the middle."""
        background = np.median(list(islice(self._read_images("Test"), 0, None, 20)), axis=0)
        generator, busy_count = np.random.default_rng(0), round(BUSY_FRACTION * count)
        for index in range(count - busy_count):
            yield from self._read_busy_images(busy_count) if index == count // 2 else ()
            yield generator.normal(background, SENSOR_NOISE).round().clip(0, 255).astype(np.uint8)

    def _encode(self, name: str, images: Iterable[np.ndarray], *options: str) -> Path:
        """Without `options`, these are FFmpeg's defaults: x264 at CRF 23."""
        if not (path := self._directory / f"{name}.mp4").exists():
            source = "-f", "rawvideo", "-pix_fmt", "gray", "-s", "{}x{}".format(*SIZE), "-r", str(FPS), "-i", "-"
            with replace_atomically(path) as temporary_path:
                command = [*FFMPEG, *source, "-pix_fmt", "yuv420p", *options, "-f", "mp4", str(temporary_path)]
                subprocess.run(command, input=b"".join(image.tobytes() for image in images), check=True)
        return path

    def _repeat(self, source: Path, count: int) -> Path:
        if not (path := source.with_stem(f"{source.stem}_x{count}")).exists():
            subprocess.run([*FFMPEG, "-stream_loop", str(count - 1), "-i", source, "-c", "copy", path], check=True)
        return path

    def _copy_short_clips(self) -> Path:
        source = self._encode("two_seconds", self._read_busy_images(2 * FPS))
        if not (directory := self._directory / "clips").exists():
            with replace_atomically(directory) as temporary_directory:
                temporary_directory.mkdir()
                for index in range(SHORT_CLIP_COUNT):  # equal content is scored again under another name
                    shutil.copy(source, temporary_directory / f"clip_{index:04}.mp4")
        return directory

    def list_peer_videos(self) -> dict[str, Callable[[], Path]]:
        read_busy, paint_idle, encode = self._read_busy_images, self._paint_idle_images, self._encode
        return {
            "360x240, busy, CRF 23": lambda: self._repeat(encode("busy", read_busy()), 2),
            "360x240, busy, CRF 12": lambda: self._repeat(encode("busy_crf12", read_busy(), "-crf", "12"), 2),
            "1080p, busy": lambda: self._repeat(encode("busy_1080p", read_busy(750), *FULL_HD), 8),
            "360x240, 95% idle": lambda: self._repeat(encode("idle", paint_idle(3600)), 10),
            "1080p, 95% idle": lambda: self._repeat(encode("idle_1080p", paint_idle(1000), *FULL_HD), 6),
        }

    def list_command_inputs(self) -> dict[str, Callable[[], Path]]:
        hevc = "-vf", "scale=3840:2160", "-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "log-level=none"
        return {
            "10 s": lambda: self._encode("ten_seconds", self._read_busy_images(10 * FPS)),
            "An hour": lambda: self._repeat(self._encode("busy", self._read_busy_images()), 8),
            "4K HEVC, 60 s": lambda: self._repeat(self._encode("4k", self._read_busy_images(15 * FPS), *hevc), 4),
            "2,000 clips of 2 s": self._copy_short_clips,
        }
