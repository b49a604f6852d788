"""Detector `differencing`: the absolute difference between the timesteps before and after the scored one."""

from typing import TYPE_CHECKING

from vad.detectors.common.contract import Detector, DetectorDeclaration, Step
from vad.detectors.common.settings import DetectorSettings, SamplingSettings

if TYPE_CHECKING:
    import numpy as np


class DifferencingSettings(DetectorSettings):
    fit_differencing: SamplingSettings = SamplingSettings()

    @property
    def temporal_radius(self) -> int:
        return 1


class DifferencingDetector(Detector[DifferencingSettings]):
    uses_one_core = True

    def compute_anomaly_maps(self, frames: "np.ndarray") -> "np.ndarray":
        return abs(1.0 * frames[2:] - frames[:-2])


DETECTOR = DetectorDeclaration(
    name="differencing",
    settings_class=DifferencingSettings,
    steps=(Step("fit_differencing", lambda _: {}),),  # it learns only the sampling spec, which every state holds
    detector_class=DifferencingDetector,
)
