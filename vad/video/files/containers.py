"""Opening a video container, choosing its main track, and finding out whether it is truncated."""

from functools import cache
from pathlib import Path

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from vad.core.errors import UnreadableClipError
from vad.core.limits import IMAGE_TOO_LARGE_MESSAGE, MAX_IMAGE_PIXELS

# These open other files or the network, or render text as video.
FORBIDDEN_FORMATS = {
    *("concat", "hls", "dash", "webm_dash_manifest", "imf", "image2", "vobsub", "mlv", "avisynth", "vapoursynth"),
    *("lavfi", "sdp", "rtp", "rtsp", "sap", "tty", "bin", "xbin", "adf", "idf", "svg_pipe"),
}
DECODER_OPTIONS = {"max_pixels": str(MAX_IMAGE_PIXELS)}
SUFFICIENT_FPS = 10
TS_PACKET_BYTES = (188, 192, 204)
MAX_TS_PADDING_BYTES = 1_000_000
MAX_TRAILER_BYTES = 128
MATROSKA_TRAILER_IDS = (b"\x1c\x53\xbb\x6b", b"\x12\x54\xc3\x67")  # Cues and Tags
MAX_OGG_PAGE_BYTES = 65_307


@cache
def _get_file_options() -> dict[str, str]:
    formats = ",".join(sorted(av.formats_available - FORBIDDEN_FORMATS))
    return {"protocol_whitelist": "file,subfile", "format_whitelist": formats, **DECODER_OPTIONS}


def list_video_tracks(container: InputContainer) -> list[av.VideoStream]:
    """Return the decodable tracks, with the main one first. A preview is smaller or slower."""
    tracks = [
        track for track in container.streams.video if track.cctx and Disposition.attached_pic not in track.disposition
    ]
    for track in tracks:
        track.cctx.options = dict(DECODER_OPTIONS)
        if track.cctx.name == "h264" and not track.cctx.is_open:
            track.cctx.thread_count = 1  # with the default threads for slices, FFmpeg misses most damage

    def rank_track(track: av.VideoStream) -> tuple[float, bool]:
        fps = min(round(float(track.guessed_rate or SUFFICIENT_FPS), 1), SUFFICIENT_FPS)
        return track.cctx.width * track.cctx.height * fps, Disposition.default in track.disposition

    return sorted(tracks, key=rank_track, reverse=True)


def has_timestamps(container: InputContainer) -> bool:
    """For an elementary stream or a series of JPEG images, FFmpeg invents timestamps at 25 fps."""
    name = container.format.name
    return not (
        Flags.no_timestamps in Flags(container.format.flags) or name.endswith("_pipe") or name in ("mpjpeg", "image2")
    )


def get_nominal_fps(container: InputContainer, track: av.VideoStream) -> float | None:
    rate = track.guessed_rate or track.average_rate if has_timestamps(container) else track.cctx.framerate
    return float(rate) if rate and rate <= 1000 else None


def open_container(path: Path, byte_range: range | None = None) -> InputContainer:
    prefix = f"subfile,,start,{byte_range.start},end,{byte_range.stop},,:" if byte_range else ""
    try:
        with path.open("rb") as file:  # FFmpeg's errors do not tell an unreadable file from an invalid one
            is_empty = not file.read(1)
        container = av.open(f"{prefix}file:{path.absolute()}", options=_get_file_options())
    except av.FFmpegError:
        cause = "is empty" if is_empty else "is not a video, or is too damaged to open"
        raise UnreadableClipError(f"{path} {cause}") from None
    except OSError as error:
        raise UnreadableClipError(f"{path} cannot be read: {error.strerror}") from None
    tracks = list_video_tracks(container)
    if not tracks or tracks[0].cctx.width * tracks[0].cctx.height > MAX_IMAGE_PIXELS:
        container.close()
        raise UnreadableClipError(
            f"{path} {IMAGE_TOO_LARGE_MESSAGE if tracks else 'has no video track that can be decoded'}"
        )
    return container


def get_declared_duration_s(container: InputContainer, track: av.VideoStream) -> float:
    """Return the duration in the header, or 0 if FFmpeg only estimated one."""
    if container.format.name == "avi":  # FFmpeg shortens a truncated AVI's duration, but not its frame count
        return float(track.frames * track.time_base)
    return (container.duration or 0) / av.time_base if container.duration_estimation_method == "stream" else 0


def has_truncated_tail(path: Path, container: InputContainer, packets_end: int, has_demuxer_error: bool) -> bool:
    """Check the formats that declare no duration. `packets_end` is the byte offset after the last packet."""
    size, name = container.size or 0, container.format.name
    if name == "mpegts":
        is_cut_in_packet = all(size % length for length in TS_PACKET_BYTES)
        return is_cut_in_packet or size - packets_end > max(MAX_TS_PADDING_BYTES, size / 20)
    with path.open("rb") as file:
        file.seek(max(0, size - MAX_OGG_PAGE_BYTES) if name == "ogg" else min(packets_end, size))
        tail = file.read(MAX_OGG_PAGE_BYTES)
    if name == "ogg":
        page = tail[tail.rfind(b"OggS\0") :]
        is_complete = len(page) > 27 and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])
        return not (is_complete and page[5] & 4)  # the flag of a stream's last page
    if name.startswith("matroska") and not container.duration:
        return len(tail) > MAX_TRAILER_BYTES and not any(
            element in tail[:MAX_TRAILER_BYTES] for element in MATROSKA_TRAILER_IDS
        )
    return has_demuxer_error and (name != "mpjpeg" or len(tail) > MAX_TRAILER_BYTES)
