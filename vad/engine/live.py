"""Events from a live source, reported as they start and end."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from vad.core.errors import UsageError, VadError
from vad.core.log import format_count, logger
from vad.detectors.maps.inference import BATCH_SIZE
from vad.detectors.maps.records import Record
from vad.engine.results.tables import get_event_fields
from vad.engine.scoring.frame_rates import check_frame_rates, warn_of_assumed_rate
from vad.engine.scoring.shards import resample_for_detector
from vad.events.event import EventUpdate, add_seconds
from vad.events.monitor import Monitor
from vad.model.model import Model
from vad.video.files.frames import Frame, FrameDemand
from vad.video.processing.stabilization import BACKGROUND_MISMATCH_MESSAGE, MISMATCH_REASONS
from vad.video.streams.source import Outage, Source


def _get_video_time_s(source: Source) -> float:
    return source.latest_frame.time_s if source.latest_frame else 0


def _compute_records(
    model: Model, source: Source, frames: Iterator[Frame], period_s: float
) -> Iterator[tuple[Record, float]]:
    """Yield each record with the video's time. A file is read in batches, but gets the times of live video."""
    timesteps = resample_for_detector(model.state, frames, period_s)
    if not source.is_unpaced_file:
        yield from ((record, _get_video_time_s(source)) for record in model.compute_records(timesteps, batch_size=1))
        return
    lookahead_s = (model.state.temporal_radius + model.postprocessor.smoothing.steps_after) * period_s
    for record in model.compute_records(timesteps, BATCH_SIZE):
        yield record, min(record.info.step_index * period_s + lookahead_s, _get_video_time_s(source))


def _monitor_source(model: Model, source: Source) -> Iterator[tuple[list[EventUpdate], float]]:
    """Yield the updates with the video's time at which they became known."""
    for message in check_frame_rates(model.state, [source.clip] if source.clip else [], source.rate).values():
        raise UsageError(message)
    monitor: Monitor | None = None
    demand = FrameDemand(model.state.get_period_s(source.fps), model.state.extraction_spec, has_idle_cores=True)
    for sequence in source.read_sequences(demand if source.is_unpaced_file else None):
        period_s = model.state.get_period_s(source.fps)
        if not monitor and not source.clip:
            warn_of_assumed_rate(model.state, "the source", source.fps)
        monitor = monitor or model.create_monitor(period_s)
        if isinstance(sequence, Outage):
            yield monitor.start_gap(sequence.reason), _get_video_time_s(source)
            continue
        for record, video_time_s in _compute_records(model, source, sequence, period_s):
            yield monitor.update(record, source.diagnostics.gap_reason), video_time_s
    if monitor:
        updates = monitor.skip_to(source.diagnostics.declared_end, source.diagnostics.gap_reason)
        updates += monitor.close(
            (source.latest_frame.index if source.latest_frame else 0, source.clock.now_s) if source.is_live else None
        )
        yield updates, _get_video_time_s(source)


def _format_wall_time(seconds_ago: float) -> str:
    return (datetime.now(UTC) - timedelta(seconds=seconds_ago)).isoformat(timespec="milliseconds")


def select_watch_device(model: Model, source: Source) -> str:
    return model.state.select_scoring_device(
        [source.clip.source.get_duration_s(source.rate) if source.clip else math.inf]
    )


def watch_source(model: Model, source: Source) -> Iterator[dict[str, Any]]:
    """Yield a JSON object when an event starts or ends. Fail if a recording was not monitored in full."""
    start_times: dict[int, str] = {}
    unmonitored_count = 0
    timed_updates = ((update, time_s) for updates, time_s in _monitor_source(model, source) for update in updates)
    for update, video_time_s in timed_updates:
        event = update.event
        message: dict[str, Any] = {"event": update.phase, "id": update.event_id, "time": _format_wall_time(0)}
        message["video_time_s"] = round(video_time_s, 3)
        message |= get_event_fields(event)
        if update.phase == "start":
            message |= {"end_frame": None, "end_s": None}
            file_start_time = add_seconds(source.clip.start_time if source.clip else "", event.start_s)
            start_times[update.event_id] = (
                _format_wall_time(source.clock.now_s - event.start_s) if source.is_live else file_start_time
            )
            message["start_time"] = start_times[update.event_id]
            unmonitored_count += event.kind != "anomaly"
        else:
            message["start_time"] = start_times.pop(update.event_id)
            if source.is_live:
                message["end_time"] = _format_wall_time(source.clock.now_s - event.end_s)
        if (update.phase, event.start_frame) == ("start", 0) and event.reason in MISMATCH_REASONS:
            logger.warning(f"the source is not monitored: {BACKGROUND_MISMATCH_MESSAGE}")
        yield message
    if source.diagnostics.incomplete:
        raise VadError(f"{source.diagnostics.incomplete} (incomplete)")
    if unmonitored_count and not source.is_live and not source.stop.is_set():
        raise VadError(f"the recording has {format_count(unmonitored_count, 'unmonitored period')}")
