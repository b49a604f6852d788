"""Connected regions of an anomaly map."""

from typing import NamedTuple

import cv2
import numpy as np

from vad.events.event import Box


class Region(NamedTuple):
    peak_score: float
    box: Box  # in cells
    peak_index: int  # into the flattened map


def find_box(mask: np.ndarray) -> Box:
    """OpenCV's statistics of all components take ten times as long as their labels and a few boxes."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return x, y, width, height


def find_regions(anomaly_map: np.ndarray, threshold: float) -> list[Region]:
    """Return the connected regions at or above `threshold`, with the highest peak first."""
    scores = anomaly_map.astype(np.float32)
    label_count, labels = cv2.connectedComponents((scores >= threshold).view(np.uint8))
    regions = []
    for label in range(1, label_count):
        mask = (labels == label).view(np.uint8)
        _, peak_score, _, (x, y) = cv2.minMaxLoc(scores, mask)
        regions.append(Region(peak_score, find_box(mask), y * scores.shape[1] + x))
    return sorted(regions, reverse=True)


def scale_box(box: Box, map_shape: tuple[int, ...], image_size: tuple[int, int]) -> Box:
    x, y, width, height = box
    scale_x, scale_y = image_size[0] / map_shape[1], image_size[1] / map_shape[0]
    left, top = round(x * scale_x), round(y * scale_y)
    return left, top, round((x + width) * scale_x) - left, round((y + height) * scale_y) - top


def measure_box_distance(first: Box, second: Box) -> int:
    """Return the Chebyshev distance between the boxes' edges, which is 0 if they overlap."""
    return max(
        max(0, first[axis] - second[axis] - second[axis + 2], second[axis] - first[axis] - first[axis + 2])
        for axis in (0, 1)
    )


def merge_regions(regions: list[Region], max_distance: float) -> list[Region]:
    """Join the fragments of one object. `regions` and the result have the highest peak first."""
    merged: list[Region] = []
    for region in regions:
        while nearby := [other for other in merged if measure_box_distance(other.box, region.box) <= max_distance]:
            boxes = np.array([item.box for item in (region, *nearby)])
            corner = boxes[:, :2].min(axis=0)
            size = (boxes[:, :2] + boxes[:, 2:]).max(axis=0) - corner
            region = max(region, *nearby)._replace(box=(*corner.tolist(), *size.tolist()))
            merged = [other for other in merged if other not in nearby]
        merged.append(region)
    return sorted(merged, reverse=True)
