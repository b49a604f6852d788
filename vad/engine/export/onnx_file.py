"""Writing a model as an ONNX file."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from vad import __version__
from vad.core.errors import UsageError, VadError
from vad.core.files import write_bytes
from vad.core.paths import validate_output_path
from vad.detectors.maps.inference import count_context_steps
from vad.engine.export.graph import ScoringGraph
from vad.model.model import Model

OPSET_VERSION = 20
PRODUCER_NAME = "vad-pipeline"
OUTPUT_NAMES = ("anomaly_maps", "scores", "matches_background")


def _describe_model(model: Model, frame_stride: int) -> dict[str, Any]:
    state, smoothing = model.state, model.postprocessor.smoothing
    context_steps = count_context_steps(state) + max(smoothing.steps_before, smoothing.steps_after)
    return {
        "detector": model.detector,
        "threshold": model.threshold.level,
        "low_threshold": model.threshold.low_level,
        "alarms_per_hour": model.threshold.alarms_per_hour,
        "width": state.extraction_spec.width,
        "height": state.extraction_spec.height,
        "pixel_format": "rgb24" if state.extraction_spec.color else "gray",
        "fps": state.source_fps,
        "frame_step": frame_stride,
        "period_s": state.sampling_spec.period_s,
        "context_frames": context_steps * frame_stride,
        "delay_s": model.delay_s,
    }


@contextlib.contextmanager
def _silence_exporter() -> Iterator[None]:
    """It reports on optional packages and on its own internals, which a user cannot act on."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def write_onnx_file(model: Model, path: Path) -> None:
    validate_output_path(path, PRODUCER_NAME)
    if model.state.members or model.state.detector.sample_stride > 1:
        raise UsageError(f"{model.detector} cannot be exported: a graph holds one detector that scores every timestep")
    graph = ScoringGraph(model).eval()
    example = torch.zeros((20 * graph.frame_stride, *model.state.backgrounds.shape[1:]), dtype=torch.uint8)
    try:
        with _silence_exporter(), torch.no_grad():
            traced = torch.export.export(graph, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
            program: Any = torch.onnx.export(
                traced,
                input_names=["frames"],
                output_names=OUTPUT_NAMES,
                opset_version=OPSET_VERSION,
                dynamic_shapes=[{0: "frame_count"}],
                verbose=False,
            )
    except Exception as error:  # a plug-in's code can fail in any way under the tracer
        raise VadError(
            f"the detector {model.detector} cannot be traced ({str(error).strip().partition(chr(10))[0][:200]}); "
            "write it as a TorchDetector, as docs/plugins.md shows"
        ) from error
    proto = program.model_proto
    proto.producer_name, proto.producer_version = PRODUCER_NAME, __version__
    # The exporter annotates the graph with stack traces, which hold the paths of this machine.
    for item in (proto, proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output):
        del item.metadata_props[:]
    for item in (*proto.graph.value_info, *proto.graph.initializer):
        del item.metadata_props[:]
    for key, value in _describe_model(model, graph.frame_stride).items():
        proto.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
    write_bytes(path, proto.SerializeToString())
