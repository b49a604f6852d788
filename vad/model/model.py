"""A model: a fitted detector with its postprocessing and its calibration."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from vad import __version__
from vad.core.errors import UsageError
from vad.core.locks import remove_abandoned_files
from vad.core.log import logger
from vad.core.paths import Location, parse_path, validate_output_path
from vad.core.settings import validate_settings
from vad.core.tensor_file import METADATA_KEY, Arrays, Header, compute_checksum, load_arrays, save_arrays
from vad.detectors.common.state import DetectorState
from vad.detectors.maps.inference import compute_cue_records
from vad.detectors.maps.postprocessing import Postprocessor
from vad.detectors.maps.records import Record
from vad.detectors.maps.snapshots import count_snapshot_steps
from vad.events.camera_health import CameraHealth, HealthBaseline
from vad.events.dwell import DwellModel
from vad.events.monitor import Monitor
from vad.events.settings import EventSettings
from vad.events.stationary import StationaryTracker
from vad.events.threshold import CalibrationScores, Threshold, compute_ensemble_threshold
from vad.events.tracking import AnomalyTracker
from vad.model.migrations import migrate_model
from vad.video.files.ignore_mask import read_ignore_mask
from vad.video.processing.image_ops import resize_mask
from vad.video.processing.resampling import Timestep

CALIBRATION_ARRAYS = ("scores", "is_held_out", "has_motion")


def validate_model_path(path: Path) -> None:
    """Refuse to replace anything but a model."""
    validate_output_path(path, f'"{METADATA_KEY}":')


@dataclass(frozen=True)
class ScorePeak:
    """A high-scoring timestamp of the normal video."""

    clip: str
    time_s: float
    score: float


@dataclass(frozen=True)
class Model:
    state: DetectorState = field(repr=False)
    postprocessor: Postprocessor = field(repr=False)
    calibration: CalibrationScores = field(repr=False)
    health_baseline: HealthBaseline = field(repr=False)
    normal_dwell_s: np.ndarray = field(repr=False)  # the longest stay at each location of the normal video
    event_settings: EventSettings
    highest_normal: list[ScorePeak]
    vad_version: str = __version__  # of the release that fitted it
    member_calibrations: list[CalibrationScores] = field(default_factory=list, repr=False)  # in the ensemble's units
    # From `vad update`: the cue factors [K, h, w] that keep its false alarms below a threshold, by that one's height.
    attenuations: dict[float, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def detector(self) -> str:
        return self.state.detector_name

    @cached_property
    def threshold(self) -> Threshold:
        if self.member_calibrations:
            return compute_ensemble_threshold(self.member_calibrations, self.event_settings)
        return self.calibration.compute_threshold(self.event_settings)

    @property
    def delay_s(self) -> float:
        """No frame's score depends on video that is later than this."""
        radius = self.state.temporal_radius
        steps_after = max(self.postprocessor.smoothing.steps_after, radius - self.state.left_padding)
        return (1 + radius + steps_after) * self.state.sampling_spec.period_s

    @property
    def digest(self) -> str:
        """The model's identity: what it learned, without the event settings and the ignore mask."""
        postprocessor = replace(self.postprocessor, ignore_mask=None, attenuation=None)
        model = replace(self, postprocessor=postprocessor, event_settings=EventSettings(), vad_version="")
        return compute_checksum(*model.serialize())

    def adjusted(self, alarms_per_hour: float | None = None, ignore: Location | None = None) -> "Model":
        """Return a copy with another false alarm rate, or with the regions of the mask `ignore` also ignored."""
        values = self.event_settings.model_dump() | (
            {} if alarms_per_hour is None else {"alarms_per_hour": alarms_per_hour}
        )
        postprocessor = self.postprocessor
        if ignore:
            ignore_mask = read_ignore_mask(parse_path(ignore), self.state.sampling_spec)
            if postprocessor.ignore_mask is not None:
                ignore_mask |= postprocessor.ignore_mask
            postprocessor = replace(postprocessor, ignore_mask=ignore_mask)
        model = replace(self, event_settings=validate_settings(EventSettings, values), postprocessor=postprocessor)
        if alarms_per_hour and model.threshold.level <= self.calibration.background_score < self.threshold.level:
            raise UsageError(
                f"at {alarms_per_hour:g} alarms an hour, the empty scene would be an alarm; choose a lower rate"
            )
        return replace(model, postprocessor=replace(postprocessor, attenuation=model._compute_attenuation()))

    def _compute_attenuation(self) -> np.ndarray | None:
        """A higher threshold already stops the same alarms with less, and any more would hide incidents."""
        layers = [factors * max(self.threshold.height / height, 1) for height, factors in self.attenuations.items()]
        return np.min(layers, axis=0).clip(max=1) if layers else None

    def compute_records(self, timesteps: Iterable[Timestep], batch_size: int) -> Iterator[Record]:
        """Run the stateless half of scoring."""
        return self.postprocessor.apply(compute_cue_records(self.state, timesteps, batch_size), batch_size)

    def create_monitor(self, period_s: float) -> Monitor:
        """Create the stateful half, for records that are `period_s` apart."""
        spec, cue_reasons = self.state.sampling_spec, [cue.reason for cue in self.postprocessor.cues]
        event_ids = itertools.count(1)
        return Monitor(
            AnomalyTracker(self.threshold, self.event_settings, spec, cue_reasons, period_s, event_ids),
            self._create_stationary_tracker(period_s, event_ids) if self.event_settings.min_stationary_s else None,
            CameraHealth(self.health_baseline, spec, self.state.is_scene_empty, period_s, event_ids),
            period_s,
            event_ids,
        )

    def _create_stationary_tracker(self, period_s: float, event_ids: Iterator[int]) -> StationaryTracker:
        spec, ignore_mask = self.state.sampling_spec, self.postprocessor.ignore_mask
        dwell_model = DwellModel(self.state.backgrounds, count_snapshot_steps(spec) * period_s)
        return StationaryTracker(
            dwell_model,
            self.event_settings.min_stationary_s,
            cv2.resize(self.normal_dwell_s, dwell_model.shape[::-1]),
            None if ignore_mask is None else resize_mask(ignore_mask, dwell_model.shape),
            spec,
            event_ids,
        )

    def serialize(self) -> tuple[Arrays, Header]:
        state_arrays, state_header = self.state.serialize()
        postprocessor_arrays, postprocessor_header = self.postprocessor.serialize()
        calibration_arrays = {f"calibration.{name}": getattr(self.calibration, name) for name in CALIBRATION_ARRAYS}
        for index, member in enumerate(self.member_calibrations):
            calibration_arrays[f"calibration.member_{index}"] = member.scores
        for index, factors in enumerate(self.attenuations.values()):
            calibration_arrays[f"attenuation_{index}"] = factors
        header = {
            "attenuation_heights": list(self.attenuations),
            "vad_version": self.vad_version,
            "state": state_header,
            "postprocessor": postprocessor_header,
            "background_score": self.calibration.background_score,
            "min_level": self.calibration.min_level,
            "member_min_levels": [member.min_level for member in self.member_calibrations],
            "health_baseline": self.health_baseline._asdict(),
            "events": self.event_settings.model_dump(),
            "highest_normal": [asdict(peak) for peak in self.highest_normal],
        }
        return state_arrays | postprocessor_arrays | calibration_arrays | {
            "normal_dwell_s": self.normal_dwell_s
        }, header

    def save(self, path: Location) -> None:
        """Write the model file. An earlier model at `path` is replaced, and any other file is refused."""
        model_path = parse_path(path)
        validate_model_path(model_path)
        remove_abandoned_files(model_path.parent)
        save_arrays(model_path, *self.serialize())

    @classmethod
    def load(cls, path: Path) -> "Model":
        tensor_file = load_arrays(path)
        try:
            arrays, header = migrate_model(tensor_file)
            state = DetectorState.deserialize(arrays, header["state"])
            calibration = CalibrationScores(
                **{name: arrays[f"calibration.{name}"] for name in CALIBRATION_ARRAYS},
                period_s=state.sampling_spec.period_s,
                background_score=header["background_score"],
                min_level=header["min_level"],
            )
            return cls(
                state,
                Postprocessor.deserialize(arrays, header["postprocessor"]),
                calibration,
                HealthBaseline(**header["health_baseline"]),
                arrays["normal_dwell_s"],
                EventSettings.model_validate(header["events"]),
                [ScorePeak(**peak) for peak in header["highest_normal"]],
                header["vad_version"],
                [
                    replace(
                        calibration, scores=arrays[f"calibration.member_{index}"], background_score=0.0, min_level=level
                    )
                    for index, level in enumerate(header["member_min_levels"])
                ],
                {height: arrays[f"attenuation_{index}"] for index, height in enumerate(header["attenuation_heights"])},
            )
        except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError):
            raise UsageError(
                f"{path} is not a complete model; use a file from `vad fit` or the calibrate stage"
            ) from None


def log_blind_regions(model: Model) -> None:
    if model.postprocessor.ignore_mask is not None:
        logger.warning(f"the ignore mask hides {model.postprocessor.ignore_mask.mean():.1%} of the image")
    if (attenuation := model.postprocessor.attenuation) is not None and attenuation.min() < 1:
        lowest = attenuation[[cue.weight > 0 for cue in model.postprocessor.cues]].min(axis=0)
        logger.info(
            f"updates have lowered some cue by over a tenth in {(lowest < 0.9).mean():.0%} of the image, by over half "
            f"in {(lowest < 0.5).mean():.0%}, and at most to {lowest.min():.0%} of its weight"
        )
