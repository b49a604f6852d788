"""Finding the videos of a reviewed event, and cutting the event out of them."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from vad.core.digests import DigestCache
from vad.core.errors import UnreadableClipError
from vad.engine.results.directory import DIGESTS_FILE, MAPS_DIRECTORY, find_video, find_video_by_digest
from vad.engine.results.index import ResultsIndex
from vad.engine.review.verdicts import VideoSource
from vad.video.files.clips import Clip
from vad.video.files.frames import FrameScaler
from vad.video.files.writer import VideoWriter

EXPORT_CRF = 15


class SourceVideo(NamedTuple):
    video: Clip
    source: VideoSource


class VideoFinder:
    def __init__(self, directory: Path, index: ResultsIndex) -> None:
        self._index = index
        self._digest_cache = DigestCache(directory / MAPS_DIRECTORY / DIGESTS_FILE)
        self._opened_videos: dict[tuple[Path, str], Clip] = {}  # opening one reads all its packets

    def find_videos(self, sources: list[VideoSource], start_s: float, end_s: float) -> list[SourceVideo]:
        """Return the videos that overlap the interval, or raise an error if one of them is gone or has changed."""
        videos = []
        for source, following in zip(sources, [*sources[1:], None], strict=True):
            if source.offset_s > end_s or (following and following.offset_s <= start_s):
                continue
            entry = source.entry
            # The results know where a moved video is now, and that a recording has only grown.
            candidates = (find_video(clip, self._digest_cache) for clip in self._index.find_clips(entry.video_id))
            video = next(filter(None, candidates), None) or find_video_by_digest(entry, self._digest_cache)
            if not video:
                raise UnreadableClipError(f"{entry.path} is gone or has changed since it was scored")
            key = video.path, self._index.resolve_video_id(entry.video_id)
            videos.append(SourceVideo(self._opened_videos.setdefault(key, video), source))
        return videos


def write_interval(path: Path, videos: list[SourceVideo], start_s: float, end_s: float) -> None:
    """Write the interval at the source's resolution, with no annotation."""
    writer = None
    with ExitStack() as stack:
        for video, (entry, offset_s, _) in videos:
            for frame in video.read_intervals(entry.rate, [(start_s - offset_s, end_s - offset_s)]):
                if not writer:
                    scaler, origin_s = FrameScaler(*frame.display_size, color=True), frame.time_s + offset_s
                    writer = stack.enter_context(VideoWriter(path, scaler.size, video.get_fps(entry.rate), EXPORT_CRF))
                writer.write(scaler.convert(frame), frame.time_s + offset_s - origin_s)
