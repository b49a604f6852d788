"""Finding where transport streams were joined. FFmpeg does not follow video from one PID or program to another."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

PACKET_BYTES = 188
CHUNK_BYTES = 4_000_000
SYNC_BYTE = 0x47
VIDEO_PES_PATTERN = re.compile(rb"\x00\x00\x01[\xe0-\xef]")  # codecs keep this start code out of their payload
PAT_HEADER = b"\x47\x40\x00"
MAX_PAT_DISTANCE_BYTES = 65_536
MIN_PART_FRAME_COUNT = 8  # shorter runs of one PID are tracks that are interleaved


def _find_pid(content: bytes, payload_offset: int) -> int | None:
    """Return the PID of the packet whose payload starts there. After a cut, packets need not be aligned."""
    offset = payload_offset - 3
    while (offset := content.rfind(SYNC_BYTE, max(0, payload_offset - PACKET_BYTES), max(0, offset))) >= 0:
        header_bytes = 5 + content[offset + 4] if content[offset + 3] & 0x20 else 4
        next_bytes = content[offset + PACKET_BYTES : offset + PACKET_BYTES + 5 : 4]  # M2TS adds 4 bytes to each packet
        is_synchronized = len(next_bytes) < 2 or SYNC_BYTE in next_bytes
        if is_synchronized and content[offset + 1] & 0x40 and offset + header_bytes == payload_offset:
            return int.from_bytes(content[offset + 1 : offset + 3]) & 0x1FFF
    return None


def _find_video_frames(path: Path) -> Iterator[tuple[int, int]]:
    """Yield the PID and the byte offset of each video frame."""
    with path.open("rb") as file:
        content = b""
        while chunk := file.read(CHUNK_BYTES):
            overlap = content[-2 * PACKET_BYTES :]
            content = overlap + chunk
            for match in VIDEO_PES_PATTERN.finditer(content, max(0, len(overlap) - 3)):
                if (pid := _find_pid(content, match.start())) is not None:
                    yield pid, file.tell() - len(content) + match.start()


def list_joined_parts(path: Path) -> list[range]:
    """Return the byte ranges in which one PID after another carries the video, or nothing if there are not several."""
    frames = list(_find_video_frames(path))
    counts = Counter(pid for pid, _ in frames)
    frames = [(pid, offset) for pid, offset in frames if counts[pid] >= MIN_PART_FRAME_COUNT]  # damage invents PIDs
    runs = [[offset for _, offset in run] for _, run in groupby(frames, key=lambda frame: frame[0])]
    if len(runs) < 2 or min(map(len, runs)) < MIN_PART_FRAME_COUNT:
        return []
    starts = [0]
    with path.open("rb") as file:
        for previous_run, run in pairwise(runs):
            # A part starts with the table that announces its PID.
            window_start = file.seek(max(previous_run[-1], run[0] - MAX_PAT_DISTANCE_BYTES))
            table_offset = file.read(run[0] - window_start).rfind(PAT_HEADER)
            starts.append(window_start + table_offset if table_offset >= 0 else run[0] - PACKET_BYTES)
    return [range(start, stop) for start, stop in pairwise([*starts, path.stat().st_size])]
