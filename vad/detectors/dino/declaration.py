"""The settings and training steps of `dino`."""

from typing import Annotated

from pydantic import Field

from vad.core.settings import Count, Positive, Section, define_setting
from vad.detectors.common.contract import DetectorDeclaration, Step
from vad.detectors.common.settings import Cue, DetectorSettings, SamplingSettings, SmoothingSettings

TokenCount = Annotated[int, Field(ge=16)]


class FeatureSettings(SamplingSettings):
    """The pretrained DINOv2 of `dino`, and the foreground tokens that it describes."""

    object_px: Positive = 40
    weights: str = define_setting("facebook/dinov2-small", "a name on Hugging Face, or a directory")
    layer: Count = define_setting(12, "the transformer stops after this layer")
    object_tokens: Annotated[float, Field(ge=1, le=20)] = define_setting(5.0, "the height of typical objects")
    sample_motion: Positive = define_setting(0.15, "object heights between scored images, from 0.3 to 1 s apart")
    max_tokens: TokenCount = define_setting(100_000, "longer video is reduced to this by coreset selection")


class BankSettings(Section):
    """The memory bank of `dino`."""

    token_count: TokenCount = define_setting(24_000, "at most, chosen by coreset selection", key="tokens")
    image_count: Annotated[int, Field(ge=0)] = define_setting(
        200, "normal images that the model keeps, for the report's most similar crop", key="images"
    )


class DinoSettings(DetectorSettings):
    features: FeatureSettings = define_setting(FeatureSettings(), key="dino_features")
    bank: BankSettings = define_setting(BankSettings(), key="dino_bank")
    smoothing: SmoothingSettings = SmoothingSettings(height=0.8, steps_before=3, steps_after=3)


DETECTOR = DetectorDeclaration(
    name="dino",
    settings_class=DinoSettings,
    steps=(
        Step("dino_features", "vad.detectors.dino.training:extract_features", ("dino_features",)),
        Step("dino_bank", "vad.detectors.dino.training:build_bank", ("dino_bank",), inputs=("dino_features",)),
    ),
    detector_class="vad.detectors.dino.inference:DinoDetector",
    min_threshold=0.08,
    cues=(Cue("dino", reason="appearance"),),
    stores_images=True,
    update_function="vad.detectors.dino.updating:extend_bank",
    check_requirements="vad.detectors.dino.weights:check_weights",
)
