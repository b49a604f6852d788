"""Writing H.264 video that browsers play."""

from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np

from vad.video.files.frames import create_av_frame

TIME_BASE = Fraction(1, 90_000)


class VideoWriter:
    def __init__(self, path: Path, size: tuple[int, int], fps: float, crf: int = 23) -> None:
        self._container = av.open(f"file:{path.absolute()}", "w", format="mp4", options={"movflags": "+faststart"})
        options = {"crf": str(crf), "preset": "veryfast", "threads": "1"}
        self._stream = self._container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        codec = self._stream.cctx
        codec.width, codec.height = (side + side % 2 for side in size)
        codec.pix_fmt = "yuv420p"
        codec.time_base = TIME_BASE
        self._last_pts = -1

    def write(self, image: np.ndarray, time_s: float) -> None:
        self._last_pts = max(round(time_s / TIME_BASE), self._last_pts + 1)
        av_frame = create_av_frame(image)
        av_frame.pts = self._last_pts
        av_frame.time_base = TIME_BASE
        self._container.mux(self._stream.encode(av_frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
