"""Linking the regions of consecutive anomaly maps into events, one for each incident."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from vad.detectors.maps.records import Record
from vad.events.event import ActiveEvent, Box, EventUpdate
from vad.events.foreground import ForegroundModel
from vad.events.regions import Region, find_regions, measure_box_distance, merge_regions, scale_box
from vad.events.settings import EventSettings
from vad.events.threshold import Threshold
from vad.video.processing.backgrounds import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH
from vad.video.processing.sampling_spec import SamplingSpec

# A region continues a track within this many object heights, plus the distance covered at a multiple of typical speed.
GATE_OBJECT_HEIGHTS = 0.4
MAX_SPEED_RATIO = 5
MAX_GATE_OBJECT_HEIGHTS = 1.5
MAX_UNCONFIRMED_PAUSE_S = 0.7
MAX_REST_S = 60.0
MIN_OBJECT_FRACTION = 0.15  # of a track's box that must be foreground for its object to be known
MIN_RESTING_FRACTION = 0.6  # of that foreground that must remain


@dataclass(eq=False)
class _Track:
    active: ActiveEvent
    box: Box  # of its latest region, in cells
    evidence_s: float = 0.0
    object_mask: np.ndarray | None = None  # the foreground in that box, while it stays there


@dataclass
class AnomalyTracker:
    threshold: Threshold
    settings: EventSettings
    sampling_spec: SamplingSpec
    cue_reasons: list[str]
    period_s: float
    event_ids: Iterator[int]
    _tracks: list[_Track] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._foreground_model = ForegroundModel(self.period_s)

    def update(self, record: Record) -> list[EventUpdate]:
        if not self._tracks and record.score < self.threshold.level:
            self._foreground_model.update(record, None)
            return []
        updates = self.end_tracks(record.info.step_index - 1)
        object_cells = self.sampling_spec.get_object_cells(len(record.anomaly_map))
        regions = find_regions(record.anomaly_map, self.threshold.low_level)
        regions = merge_regions(regions, GATE_OBJECT_HEIGHTS * object_cells)
        for track, region in self._assign_regions(regions, record, object_cells).items():
            updates += self._extend_track(track, region, record)
        self._follow_objects(record)
        return updates + self.end_tracks(record.info.step_index)

    def _assign_regions(self, regions: list[Region], record: Record, object_cells: float) -> dict[_Track, Region]:
        """Each track takes its nearest region. Reported tracks may share one, as objects do that cross."""
        assignments: dict[_Track, Region] = {}
        nearby_regions = set()
        for track in sorted(self._tracks, key=lambda track: (not track.active.event_id, -track.evidence_s)):
            step_count = record.info.step_index - track.active.last_step_index
            max_displacement = min(MAX_SPEED_RATIO * self.sampling_spec.motion * step_count, MAX_GATE_OBJECT_HEIGHTS)
            distances = {region: measure_box_distance(track.box, region.box) for region in regions}
            gate = object_cells * (GATE_OBJECT_HEIGHTS + max_displacement)
            candidates = sorted((region for region in regions if distances[region] <= gate), key=distances.__getitem__)
            nearby_regions.update(candidates)
            if free_regions := [region for region in candidates if region not in assignments.values()]:
                assignments[track] = free_regions[0]
            elif candidates and not track.active.event_id:
                self._tracks.remove(track)  # it was a fragment
            elif candidates and step_count == 1:
                assignments[track] = candidates[0]
        for region in regions:
            if region not in nearby_regions and region.peak_score >= self.threshold.level:
                self._tracks.append(_Track(ActiveEvent("anomaly", record.info.frames[0], self.event_ids), region.box))
                assignments[self._tracks[-1]] = region
        return assignments

    def _extend_track(self, track: _Track, region: Region, record: Record) -> list[EventUpdate]:
        info, event, threshold = record.info, track.active.event, self.threshold
        track.box = region.box
        excess = (region.peak_score - threshold.level) / max(threshold.level - threshold.background_score, 1e-9)
        track.evidence_s += max(excess, 0) * self.period_s
        if event.peak_score is None or region.peak_score > event.peak_score:
            event.peak_frame, event.peak_s = info.frames[-1]
            event.peak_score = region.peak_score
            event.box = scale_box(region.box, record.anomaly_map.shape, (info.source_width, info.source_height))
            if record.dominant_cues.size:
                event.reason = self.cue_reasons[record.dominant_cues.flat[region.peak_index]]
        has_evidence = track.evidence_s >= self.settings.min_evidence_s
        return track.active.extend(info, self.period_s, self.settings.min_duration_s if has_evidence else np.inf)

    def _follow_objects(self, record: Record) -> None:
        """Someone who stops gives no score, but is still the same incident when they move again."""
        box_masks = np.zeros((len(self._tracks), THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH), bool)
        for box_mask, track in zip(box_masks, self._tracks, strict=True):
            x, y, width, height = scale_box(track.box, record.anomaly_map.shape, (THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT))
            box_mask[y : y + height, x : x + width] = True
        foreground = self._foreground_model.update(record, box_masks.any(axis=0))
        for box_mask, track in zip(box_masks, self._tracks, strict=True):
            if track.active.last_step_index == record.info.step_index:
                is_object = (foreground & box_mask).sum() > MIN_OBJECT_FRACTION * box_mask.sum()
                track.object_mask = foreground & box_mask if is_object else None
            elif track.object_mask is not None and foreground[track.object_mask].mean() < MIN_RESTING_FRACTION:
                track.object_mask = None

    def end_tracks(self, step_index: float) -> list[EventUpdate]:
        """End the tracks that have had no region for too long at `step_index`."""
        updates = []
        for track in list(self._tracks):
            max_pause_s = self.settings.max_pause_s
            if not track.active.event_id:
                max_pause_s = min(max_pause_s, MAX_UNCONFIRMED_PAUSE_S)
            elif track.object_mask is not None:
                max_pause_s = max(max_pause_s, MAX_REST_S)
            if (step_index - track.active.last_step_index) * self.period_s >= max_pause_s + 1e-6:
                self._tracks.remove(track)
                updates += track.active.end()
        return updates
