"""Tokens of the normal video, with the images that they came from."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from vad.core.tensor_file import Arrays
from vad.detectors.dino.coreset import select_coreset

TOKEN_FIELDS = ("features", "grid_indices", "image_ids", "folds")


@dataclass(frozen=True)
class TokenSet:
    features: np.ndarray  # float16 [N, D]
    grid_indices: np.ndarray  # [N], into the flattened grid
    image_ids: np.ndarray  # [N]
    folds: np.ndarray  # [N]
    images: dict[int, np.ndarray] = field(default_factory=dict)  # the bytes of some of their JPEGs, by ID

    def __len__(self) -> int:
        return len(self.features)

    @classmethod
    def create_empty(cls, feature_count: int) -> Self:
        no_indices = np.empty(0, np.int32)
        return cls(np.empty((0, feature_count), np.float16), no_indices, no_indices, no_indices)

    @classmethod
    def concatenate(cls, parts: "list[TokenSet]") -> Self:
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in TOKEN_FIELDS}
        return cls(**columns, images={key: image for part in parts for key, image in part.images.items()})

    def reduce(self, token_count: int, image_count: int, rng: np.random.Generator) -> Self:
        """Keep a coreset of each fold, so that no fold depends on another, and the images with the most of it."""
        groups = [np.flatnonzero(self.folds == fold) for fold in np.unique(self.folds)]
        selected = [np.empty(0, int)]
        for position, group in enumerate(sorted(groups, key=len)):  # what a small fold leaves goes to the others
            quota = (token_count - sum(map(len, selected))) // (len(groups) - position)
            selected.append(group[select_coreset(self.features[group], quota, rng)])
        indices = np.sort(np.concatenate(selected))
        ids, counts = np.unique(self.image_ids[indices], return_counts=True)
        ranked_ids = [key for key in ids[np.argsort(-counts, kind="stable")].tolist() if key in self.images]
        images = {key: self.images[key] for key in sorted(ranked_ids[:image_count])}
        return replace(self, **{name: getattr(self, name)[indices] for name in TOKEN_FIELDS}, images=images)

    def serialize(self) -> Arrays:
        return {name: getattr(self, name) for name in TOKEN_FIELDS} | {
            "stored_image_ids": np.array(list(self.images), np.int32),
            "image_sizes": np.array(list(map(len, self.images.values())), np.int64),
            "image_bytes": np.concatenate([np.empty(0, np.uint8), *self.images.values()]),
        }

    @classmethod
    def deserialize(cls, arrays: Arrays) -> Self:
        contents = np.split(arrays["image_bytes"], arrays["image_sizes"].cumsum())[:-1]
        images = dict(zip(arrays["stored_image_ids"].tolist(), contents, strict=True))
        return cls(**{name: arrays[name] for name in TOKEN_FIELDS}, images=images)
