"""The settings and training steps of `vae`."""

from typing import Annotated

from pydantic import Field

from vad.core.settings import ChannelCount, Count, IterationCount, NonNegative, Positive, define_setting
from vad.detectors.common.contract import FRAMES_INPUT, DetectorDeclaration, Step
from vad.detectors.common.settings import (
    NO_SMOOTHING,
    CovarianceSettings,
    DetectorSettings,
    SamplingSettings,
    SmoothingSettings,
    Tolerance,
)


class TrainingSettings(SamplingSettings):
    """The VAE and its input."""

    object_px: Positive = 12
    velocity: bool = define_setting(True, "the input is the local velocity in the three frames, and not the frames")
    average_frames: bool = define_setting(False, "the outer two of the three frames are each a mean of two")
    rotate_frames: bool = define_setting(True, "without velocity: use the frames' mean and two differences")
    contrast_floor: NonNegative = define_setting(0.02, "differences are divided by local contrast plus this; 0 is off")
    widths: Annotated[list[ChannelCount], Field(min_length=3, max_length=3)] = define_setting(
        [8, 16, 16], "channels of the 7x7, 3x3 and 1x1 blocks"
    )
    latent_size: ChannelCount = define_setting(2, key="latent")
    linear_decoder: bool = define_setting(True, "the decoder has no activation functions")
    variational: bool = define_setting(True, "false trains a plain autoencoder")
    noise_std: Positive = define_setting(1.8, "the decoder's standard deviation, over the input's", key="noise")
    iteration_count: IterationCount = define_setting(400, "training iterations", key="steps")
    batch_size: Count = define_setting(16, key="batch")
    crop_px: Annotated[int, Field(ge=16, multiple_of=4)] = 32
    mirror: bool = define_setting(True, "the network also trains on mirrored, transposed and reversed crops")
    learning_rate: Positive = 0.001
    anneal: bool = define_setting(True, "use a one-cycle learning-rate schedule")
    max_buffer_frames: Annotated[int, Field(ge=200)] = define_setting(
        3000, "the frame buffer's size", key="pool_frames"
    )

    @property
    def temporal_radius(self) -> int:
        return 2 if self.average_frames else 1


class GaussianSettings(CovarianceSettings):
    """The Gaussian at each location of the VAE's mean map."""

    add_log_normalizer: bool = define_setting(False, "score by likelihood and not by distance", key="normalise")
    log_scores: bool = define_setting(True, "average log distances in place of log-likelihoods")
    field_px: Annotated[int, Field(ge=0, multiple_of=4)] = define_setting(
        4, "average over this much of each 28 px receptive field"
    )


class VaeSettings(DetectorSettings):
    training: TrainingSettings = define_setting(TrainingSettings(), key="train_vae")
    gaussians: GaussianSettings = define_setting(GaussianSettings(), key="fit_gaussians")
    smoothing: SmoothingSettings = SmoothingSettings(height=1.2, width=0.8, steps_before=3, exponent=2)
    tolerance: Tolerance = Tolerance(frame_auc=0.04, pixel_auc=0.08)

    @property
    def temporal_radius(self) -> int:
        return self.training.temporal_radius


PAPER_PRESET = {
    "train_vae": {
        "object_px": 10_000.0,
        "motion": 1e-6,
        "velocity": False,
        "average_frames": True,
        "contrast_floor": 0.0,
        "widths": [6, 8, 8],
        "latent": 3,
        "linear_decoder": False,
        "noise": 0.5**0.5,
        "mirror": False,
        "learning_rate": 1e-4,
        "anneal": False,
        "steps": 800,
        "crop_px": 48,
        "batch": 8,
    },
    "fit_gaussians": {
        "emphasis": 0.0,
        "neighbourhood": 0.0,
        "shrinkage": 0.2,
        "isotropy": 0.0,
        "normalise": True,
        "log_scores": False,
        "field_px": 28,
    },
    "smoothing": NO_SMOOTHING,
}

DETECTOR = DetectorDeclaration(
    name="vae",
    settings_class=VaeSettings,
    steps=(
        Step("train_vae", "vad.detectors.vae.training:train_network", ("train_vae",), loss_curves=("vae",)),
        Step(
            "fit_gaussians",
            "vad.detectors.vae.training:fit_gaussians",
            sections=("train_vae", "fit_gaussians"),
            inputs=(FRAMES_INPUT, "train_vae"),
        ),
    ),
    detector_class="vad.detectors.vae.inference:VaeDetector",
    presets={"paper": PAPER_PRESET},
    uses_color=True,
    feature_figure="vad.detectors.vae.figures:draw_features",
)
