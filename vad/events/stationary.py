"""One event for each object that arrives and stays longer than objects normally stay there."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from vad.detectors.maps.records import Record
from vad.detectors.maps.snapshots import count_snapshot_steps
from vad.events.dwell import DwellModel, StillRegion
from vad.events.event import ActiveEvent, Box, EventUpdate
from vad.events.regions import measure_box_distance, scale_box
from vad.video.processing.resampling import FrameTimestamp
from vad.video.processing.sampling_spec import SamplingSpec

REASON = "stationary"
MIN_NORMAL_DWELL_S = 4.0
NORMAL_DWELL_FACTOR = 3.0  # a few normal waits understate the longest one
GATE_OBJECT_HEIGHTS = 0.4
MIN_PRESENT_FRACTION = 0.4
MAX_ABSENT_SNAPSHOTS = 1
MAX_HIDDEN_S = 60.0
MAX_HISTORY_LENGTH = 2000  # snapshots


class NormalDwell:
    """The longest dwell time at each location of the normal video."""

    def __init__(self, backgrounds: np.ndarray, spec: SamplingSpec) -> None:
        self._model = DwellModel(backgrounds, count_snapshot_steps(spec) * spec.period_s)
        self._margin = round(GATE_OBJECT_HEIGHTS * spec.get_object_cells(self._model.shape[0]))
        self._max_dwell_s = np.zeros(self._model.shape, np.float32)

    def add(self, record: Record) -> None:
        for region in self._model.find_objects(MIN_NORMAL_DWELL_S) if self._model.update(record) else ():
            window = self._max_dwell_s[region.window]
            np.maximum(window, region.dwell_s * region.mask, out=window)

    def compute_map(self) -> np.ndarray:
        kernel = np.ones((2 * self._margin + 1,) * 2, np.uint8)
        return cv2.dilate(self._max_dwell_s, kernel)


@dataclass(eq=False)
class _StationaryTrack:
    active: ActiveEvent
    regions: list[StillRegion]  # as last seen
    hidden_count: int = 0  # of snapshots since then
    absent_count: int = 0  # of consecutive snapshots that show the background there

    def measure_distance(self, box: Box) -> int:
        return min(measure_box_distance(region.box, box) for region in self.regions)


@dataclass
class StationaryTracker:
    model: DwellModel
    min_duration_s: float
    normal_dwell_s: np.ndarray
    ignore_mask: np.ndarray | None  # of the snapshots' shape
    sampling_spec: SamplingSpec
    event_ids: Iterator[int]
    _tracks: list[_StationaryTrack] = field(default_factory=list)
    _history: list[FrameTimestamp] = field(default_factory=list)  # of the snapshots

    def update(self, record: Record) -> list[EventUpdate]:
        if not self.model.update(record):
            return []
        self._history = [*self._history[-MAX_HISTORY_LENGTH:], record.info.frames[-1]]
        gate = GATE_OBJECT_HEIGHTS * self.sampling_spec.get_object_cells(self.model.shape[0])
        protected_boxes = [region.box for track in self._tracks for region in track.regions]
        regions = self.model.find_objects(self.min_duration_s, self.ignore_mask, protected_boxes)
        updates: list[EventUpdate] = []
        assignments: dict[_StationaryTrack, list[StillRegion]] = {}
        for region in sorted(regions, key=lambda region: -region.mask.sum()):
            track = next((track for track in self._tracks if track.measure_distance(region.box) <= gate), None)
            normal_dwell_s = np.median(self.normal_dwell_s[region.window][region.mask])
            if not track and region.dwell_s >= NORMAL_DWELL_FACTOR * normal_dwell_s:
                self._tracks.append(track := self._create_track(region, record))
                updates.append(track.active.start())
            if track:
                assignments.setdefault(track, []).append(region)
        for track in list(self._tracks):
            track.regions = assignments.get(track, track.regions)
            if not self._update_presence(track, track in assignments):
                self._tracks.remove(track)
                updates += track.active.end()
        return updates

    def _create_track(self, region: StillRegion, record: Record) -> _StationaryTrack:
        """The event starts when the object arrived, and its peak is the moment at which it is reported."""
        arrival = self._history[max(-len(self._history), -1 - round(region.dwell_s / self.model.period_s))]
        active = ActiveEvent("anomaly", arrival, self.event_ids, REASON)
        event, info = active.event, record.info
        event.end_frame, event.end_s = event.peak_frame, event.peak_s = self._history[-1]
        event.box = scale_box(region.box, self.model.shape, (info.source_width, info.source_height))
        event.peak_score = record.score
        return _StationaryTrack(active, [region])

    def _update_presence(self, track: _StationaryTrack, is_found: bool) -> bool:
        """Return whether the object may still be there. One that passers-by hide has not left."""
        visible_fraction, foreground_fraction = self.model.measure_presence(track.regions)
        if is_found or visible_fraction >= MIN_PRESENT_FRACTION:
            track.hidden_count = track.absent_count = 0
            track.active.event.end_frame, track.active.event.end_s = self._history[-1]
            return True
        track.hidden_count += 1
        track.absent_count = (track.absent_count + 1) * (foreground_fraction < MIN_PRESENT_FRACTION)
        return track.absent_count <= MAX_ABSENT_SNAPSHOTS and track.hidden_count * self.model.period_s <= MAX_HIDDEN_S

    def close(self) -> list[EventUpdate]:
        tracks, self._tracks = self._tracks, []
        return [update for track in tracks for update in track.active.end()]
