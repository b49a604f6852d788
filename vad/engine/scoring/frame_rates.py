"""Checking a video's frame rate against a model that was fitted on images of unknown rate."""

import math
from collections import defaultdict
from contextlib import suppress

from vad.core.errors import VadError
from vad.core.log import logger
from vad.detectors.common.state import DetectorState
from vad.video.extraction.scene_statistics import measure_scene
from vad.video.files.clips import Clip, ClipReader
from vad.video.files.timeline import FrameRate
from vad.video.processing.sampling_spec import SamplingSpec

FPS_TOLERANCE = 0.02
MAX_SPEED_RATIO = 1.45


def get_frame_rate(state: DetectorState, fps: float | None) -> FrameRate:
    return FrameRate(fps, is_forced=True) if fps else FrameRate(state.source_fps)


def warn_of_assumed_rate(state: DetectorState, name: str, fps: float) -> None:
    if state.is_fps_assumed and not math.isclose(fps, state.source_fps, rel_tol=FPS_TOLERANCE):
        logger.warning(
            f"{name} runs at {fps:.3g} fps, but the model was fitted on images of unknown rate, so it is scored frame "
            "for frame; fit with --fps to have rates converted"
        )


def _compute_displacement(spec: SamplingSpec, fps: float) -> float:
    """Return the typical distance per frame in image widths. Object heights vary too much from clip to clip."""
    return spec.motion * spec.object_px / (spec.width * spec.period_s * fps)


def check_frame_rates(state: DetectorState, clips: list[Clip], rate: FrameRate) -> dict[Clip, str]:
    """Return an error for each clip that cannot be scored frame for frame, because its typical speed disagrees."""
    clips_by_fps = defaultdict(list)
    for clip in clips if state.is_fps_assumed else []:
        with suppress(VadError):  # scoring reports an unreadable clip
            if not math.isclose(clip.get_fps(rate), state.source_fps, rel_tol=FPS_TOLERANCE):
                clips_by_fps[round(clip.get_fps(rate), 1)].append(clip)
    errors = {}
    model_displacement = _compute_displacement(state.extraction_spec, state.source_fps)
    for fps, group in clips_by_fps.items():
        speed_ratio = 1.0
        with suppress(VadError):  # the clips are too short to measure it
            spec, _, is_empty = measure_scene([ClipReader(clip, rate) for clip in group])
            if not (is_empty or state.is_scene_empty):
                speed_ratio = _compute_displacement(spec, group[0].get_fps(rate)) / model_displacement
        if 1 / MAX_SPEED_RATIO < speed_ratio < MAX_SPEED_RATIO:
            warn_of_assumed_rate(state, group[0].name, fps)
            continue
        for clip in group:
            errors[clip] = (
                f"{clip.path} runs at {fps:g} fps, and objects in it move {speed_ratio:.1f} times as far per frame "
                "as in the model's images, whose rate is unknown; fit again with --fps set to the rate of those images"
            )
    return errors
