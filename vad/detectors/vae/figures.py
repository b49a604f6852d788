"""The paper's figures for one timestep: the VAE's input, reconstruction and features, and one location's Gaussian."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vad.detectors.common.device import copy_to_device
from vad.detectors.common.tiles import TileGroup, draw_tiles
from vad.detectors.vae.inference import VaeDetector, compute_mean_maps, create_frame_stacks

MAX_CHANNEL_COUNT = 8
SCATTER_INCHES = 2.7
VELOCITY_CAPTIONS = ("x velocity", "y velocity")
FRAME_CAPTIONS = {  # by `rotate_frames`
    True: ("appearance", "first difference", "second difference"),
    False: ("previous frames", "frame", "next frames"),
}


def _scale_symmetrically(images: np.ndarray) -> np.ndarray:
    return images / (np.quantile(np.abs(images), 0.999, axis=(1, 2), keepdims=True) + 1e-12)


def _draw_scatter(axes: Axes, offsets: np.ndarray, covariance: np.ndarray, index: int) -> None:
    """`offsets` [T, D] are one location's features minus its mean."""
    variances, directions = np.linalg.eigh(covariance)
    points = np.pad(offsets @ directions[:, :-3:-1] / np.sqrt(variances[:-3:-1]), ((0, 0), (0, 1)))[:, :2]
    angles = np.linspace(0, 2 * np.pi, 100)
    for scale in (1, 2, 3):
        label = "normal video: 1, 2 and 3 standard deviations" if scale == 1 else None
        axes.plot(scale * np.cos(angles), scale * np.sin(angles), "0.6", lw=0.8, label=label)
    axes.scatter(points[:, 0], points[:, 1], s=9, color="#0072b2", label="this clip, around the frame")
    axes.scatter(points[index, 0], points[index, 1], s=90, color="#d55e00", marker="*", label="the frame")
    axes.set_title("Features at the location with the highest score", fontsize=9, fontweight="bold", loc="left")
    axes.set(xlabel="First principal axis, standard deviations", ylabel="Second axis")
    axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5))


@torch.inference_mode()
def draw_features(detector: VaeDetector, frames: np.ndarray, index: int) -> Figure:
    settings = detector.settings.training
    radius = settings.temporal_radius
    window = frames[index - radius : index + radius + 1]
    features = compute_mean_maps(detector.network, frames, settings)
    stack = create_frame_stacks(copy_to_device(window), settings)
    reconstruction = detector.network.decoder(features[index - radius, None])
    captions = VELOCITY_CAPTIONS if settings.velocity else FRAME_CAPTIONS[settings.rotate_frames]
    # A color stack has three channels for each frame.
    inputs, outputs = (
        item[0].unflatten(0, (len(captions), -1)).mean(dim=1).cpu().numpy() for item in (stack, reconstruction)
    )
    offsets = (features - detector.gaussians.mean.permute(2, 0, 1)).cpu().numpy()
    frame_offsets = offsets[index - radius, :MAX_CHANNEL_COUNT]
    scores = detector.compute_anomaly_maps(window)[0]
    output_captions = [f"{caption}, decoded" for caption in captions]
    stack_tiles = zip(
        [*captions, *output_captions],
        [*_scale_symmetrically(inputs), *_scale_symmetrically(outputs)],
        strict=True,
    )
    score_tiles = [("frame", frames[index] / 255), ("score", (scores - scores.min()) / (np.ptp(scores) + 1e-12))]
    channels = enumerate(_scale_symmetrically(frame_offsets), 1)
    channel_tiles = [(f"channel {number}", channel) for number, channel in channels]
    groups = [
        TileGroup("The frame and its score", score_tiles, column_count=2),
        TileGroup("The VAE's input and its reconstruction", list(stack_tiles), 4 if settings.velocity else 3, (-1, 1)),
        TileGroup("The mean map, minus each location's mean", channel_tiles, 4, (-1, 1), "RdBu_r"),
    ]
    figure = draw_tiles(groups, SCATTER_INCHES)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    whitening = detector.gaussians.whitening[row, column].cpu().numpy()
    axes = figure.add_axes((0.09, 0.45 / figure.get_figheight(), 0.48, (SCATTER_INCHES - 0.8) / figure.get_figheight()))
    _draw_scatter(axes, offsets[:, :, row, column], np.linalg.inv(whitening @ whitening.T), index - radius)
    return figure
