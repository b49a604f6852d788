"""Figures of the features that `cdbn` computes and the filters that it learns."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure

from vad.core.tensor_file import Arrays
from vad.detectors.cdbn.energy import DIRECTIONS
from vad.detectors.cdbn.inference import CdbnDetector, load_patch_extractor
from vad.detectors.cdbn.patches import PatchExtractor
from vad.detectors.cdbn.settings import ENERGY_RADIUS, MODALITIES, EnergySettings
from vad.detectors.cdbn.training import load_patches
from vad.detectors.common.device import copy_to_device
from vad.detectors.common.tiles import TileGroup, draw_tiles
from vad.video.processing.frame_store import FrameStore

MOTION_CHANNELS = ["slow", "medium", "fast", *list(DIRECTIONS)[1:]]
PATCH_COUNT = 5
FILTERS_PER_ROW = 10


def _tile_filters(filters: np.ndarray) -> np.ndarray:
    """[K, C, P, P] -> one image of each filter's strongest channel, scaled to the range from -1 to 1."""
    channels = filters[np.arange(len(filters)), np.abs(filters).sum(axis=(2, 3)).argmax(axis=1)]
    channels = channels / np.abs(channels).max(axis=(1, 2), keepdims=True)
    padded = np.pad(channels, ((0, -len(filters) % FILTERS_PER_ROW), (0, 1), (0, 1)), constant_values=np.nan)
    return np.vstack([np.hstack(list(row)) for row in np.split(padded, len(padded) // FILTERS_PER_ROW)])


def _group_energies(extractor: PatchExtractor, frames: np.ndarray) -> TileGroup:
    """`frames` has the frame to show in its middle."""
    middle = len(frames) // 2
    window = copy_to_device(frames[middle - ENERGY_RADIUS : middle + ENERGY_RADIUS + 1])
    energies = extractor.oriented_energy(window / 255)[0].sqrt().cpu().numpy()
    tiles = [("frame", frames[middle] / 255), *zip(DIRECTIONS, energies / max(energies.max(), 1e-9), strict=True)]
    return TileGroup("The nine oriented energies (square root)", tiles, column_count=5)


def _group_motion_maps(title: str, motion_maps: np.ndarray) -> TileGroup:
    tiles = [tile for channels in motion_maps for tile in zip(MOTION_CHANNELS, channels, strict=True)]
    return TileGroup(title, tiles, len(MOTION_CHANNELS))


def _group_filters(arrays: Arrays) -> TileGroup:
    tiles = [(modality, _tile_filters(arrays[f"{modality}.layer_1.weight"])) for modality in MODALITIES]
    return TileGroup("First-layer filters (the strongest channel of each)", tiles, column_count=3, value_range=(-1, 1))


def draw_figures(directory: Path, frame_store: FrameStore, arrays: Arrays, settings: EnergySettings) -> None:
    """`arrays` holds the outputs of the steps `energy_features` and `train_cdbn`."""
    directory.mkdir(parents=True)
    extractor = load_patch_extractor(arrays, settings)
    spec = frame_store.derive_sampling_spec(settings.object_px, settings.motion)
    most_active_chunk = max(frame_store.chunks, key=lambda chunk: (chunk.training_frame_count, chunk.activity))
    (sequence,) = frame_store.read_sequences(spec, [most_active_chunk], frame_store.get_frame_stride(spec))
    motion_maps = load_patches(arrays).create_motion_maps(extractor.speed_thresholds).cpu().numpy()
    selected_maps = motion_maps[:: len(motion_maps) // PATCH_COUNT][:PATCH_COUNT]
    groups = {
        "energies": _group_energies(extractor, sequence[: 2 * ENERGY_RADIUS + 1]),
        "motion_maps": _group_motion_maps("Motion maps, one patch per row", selected_maps),
        "filters": _group_filters(arrays),
    }
    for name, group in groups.items():
        draw_tiles([group]).savefig(directory / f"{name}.png", dpi=130)


@torch.inference_mode()
def draw_features(detector: CdbnDetector, frames: np.ndarray, index: int) -> Figure:
    """The paper's figures for one timestep: energies, speed, motion maps, and the learned filters."""
    extractor, radius = detector.patch_extractor, detector.settings.temporal_radius
    window = frames[index - radius : index + radius + 1]
    fields = extractor.compute_motion_fields(copy_to_device(window))
    speed, direction = (values[len(values) // 2].cpu().numpy() for values in (fields.speed, fields.direction))
    speed = speed / max(speed.max(), 1e-9)
    hsv_image = np.dstack([direction / (len(DIRECTIONS) - 1), np.ones_like(speed), speed**0.5])
    principal_tiles = [("speed", speed), ("its direction (hue)", hsv_to_rgb(hsv_image))]
    score_maps = detector.compute_anomaly_maps(window)[0]
    score_maps -= score_maps.min()
    principal_tiles += zip(
        (f"{name} score" for name in MODALITIES), score_maps / max(score_maps.max(), 1e-9), strict=True
    )
    groups = [_group_energies(extractor, window), TileGroup("Motion and scores", principal_tiles, 5)]
    patches = extractor(copy_to_device(window))
    if len(patches.visual):
        selected_maps = patches.create_motion_maps(extractor.speed_thresholds)[patches.speed.amax(dim=(1, 2)).argsort()]
        selected_maps = selected_maps[[len(selected_maps) // 2, -1]].cpu().numpy()
        groups.append(_group_motion_maps("Motion maps of the median patch and of the fastest", selected_maps))
    return draw_tiles([*groups, _group_filters(detector.arrays)])
