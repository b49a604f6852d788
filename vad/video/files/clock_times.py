"""The date and time that recorders write into file names."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

DATE = r"(?<![0-9])(?P<year>19[89][0-9]|20[0-9]{2})[-_./]?(?P<month>[01][0-9])[-_./]?(?P<day>[0-3][0-9])"
HOUR_AND_MINUTE = r"(?P<hour>[0-2][0-9])(?P<separator>[-_.:h]?)(?P<minute>[0-5][0-9])"
SECOND = r"(?:(?:(?P=separator)|m)(?P<second>[0-5][0-9])(?:[.,](?P<decimals>[0-9]{1,9})|(?P<milliseconds>[0-9]{3}))?)"
ZONE = r"(?![0-9])(?P<zone>Z|\+[01][0-9]:?[0-5][0-9]|-[01][0-9]:[0-5][0-9])?"
DATE_PATTERN = re.compile(f"{DATE}(?![0-9])")
DATE_TIME_PATTERN = re.compile(f"{DATE}(?:[-_T .@]{{0,3}}| at ){HOUR_AND_MINUTE}{SECOND}?{ZONE}")
TIME_PATTERN = re.compile(f"(?<![0-9]){HOUR_AND_MINUTE}{SECOND}{ZONE}")
# Frigate's layout: 2026-12-30/14/camera/05.30.mp4
HOUR_DIRECTORY_PATTERN = re.compile(
    f"{DATE}/(?P<hour>[0-2][0-9])/[^/]+/(?P<minute>[0-5][0-9])[.](?P<second>[0-5][0-9])$"
)
UNIX_TIME_PATTERN = re.compile(r"(?<![0-9])(1[3-9][0-9]{8})(?:\.([0-9]{1,9})|([0-9]{3}|[0-9]{6}|[0-9]{9}))?(?![0-9])")
UNKNOWN_DATE = {"year": "1970", "month": "01", "day": "01"}
MAX_DATE_DEPTH = 4  # parent directories in which to look for the date


class ClockTime(NamedTuple):
    time: datetime  # without a zone, it is the camera's local time
    series: str  # the rest of the name, which the files of one camera share
    has_date: bool = True
    may_be_counter: bool = False  # six bare digits

    @property
    def seconds(self) -> float:
        return self.time.replace(tzinfo=self.time.tzinfo or UTC).timestamp()


def _get_series(stem: str, match: re.Match[str]) -> str:
    """Long numbers after the time are end times, sizes, checksums or counters. A short one may be the camera's."""
    suffix = TIME_PATTERN.sub("#", stem[match.end() :])
    return f"{stem[: match.start()]}#{re.sub('[0-9A-Fa-f]{5,}|[0-9]{3,}', '#', suffix)}"


def _create_datetime(fields: dict[str, str | None]) -> datetime:
    fraction = fields.get("decimals") or fields.get("milliseconds") or "0"
    text = "{year}-{month}-{day}T{hour}:{minute}".format(**fields)
    return datetime.fromisoformat(f"{text}:{fields['second'] or '00'}.{fraction}{fields.get('zone') or ''}")


def parse_clock_time(path: Path, stem: str) -> ClockTime | None:
    """Find a time in `stem`, the name of `path` without its suffix. The date may be in a parent directory's name."""
    with suppress(ValueError):
        if match := DATE_TIME_PATTERN.search(stem):
            return ClockTime(_create_datetime(match.groupdict()), _get_series(stem, match))
        if match := HOUR_DIRECTORY_PATTERN.search(f"{path.parent.as_posix()}/{stem}"):
            return ClockTime(_create_datetime(match.groupdict()), "#")
    if match := UNIX_TIME_PATTERN.search(stem):
        return ClockTime(
            datetime.fromtimestamp(float(f"{match[1]}.{match[2] or match[3] or 0}"), UTC), _get_series(stem, match)
        )
    with suppress(ValueError):
        if match := TIME_PATTERN.search(DATE_PATTERN.sub(lambda date: "#" * len(date[0]), stem)):
            dates = list(DATE_PATTERN.finditer("/".join(path.parent.parts[-MAX_DATE_DEPTH:])))
            time = _create_datetime(match.groupdict() | (dates[-1].groupdict() if dates else UNKNOWN_DATE))
            return ClockTime(time, _get_series(stem, match), bool(dates), may_be_counter=not match["separator"])
    return None
