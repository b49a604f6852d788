"""The configurations that the results page compares: each is a detector, and what differs from its defaults."""

from typing import Any

from vad.detectors.cdbn.settings import MODALITIES
from vad.detectors.common.registry import get_declaration

PRESET_VARIANT = "paper preset"
# These run for every seed, and are stored with the intervals that a paired comparison needs.
HEADLINE_VARIANTS = ("default", PRESET_VARIANT, "untrained networks", "energy alone")
NO_SMOOTHING = {"height": 0, "width": 0, "steps_before": 0, "steps_after": 0}


def _select_modality(modality: str) -> dict[str, Any]:
    return {"train_fusion.weights": {name: int(name == modality) for name in MODALITIES}}


def _set_all_networks(**values: Any) -> dict[str, Any]:
    return {"train_cdbn": dict.fromkeys(MODALITIES, values)}


def _select_paper_values(detector: str, section: str, *keys: str) -> dict[str, Any]:
    return {section: {key: get_declaration(detector).presets["paper"][section][key] for key in keys}}


# `benchmarks.ablations` measures these.
ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "vae": {
        "default": {},
        "untrained network": {"train_vae.steps": 0},
        "plain autoencoder": {"train_vae.variational": False},
        "one shared Gaussian": {"fit_gaussians": {"shared": True, "emphasis": 0}},
        "plain covariances": {"fit_gaussians.emphasis": 0},
        "no pooling or shrinkage": {"fit_gaussians": {"neighbourhood": 0, "shrinkage": 0, "isotropy": 0}},
        "log-likelihood scores": _select_paper_values("vae", "fit_gaussians", "normalise", "log_scores"),
        "whole receptive field, no smoothing": {"fit_gaussians.field_px": 28, "smoothing.vae": NO_SMOOTHING},
        "frame differences, not velocity": _select_paper_values("vae", "train_vae", "velocity", "latent"),
        "nonlinear decoder": {"train_vae.linear_decoder": False},
        "no mirrored crops": {"train_vae.mirror": False},
        "outer frames averaged": {"train_vae.average_frames": True},
        "paper's loss scale and learning rate": _select_paper_values(
            "vae", "train_vae", "noise", "learning_rate", "anneal"
        ),
        "twice the size, every frame": {"train_vae": {"object_px": 24, "motion": 1e-6}},
    },
    "cdbn": {
        "default": {},
        "energy alone": _select_modality("energy"),
        "visual alone": _select_modality("visual"),
        "motion maps alone": _select_modality("motion"),
        "equal modality weights": {"train_fusion.weights.motion": 1},
        "untrained networks": _set_all_networks(steps=0) | {"train_fusion.steps": 0},
        "principal energy, not velocity": {"energy_features.velocity": False},
        "no perspective": {"energy_features.perspective": False},
        "the image, not silhouettes": {"energy_features.silhouette": False},
        "one speed for each patch": _select_paper_values(
            "cdbn", "energy_features", "min_speed_quantile", "speed_quantiles"
        ),
        "paper's foreground and windows": _select_paper_values(
            "cdbn", "energy_features", "foreground_ratio", "windows_px"
        ),
        "pooling probabilities": _set_all_networks(rectified=False),
        "paper's optimizer and batch": _set_all_networks(adam=False, learning_rate=0.05, batch=256),
        "SVM on probabilities": {"fit_svm.features": "probabilities"},
        "maximum over patches, no smoothing": {"fit_svm.overlap": "max", "smoothing.cdbn": NO_SMOOTHING},
    },
}

# `benchmarks.accuracy` measures these, through the pipeline.
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "pace": {
        "default": {},
        "no degradations": {"train_pace": {"degraded": 0, "illumination_px": 0}},
        "no appearance cue": {"fit_places.shape": 0},
        "speed cue alone": {"fit_places": {"hurry": 0, "shape": 0, "direction": 0, "place": 0}},
        "no location and direction cues": {"fit_places": {"direction": 0, "place": 0}},
        "no smoothing": {"smoothing.pace": NO_SMOOTHING},
    },
    "vae": {"default": {}, PRESET_VARIANT: {"preset.vae": "paper"}},
    "cdbn": {
        **{name: ABLATIONS["cdbn"][name] for name in ("default", "energy alone", "untrained networks")},
        PRESET_VARIANT: {"preset.cdbn": "paper"},
    },
    "dino": {"default": {}},
    "pace_dino": {"default": {}},
    "differencing": {"default": {}},
}
