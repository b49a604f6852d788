"""Anomaly detection for fixed-camera video. See docs/python.md."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from vad.core.limits import MAX_IMAGE_PIXELS, OPENCV_LIMIT_VARIABLE

if TYPE_CHECKING:
    from vad.api import (
        Model,
        Results,
        UsageError,
        VadError,
        compare,
        evaluate,
        fit,
        load,
        load_plugin,
        score,
        update,
        write_report,
    )

__all__ = [
    "Model",
    "Results",
    "UsageError",
    "VadError",
    "compare",
    "evaluate",
    "fit",
    "load",
    "load_plugin",
    "score",
    "update",
    "write_report",
]
__version__ = "0.2.0"

# ONNX Runtime and OpenCV read these once, when they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault(OPENCV_LIMIT_VARIABLE, str(MAX_IMAGE_PIXELS))


def __getattr__(name: str) -> Any:
    # A lazy import keeps `vad --help` and the small stages fast.
    if name not in __all__:
        raise AttributeError(f"module 'vad' has no attribute {name!r}")
    return getattr(import_module("vad.api"), name)
