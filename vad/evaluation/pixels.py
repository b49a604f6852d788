"""Metrics that compare maps with masks pixel by pixel: the 40% rule, and patch accuracy."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import cv2
import numpy as np

from vad.evaluation.roc import ArraysByClip, RocCurve, compute_auc_by_parity, compute_roc_curve

IOU_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)


class PatchDecision(NamedTuple):
    """Which pixels count as detected. With `gain`, `threshold` applies to the maps as they were before that gain."""

    threshold: float
    gain: np.ndarray | None = None


def _compute_patch_accuracy(ious: np.ndarray) -> dict[str, float] | None:
    if not len(ious) or np.isnan(ious).any():
        return None
    return {f"iou_{round(100 * threshold)}": float(np.mean(ious >= threshold)) for threshold in IOU_THRESHOLDS}


class PixelMetrics:
    def __init__(self, mask_coverage: float, decision: PatchDecision | None = None) -> None:
        self._mask_coverage = mask_coverage
        self._decision = decision
        self._rows: dict[str, list[tuple[bool, float, float]]] = defaultdict(list)  # each frame's label, score and IoU

    def add(self, clip_name: str, anomaly_map: np.ndarray, mask: np.ndarray) -> None:
        resized = cv2.resize(anomaly_map, mask.shape[::-1], interpolation=cv2.INTER_LINEAR)
        mask_area = int(np.count_nonzero(mask))
        score = float(anomaly_map.max())
        if mask_area:
            rank = max(1, math.ceil(self._mask_coverage * mask_area - 1e-9))
            score = min(float(np.partition(resized[mask], -rank)[-rank]), score)
        iou = math.nan
        if self._decision:
            if self._decision.gain is not None:
                unnormalized = (anomaly_map - anomaly_map.min()) / self._decision.gain + anomaly_map.min()
                resized = cv2.resize(unnormalized, mask.shape[::-1], interpolation=cv2.INTER_LINEAR)
            detected = resized > self._decision.threshold
            union = np.count_nonzero(detected | mask)
            iou = np.count_nonzero(detected & mask) / union if union else 1.0
        self._rows[clip_name].append((mask_area > 0, score, iou))

    @property
    def labels(self) -> ArraysByClip:
        return {name: np.array(rows)[:, 0] > 0 for name, rows in self._rows.items()}

    @property
    def scores(self) -> ArraysByClip:
        return {name: np.array(rows)[:, 1] for name, rows in self._rows.items()}

    def compute(self) -> tuple[dict[str, Any], RocCurve | None]:
        labels, scores = self.labels, self.scores
        all_labels, _, ious = np.concatenate(list(self._rows.values())).T
        curve = compute_roc_curve(labels, scores)
        return {
            "pixel_clips": len(labels),
            "pixel_auc": curve.auc if curve else None,
            "pixel_edr": 1 - curve.eer if curve else None,
            **compute_auc_by_parity("pixel_auc", labels, scores),
            "patch_accuracy": _compute_patch_accuracy(ious),
            "patch_accuracy_anomalous_frames": _compute_patch_accuracy(ious[all_labels > 0]),
        }, curve
