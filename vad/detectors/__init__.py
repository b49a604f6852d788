"""The detectors, and the names with which a plug-in declares one. See docs/plugins.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vad.core.settings import Section, define_setting
    from vad.detectors.common.contract import Detector, DetectorDeclaration, Step, StepContext
    from vad.detectors.common.ensemble import declare_ensemble
    from vad.detectors.common.settings import CueWeights, DetectorSettings, SamplingSettings, SmoothingSettings
    from vad.detectors.common.torch_detector import TorchDetector


__all__ = [
    "CueWeights",
    "Detector",
    "DetectorDeclaration",
    "DetectorSettings",
    "SamplingSettings",
    "Section",
    "SmoothingSettings",
    "Step",
    "StepContext",
    "TorchDetector",
    "declare_ensemble",
    "define_setting",
]


def __getattr__(name: str) -> Any:
    for module_name in (
        "vad.core.settings",
        "vad.detectors.common.settings",
        "vad.detectors.common.contract",
        "vad.detectors.common.ensemble",
        "vad.detectors.common.torch_detector",
    ):
        if name in __all__ and hasattr(module := import_module(module_name), name):
            return getattr(module, name)
    raise AttributeError(f"module 'vad.detectors' has no attribute {name!r}")
