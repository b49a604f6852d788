"""Converting the arrays and header of an older model file to the current format."""

import re
from copy import deepcopy

import numpy as np

from vad.core.settings import get_setting, merge_settings, unflatten_keys, validate_settings
from vad.core.tensor_file import Arrays, Header, TensorFile
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.steps import limit_steps_after

FORMAT_1_VERSION = "0.1.0"
FORMAT_1_MIN_SPEED = -0.5
FORMAT_1_CORRECTION_LIMITS = [0.0, 2.5, False]
FORMAT_1_IMPLIED_EVENT_SETTINGS = {"min_evidence_s": 0.0, "episode_s": 0.0, "min_stationary_s": 0.0}
FORMAT_1_IMPLIED_ARRAYS = {"pace": {"detector.is_scene_empty": np.array(False)}}
FORMAT_1_ARRAY_NAMES = {
    r"^ignore$": "ignore_mask",
    r"^normal\.scores$": "calibration.scores",
    r"^normal\.held_out$": "calibration.is_held_out",
    r"^normal\.active$": "calibration.has_motion",
    r"\.network\.first\.": ".network.conv1.",
    r"\.network\.second\.": ".network.conv2.",
    r"\.network\.near\.": ".network.conv3.",
    r"\.network\.far\.": ".network.dilated.",
    r"\.network\.mix\.": ".network.pointwise.",
    r"\.place_codes$": ".position_embeddings",
    r"\.place_surprise$": ".location_nll",
    r"\.heading_surprise$": ".direction_nll",
    r"\.usual_tones$": ".intensity_bounds",
    r"\.log_normaliser$": ".log_normalizer",
    r"\.finder\.": ".patch_extractor.",
    r"\.first\.": ".layer_1.",
    r"\.second\.": ".layer_2.",
    r"\.centre$": ".layer_1.visible_mean",
    r"\.spread$": ".layer_1.visible_std",
    r"\.support$": ".support_vectors",
    r"\.lowest_score$": ".min_score",
}
# The values that a format 1 model was trained with if its header lacks the key.
FORMAT_1_IMPLIED_SETTINGS = {
    "train_pace.illumination_px": 0,
    "train_pace.degraded": 0.0,
    "train_vae.average_frames": True,
    "train_vae.velocity": False,
    "train_vae.mirror": False,
    "train_vae.linear_decoder": False,
    "energy_features.velocity": False,
    "energy_features.silhouette": False,
    "energy_features.min_speed_quantile": 0.0,
    **{f"train_cdbn.{modality}.rectified": False for modality in ("visual", "energy", "motion")},
    "fit_gaussians.isotropy": 0.0,
    "fit_gaussians.emphasis": 0.0,
    "fit_gaussians.normalise": True,
}


def _rename_array(name: str) -> str:
    for pattern, replacement in FORMAT_1_ARRAY_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _convert_vae(arrays: Arrays, settings: Header) -> None:
    """Two settings scaled the input's channels, as an array does now."""
    training = settings["train_vae"]
    scales = [training.pop("appearance_weight"), training.pop("first_difference_weight"), 1.0]
    color_count = arrays["detector.vae.encoder.0.weight"].shape[1] // len(scales)
    input_scale = np.repeat(scales if training["rotate_frames"] else np.ones(len(scales)), color_count)
    arrays["detector.vae.input_scale"] = input_scale.astype("f4").reshape(-1, 1, 1)


def _convert_cdbn(arrays: Arrays, settings: Header) -> None:
    """Only a first layer standardized its input, and the lowest speed level had no threshold."""
    for modality, network_settings in settings["train_cdbn"].items():
        network_settings.pop("boost", None)
        prefix = f"detector.{modality}"
        if not settings["train_fusion"]["weights"][modality]:  # its network was not stored
            continue
        arrays[f"{prefix}.output_std"] = np.ones((), "f4")
        for layer in (f"{prefix}.layer_1", f"{prefix}.layer_2"):
            shape = len(arrays[f"{layer}.visible_bias"]), 1, 1
            arrays[f"{layer}.visible_mean"] = np.full(shape, arrays.get(f"{layer}.visible_mean", 0), "f4")
            arrays.setdefault(f"{layer}.visible_std", np.ones((), "f4"))
    fusion = "detector.fusion"
    mean = arrays[f"{fusion}.visible_mean"] = (1 + np.tanh(arrays[f"{fusion}.visible_bias"] / 2)) / 2
    arrays[f"{fusion}.hidden_bias"] = arrays[f"{fusion}.hidden_bias"] + mean @ arrays[f"{fusion}.weight"]
    thresholds = "detector.patch_extractor.speed_thresholds"
    arrays[thresholds] = np.insert(arrays[thresholds], 0, FORMAT_1_MIN_SPEED)


FORMAT_1_CONVERTERS = {"vae": _convert_vae, "cdbn": _convert_cdbn}


def _migrate_format_1(arrays: Arrays, header: Header) -> tuple[Arrays, Header]:
    declaration = get_declaration(header["detector"])
    implied = {
        key: value
        for key, value in FORMAT_1_IMPLIED_SETTINGS.items()
        if get_setting(header["settings"], key.split(".")[0])
    }
    values = deepcopy(merge_settings(unflatten_keys(implied), header["settings"]))
    arrays = {_rename_array(name): array for name, array in arrays.items()}
    if convert := FORMAT_1_CONVERTERS.get(header["detector"]):
        convert(arrays, values)
    settings = validate_settings(declaration.settings_class, values)
    radius = settings.temporal_radius
    steps_after = limit_steps_after(header["smoothing"]["steps_after"], 1.0, radius, header["view"]["period_s"])
    state = {
        "detector_name": header["detector"],
        "hyperparameters": {key: values[key] for key in ("seed", *declaration.training_sections)},
        "sampling_spec": header["view"],
        "extraction_spec": header["extracted_view"],
        "source_fps": header["source_fps"],
        "is_fps_assumed": header["rate_is_guessed"],
        "is_scene_empty": False,
        "temporal_radius": radius,
        "left_padding": max(0, radius - steps_after),
        "decision_threshold": header["boundary"],
        "frame_store_digest": "",
        "correction_limits": FORMAT_1_CORRECTION_LIMITS,
    }
    postprocessor = {
        "sampling_spec": header["view"],
        "smoothing": header["smoothing"] | {"steps_after": steps_after},
        "cues": declaration.list_cues(settings),
        "member_offsets": [],
    }
    implied_arrays = FORMAT_1_IMPLIED_ARRAYS.get(header["detector"], {}) | {"normal_dwell_s": np.zeros((1, 1), "f4")}
    return implied_arrays | arrays, {
        "vad_version": FORMAT_1_VERSION,
        "state": state,
        "postprocessor": postprocessor,
        "member_min_levels": [],
        "attenuation_heights": [],
        "background_score": header["floor"],
        "min_level": None,
        "health_baseline": {},
        "events": FORMAT_1_IMPLIED_EVENT_SETTINGS | header["events"],
        "highest_normal": header["highest_normal"],
    }


def migrate_model(tensor_file: TensorFile) -> tuple[Arrays, Header]:
    arrays, header, format_version = tensor_file
    return _migrate_format_1(arrays, header) if format_version == 1 else (arrays, header)
