"""The settings of `cdbn`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from vad.core.settings import (
    ChannelCountPair,
    Count,
    IterationCount,
    NonNegative,
    OpenUnitInterval,
    Positive,
    Section,
    UnitInterval,
    define_setting,
)
from vad.detectors.common.settings import DetectorSettings, SamplingSettings, SmoothingSettings, Tolerance

MODALITIES = ("visual", "energy", "motion")
ENERGY_RADIUS = 3
FractionPair = Annotated[list[OpenUnitInterval], Field(min_length=2, max_length=2)]
KernelSize = Annotated[int, Field(ge=1, le=17)]
UnitCount = Annotated[int, Field(ge=1, le=4096)]
AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class EnergySettings(SamplingSettings):
    """The oriented energies and foreground patches of `cdbn`."""

    object_px: Positive = 10
    tuned_speed: Positive = define_setting(1.5, "of the eight moving channels, in pixels per timestep")
    sigma_px: Annotated[float, Field(ge=0.5, le=1.2)] = define_setting(0.7, "of the Gaussian")
    sum_px: KernelSize = define_setting(1, "the side of the local sum")
    subtract_background: bool = define_setting(True, "remove each location's median energy to find foreground")
    velocity: bool = define_setting(True, "the energy modality has the opponent energies along x and y")
    perspective: bool = define_setting(True, "with velocity: scale it by each location's normal covariance")
    opponent: bool = define_setting(True, "without velocity: subtract the static energy from the principal energy")
    power: Positive = define_setting(2.0, "without velocity: the exponent of the normalized principal energy")
    epsilon: Positive = define_setting(0.001, "in the normalization, relative to a moving edge's energy")
    silhouette: bool = define_setting(True, "the visual modality shows where the image differs from the background")
    foreground_ratio: Positive = define_setting(0.3, "foreground is above this multiple of the frame's mean")
    windows_px: Annotated[list[Annotated[int, Field(ge=4, le=48, multiple_of=4)]], Field(min_length=1), AS_LIST] = (
        define_setting([8], "the sliding windows, which overlap by half")
    )
    patch_px: Annotated[int, Field(ge=8, le=64)] = define_setting(8, "windows are resized to this")
    depth: Literal[1, 3, 5] = define_setting(1, "frames in a volume: 1, 3 or 5")
    min_speed_quantile: Annotated[float, Field(ge=0, lt=1)] = define_setting(
        0.95, "the motion maps show faster pixels, each by its own speed; 0 gives each patch one speed"
    )
    speed_quantiles: FractionPair = define_setting([0.7, 0.95], "of the speeds shown; they split the three speed maps")
    patch_count: Annotated[int, Field(ge=256)] = define_setting(8000, "the size of the training sample", key="patches")
    max_buffer_frames: Annotated[int, Field(ge=200)] = define_setting(
        3000, "the frame buffer's size", key="pool_frames"
    )

    @property
    def temporal_radius(self) -> int:
        return ENERGY_RADIUS + self.depth // 2


class NetworkSettings(Section):
    filter_counts: ChannelCountPair = define_setting([40, 60], key="filters")
    kernels_px: Annotated[list[KernelSize], Field(min_length=2, max_length=2)] = [3, 2]
    pooling: KernelSize = 2
    sparsity: FractionPair = define_setting([0.03, 0.02], "the target fraction of active hidden units")
    sparsity_gain: NonNegative = define_setting(20.0, "the weight of the sparsity penalty")
    learning_rate: Positive = 0.02
    adam: bool = define_setting(True, "use Adam with a falling rate; false uses SGD with a fixed one")
    rectified: bool = define_setting(True, "a pooling unit passes on -log(1 - p), which does not saturate, and not p")
    weight_decay: NonNegative = 0.01
    batch_size: Count = define_setting(32, key="batch")
    iteration_count: IterationCount = define_setting(200, "training iterations for each layer", key="steps")


class ModalityNetworks(Section):
    """One CDBN for each modality. A pair holds the first layer's value and the second's."""

    visual: NetworkSettings = NetworkSettings()
    energy: NetworkSettings = NetworkSettings()
    motion: NetworkSettings = NetworkSettings()


class ModalityWeights(Section):
    visual: UnitInterval = define_setting(1.0, "scales the modality's features; 0 leaves it out")
    energy: UnitInterval = 1
    motion: UnitInterval = 0.5

    @model_validator(mode="after")
    def _require_one_modality(self) -> Self:
        if not (self.visual or self.energy or self.motion):
            raise ValueError("the weights are all 0; give at least one modality a weight")
        return self


class FusionSettings(Section):
    """The RBM that fuses the modalities."""

    weights: ModalityWeights = ModalityWeights()
    hidden_size: UnitCount = define_setting(120, key="hidden")
    learning_rate: Positive = 0.003
    weight_decay: NonNegative = 0.001
    batch_size: Count = define_setting(128, key="batch")
    chain_count: UnitCount = define_setting(128, "persistent Gibbs chains", key="chains")
    iteration_count: IterationCount = define_setting(500, "training iterations", key="steps")


class SvmSettings(Section):
    """The one-class SVM. Cross-validation chooses among the values of `nu` and `gamma`."""

    features: Literal["probabilities", "logits"] = define_setting(
        "logits", "logits or probabilities of the hidden units"
    )
    nu: Annotated[list[OpenUnitInterval], Field(min_length=1), AS_LIST] = [0.15, 0.25]
    gamma: Annotated[list[Positive], Field(min_length=1), AS_LIST] = define_setting(
        [0.1, 0.3, 1.0], "in units of one over the features' total variance"
    )
    fold_count: Annotated[int, Field(ge=2)] = define_setting(3, key="folds")
    sample_count: Annotated[int, Field(ge=64)] = define_setting(2500, "patches in the final fit", key="samples")
    overlap: Literal["mean", "max"] = define_setting("mean", "mean or max of the patches that cover a location")


class CdbnSettings(DetectorSettings):
    energy: EnergySettings = define_setting(EnergySettings(), key="energy_features")
    networks: ModalityNetworks = define_setting(ModalityNetworks(), key="train_cdbn")
    fusion: FusionSettings = define_setting(FusionSettings(), key="train_fusion")
    svm: SvmSettings = define_setting(SvmSettings(), key="fit_svm")
    smoothing: SmoothingSettings = SmoothingSettings.model_validate(
        {"height": 1.1, "width": 0.8, "steps_before": 3, "steps_after": 1, "exponent": 1.5}
    )
    tolerance: Tolerance = Tolerance(frame_auc=0.04, pixel_auc=0.04)

    @property
    def temporal_radius(self) -> int:
        return self.energy.temporal_radius


PAPER_PRESET = {
    "energy_features": {
        "object_px": 12.0,
        "motion": 0.02,
        "tuned_speed": 1.0,
        "perspective": False,
        "depth": 3,
        "foreground_ratio": 1.5,
        "windows_px": [8, 12],
        "min_speed_quantile": 0.0,
        "speed_quantiles": [0.9, 0.98],
    },
    "train_cdbn": {
        modality: {"learning_rate": 0.05, "adam": False, "rectified": False, "batch": 256} for modality in MODALITIES
    },
    "train_fusion": {"batch": 256, "learning_rate": 0.05, "weights": {"motion": 1.0}},
    "fit_svm": {"features": "probabilities"},
}
