"""The order and timing that the file names of an image sequence give."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

from vad.core.errors import UnreadableClipError
from vad.video.files.clock_times import ClockTime, parse_clock_time

IMAGE_SUFFIXES = {".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".webp"}
HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir")
MIN_SEQUENCE_LENGTH = 8
DAY_S = 86_400


def get_natural_sort_key(path: Path) -> tuple[list[int | str], str]:
    """Order `2.png` before `10.png`."""
    parts = re.split("([0-9]+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def list_visible_entries(directory: Path) -> list[Path]:
    return sorted(
        (path for path in directory.iterdir() if not path.name.startswith(HIDDEN_PREFIXES)), key=get_natural_sort_key
    )


def select_sequence_files(paths: list[Path]) -> list[Path]:
    """Return the images, except for a few whose names do not follow the pattern of the rest, such as a mask."""
    patterns = {
        path: re.sub("[0-9]+", "#", path.stem.casefold()) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES
    }
    counts = Counter(patterns.values())
    sequence_paths = [path for path, pattern in patterns.items() if counts[pattern] >= MIN_SEQUENCE_LENGTH]
    return sequence_paths if 2 * len(sequence_paths) > len(patterns) else list(patterns)


def list_image_files(directory: Path) -> list[Path]:
    return select_sequence_files(list_visible_entries(directory))


def parse_frame_numbers(paths: list[Path]) -> list[int] | None:
    """Return the numbers if the sorted names differ only in their last one."""
    matches = [re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9]*)", path.stem.casefold(), re.DOTALL) for path in paths]
    if not all(matches) or len({(match[1], match[3]) for match in matches if match}) > 1:
        return None
    numbers = [int(match[2]) for match in matches if match]
    for (number, path), (next_number, next_path) in pairwise(zip(numbers, paths, strict=True)):
        if number == next_number:
            raise UnreadableClipError(
                f"{path} and {next_path.name} are both frame {number}; keep one file for each frame"
            )
    return numbers


def _count_irregular_steps(values: list[float]) -> int:
    steps = np.diff(values).round(3)
    return int(np.count_nonzero(steps != np.median(steps)))


def parse_clock_times(paths: list[Path]) -> list[ClockTime] | None:
    """Return each image's clock time, if all the names have one."""
    clock_times = []
    for path in paths:
        if not (clock_time := parse_clock_time(path, path.stem)):
            return None
        clock_times.append(clock_time)
    # Cameras that share a directory, or one time with a frame counter, do not give a timeline.
    if (
        len({time.series.rstrip("0123456789#") for time in clock_times}) > 1
        or len({time.time for time in clock_times}) < 2
    ):
        return None
    # 100659, 100700 is a clock only if reading it as one removes the jump.
    numbers = parse_frame_numbers(paths) if clock_times[0].may_be_counter else None
    if numbers and _count_irregular_steps([time.seconds for time in clock_times]) >= _count_irregular_steps(
        list(numbers)
    ):
        return None
    return clock_times


def unwrap_midnight(clock_times: list[ClockTime]) -> list[float]:
    """Return seconds. Without dates, the times before a pause of over half a day belong to the next day."""
    seconds = np.array([time.seconds for time in clock_times])
    steps_s = np.diff(seconds)
    if not clock_times[0].has_date and steps_s.max() > DAY_S / 2:
        seconds[: steps_s.argmax() + 1] += DAY_S
    return (seconds - seconds.min()).tolist()
