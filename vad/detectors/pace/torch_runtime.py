"""Running the network in torch: on CUDA, where ONNX Runtime is not installed, and for `vad export`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vad.core.tensor_file import Arrays, select_prefix
from vad.detectors.common.device import copy_to_device, select_batch_size
from vad.detectors.pace.architecture import (
    LAYER_SPECS,
    OUTPUT_LAYER,
    ROI_MARGIN_CELLS,
    STATIC_OUTPUTS,
    HeadOutputs,
    apply_layers,
)
from vad.detectors.pace.declaration import CELL_PX, TEMPORAL_RADIUS
from vad.detectors.pace.network import create_inputs, normalize_frames


def _find_roi_extent(is_moving: Tensor, axis: int) -> Tensor:
    """[T, h, w] -> 1 from the margin before the first moving row or column to the margin after the last."""
    counts = is_moving.float().sum(dim=3 - axis)
    cumulative = counts.cumsum(dim=1)
    is_inside = (cumulative > 0) & (cumulative - counts < cumulative[:, -1:])
    return F.max_pool1d(is_inside.float()[:, None], 2 * ROI_MARGIN_CELLS + 1, 1, ROI_MARGIN_CELLS).unsqueeze(4 - axis)


class TorchRuntime:
    namespace = torch

    def __init__(self, arrays: Arrays, illumination_px: int) -> None:
        self._weights = {name: copy_to_device(array) for name, array in select_prefix("network", arrays).items()}
        self._embeddings = copy_to_device(arrays["position_embeddings"]).contiguous(memory_format=torch.channels_last)
        self._static_outputs = copy_to_device(np.array(STATIC_OUTPUTS, np.float32))[:, None, None]
        self._illumination_px = illumination_px
        self.min_batch_size = select_batch_size()

    def upload_array(self, array: np.ndarray) -> Tensor:
        return copy_to_device(array)

    def download_array(self, tensor: Tensor) -> np.ndarray:
        return tensor.cpu().numpy()

    def average_cells(self, images: Tensor) -> Tensor:
        return F.avg_pool2d(images.float()[:, None], CELL_PX)[:, 0].round()

    def predict_heads(self, frames: Tensor, is_moving: Tensor) -> HeadOutputs:
        """Zeroing each layer's input outside a frame's ROI equals cropping to it, and keeps the batch whole."""
        roi_masks = _find_roi_extent(is_moving, 1) * _find_roi_extent(is_moving, 2)

        def apply_layer(name: str, features: Tensor) -> Tensor:
            spec = LAYER_SPECS[name]
            if spec.kernel_size > 1:
                features = features * F.interpolate(roi_masks, features.shape[2:])
            parameters = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
            features = torch.conv2d(features, *parameters, spec.stride, spec.padding, spec.dilation)
            return features if name == OUTPUT_LAYER else features.relu_()

        images = normalize_frames(frames.float(), self._illumination_px)
        inputs = create_inputs(images.unfold(0, 2 * TEMPORAL_RADIUS + 1, 1).movedim(-1, 1))
        outputs = apply_layers(inputs, self._embeddings, apply_layer, torch.add)
        return HeadOutputs(*torch.where(roi_masks > 0, outputs, self._static_outputs).unbind(1))
