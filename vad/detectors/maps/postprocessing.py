"""From a detector's raw cue maps to finished anomaly maps: weighting, smoothing, masking and local normalization."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import compress

import cv2
import numpy as np

from vad.core.errors import UsageError
from vad.core.iterators import split_before
from vad.core.tensor_file import Arrays, Header
from vad.detectors.common.settings import Cue, SmoothingSettings
from vad.detectors.maps.records import CueRecord, Record
from vad.detectors.maps.sliding_window import Window, map_sliding_window
from vad.video.processing.image_ops import resize_mask
from vad.video.processing.sampling_spec import SamplingSpec

type CueFields = tuple[np.ndarray, np.ndarray]  # `dominant_cues` and `cue_scores`

FLOAT16_MAX = float(np.finfo(np.float16).max)
FUSION_NORM = 4  # nearly the maximum, so that either member of an ensemble can raise an alarm alone


@lru_cache
def create_box_kernel(length: float) -> np.ndarray:
    """Return a centered box of any length. Its fractional ends make the smoothing continuous in the scale."""
    half_length = max(length, 1) / 2
    radius = math.ceil(half_length - 0.5)
    kernel = np.clip(half_length + 0.5 - np.abs(np.arange(-radius, radius + 1)), 0, 1)
    return kernel / kernel.sum()


def apply_gain(maps: np.ndarray, gain: np.ndarray | None) -> np.ndarray:
    """Scale each cell's excess over its map's minimum. Rounding to float16 makes live and stored scores equal."""
    if gain is not None:
        minimum = maps.min(axis=(-2, -1), keepdims=True)
        maps = (maps - minimum) * gain + minimum
    return np.clip(maps, -FLOAT16_MAX, FLOAT16_MAX).astype(np.float16)


@dataclass(frozen=True)
class Postprocessor:
    sampling_spec: SamplingSpec
    smoothing: SmoothingSettings  # with the effective `steps_after`
    cues: list[Cue]
    ignore_mask: np.ndarray | None = field(default=None, repr=False)
    gain: np.ndarray | None = field(default=None, repr=False)  # for each cell, from `LocalScoreNormalizer`
    member_offsets: list[float] = field(default_factory=list)  # the weighted background score of each member
    attenuation: np.ndarray | None = field(default=None, repr=False)  # [K, h, w] up to 1, from `vad update`

    def apply(self, records: Iterable[CueRecord], batch_size: int) -> Iterator[Record]:
        before, after = self.smoothing.steps_before, self.smoothing.steps_after
        window = Window(before, after, left_padding=before, right_padding=after)
        for sequence in split_before(records, lambda record: record.info.starts_sequence):
            smoothed = map_sliding_window(self._combine_sequence(sequence), self._finish_maps, window, batch_size)
            for (record, cue_fields), anomaly_map in smoothed:
                yield Record(record.info, record.thumbnail, anomaly_map, *cue_fields, record.snapshot)

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = np.array([cue.weight for cue in self.cues], np.float32)[:, None, None]
        return weights if self.attenuation is None else weights * self.attenuation

    @cached_property
    def _reason_groups(self) -> list[list[int]]:
        """The indices of the cues of each reason."""
        reasons = [cue.reason or cue.name for cue in self.cues]
        return [[index for index, item in enumerate(reasons) if item == reason] for reason in dict.fromkeys(reasons)]

    @cached_property
    def _roi_masks(self) -> dict[tuple[int, ...], np.ndarray]:
        return {}

    def _apply_ignore_mask(self, maps: np.ndarray) -> np.ndarray:
        if self.ignore_mask is None:
            return maps
        if (shape := maps.shape[1:]) not in self._roi_masks:
            self._roi_masks[shape] = ~resize_mask(self.ignore_mask, shape)
        return maps * self._roi_masks[shape]

    def weight_cues(self, cue_maps: np.ndarray) -> np.ndarray:
        return cue_maps * self._weights

    def get_blur_size(self, map_height: int) -> list[int]:
        """Return the odd width and height, in cells, of the box that `blur_cues` averages."""
        object_cells = self.sampling_spec.get_object_cells(map_height)
        return [round(side * object_cells) | 1 for side in (self.smoothing.width, self.smoothing.height)]

    def blur_cues(self, weighted: np.ndarray) -> np.ndarray:
        """[K, h, w] -> each cue's part of the score, with spatial smoothing alone."""
        size, blurred = self.get_blur_size(weighted.shape[1]), np.zeros(weighted.shape, np.float32)
        for cue, cue_map, output in zip(self.cues, self._apply_ignore_mask(weighted), blurred, strict=True):
            if cue.weight:
                output[:] = cv2.blur(cue_map, size)
        return blurred if self.gain is None else blurred * self.gain

    def select_member(self, index: int, records: Iterable[CueRecord]) -> tuple["Postprocessor", Iterator[CueRecord]]:
        """Return the postprocessor and the records of one member of an ensemble."""
        is_own = [cue.member_index == index for cue in self.cues]
        attenuation = None if self.attenuation is None else self.attenuation[is_own]
        postprocessor = replace(
            self, cues=list(compress(self.cues, is_own)), member_offsets=[], attenuation=attenuation
        )
        return postprocessor, (record._replace(cue_maps=record.cue_maps[is_own]) for record in records)

    def _combine_sequence(
        self, records: Iterable[CueRecord]
    ) -> Iterator[tuple[tuple[CueRecord, CueFields], np.ndarray]]:
        """Equal cue maps give the same objects, which `map_sliding_window` then skips."""
        cue_maps = np.empty(0)
        for record in records:
            if record.cue_maps is not cue_maps and not np.array_equal(record.cue_maps, cue_maps):
                cue_fields, combined = self._combine_cues(record.cue_maps)
            cue_maps = record.cue_maps
            yield (record, cue_fields), combined

    def _combine_cues(self, cue_maps: np.ndarray) -> tuple[CueFields, np.ndarray]:
        if len(cue_maps) != len(self.cues):
            raise UsageError(f"the detector returned {len(cue_maps)} cues, but declares {len(self.cues)}")
        weighted = self.weight_cues(cue_maps)
        sums = [
            weighted[[cue.member_index == index for cue in self.cues]].sum(axis=0)
            for index in range(len(self.member_offsets))
        ]
        return self._attribute_cues(weighted), np.stack(sums) if sums else weighted.sum(axis=0)

    def _finish_maps(self, maps: np.ndarray) -> np.ndarray:
        """[T, h, w], or [T, M, h, w] for the M members of an ensemble -> float16 [T - context, h, w]."""
        if not self.member_offsets:
            return apply_gain(self._smooth_maps(maps), self.gain)
        excesses = [self._smooth_maps(maps[:, index]) - offset for index, offset in enumerate(self.member_offsets)]
        return apply_gain(np.linalg.norm(np.maximum(excesses, 0), FUSION_NORM, axis=0), self.gain)

    def _attribute_cues(self, weighted: np.ndarray) -> CueFields:
        """[K, h, w] -> each cell's dominant cue and each cue's maximum, after spatial smoothing alone."""
        if len(weighted) == 1:
            return np.zeros(weighted.shape[1:], np.uint8), np.empty(0, np.float32)
        blurred = self.blur_cues(weighted)
        # Cues that give the same reason compete as their sum. `argmax` along the first axis is three times slower.
        dominant_cues, highest = np.zeros(blurred.shape[1:], np.uint8), np.float32(-np.inf)
        for first, *others in self._reason_groups:
            total = sum((blurred[index] for index in others), blurred[first])
            np.maximum(dominant_cues, (total > highest) * np.uint8(first), out=dominant_cues)
            highest = np.maximum(highest, total)
        return dominant_cues, blurred.max(axis=(1, 2))

    def _smooth_maps(self, maps: np.ndarray) -> np.ndarray:
        length = self.smoothing.steps_before + self.smoothing.steps_after + 1
        count = len(maps) - length + 1
        averaged = sum((maps[start : start + count] for start in range(1, length)), maps[:count]) / length
        object_cells = self.sampling_spec.get_object_cells(maps.shape[1])
        kernel_x = create_box_kernel(self.smoothing.width * object_cells)
        kernel_y = create_box_kernel(self.smoothing.height * object_cells)
        # Subtract the per-map minimum, so that the zero padding of BORDER_CONSTANT equals the background score.
        minimum = averaged.min(axis=(1, 2), keepdims=True)
        # Masking before the filter keeps ignored scores from spreading; masking after it keeps boxes out of the mask.
        filtered = [
            cv2.sepFilter2D(excess, -1, kernel_x, kernel_y, borderType=cv2.BORDER_CONSTANT)
            for excess in self._apply_ignore_mask(averaged - minimum)
        ]
        excesses, exponent = np.stack(filtered), self.smoothing.exponent
        return self._apply_ignore_mask(excesses if exponent == 1 else excesses.clip(0) ** exponent) + minimum

    def serialize(self) -> tuple[Arrays, Header]:
        arrays = {"ignore_mask": self.ignore_mask, "gain": self.gain, "attenuation": self.attenuation}
        header = {
            "sampling_spec": asdict(self.sampling_spec),
            "smoothing": self.smoothing.model_dump(),
            "cues": self.cues,
            "member_offsets": self.member_offsets,
        }
        return {name: array for name, array in arrays.items() if array is not None}, header

    @classmethod
    def deserialize(cls, arrays: Arrays, header: Header) -> "Postprocessor":
        return cls(
            SamplingSpec(**header["sampling_spec"]),
            SmoothingSettings.model_validate(header["smoothing"]),
            [Cue(*values) for values in header["cues"]],
            arrays.get("ignore_mask"),
            arrays.get("gain"),
            header["member_offsets"],
            arrays.get("attenuation"),
        )
