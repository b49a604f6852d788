"""The training steps of `cdbn`."""

from vad.detectors.cdbn.settings import MODALITIES, PAPER_PRESET, CdbnSettings
from vad.detectors.common.contract import DetectorDeclaration, Step
from vad.detectors.common.settings import Cue

DETECTOR = DetectorDeclaration(
    name="cdbn",
    settings_class=CdbnSettings,
    steps=(
        Step("energy_features", "vad.detectors.cdbn.training:sample_patches", ("energy_features",)),
        Step(
            "train_cdbn",
            "vad.detectors.cdbn.training:train_network",
            sections=("train_cdbn.{modality}",),
            inputs=("energy_features",),
            modalities=MODALITIES,
            loss_curves=("cdbn_{modality}_layer_1", "cdbn_{modality}_layer_2"),
        ),
        Step(
            "train_fusion",
            "vad.detectors.cdbn.training:train_fusion",
            sections=("energy_features.patch_px", "train_cdbn", "train_fusion"),
            inputs=("energy_features", "train_cdbn"),
            loss_curves=("cdbn_fusion",),
        ),
        Step(
            "fit_svm",
            "vad.detectors.cdbn.training:fit_svm",
            sections=("energy_features.patch_px", "train_cdbn", "train_fusion", "fit_svm"),
            inputs=("energy_features", "train_cdbn", "train_fusion"),
        ),
    ),
    detector_class="vad.detectors.cdbn.inference:CdbnDetector",
    presets={"paper": PAPER_PRESET},
    decision_threshold=0.0,
    cues=(Cue("visual", reason="appearance"), Cue("energy", reason="speed"), Cue("motion", reason="direction")),
    feature_figure="vad.detectors.cdbn.figures:draw_features",
)
