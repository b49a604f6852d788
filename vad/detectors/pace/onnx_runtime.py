"""Running the network on a CPU, with OpenCV and ONNX Runtime. It needs no torch, whose import takes seconds.

The graph is built here from the weights. A model file holds only numbers, and never a program.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from vad.core.tensor_file import Arrays, select_prefix
from vad.detectors.pace import architecture
from vad.detectors.pace.architecture import LAYER_SPECS, OUTPUT_LAYER, ROI_MARGIN_CELLS, STATIC_OUTPUTS, HeadOutputs
from vad.detectors.pace.declaration import CELL_PX, TEMPORAL_RADIUS

type Roi = tuple[slice, slice]

WINDOW_LENGTH = 2 * TEMPORAL_RADIUS + 1


def _expand_box(box: Sequence[int], scale: int) -> Roi:
    """Add the margin to a box of moving cells, and multiply its coordinates by `scale`."""
    left, top, width, height = box
    rows, columns = (
        slice(scale * max(0, start - ROI_MARGIN_CELLS), scale * (start + length + ROI_MARGIN_CELLS))
        for start, length in ((top, height), (left, width))
    )
    return rows, columns


def _create_session(weights: Arrays, embedding_size: int) -> onnxruntime.InferenceSession:
    nodes: list[Any] = []

    def add_node(operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_layer(name: str, value: str) -> str:
        spec = LAYER_SPECS[name]
        geometry = {"strides": [spec.stride] * 2, "dilations": [spec.dilation] * 2, "pads": [spec.padding] * 4}
        value = add_node("Conv", value, f"{name}.weight", f"{name}.bias", **geometry)
        return value if name == OUTPUT_LAYER else add_node("Relu", value)

    def declare_tensor(name: str, channel_count: int) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channel_count, None, None])

    output = architecture.apply_layers("inputs", "embeddings", add_layer, lambda *pair: add_node("Add", *pair))
    graph = helper.make_graph(
        nodes,
        "pace",
        [declare_tensor("inputs", WINDOW_LENGTH), declare_tensor("embeddings", embedding_size)],
        [declare_tensor(output, len(STATIC_OUTPUTS))],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # scoring several clips at once is more efficient
    options.enable_mem_pattern = False  # it would cache an allocation plan for every ROI size
    onnxruntime.disable_telemetry_events()  # for Windows builds, which ignore ORT_DISABLE_TELEMETRY
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class OnnxRuntime:
    namespace = np
    min_batch_size = 1

    def __init__(self, arrays: Arrays, illumination_px: int) -> None:
        self._embeddings = arrays["position_embeddings"]
        self._illumination_px = illumination_px
        self._session = _create_session(select_prefix("network", arrays), self._embeddings.shape[1])

    def upload_array(self, array: np.ndarray) -> np.ndarray:
        return array

    download_array = upload_array

    def average_cells(self, images: np.ndarray) -> np.ndarray:
        stacked = images.reshape(-1, images.shape[2])  # one OpenCV call then resizes the whole batch
        cells = cv2.resize(stacked, None, fx=1 / CELL_PX, fy=1 / CELL_PX, interpolation=cv2.INTER_AREA)
        return cells.reshape(len(images), -1, cells.shape[1]).astype(np.float32)

    def _normalize_frame(self, frame: np.ndarray) -> np.ndarray:
        if not self._illumination_px:
            return frame.astype(np.float32)
        local_means = cv2.boxFilter(frame, cv2.CV_32F, [self._illumination_px | 1] * 2, borderType=cv2.BORDER_REPLICATE)
        return architecture.remove_illumination(frame.astype(np.float32), local_means)

    def _create_inputs(self, frames: np.ndarray, rois: dict[int, Roi]) -> dict[int, np.ndarray]:
        """Return the network's input [1, 5, H, W] for each timestep's ROI, which is in pixels."""
        # Only the rows that some ROI's illumination depends on are normalized.
        top = max(0, min(rows.start for rows, _ in rois.values()) - self._illumination_px // 2)
        bottom = max(rows.stop for rows, _ in rois.values()) + self._illumination_px // 2

        @lru_cache(WINDOW_LENGTH)
        def get_image(index: int) -> np.ndarray:
            return self._normalize_frame(frames[index, top:bottom])

        @lru_cache(WINDOW_LENGTH)
        def get_difference(index: int) -> np.ndarray:
            return architecture.compress_difference(get_image(index), get_image(index + 1))

        inputs = {}
        for index, (rows, columns) in rois.items():
            crop = np.s_[rows.start - top : rows.stop - top, columns]
            channels = [get_difference(index + offset)[crop] for offset in range(WINDOW_LENGTH - 1)]
            channels.append(architecture.normalize_intensity(get_image(index + TEMPORAL_RADIUS)[crop]))
            inputs[index] = np.array([channels])
        return inputs

    def predict_heads(self, frames: np.ndarray, is_moving: np.ndarray) -> HeadOutputs:
        outputs = np.empty((len(STATIC_OUTPUTS), *is_moving.shape), np.float32)
        outputs[:] = np.array(STATIC_OUTPUTS, np.float32)[:, None, None, None]
        boxes = {index: box for index, box in enumerate(map(cv2.boundingRect, is_moving.view(np.uint8))) if box[2]}
        if not boxes:
            return HeadOutputs(*outputs)
        pixel_rois = {index: _expand_box(box, CELL_PX) for index, box in boxes.items()}
        for index, inputs in self._create_inputs(frames, pixel_rois).items():
            rows, columns = _expand_box(boxes[index], 1)
            embeddings = np.ascontiguousarray(self._embeddings[..., rows, columns])
            (roi_outputs,) = self._session.run(None, {"inputs": inputs, "embeddings": embeddings})
            outputs[:, index, rows, columns] = roi_outputs[0]
        return HeadOutputs(*outputs)
