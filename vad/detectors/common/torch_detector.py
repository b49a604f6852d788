"""A detector that is written in torch, so that the code that scores can also be exported."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import torch

from vad.core.tensor_file import Arrays
from vad.detectors.common.contract import Detector
from vad.detectors.common.device import copy_to_device, select_batch_size
from vad.detectors.common.settings import DetectorSettings
from vad.video.processing.sampling_spec import SamplingSpec


class TorchDetector[Settings: DetectorSettings](Detector[Settings]):
    def __init__(self, settings: Settings, arrays: Arrays, sampling_spec: SamplingSpec) -> None:
        super().__init__(settings, arrays, sampling_spec)
        self.min_batch_size = select_batch_size()

    @abstractmethod
    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """As `compute_anomaly_maps`, on the device."""

    @torch.inference_mode()
    def compute_anomaly_maps(self, frames: np.ndarray) -> np.ndarray:
        return self.forward(copy_to_device(frames)).cpu().numpy()

    def create_traceable_function(self) -> Callable[[torch.Tensor], torch.Tensor]:
        return self.forward
