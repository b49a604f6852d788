"""Drawing an event's thumbnail and its few seconds of video."""

from dataclasses import dataclass
from pathlib import Path
from threading import Event as ThreadEvent

import cv2
import numpy as np

from vad.engine.results.recordings import Segment
from vad.engine.results.tracks import find_nearest_point, trace_event
from vad.engine.scoring.scored_clip import ScoredClip
from vad.events.event import Event
from vad.events.regions import scale_box
from vad.events.stationary import REASON as STATIONARY_REASON
from vad.events.threshold import Threshold
from vad.report.annotation import annotate_image
from vad.video.files.clips import Clip
from vad.video.files.frames import Frame, FrameScaler
from vad.video.files.writer import VideoWriter
from vad.video.processing.resampling import TIME_TOLERANCE_S

LONG_SIDE_PX = 640
MARGIN_S = 2.0
MAX_DURATION_S = 10.0
CRF = 27
BOX_COLOR = (255, 214, 0)
BOX_PADDING_PX = 3


@dataclass(frozen=True)
class Excerpt:
    event: Event
    positions: range  # in the clip's frames
    thumbnail_position: int


def plan_excerpt(clip: ScoredClip, event: Event) -> Excerpt:
    """Show the whole event if it is short, and else its peak, or the arrival of a stationary object."""
    focus_s = max(event.start_s, 0) if event.reason == STATIONARY_REASON else event.peak_s
    start_s = max(
        event.start_s - MARGIN_S, min(focus_s - MAX_DURATION_S / 2, event.end_s + MARGIN_S - MAX_DURATION_S), 0
    )
    end_s = min(event.end_s + MARGIN_S, start_s + MAX_DURATION_S)
    start, end = clip.locate_frame(start_s), clip.locate_frame(end_s)
    return Excerpt(event, range(start, end + 1), min(clip.locate_frame(event.peak_s), end))


class _ExcerptWriter:
    def __init__(
        self, stem: Path, excerpt: Excerpt, clip: ScoredClip, threshold: Threshold, size: tuple[int, int]
    ) -> None:
        self._stem, self._excerpt, self._clip, self._threshold = stem, excerpt, clip, threshold
        self._start_s, end_s = clip.times_s[[excerpt.positions[0], excerpt.positions[-1]]].tolist()
        self._track = trace_event([Segment(clip, 0.0, 0)], excerpt.event, threshold.low_level, (self._start_s, end_s))
        self.video = VideoWriter(stem.with_suffix(".mp4"), size, 1 / clip.frame_period_s, CRF)

    def write_frame(self, frame: Frame, position: int, image: np.ndarray) -> None:
        event = self._excerpt.event
        if event.kind == "miss":  # it has no box. Elsewhere, a heat map would hide what the reviewer must recognize
            image = annotate_image(image, self._clip.read_map(position), self._threshold, draw_boxes=False)
        if self._track and event.start_s - TIME_TOLERANCE_S <= frame.time_s <= event.end_s + TIME_TOLERANCE_S:
            box = find_nearest_point(self._track, "time_s", frame.time_s).box
            x, y, width, height = scale_box(box, frame.size[::-1], image.shape[1::-1])
            corners = (
                (x - BOX_PADDING_PX, y - BOX_PADDING_PX),
                (x + width + BOX_PADDING_PX, y + height + BOX_PADDING_PX),
            )
            cv2.rectangle(image, *corners, (0, 0, 0), 3)
            cv2.rectangle(image, *corners, BOX_COLOR, 2)
        self.video.write(image, frame.time_s - self._start_s)
        if position == self._excerpt.thumbnail_position:
            content = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
            self._stem.with_suffix(".jpg").write_bytes(content.tobytes())


def _create_scaler(frame: Frame) -> FrameScaler:
    scale = min(LONG_SIDE_PX / max(frame.display_size), 1.5)
    width, height = (max(2, 2 * round(side * scale / 2)) for side in frame.display_size)
    return FrameScaler(width, height, color=True)


def write_excerpts(
    clip: ScoredClip, video: Clip, excerpts: dict[Path, Excerpt], threshold: Threshold, cancelled: ThreadEvent
) -> None:
    """Write an .mp4 and a .jpg for each path of `excerpts`, in one pass over the video."""
    pending = sorted(excerpts, key=lambda stem: -excerpts[stem].positions.start)
    intervals_s = [
        (float(clip.times_s[excerpt.positions[0]]), float(clip.times_s[excerpt.positions[-1]]))
        for excerpt in excerpts.values()
    ]
    writers: dict[Path, _ExcerptWriter] = {}
    scaler = None
    try:
        for frame in video.read_intervals(clip.entry.rate, intervals_s):
            if cancelled.is_set():
                break
            scaler, position = scaler or _create_scaler(frame), clip.locate_frame(frame.time_s)
            while pending and excerpts[pending[-1]].positions.start <= position:
                stem = pending.pop()
                writers[stem] = _ExcerptWriter(stem, excerpts[stem], clip, threshold, scaler.size)
            image = scaler.convert(frame)
            for stem, writer in list(writers.items()):
                writer.write_frame(frame, position, image.copy())
                if position >= excerpts[stem].positions[-1]:
                    writers.pop(stem).video.close()
    finally:
        for writer in writers.values():
            writer.video.close()
