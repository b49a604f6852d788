"""Scoring each foreground token by its distance from the memory bank."""

import cv2
import numpy as np
import torch

from vad.core.tensor_file import Arrays
from vad.detectors.common.contract import Detector
from vad.detectors.common.device import copy_to_device
from vad.detectors.dino.declaration import DinoSettings
from vad.detectors.dino.encoder import TokenEncoder
from vad.detectors.dino.foreground import ForegroundDetector
from vad.detectors.dino.tokens import TokenSet
from vad.detectors.dino.training import derive_sample_stride
from vad.video.processing.sampling_spec import SamplingSpec

BORDER_WEIGHT = 0.3  # the image's edge cuts objects into shapes that the normal video has not shown
DISTURBED_OBJECT_COUNT = 5
MIN_SEPARATION_OBJECT_HEIGHTS = 1.0
MAX_UNDISTURBED_RATIO = 1.2  # of the typical distance
SMALL_OBJECT_TOKENS = 2


def measure_disturbance(distances: np.ndarray, mask: np.ndarray, object_tokens: float) -> float:
    """Return the mean distance of the fifth most unusual object, or 0. Rain and compression change them all."""
    _, labels, stats, centers = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    means = np.bincount(labels[mask], distances[mask], len(stats)) / (stats[:, cv2.CC_STAT_AREA] + SMALL_OBJECT_TOKENS)
    separation = MIN_SEPARATION_OBJECT_HEIGHTS * object_tokens
    selected: list[int] = []
    for label in np.argsort(-means[1:], kind="stable") + 1:
        if all(np.hypot(*centers[label] - centers[other]) >= separation for other in selected):  # not a fragment
            selected.append(label)
        if len(selected) == DISTURBED_OBJECT_COUNT:
            return float(means[label])
    return 0.0


class DinoDetector(Detector[DinoSettings]):
    ignores_noise = True
    min_cuda_steps = 100

    def __init__(self, settings: DinoSettings, arrays: Arrays, sampling_spec: SamplingSpec) -> None:
        super().__init__(settings, arrays, sampling_spec)
        self.sample_stride = derive_sample_stride(sampling_spec, settings.features)
        self.encoder = TokenEncoder(settings.features, sampling_spec, arrays["weights_digest"].tobytes().hex())
        self.foreground = ForegroundDetector(arrays["backgrounds"], sampling_spec, self.encoder.grid_shape)
        self.tokens = TokenSet.deserialize(arrays)
        self._max_disturbance = MAX_UNDISTURBED_RATIO * arrays["typical_distance"].item()
        features = self.tokens.features[self.tokens.folds != arrays["excluded_fold"]]
        # The zero vector gives the distance 1 where the normal video has no objects.
        self._bank = copy_to_device(np.pad(features, ((0, 1), (0, 0)))).float()
        self._weights = np.pad(np.ones(np.subtract(self.encoder.grid_shape, 2)), 1, constant_values=BORDER_WEIGHT)

    @torch.inference_mode()
    def _compute_map(self, image: np.ndarray) -> np.ndarray:
        is_changed, is_object = self.foreground.find_tokens(image)
        distances = np.zeros(is_changed.shape, np.float32)
        if is_object.any():
            similarities = self.encoder.encode_tokens(image, is_changed) @ self._bank.T
            distances[is_changed] = 1 - similarities.amax(dim=1).cpu().numpy()
        object_tokens = self.sampling_spec.get_object_cells(len(distances))
        if (disturbance := measure_disturbance(distances, is_changed, object_tokens)) > self._max_disturbance:
            distances *= self._max_disturbance / disturbance
        return self._weights * is_object * distances**2

    def compute_anomaly_maps(self, frames: np.ndarray) -> np.ndarray:
        return np.stack(list(map(self._compute_map, frames)))

    def find_similar_image(self, image: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Choose the stored image, and the offset into it, that the tokens in `region` match best together."""
        tokens, (rows, columns) = self.tokens, self.encoder.grid_shape
        is_changed, _ = self.foreground.find_tokens(image)
        is_queried = is_changed & (
            cv2.resize(region.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA) > 0
        )
        if not (is_queried.any() and tokens.images):
            return None
        queries = self.encoder.encode_tokens(image, is_changed).cpu().numpy()[is_queried[is_changed]]
        is_stored = np.isin(tokens.image_ids, list(tokens.images))
        similarities = queries @ tokens.features[is_stored].astype(np.float32).T
        image_ids, positions = (
            tokens.image_ids[is_stored],
            np.stack(np.divmod(tokens.grid_indices[is_stored], columns), 1),
        )
        radius = np.sqrt(is_queried.sum())

        def measure_match(index: int) -> float:
            is_near = (image_ids == image_ids[index]) & (np.abs(positions - positions[index]).max(axis=1) <= radius)
            return similarities[:, is_near].max(axis=1).mean()

        matches = similarities.argmax(axis=1)
        query_index = max(range(len(matches)), key=lambda index: measure_match(matches[index]))
        match = matches[query_index]
        offset = (positions[match] - np.argwhere(is_queried)[query_index]) / (rows, columns)
        return np.asarray(cv2.imdecode(tokens.images[int(image_ids[match])], cv2.IMREAD_GRAYSCALE)), offset[::-1]
