"""The network's inputs, layers and outputs. The functions accept NumPy and torch values, for all runtimes."""

from collections.abc import Callable
from typing import Any, NamedTuple


class HeadOutputs(NamedTuple):
    """Each is [N, h, w], with one value for a cell of 4x4 pixels."""

    speed: Any  # this and the velocity are in units of the location's RMS speed
    velocity_x: Any
    velocity_y: Any
    motion_logit: Any
    speedup_logit: Any
    appearance_logit: Any


class LayerSpec(NamedTuple):
    kernel_size: int = 3
    stride: int = 1
    dilation: int = 1

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel_size // 2)


STATIC_OUTPUTS = HeadOutputs(
    speed=0, velocity_x=0, velocity_y=0, motion_logit=-10, speedup_logit=-10, appearance_logit=-10
)
ROI_MARGIN_CELLS = 3
OUTPUT_LAYER = "heads"
LAYER_SPECS = {
    "conv1": LayerSpec(stride=2),
    "conv2": LayerSpec(stride=2),
    "conv3": LayerSpec(),
    "dilated": LayerSpec(dilation=2),
    "pointwise": LayerSpec(kernel_size=1),
    OUTPUT_LAYER: LayerSpec(kernel_size=1),
}


def apply_layers(
    inputs: Any, position_embeddings: Any, apply_layer: Callable[[str, Any], Any], add: Callable[[Any, Any], Any]
) -> Any:
    """Connect the layers. `apply_layer` ends each one but the output layer with a ReLU."""
    features = apply_layer("conv3", apply_layer("conv2", apply_layer("conv1", inputs)))
    features = add(features, position_embeddings)
    features = add(features, apply_layer("dilated", features))
    return apply_layer(OUTPUT_LAYER, apply_layer("pointwise", features))


def compress_difference(previous_frame: Any, next_frame: Any) -> Any:
    """Saturate the frame difference, so that the response depends on speed more than on contrast."""
    difference = next_frame - previous_frame
    divisor = abs(difference)
    divisor *= 0.25  # in place, since allocating each step's result costs as much as computing it
    divisor += 8
    difference /= divisor
    return difference


def normalize_intensity(frame: Any) -> Any:
    return frame * (1 / 64) - 2


def remove_illumination(frames: Any, local_means: Any) -> Any:
    """Divide out smooth changes of light. The offset limits the amplification of noise in dark regions."""
    ratios = frames + 32
    ratios /= local_means + 32
    ratios *= 160
    ratios -= 32
    return ratios
