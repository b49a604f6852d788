"""Reporting the periods in which the camera or its video is faulty, so that nothing is monitored."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from vad.detectors.maps.records import Record, TimestepInfo
from vad.events.event import ActiveEvent, EventKind, EventUpdate
from vad.events.repeated_images import UNDECIDED, FreezeDetector, PaddingDetector, compare_images
from vad.video.processing.sampling_spec import SamplingSpec
from vad.video.processing.stabilization import MIN_MATCHING_FRACTION, CorrectionLimits

MAX_COVERED_STD = 3.0  # gray levels
MIN_SHARPNESS = 0.5
SHARPNESS_HYSTERESIS = 1.2
MIN_SIMILARITY = 0.7
MAX_DAYLIGHT_GAIN = 2.0
MIN_VISIBLE_FRACTION = 0.15
MIN_COVERED_FRACTION = 0.5
MIN_FLAT_FRACTION = 0.2
MIN_BLOCKED_FRACTION = 0.25
MOVING_THRESHOLD = 12  # gray levels of a thumbnail, within `MOVING_WINDOW_S`
MOVING_WINDOW_S = 1.0
# Video is too slow if typical objects move this many heights between frames, and the detector's period is shorter.
MAX_FRAME_MOTION = 0.08
MAX_FRAME_PERIODS = 1.6
MAX_UNDECIDED_S = 12.0
UNUSABLE_DEBOUNCE_S = 0.6  # the least duration of any fault whose images cannot be scored at all


class Fault(NamedTuple):
    kind: EventKind
    min_duration_s: float = 0.0  # while its images can still be scored; anything shorter is not reported
    recovery_s: float = 1.0  # it has ended after this long without a symptom


FAULTS = {
    "covered": Fault("scene_changed"),
    "illumination": Fault("scene_changed"),
    "moved": Fault("scene_changed"),
    "background_mismatch": Fault("scene_changed"),
    "defocused": Fault("scene_changed", 2.0, recovery_s=3.0),  # autofocus hunts
    "occluded": Fault("scene_changed", 3.0),
    "frozen": Fault("scene_changed", 3.0),
    "low_fps": Fault("gap", 2.0),
    "corrupt": Fault("gap", recovery_s=10.0),  # a bad link loses packets again after each keyframe
    UNDECIDED: Fault("gap", float("inf"), recovery_s=0.6),
}


class HealthBaseline(NamedTuple):
    """The normal video's low sharpness and noise, and its typical fractions. The defaults assume nothing."""

    sharpness: float = 1.0
    flat_fraction: float = 0.0
    blocked_fraction: float = 1.0
    noise_fraction: float = 0.0

    @classmethod
    def fit(cls, infos: list[TimestepInfo]) -> "HealthBaseline":
        values = (
            np.nanquantile([getattr(info, name) for info in infos], quantile)
            for name, quantile in zip(cls._fields, (0.05, 0.5, 0.5, 0.02), strict=True)
        )
        return cls(*map(float, values))

    def merge(self, other: "HealthBaseline") -> "HealthBaseline":
        """Return a baseline under which both videos are healthy."""
        selectors = min, max, max, min
        return HealthBaseline(*(select(pair) for select, *pair in zip(selectors, self, other, strict=True)))


def _is_usable(info: TimestepInfo) -> bool:
    return info.matches_background and not info.is_corrupt


class CameraHealth:
    """Holds records back while a fault is suspected, and drops them once it is confirmed."""

    def __init__(
        self, baseline: HealthBaseline, spec: SamplingSpec, is_scene_empty: bool, period_s: float, ids: Iterator[int]
    ) -> None:
        self._baseline = baseline
        self._period_s = period_s
        self._event_ids = ids
        # In an empty scene any motion is the anomaly, so its speed need not be measured.
        max_periods = np.inf if is_scene_empty else max(MAX_FRAME_PERIODS, MAX_FRAME_MOTION / spec.motion)
        self._max_interval_s = max_periods * period_s
        self._freeze_detector = FreezeDetector(period_s, baseline.noise_fraction)
        self._padding_detector = PaddingDetector(period_s, self._max_interval_s)
        self._thumbnails: deque[np.ndarray] = deque(maxlen=math.ceil(MOVING_WINDOW_S / period_s) + 1)
        self._fault: ActiveEvent | None = None
        self._recovery_s = 0.0
        self._held_records: deque[Record] = deque()
        self._has_matched = False
        self._hidden_count = 0  # of consecutive timesteps

    @property
    def is_faulty(self) -> bool:
        return bool(self._fault and self._fault.event_id)

    def _is_defocused(self, info: TimestepInfo) -> bool:
        min_sharpness = MIN_SHARPNESS * min(1, self._baseline.sharpness) * SHARPNESS_HYSTERESIS**self.is_faulty
        return info.sharpness < min_sharpness and info.similarity >= MIN_SIMILARITY

    def _measure_hidden_fractions(self, info: TimestepInfo) -> tuple[float, float]:
        baseline = self._baseline
        return info.flat_fraction - baseline.flat_fraction, info.blocked_fraction - baseline.blocked_fraction

    def _diagnose_occlusion(self, record: Record) -> str | None:
        """Something still hides much of the background. A passing vehicle or a crowd is no fault."""
        flat_fraction, blocked_fraction = self._measure_hidden_fractions(record.info)
        is_hidden = flat_fraction >= MIN_FLAT_FRACTION or blocked_fraction >= MIN_BLOCKED_FRACTION
        self._hidden_count = (self._hidden_count + 1) * is_hidden
        if not is_hidden or not self._thumbnails[0].size:
            return None
        moving_fraction = np.mean(cv2.absdiff(self._thumbnails[0], record.thumbnail) > MOVING_THRESHOLD)
        if moving_fraction < max(flat_fraction, blocked_fraction) / 2 or self.is_faulty:
            return "occluded"
        return UNDECIDED if self._hidden_count <= len(self._thumbnails) else None  # its arrival is still in the window

    def _diagnose_mismatch(self, record: Record) -> str:
        info = record.info
        if record.thumbnail.size and record.thumbnail.std() < MAX_COVERED_STD and info.similarity < MIN_SIMILARITY:
            return "covered"
        if info.matching_fraction >= MIN_MATCHING_FRACTION:  # it is recognized, but past a limit of the correction
            return "illumination" if info.shift <= CorrectionLimits().max_shift else "moved"
        if info.similarity >= MIN_SIMILARITY and info.brightness_gain > MAX_DAYLIGHT_GAIN:
            return "illumination"
        if self._is_defocused(info):
            return "defocused"
        is_partly_visible = info.matching_fraction >= MIN_VISIBLE_FRACTION
        if info.flat_fraction >= MIN_COVERED_FRACTION and not is_partly_visible:
            return "covered"
        if is_partly_visible and max(self._measure_hidden_fractions(info)) >= MIN_BLOCKED_FRACTION:
            return "occluded"
        return "moved" if self._has_matched else "background_mismatch"

    def _diagnose_repeats(self, record: Record) -> str | None:
        if len(self._thumbnails) < 2 or not self._thumbnails[-2].size or not record.thumbnail.size:
            return None
        step = compare_images(self._thumbnails[-2], record)
        if math.isnan(step.noise_fraction):  # the first timestep of a file
            return None
        reasons = self._freeze_detector.update(step), self._padding_detector.update(step)
        return next((reason for reason in ("frozen", "low_fps", UNDECIDED) if reason in reasons), None)

    def _diagnose_record(self, record: Record) -> str | None:
        info = record.info
        repeat_reason = self._diagnose_repeats(record)
        if info.is_corrupt:
            return "corrupt"
        if not info.matches_background:
            return self._diagnose_mismatch(record)
        if self._is_defocused(info):
            return "defocused"
        if reason := self._diagnose_occlusion(record):
            return reason
        return "low_fps" if info.frame_interval_s > self._max_interval_s else repeat_reason

    def update(self, record: Record) -> tuple[list[EventUpdate], list[Record]]:
        """Return the fault's updates, and the records that are now known to be sound."""
        info = record.info
        self._thumbnails.append(record.thumbnail)
        reason = self._diagnose_record(record)
        self._has_matched |= info.matches_background
        sound_records: list[Record] = []
        if self._fault and self._fault.event.reason == UNDECIDED and not _is_usable(info):
            _, sound_records = self.close()  # the time of the suspicion must not count toward another fault
        self._held_records.append(record)
        if reason and not (reason == UNDECIDED and self.is_faulty):
            updates = self._extend_fault(reason, info)
        elif not self._fault or (info.step_index - self._fault.last_step_index) * self._period_s > self._recovery_s:
            return self.close()
        else:
            updates = []
        if not self.is_faulty and len(self._held_records) * self._period_s > MAX_UNDECIDED_S:
            return self.close()
        return updates, sound_records

    def _extend_fault(self, reason: str, info: TimestepInfo) -> list[EventUpdate]:
        fault = FAULTS[reason]
        self._fault = self._fault or ActiveEvent(fault.kind, info.frames[0], self._event_ids)
        if not self.is_faulty:  # the first images may show a transition, so the latest one decides
            self._fault.event.kind, self._fault.event.reason = fault.kind, reason
            self._recovery_s = min(fault.recovery_s, 1.0)
        min_duration_s = fault.min_duration_s if _is_usable(info) else UNUSABLE_DEBOUNCE_S
        updates = self._fault.extend(info, self._period_s, min_duration_s)
        if self.is_faulty:
            self._recovery_s = FAULTS[self._fault.event.reason].recovery_s
            self._held_records.clear()
        return updates

    def close(self) -> tuple[list[EventUpdate], list[Record]]:
        fault, self._fault = self._fault, None
        records = [item for item in self._held_records if _is_usable(item.info)]
        self._held_records.clear()
        if fault and not fault.event_id and not self._has_matched:  # however short, it is all that there was
            return [fault.start(), *fault.end()], records
        return fault.end() if fault else [], records
