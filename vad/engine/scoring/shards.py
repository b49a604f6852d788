"""Splitting a clip into shards. A shard is the unit of parallel work, and of the work that a rerun skips."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import asdict, dataclass, field, replace
from itertools import dropwhile, takewhile
from pathlib import Path
from threading import Event

import av
import cv2
import numpy as np

from vad.core.errors import UnreadableClipError
from vad.core.tensor_file import Header
from vad.detectors.common.state import DetectorState
from vad.detectors.maps.idle_images import REFRESH_STEPS
from vad.detectors.maps.inference import BATCH_SIZE, compute_cue_records, count_context_steps
from vad.detectors.maps.postprocessing import Postprocessor
from vad.detectors.maps.records import CueRecord, Record
from vad.engine.scoring.record_store import write_records
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.frames import Frame, FrameDemand, FrameScaler, SeekPoint
from vad.video.files.timeline import FrameRate
from vad.video.processing.resampling import Timestep, resample_frames

SHARD_STEPS = 1500
MIN_SPLIT_FRACTION = 0.15  # of that; a shorter clip has too little work for two shards


@dataclass(frozen=True)
class Shard:
    clip: Clip
    rate: FrameRate
    period_s: float
    start_step: int = 0
    stop_step: float = math.inf
    seek_point: SeekPoint = field(default_factory=SeekPoint)
    context_step: int = 0  # the first timestep that its records depend on
    reads_ahead: bool = False  # on another thread, which helps only if a core is idle


def resample_for_detector(state: DetectorState, frames: Iterable[Frame], period_s: float) -> Iterator[Timestep]:
    spec = state.extraction_spec
    return resample_frames(frames, period_s, FrameScaler(spec.width, spec.height, spec.color).convert)


@dataclass(frozen=True)
class ShardScorer:
    """Without a postprocessor it writes cue records, which the pipeline caches."""

    state: DetectorState
    postprocessor: Postprocessor | None

    def split_clip(self, whole_clip: Shard) -> list[Shard]:
        """Each shard starts decoding early enough that its records equal those of the whole clip."""
        source, rate, period_s = whole_clip.clip.source, whole_clip.rate, whole_clip.period_s
        step_count = source.get_duration_s(rate) / period_s
        if step_count < MIN_SPLIT_FRACTION * SHARD_STEPS or not (seek_points := source.list_seek_points(rate)):
            return [whole_clip]
        context_steps = count_context_steps(self.state) + 1
        if self.postprocessor:
            context_steps += max(self.postprocessor.smoothing.steps_before, self.postprocessor.smoothing.steps_after)
        # An even number of shards of equal length finish together on two cores.
        shard_count = 2 * math.ceil(step_count / SHARD_STEPS / 2)
        seek_indices = np.array([point.index for point in seek_points])
        frame_count = seek_indices[-1] + np.median(np.diff(seek_indices, prepend=0))
        end_step = max(step_count, seek_points[-1].time_s / period_s)
        shards = [whole_clip]
        for frame_index in np.linspace(0, frame_count, shard_count + 1)[1:-1]:
            seek_point = seek_points[np.abs(seek_indices - frame_index).argmin()]
            context_step = REFRESH_STEPS * math.ceil((seek_point.time_s / period_s + 1) / REFRESH_STEPS)
            start = context_step + context_steps
            if seek_point.index and shards[-1].start_step < start < end_step - 1:
                shards[-1] = replace(shards[-1], stop_step=start)
                shards.append(replace(whole_clip, start_step=start, seek_point=seek_point, context_step=context_step))
        return shards

    def write_shard(self, shard: Shard, directory: Path, cancelled: Event | None = None) -> None:
        demand = FrameDemand(shard.period_s, self.state.extraction_spec, shard.reads_ahead)
        reader = ClipReader(shard.clip, shard.rate, shard.seek_point, demand)

        def read_frames() -> Iterator[Frame]:
            for frame in reader:
                if cancelled and cancelled.is_set():
                    raise CancelledError
                yield frame

        def get_header() -> Header:
            # Without the directory, the same video gives the same bytes wherever it is.
            prefix = f"{shard.clip.path.parent}/" if shard.clip.path.parent.name else "\0"
            diagnostics = reader.diagnostics
            return asdict(diagnostics) | {
                "warnings": [message.replace(prefix, "") for message in diagnostics.warnings],
                "incomplete": diagnostics.incomplete and diagnostics.incomplete.replace(prefix, ""),
            }

        timesteps = resample_for_detector(self.state, read_frames(), shard.period_s)
        timesteps = dropwhile(lambda timestep: timestep.step_index < shard.context_step, timesteps)
        cue_records = compute_cue_records(self.state, timesteps, reads_ahead=shard.reads_ahead)
        records: Iterable[Record | CueRecord] = (
            self.postprocessor.apply(cue_records, BATCH_SIZE) if self.postprocessor else cue_records
        )
        records = dropwhile(lambda record: record.info.step_index < shard.start_step, records)
        try:
            write_records(
                directory, takewhile(lambda record: record.info.step_index < shard.stop_step, records), get_header
            )
        except (av.FFmpegError, cv2.error) as error:
            raise UnreadableClipError(f"{shard.clip.path} has frames that cannot be converted: {error}") from None
