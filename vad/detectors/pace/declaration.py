"""The settings and training steps of `pace`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from vad.core.settings import ChannelCountPair, Count, NonNegative, Positive, UnitInterval, define_setting
from vad.detectors.common.contract import FRAMES_INPUT, DetectorDeclaration, Step
from vad.detectors.common.settings import CueWeights, DetectorSettings, SamplingSettings, SmoothingSettings, Tolerance

TEMPORAL_RADIUS = 2
CELL_PX = 4


class TrainingSettings(SamplingSettings):
    """The `pace` network. Each kind of pseudo-anomaly gets a fraction of every batch."""

    object_px: Positive = 22
    widths: ChannelCountPair = define_setting([24, 32], "channels of the first layer and of the others")
    iteration_count: Count = define_setting(1300, "training iterations", key="steps")
    batch_size: Annotated[int, Field(ge=2)] = define_setting(28, key="batch")
    learning_rate: Positive = 0.008
    temporal_speedup: UnitInterval = define_setting(0.15, "temporal speed-up", key="sped_up")
    translated_pastes: UnitInterval = define_setting(0.3, "translated pastes of an object", key="gliders")
    scaled_pastes: UnitInterval = define_setting(0.0, "scaled pastes of an object", key="giants")
    shape_pastes: UnitInterval = define_setting(0.21, "pastes of a rigid shape", key="shapes")
    degraded_fraction: UnitInterval = define_setting(
        0.5, "added light, weather, noise or codec artifacts, per crop", key="degraded"
    )
    illumination_px: Annotated[int, Field(ge=0, le=47)] = define_setting(
        17, "frames are divided by their mean over a box of this side; 0 is off"
    )
    max_buffer_frames: Annotated[int, Field(ge=200)] = define_setting(
        6000, "the size of the frame buffer; longer video is sampled", key="pool_frames"
    )
    max_buffer_megapixels: Positive = define_setting(
        128.0, "limits the buffer further, to no fewer than 2000 frames", key="pool_megapixels"
    )

    @model_validator(mode="after")
    def _require_normal_crops(self) -> Self:
        if self.temporal_speedup + self.translated_pastes + self.scaled_pastes + self.shape_pastes > 0.9:
            raise ValueError("sped_up, gliders, giants and shapes must add up to at most 0.9")
        return self


class PaceCueWeights(CueWeights):
    """The weight of each of `pace`'s cues in its score."""

    reasons = ("speed", "speed", "appearance", "direction", "location", "appearance")

    speed: NonNegative = define_setting(0.6, "speed relative to the location's RMS speed")
    speedup: NonNegative = define_setting(0.7, "the network's speed-up logit", key="hurry")
    appearance: NonNegative = define_setting(2.2, "the network's appearance logit", key="shape")
    direction: NonNegative = define_setting(1.1, "the motion prior's direction term")
    location: NonNegative = define_setting(0.7, "the motion prior's location term", key="place")
    intensity: NonNegative = define_setting(0.0, "a moving cell's intensity outside its normal bounds", key="tone")


class PaceSettings(DetectorSettings):
    training: TrainingSettings = define_setting(TrainingSettings(), key="train_pace")
    cue_weights: PaceCueWeights = define_setting(PaceCueWeights(), key="fit_places")
    smoothing: SmoothingSettings = SmoothingSettings(height=1.1, steps_before=4)
    tolerance: Tolerance = Tolerance(frame_auc=0.015, pixel_auc=0.04, event_recall=0.1)

    @property
    def temporal_radius(self) -> int:
        return TEMPORAL_RADIUS


DETECTOR = DetectorDeclaration(
    name="pace",
    settings_class=PaceSettings,
    steps=(
        Step("train_pace", "vad.detectors.pace.training:train_network", ("train_pace",), loss_curves=("pace",)),
        Step(
            "fit_places",  # fits the motion prior and the intensity bounds
            "vad.detectors.pace.inference:fit_location_statistics",
            sections=("train_pace",),
            inputs=(FRAMES_INPUT, "train_pace"),
        ),
    ),
    detector_class="vad.detectors.pace.inference:PaceDetector",
    min_threshold=0.9,
    update_function="vad.detectors.pace.updating:extend_motion_prior",
)
