"""The array arguments of `vad.evaluate`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vad.core.errors import UsageError
from vad.evaluation.scores_csv import FrameTable

type ClipArrays = Mapping[Any, ArrayLike] | ArrayLike  # by clip name, or all frames in one array

SINGLE_CLIP_NAME = "clip"


def split_by_clip(argument: str, values: ClipArrays | None, clip_names: ArrayLike | None) -> dict[str, np.ndarray]:
    """`clip_names` has one name for each frame, and splits `values` unless that is a mapping."""

    def convert_array(item: ArrayLike) -> np.ndarray:
        try:
            array = np.asarray(item)
        except ValueError:
            raise UsageError(f"`{argument}` has rows of different lengths; pass a dict of arrays by clip") from None
        if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
            raise UsageError(f"`{argument}` must hold numbers, with one item for each frame")
        return array

    if values is None:
        return {}
    if isinstance(values, Mapping):
        return {str(name): convert_array(item) for name, item in values.items()}
    array = convert_array(values)
    names = np.full(len(array), SINGLE_CLIP_NAME) if clip_names is None else np.asarray(clip_names).astype(str)
    if names.shape != array.shape[:1]:
        raise UsageError(f"`{argument}` has {len(array)} frames, but `clips` has {names.size}")
    return {name: array[names == name] for name in dict.fromkeys(names.tolist())}


def create_tables(scores: Mapping[str, np.ndarray]) -> dict[str, FrameTable]:
    if not scores:
        raise UsageError("`scores` has no clips")
    for name, values in scores.items():
        if values.ndim != 1 or not np.isfinite(values).all():
            raise UsageError(f"the scores of {name} must be one finite number for each frame")
    return {name: FrameTable(np.arange(len(values)), values.astype(float)) for name, values in scores.items()}
