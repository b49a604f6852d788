"""Lowering the weight of the cues that raised a false alarm, around where they raised it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import tee
from typing import NamedTuple

import cv2
import numpy as np

from vad.detectors.maps.inference import BATCH_SIZE
from vad.detectors.maps.postprocessing import Postprocessor
from vad.detectors.maps.records import CueRecord
from vad.engine.updating.detectors import MaskFunction
from vad.model.model import Model

MIN_ATTENUATION = 0.1
MAX_ITERATION_COUNT = 6
TOLERANCE = 1.05  # of the target


class Generalization(NamedTuple):
    """How much more than the alarm itself becomes normal."""

    target_fraction: float  # of the threshold's height above the background score, to which the alarm is lowered
    radius: float  # in object heights, over which the attenuation fades


class FalseAlarm(NamedTuple):
    read_cue_records: Callable[[], Iterable[CueRecord]]
    compute_mask: MaskFunction
    alarms_per_hour: float  # at which it must stop


def spread_peaks(values: np.ndarray, radius: float) -> np.ndarray:
    """[K, h, w] -> at each cell, the maximum of all values times a Gaussian of their distance, which is separable."""
    for axis in (1, 2):
        offsets = np.arange(values.shape[axis], dtype=np.float32)
        kernel = np.exp(-0.5 * ((offsets[:, None] - offsets) / radius) ** 2)
        values = np.moveaxis((np.moveaxis(values, axis, -1)[..., None, :] * kernel).max(axis=-1), -1, axis)
    return values


def _measure_excess(
    postprocessor: Postprocessor, alarm: FalseAlarm, background: float, target: float
) -> np.ndarray | float:
    """[K, h, w]: the log of the factor by which each cue must fall. Cues fall by their part in the score."""
    cue_records, copies = tee(alarm.read_cue_records())
    excess: np.ndarray | float = 0.0
    for record, cue_record in zip(postprocessor.apply(cue_records, BATCH_SIZE), copies, strict=True):
        ratios = (record.anomaly_map.astype(np.float32) - background) / target
        if record.info.matches_background and ratios.max() > TOLERANCE:
            parts = postprocessor.blur_cues(postprocessor.weight_cues(cue_record.cue_maps))
            parts /= parts.max(axis=0) + 1e-9
            log_ratios = np.log(ratios.clip(1)) * alarm.compute_mask(record.info, ratios.shape)
            excess = np.maximum(excess, parts * log_ratios)
    return excess


def _fit_attenuation(model: Model, alarms: list[FalseAlarm], generalization: Generalization) -> np.ndarray | None:
    """Iterate, because a score also depends on neighboring cells and on the cues that have fallen less."""
    postprocessor, target = model.postprocessor, generalization.target_fraction * model.threshold.height
    for _ in range(MAX_ITERATION_COUNT):
        excess: np.ndarray | float = 0.0
        unresolved = []
        for alarm in alarms:
            alarm_excess = _measure_excess(postprocessor, alarm, model.threshold.background_score, target)
            if np.max(alarm_excess) > np.log(TOLERANCE):
                unresolved.append(alarm)
                excess = np.maximum(excess, alarm_excess)
        if not isinstance(excess, np.ndarray):
            break
        object_cells = postprocessor.sampling_spec.get_object_cells(excess.shape[1])
        # Each score is a mean over the smoothing box, so all of that box must fall with it.
        box = np.ones(postprocessor.get_blur_size(excess.shape[1])[::-1], np.uint8)
        excess = np.stack([cv2.dilate(plane, box) for plane in excess.astype(np.float32)])
        factors = np.exp(-spread_peaks(excess, generalization.radius * object_cells) / postprocessor.smoothing.exponent)
        previous = 1 if postprocessor.attenuation is None else postprocessor.attenuation
        attenuation = (previous * factors).clip(MIN_ATTENUATION, 1).astype(np.float32)
        postprocessor, alarms = replace(postprocessor, attenuation=attenuation), unresolved
    return None if postprocessor is model.postprocessor else postprocessor.attenuation


def attenuate_alarms(model: Model, alarms: list[FalseAlarm], generalization: Generalization) -> Model:
    for rate in sorted({alarm.alarms_per_hour for alarm in alarms}):
        adjusted = model.adjusted(rate)
        factors = _fit_attenuation(
            adjusted, [alarm for alarm in alarms if alarm.alarms_per_hour == rate], generalization
        )
        if factors is not None:
            model = replace(model, attenuations=model.attenuations | {adjusted.threshold.height: factors})
    return model.adjusted()
