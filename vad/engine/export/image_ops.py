"""Tensor forms of the OpenCV calls that scoring uses, for batches of images [T, H, W] or [T, C, H, W]."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from vad.video.processing.image_ops import compute_cubic_weights, select_downscale_interpolation

type ImageFunction = Callable[[Tensor], Tensor]

FIXED_POINT_SCALE = 2048
GRAY_WEIGHTS = (9798, 19235, 3735)  # of red, green and blue, in units of 2^-15


def tabulate_filter(apply_filter: Callable[[np.ndarray], np.ndarray], height: int, width: int) -> ImageFunction:
    """Turn a separable linear filter that preserves constants into two matrices, by applying it to impulses."""
    rows = [apply_filter(np.tile(impulse[:, None], (1, width)))[:, 0] for impulse in np.eye(height, dtype=np.float32)]
    columns = [apply_filter(np.tile(impulse, (height, 1)))[0] for impulse in np.eye(width, dtype=np.float32)]
    left, right = torch.tensor(np.transpose(rows)), torch.tensor(np.array(columns))
    return lambda images: left @ images @ right


def round_half_up(values: Tensor) -> Tensor:
    return (values + 0.5).floor()


def convert_to_gray(images: Tensor) -> Tensor:
    if images.ndim == 3:
        return images
    return round_half_up((images * images.new_tensor(GRAY_WEIGHTS)[:, None, None]).sum(dim=1) / 2**15)


def _list_linear_taps(length: int, new_length: int) -> list[tuple[Tensor, Tensor]]:
    positions = ((torch.arange(new_length).double() + 0.5) * length / new_length - 0.5).float().clamp(0, length - 1)
    indices, weights = positions.long(), (positions.frac() * FIXED_POINT_SCALE).round()
    return [(indices, FIXED_POINT_SCALE - weights), ((indices + 1).clamp(max=length - 1), weights)]


def create_downscaler(shape: tuple[int, int], height: int, width: int) -> ImageFunction:
    """As `downscale_image`. OpenCV's fixed-point rounding is kept, since a detector notices one gray level."""
    if shape == (height, width):
        return lambda images: images
    row_taps, column_taps = _list_linear_taps(shape[0], 2 * height), _list_linear_taps(shape[1], 2 * width)
    average_areas = None
    if select_downscale_interpolation(shape[1], width) == cv2.INTER_AREA:
        size = 2 * width, 2 * height
        average_areas = tabulate_filter(lambda image: cv2.resize(image, size, interpolation=cv2.INTER_AREA), *shape)

    def downscale_images(images: Tensor) -> Tensor:
        if average_areas:
            doubled = average_areas(images).round()
        else:
            first, second = (images[..., indices] * weights for indices, weights in column_taps)
            columns = ((first + second) / 16).floor().int()
            first, second = (
                columns[..., indices, :] * weights.int()[:, None] // 2**16 for indices, weights in row_taps
            )
            doubled = round_half_up((first + second).float() / 4)
        return round_half_up(torch.nn.functional.avg_pool2d(doubled, 2))

    return downscale_images


def translate_images(images: Tensor, shifts: Tensor) -> Tensor:
    """As `translate_image`, with x and y in each row of `shifts` [T, 2]."""
    for axis, shift in zip((-1, -2), shifts.unbind(1), strict=True):
        length = images.shape[axis]
        shift = shift.reshape(-1, *[1] * (images.ndim - 1))
        indices = torch.arange(length).reshape(length, *[1] * (-1 - axis)) + shift.floor().long()
        taps = [
            images.gather(axis, (indices + offset).clamp(0, length - 1).expand_as(images))
            * compute_cubic_weights((shift.floor() + offset - shift).abs())
            for offset in range(-1, 3)
        ]
        images = taps[0] + taps[1] + taps[2] + taps[3]
    return images
