"""The detector contract. `vad fit`, the stages, dvc.yaml, params.yaml and the benchmarks follow from a declaration."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from vad.core.errors import UsageError
from vad.core.settings import Params, Section, get_setting, merge_settings, validate_settings
from vad.detectors.common.settings import DEFAULT_PRESET, Cue, CueWeights, DetectorSettings, SamplingSettings

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure
    from torch import Tensor

    from vad.core.tensor_file import Arrays
    from vad.detectors.common.training import Trainer
    from vad.video.processing.frame_store import FrameStore
    from vad.video.processing.sampling_spec import SamplingSpec

FRAMES_INPUT = "frames"
METRIC_PREFIX = "metrics"  # a scalar array with this prefix is copied to the metrics file
# An array with this prefix was fitted without that fold, and replaces its namesake while calibration scores the fold.
FOLD_PREFIX = "fold_{fold}"


class NormalBatch(NamedTuple):
    """What a declaration's `update_function` learns from."""

    frames: "np.ndarray"  # as for `compute_anomaly_maps`
    masks: "np.ndarray"  # bool [T, H, W]: the pixels that are known to be normal
    fold: int


class Detector[Settings: DetectorSettings](ABC):
    """Inference with the arrays that the last training step returned."""

    uses_one_core: ClassVar[bool] = False  # if true, several threads call one instance at once
    # If true, an image that differs from an earlier one by noise alone is replaced with it, which saves the work.
    ignores_noise: ClassVar[bool] = False
    # A slow detector with no temporal radius can score every nth timestep. The others keep its last map.
    sample_stride = 1
    min_batch_size = 1  # timesteps in one call, unless the video is live
    min_cuda_steps: ClassVar[int] = 2000  # starting CUDA takes longer than it saves on fewer timesteps

    def __init__(self, settings: Settings, arrays: "Arrays", sampling_spec: "SamplingSpec") -> None:
        self.settings = settings
        self.arrays = arrays
        self.sampling_spec = sampling_spec

    @abstractmethod
    def compute_anomaly_maps(self, frames: "np.ndarray") -> "np.ndarray":
        """uint8 [T + 2 temporal_radius, H, W] -> [T, h, w], or [T, K, h, w] for K cues. Keeps no state.

        A map covers the whole image at any resolution, and a higher value is more anomalous.
        """

    def create_traceable_function(self) -> "Callable[[Tensor], Tensor]":
        """Return `compute_anomaly_maps` for tensors, which `vad export` traces. This one suits plain operators."""
        import torch

        arrays: Any = {name: torch.tensor(array) for name, array in self.arrays.items()}
        detector: Any = type(self)(self.settings, arrays, self.sampling_spec)
        return lambda frames: detector.compute_anomaly_maps(frames.float())

    def find_similar_image(self, image: "np.ndarray", region: "np.ndarray") -> "tuple[np.ndarray, np.ndarray] | None":
        """Return a normal image with something like the masked `region`, and its x and y offset in image sides."""
        return None


@dataclass(frozen=True)
class Step:
    """One training step, which becomes one DVC stage."""

    name: str
    function: "str | Callable[[StepContext], Arrays]"  # "module:name" defers the import
    sections: tuple[str, ...] = ()  # the keys of params.yaml that it reads, besides `seed` and `preset`
    inputs: tuple[str, ...] = (FRAMES_INPUT,)  # the frames, or the names of earlier steps
    modalities: tuple[str, ...] = ()  # it runs once for each, which replaces {modality} in the other fields
    loss_curves: tuple[str, ...] = ()  # the names that it passes to `Trainer.train`

    def get_sections(self, modality: str) -> list[str]:
        return [section.format(modality=modality) for section in self.sections]


@dataclass
class StepContext[Settings: DetectorSettings]:
    """What a step receives. `settings` has only the sections that the step declares."""

    settings: Settings
    inputs: "dict[str, Arrays]"  # by step name; the arrays of a modality have its name as a prefix
    modality: str
    _declaration: "DetectorDeclaration"
    _frame_store: "FrameStore | None"
    _checkpoint_directory: Path | None
    loss_curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    @property
    def frame_store(self) -> "FrameStore":
        if self._frame_store is None:
            raise UsageError(f"a step reads the frames, but its `inputs` do not declare {FRAMES_INPUT!r}")
        return self._frame_store

    @property
    def sampling_spec(self) -> "SamplingSpec":
        sampling = self._declaration.get_sampling_settings(self.settings)
        return self.frame_store.derive_sampling_spec(sampling.object_px, sampling.motion)

    @property
    def trainer(self) -> "Trainer":
        from vad.detectors.common.training import Trainer

        return Trainer(self.settings.seed, self._checkpoint_directory, self.loss_curves)

    def read_sequences(self, max_frame_count: int | None = None) -> "Iterator[np.ndarray]":
        """Yield the training video as the detector will see it, in continuous sequences: uint8 [T, H, W]."""
        spec = self.sampling_spec
        chunks = self.frame_store.select_training_chunks(max_frame_count, self.settings.seed)
        return self.frame_store.read_sequences(spec, chunks, self.frame_store.get_frame_stride(spec))

    def list_folds(self) -> "list[np.ndarray]":
        """Return the cross-validation fold of each frame of `read_sequences()`."""
        store = self.frame_store
        frame_stride = store.get_frame_stride(self.sampling_spec)
        return [
            store.get_folds(chunk)[: chunk.training_frame_count : frame_stride]
            for chunk in store.select_training_chunks()
        ]


@dataclass(frozen=True)
class DetectorDeclaration:
    name: str
    settings_class: type[DetectorSettings]
    steps: tuple[Step, ...]
    detector_class: str | type[Detector]  # "module:name" defers the import
    presets: Mapping[str, Params] = field(default_factory=dict)  # overrides, keyed like the settings class
    uses_color: bool = False  # if true, frames are [T, H, W, 3] when `extract.color` is set
    decision_threshold: float | None = None  # the method's own, for patch accuracy
    min_threshold: float | None = None  # for a scene in which nothing normally moves, and whose scores are only noise
    cues: tuple[Cue, ...] = ()  # the parts of the score, if it has several and no section weights them
    feature_figure: "str | Callable[[Detector, np.ndarray, int], Figure] | None" = None  # for `vad plot features`
    stores_images: bool = False  # its arrays hold frames of the normal video, for `find_similar_image`
    check_requirements: "str | Callable[[Any], None] | None" = None  # gets the settings, before any video is read
    # For `vad update`: returns the arrays that change when the detector also learns these batches.
    update_function: "str | Callable[[Any, Iterable[NormalBatch]], Arrays] | None" = None
    members: "tuple[DetectorDeclaration, ...]" = ()  # see `declare_ensemble`

    @property
    def params_keys(self) -> dict[str, str]:
        """Map each key of the settings class to its dotted key in params.yaml."""
        return {key: key for key in self.settings_class.get_field_names()} | {
            "preset": f"preset.{self.name}",
            "smoothing": f"smoothing.{self.name}",
            "tolerance": f"check.tolerance.{self.name}",
        }

    def find_sections(self, base_class: type[Section]) -> dict[str, str]:
        """Map the key of each of the detector's own sections that extends `base_class` to its attribute."""
        fields = self.settings_class.model_fields
        return {
            key: name
            for key, name in self.settings_class.get_field_names().items()
            if name not in DetectorSettings.model_fields and isinstance(fields[name].default, base_class)
        }

    @property
    def training_sections(self) -> list[str]:
        """The sections that the fitted state depends on. Cue weights are applied afterwards."""
        return [key for key in self.find_sections(Section) if key not in self.find_sections(CueWeights)]

    def get_sampling_settings(self, settings: DetectorSettings) -> SamplingSettings:
        names = self.find_sections(SamplingSettings).values()
        return next((getattr(settings, name) for name in names), SamplingSettings())

    def list_cues(self, settings: DetectorSettings) -> list[Cue]:
        if self.members:
            return [
                Cue(cue.name if cue.name == member.name else f"{member.name}_{cue.name}", cue.weight, cue.reason, index)
                for index, member in enumerate(self.members)
                for cue in member.list_cues(settings.member_settings[index])
            ]
        for name in self.find_sections(CueWeights).values():
            section = getattr(settings, name)
            reasons = section.reasons or repeat("")
            return [
                Cue(key, weight, reason)
                for (key, weight), reason in zip(section.model_dump().items(), reasons, strict=False)
            ]
        return list(self.cues) or [Cue(self.name)]

    def list_member_weights(self, settings: DetectorSettings) -> list[float]:
        (name,) = self.find_sections(CueWeights).values()
        return list(getattr(settings, name).model_dump().values())

    def resolve_settings(self, params: Params) -> DetectorSettings:
        """Layer the defaults, then the preset, then each value that `params` sets to anything but None."""
        values = {key: get_setting(params, params_key) for key, params_key in self.params_keys.items()}
        preset = values["preset"] or DEFAULT_PRESET
        if preset not in (names := [DEFAULT_PRESET, *self.presets]):
            raise UsageError(f"invalid settings: preset.{self.name} is {preset!r}; choose from {', '.join(names)}")
        overrides = merge_settings(self.presets.get(preset, {}), values)
        settings = validate_settings(self.settings_class, overrides, self.params_keys)
        settings._member_settings = [member.resolve_settings(params) for member in self.members]
        if self.members and settings.smoothing.local_normalization:
            raise UsageError(f"invalid settings: smoothing.{self.name}.local_tail must be 0 for an ensemble")
        return settings


def resolve_reference(reference: Any) -> Any:
    """Import a declaration's "module:name" reference. No such string ever comes from a model file."""
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference
