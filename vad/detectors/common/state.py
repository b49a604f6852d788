"""What training produces: everything that is needed to compute a detector's raw maps on new video."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from vad.core.devices import get_device_setting, use_device
from vad.core.settings import validate_settings
from vad.core.tensor_file import Arrays, Header, add_prefix, load_arrays, save_arrays, select_prefix
from vad.detectors.common.contract import FOLD_PREFIX, Detector, resolve_reference
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.settings import DetectorSettings
from vad.video.processing.frame_store import FOLD_COUNT
from vad.video.processing.sampling_spec import SamplingSpec
from vad.video.processing.stabilization import CorrectionLimits, Stabilizer


@dataclass(frozen=True)
class DetectorState:
    detector_name: str
    hyperparameters: dict[str, Any]  # the settings that it was trained with
    sampling_spec: SamplingSpec
    extraction_spec: SamplingSpec
    source_fps: float
    is_fps_assumed: bool
    is_scene_empty: bool
    temporal_radius: int
    left_padding: int  # copies of a sequence's first image; see `map_sliding_window`
    decision_threshold: float | None
    frame_store_digest: str
    correction_limits: CorrectionLimits
    arrays: Arrays = field(repr=False)
    backgrounds: np.ndarray = field(repr=False)
    members: tuple["DetectorState", ...] = field(default=(), repr=False)  # of an ensemble, which has no `detector`

    def _load_settings(self) -> DetectorSettings:
        declaration = get_declaration(self.detector_name)
        settings = validate_settings(declaration.settings_class, self.hyperparameters)
        return settings.select(["seed", *declaration.training_sections])

    @cached_property
    def _detectors(self) -> dict[str, Detector]:
        return {}

    @property
    def detector(self) -> Detector:
        """There is one for each `device` setting, because it holds its weights on that device."""
        if (device := get_device_setting()) not in self._detectors:
            detector_class = resolve_reference(get_declaration(self.detector_name).detector_class)
            self._detectors[device] = detector_class(self._load_settings(), self.arrays, self.sampling_spec)
        return self._detectors[device]

    def select_scoring_device(self, durations_s: Iterable[float]) -> str:
        """Turn `auto` into `cpu` if clips of these durations are too short to repay the start of CUDA."""
        if (setting := get_device_setting()) != "auto":
            return setting
        with use_device("cpu"):
            min_steps = min(member.detector.min_cuda_steps for member in self.scoring_states)
        is_long = any(total_s >= min_steps * self.sampling_spec.period_s for total_s in accumulate(durations_s))
        return setting if is_long else "cpu"

    @property
    def pixel_fraction(self) -> float:
        """The pixels of a typical object, as a fraction of those that the detector's `object_px` asks for."""
        sampling = get_declaration(self.detector_name).get_sampling_settings(self._load_settings())
        return min(1.0, self.sampling_spec.object_px / sampling.object_px) ** 2

    @property
    def scoring_states(self) -> tuple["DetectorState", ...]:
        """The states that have a `detector`: an ensemble's members, or this one."""
        return self.members or (self,)

    @cached_property
    def stabilizer(self) -> Stabilizer:
        return Stabilizer(list(self.backgrounds), self.sampling_spec, self.correction_limits)

    def select_fold(self, fold: int | None) -> "DetectorState":
        """Return the state that was fitted without `fold`, or on all the video for None."""
        prefixes = tuple(f"{FOLD_PREFIX.format(fold=index)}." for index in range(FOLD_COUNT))
        arrays = {name: array for name, array in self.arrays.items() if not name.startswith(prefixes)}
        arrays |= select_prefix(FOLD_PREFIX.format(fold=fold), self.arrays)
        return replace(self, arrays=arrays, members=tuple(member.select_fold(fold) for member in self.members))

    def get_period_s(self, clip_fps: float) -> float:
        """Return one timestep in a clip's own time. An assumed rate cannot be converted, so frames count alike."""
        return self.sampling_spec.period_s * (self.source_fps / clip_fps if self.is_fps_assumed else 1)

    def serialize(self) -> tuple[Arrays, Header]:
        header = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        header |= {"sampling_spec": asdict(self.sampling_spec), "extraction_spec": asdict(self.extraction_spec)}
        arrays = add_prefix("detector", self.arrays) | {"backgrounds": self.backgrounds}
        for index, member in enumerate(self.members):
            member_arrays, member_header = member.serialize()
            arrays |= add_prefix(f"member_{index}", member_arrays)
            header.setdefault("members", []).append(member_header)
        return arrays, header

    @classmethod
    def deserialize(cls, arrays: Arrays, header: Header) -> "DetectorState":
        specs: Header = {name: SamplingSpec(**header[name]) for name in ("sampling_spec", "extraction_spec")}
        specs["correction_limits"] = CorrectionLimits(*header["correction_limits"])
        specs["members"] = tuple(
            cls.deserialize(select_prefix(f"member_{index}", arrays), member_header)
            for index, member_header in enumerate(header.get("members", []))
        )
        return cls(**header | specs, arrays=select_prefix("detector", arrays), backgrounds=arrays["backgrounds"])

    def save(self, path: Path) -> None:
        save_arrays(path, *self.serialize())

    @classmethod
    def load(cls, path: Path) -> "DetectorState":
        arrays, header, _ = load_arrays(path)
        return cls.deserialize(arrays, header)
