"""What a detector computes for one frame."""

from collections import deque
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from vad.core.errors import UsageError
from vad.detectors.common.contract import resolve_reference
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.state import DetectorState
from vad.detectors.common.tiles import TileGroup, draw_tiles
from vad.detectors.maps.inference import compute_cue_maps, stabilize_timesteps, stack_member_maps
from vad.engine.scoring.frame_rates import get_frame_rate
from vad.engine.scoring.shards import resample_for_detector
from vad.model.model import Model
from vad.video.files.clips import Clip, ClipReader

CONTEXT_STEP_COUNT = 60


def _read_context(state: DetectorState, clip: Clip, frame_index: int, fps: float | None) -> tuple[np.ndarray, int]:
    """Return the detector's images around a frame, and the index of the frame's own."""
    rate = get_frame_rate(state, fps)
    timesteps = resample_for_detector(state, ClipReader(clip, rate), state.get_period_s(clip.get_fps(rate)))
    earlier: deque = deque(maxlen=CONTEXT_STEP_COUNT)
    for timestep in timesteps:
        earlier.append(timestep)
        if any(index == frame_index for index, _ in timestep.frames):
            context = [*earlier, *islice(timesteps, CONTEXT_STEP_COUNT)]
            images = [step.image for step in stabilize_timesteps(state, context)]
            radius = state.temporal_radius
            return np.stack(images[:1] * radius + images + images[-1:] * radius), len(earlier) - 1 + radius
    raise UsageError(f"{clip.name} has no frame {frame_index}")


def draw_features(model: Model, clip: Clip, frame_index: int, fps: float | None) -> Figure:
    """Use the detector's own figure if it declares one, and otherwise show its weighted cues."""
    state, cues = model.state, model.postprocessor.cues
    contexts = [_read_context(member, clip, frame_index, fps) for member in state.scoring_states]
    frames, index = contexts[0]
    if reference := get_declaration(model.detector).feature_figure:
        return resolve_reference(reference)(state.detector, frames, index)
    member_maps = [
        compute_cue_maps(member, images[center - member.temporal_radius : center + member.temporal_radius + 1])[0]
        for member, (images, center) in zip(state.scoring_states, contexts, strict=True)
    ]
    cue_maps = stack_member_maps(*member_maps)
    tiles = [(cue.name, cue.weight * cue_map) for cue, cue_map in zip(cues, cue_maps, strict=True) if cue.weight]
    total = np.sum([cue_map for _, cue_map in tiles], axis=0)
    low, high = min(0, total.min()), max(cue_map.max() for _, cue_map in tiles) + 1e-9
    overview = [("frame", frames[index] / 255), ("score", (total - low) / (total.max() - low + 1e-9))]
    groups = [TileGroup(f"{clip.name}, frame {frame_index}, and its score before smoothing", overview, column_count=2)]
    cue_group = TileGroup(f"The weighted cues, from {low:.3g} to {high:.3g}", tiles, 3, (low, high), "magma")
    return draw_tiles([*groups, cue_group] if len(tiles) > 1 else groups)
