"""Region-based and track-based detection criteria (Ramachandra and Jones), on bounding boxes."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from vad.evaluation.bootstrap import divide_or_nan
from vad.evaluation.settings import EvaluationSettings

MIN_REGION_PX = 8


def select_thresholds(frame_scores: np.ndarray) -> np.ndarray:
    """Return descending thresholds: quantiles of the frame scores, and lower values that give many false regions."""
    quantiles = np.quantile(frame_scores, np.linspace(1, 0, 50))
    spread = np.quantile(frame_scores, 0.5) - quantiles[-1]
    return np.unique(np.append(quantiles, quantiles[-1] - spread * np.linspace(0, 0.5, 8)))[::-1]


def _find_boxes(masks: np.ndarray, min_area: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """bool [L, H, W] -> each region's normalized left, top, right and bottom [N, 4], and the index of its mask."""
    _, height, width = masks.shape
    # One OpenCV call labels all the masks, stacked with an empty row between them.
    stacked = np.pad(masks, ((0, 0), (0, 1), (0, 0))).reshape(-1, width)
    stats = cv2.connectedComponentsWithStats(stacked.view(np.uint8))[2][1:]
    stats = stats[stats[:, 4] >= min_area]
    mask_indices, stats[:, 1] = np.divmod(stats[:, 1], height + 1)
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]) / ((width, height) * 2), mask_indices


def compute_box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[N, 4] and [M, 4] -> [N, M]"""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    intersections = sides.clip(0).prod(axis=2)
    first_areas, second_areas = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    return intersections / (first_areas[:, None] + second_areas - intersections)


def _integrate_curve(false_positives_per_frame: np.ndarray, detection_rate: np.ndarray) -> float:
    """At low thresholds regions merge and both values fall again, so the curve takes their running maxima."""
    x, y = (np.maximum.accumulate(np.append(0, values)) for values in (false_positives_per_frame, detection_rate))
    return float(np.trapezoid([*y[x < 1], np.interp(1, x, y)], [*x[x < 1], 1]))


@dataclass
class _ClipCounts:
    false_positive_counts: np.ndarray  # for each threshold
    frame_count: int = 0
    tracks: list[list[np.ndarray]] = field(default_factory=list)  # for each true region, which thresholds detect it


class RegionMetrics:
    """Tracks are linked from the masks by overlap. They are not the published tracks."""

    def __init__(self, thresholds: np.ndarray, settings: EvaluationSettings) -> None:
        self._thresholds = thresholds
        self._settings = settings
        self.clips: list[_ClipCounts] = []
        self._anomaly_map = np.empty(0)

    def start_clip(self) -> None:
        self.clips.append(_ClipCounts(np.zeros(len(self._thresholds))))
        self._previous_boxes = np.empty((0, 4))
        self._previous_track_indices: list[int] = []

    def add(self, anomaly_map: np.ndarray, mask: np.ndarray) -> None:
        threshold_count, clip = len(self._thresholds), self.clips[-1]
        if anomaly_map is not self._anomaly_map:  # the frames of one timestep share their map
            start = np.count_nonzero(self._thresholds[:-1] > anomaly_map.max())
            self._detected_boxes, mask_indices = _find_boxes(anomaly_map >= self._thresholds[start:, None, None])
            self._threshold_indices = start + mask_indices
            self._anomaly_map = anomaly_map
        true_boxes = _find_boxes(mask[None], MIN_REGION_PX)[0] if mask.any() else np.empty((0, 4))
        matches = compute_box_iou(true_boxes, self._detected_boxes) >= self._settings.region_iou
        clip.frame_count += 1
        clip.false_positive_counts += np.bincount(
            self._threshold_indices[~matches.any(axis=0)], minlength=threshold_count
        )
        track_indices = []
        for ious, box_matches in zip(compute_box_iou(true_boxes, self._previous_boxes), matches, strict=True):
            if not ious.any():
                clip.tracks.append([])
            track_indices.append(self._previous_track_indices[ious.argmax()] if ious.any() else len(clip.tracks) - 1)
            is_detected = np.bincount(self._threshold_indices[box_matches], minlength=threshold_count) > 0
            clip.tracks[track_indices[-1]].append(is_detected)
        self._previous_boxes = true_boxes
        self._previous_track_indices = track_indices

    def resample(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return both criteria for each row of `weights` [B, clips], or NaN where a row has no true region."""

        def compute_rates(rows_by_clip: list[list[np.ndarray]], counts: list[int]) -> np.ndarray:
            sums = [sum(rows, np.zeros(len(self._thresholds))) for rows in rows_by_clip]
            return divide_or_nan(weights @ np.array(sums), weights @ np.array(counts)[:, None])

        false_positives = compute_rates(
            [[clip.false_positive_counts] for clip in self.clips], [clip.frame_count for clip in self.clips]
        )
        min_fraction = self._settings.track_fraction - 1e-9
        detections = {
            "rbdc": [[region for track in clip.tracks for region in track] for clip in self.clips],
            "tbdc": [[np.mean(track, axis=0) >= min_fraction for track in clip.tracks] for clip in self.clips],
        }
        return {
            key: np.array(list(map(_integrate_curve, false_positives, compute_rates(rows, list(map(len, rows))))))
            for key, rows in detections.items()
        }

    def compute(self) -> dict[str, float | None]:
        values = self.resample(np.ones((1, len(self.clips))))
        return {key: None if np.isnan(value) else float(value) for key, (value,) in values.items()}
