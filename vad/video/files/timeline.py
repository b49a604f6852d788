"""A monotonic timeline from the timestamps of a container, a stream or a set of file names.

Regular timestamps are kept, and so are dropped frames and gaps. Outliers and bursts are interpolated between their
regular neighbors, and a clock that wraps or restarts continues one period later.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from vad.video.processing.resampling import MAX_INTERPOLATION_GAP_S

ASSUMED_FPS = 10.0
FILE_LOOKAHEAD = 1024  # frames
HISTORY_LENGTH = 64
BURST_PERIODS = 0.25  # a shorter interval belongs to a burst
MIN_CAMERA_PERIOD_S = 0.004
MAX_EDGE_INTERVAL_S = 10.0  # a first or last frame that is further from its neighbor is an outlier


@dataclass(frozen=True)
class FrameRate:
    fps: float = ASSUMED_FPS
    is_forced: bool = False  # if false, it applies only to a source that has no rate of its own


def estimate_period_s(timestamps_s: np.ndarray, nominal_period_s: float) -> float:
    """Return the typical interval. Measuring it over several frames cancels bursts, and the median ignores jumps."""
    timestamps_s = timestamps_s[~np.isnan(timestamps_s)]

    def measure_period_s(max_lag: int) -> float:
        lag = max(1, min(max_lag, len(timestamps_s) // 3))
        return float(np.median(timestamps_s[lag:] - timestamps_s[:-lag])) / lag

    if len(timestamps_s) < 2:
        return nominal_period_s
    short_period_s, long_period_s = measure_period_s(4), measure_period_s(60)
    is_short_period_plausible = short_period_s >= MIN_CAMERA_PERIOD_S
    if short_period_s < BURST_PERIODS * long_period_s and math.isclose(long_period_s, nominal_period_s, rel_tol=0.25):
        is_short_period_plausible = False  # long bursts, whose mean rate is the nominal one
    period_s = short_period_s if is_short_period_plausible else long_period_s
    # The nominal period is exact where a container rounds its timestamps.
    return nominal_period_s if period_s < 1e-4 or math.isclose(period_s, nominal_period_s, rel_tol=0.02) else period_s


def _find_resynchronization(offsets_s: np.ndarray, period_s: float) -> int | None:
    """Return the index of the frame that is on time again after a burst or a run of outliers, if there is one.

    `offsets_s` holds the next timestamps, relative to the last accepted one.
    """
    expected_s = period_s * np.arange(1, len(offsets_s) + 1)
    errors_s = np.abs(offsets_s - expected_s)
    is_on_time = errors_s <= 0.5 * period_s + np.minimum(0.02 * expected_s, 0.1 * errors_s[0])
    if not is_on_time[1:].any():
        return None
    index = int(is_on_time[1:].argmax()) + 1
    while index + 1 < len(errors_s) and errors_s[index + 1] < errors_s[index] - 0.5 * period_s:
        index += 1
    intervals_s = np.diff(offsets_s[: index + 1], prepend=0)
    is_burst = np.mean(intervals_s < BURST_PERIODS * period_s) >= 0.5
    return index if is_burst or (intervals_s < -BURST_PERIODS * period_s).any() else None


def _repair_intervals(offsets_s: np.ndarray, period_s: float, is_at_edge: bool) -> tuple[list[float], float]:
    """Return the true intervals of the next frames, and how far the source's clock has advanced after them."""
    if index := _find_resynchronization(offsets_s, period_s):
        return [offsets_s[index] / (index + 1)] * (index + 1), offsets_s[index]
    offset_s = offsets_s[0]
    next_offset_s = offsets_s[1] if len(offsets_s) > 1 else math.nan
    if next_offset_s > MIN_CAMERA_PERIOD_S and not 0 <= offset_s <= next_offset_s:  # an outlier among irregular frames
        interval_s = min(period_s, next_offset_s / 2)
        return [interval_s], interval_s
    is_restart = offset_s < min(BURST_PERIODS * period_s, MIN_CAMERA_PERIOD_S)
    is_edge_outlier = is_at_edge and offset_s > MAX_EDGE_INTERVAL_S and period_s <= MAX_INTERPOLATION_GAP_S
    return [period_s if is_restart or is_edge_outlier else offset_s], offset_s


def build_timeline[Item](
    items: Iterable[tuple[Item, float | None]],
    nominal_period_s: float,
    lookahead: int,
    forced_fps: float | None = None,
    start_s: float = 0.0,
) -> Iterator[tuple[Item, float]]:
    """Give each item a strictly increasing time. Only an irregular timestamp waits for `lookahead` more items.

    With a `lookahead` above 1 the period is measured; otherwise it is `nominal_period_s`. With `forced_fps`, frames
    are evenly spaced, and a gap keeps its length in frames.
    """
    source = ((item, math.nan if timestamp_s is None else timestamp_s) for item, timestamp_s in items)
    pending = deque(islice(source, 1))
    if not pending:
        return
    item, clock_s = pending.popleft()  # `clock_s` is the source's clock at the last emitted item
    yield item, start_s
    history: deque[float] = deque([clock_s], maxlen=HISTORY_LENGTH)
    period_s = nominal_period_s
    elapsed_s = 0.0
    elapsed_frames = 0
    while True:
        pending.extend(islice(source, 0 if pending else 1))
        if not pending:
            return
        timestamp_s = pending[0][1]
        if math.isnan(clock_s):
            clock_s = timestamp_s - period_s
        advance_s = period_s if math.isnan(timestamp_s) else timestamp_s - clock_s
        intervals_s = [advance_s]
        if abs(advance_s - period_s) > 0.5 * period_s or (lookahead > 1 and not elapsed_frames):
            pending.extend(islice(source, max(0, lookahead + 1 - len(pending))))
            timestamps_s = np.array([timestamp for _, timestamp in pending])
            if lookahead > 1:
                period_s = estimate_period_s(
                    np.concatenate([history, timestamps_s[: 4 * HISTORY_LENGTH]]), nominal_period_s
                )
            if abs(advance_s - period_s) > 0.5 * period_s and not math.isnan(timestamp_s):
                is_at_edge = lookahead > 1 and (not elapsed_frames or len(pending) == 1)
                intervals_s, advance_s = _repair_intervals(timestamps_s - clock_s, period_s, is_at_edge)
        clock_s += advance_s
        for interval_s in intervals_s:
            item, timestamp_s = pending.popleft()
            history.append(timestamp_s)
            elapsed_s += float(interval_s)
            elapsed_frames += (
                round(interval_s / period_s) if interval_s > max(MAX_INTERPOLATION_GAP_S, 3 * period_s) else 1
            )
            yield item, start_s + (elapsed_frames / forced_fps if forced_fps else elapsed_s)


def repair_timestamps(
    timestamps_s: Iterable[float | None], nominal_period_s: float, forced_fps: float | None = None
) -> np.ndarray:
    """Return the timeline of a whole file."""
    timeline = build_timeline(
        ((None, timestamp_s) for timestamp_s in timestamps_s), nominal_period_s, FILE_LOOKAHEAD, forced_fps
    )
    return np.array([time_s for _, time_s in timeline])
