"""Writing the chunks that `FrameStore` reads."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from vad.core.digests import hash_json
from vad.core.errors import UnreadableClipError, UsageError
from vad.core.files import replace_atomically, write_json
from vad.core.iterators import prefetch, split_before
from vad.core.log import logger, track_progress
from vad.video.extraction.scene_statistics import measure_scene
from vad.video.extraction.settings import ExtractSettings
from vad.video.files.clips import Clip, ClipReader, warn_of_overridden_rates
from vad.video.files.frames import FrameDemand, FrameScaler
from vad.video.files.timeline import ASSUMED_FPS, FrameRate
from vad.video.processing.frame_store import (
    BACKGROUNDS_FILE,
    COLOR_DIRECTORY,
    GRAY_DIRECTORY,
    INDEX_FILE,
    MIN_SEQUENCE_FRAMES,
    Chunk,
)
from vad.video.processing.resampling import resample_frames
from vad.video.processing.sampling_spec import MAX_PERIOD_S, SamplingSpec
from vad.video.processing.stabilization import MIN_MATCHING_FRACTION, add_background, match_background

CHUNK_FRAMES = 200
MIN_TRAINING_FRAMES = 32
BACKGROUND_SAMPLE_COUNT = 11
KNOWN_VIDEO_NAME = "the model's video"


def _derive_extraction_spec(
    source_spec: SamplingSpec, duplication_factor: int, settings: ExtractSettings
) -> SamplingSpec:
    if settings.width:
        scale = settings.width / source_spec.width
    else:
        max_scale = (settings.max_pixels / (source_spec.width * source_spec.height)) ** 0.5
        scale = min(1.0, settings.object_px / source_spec.object_px, max_scale)
    distinct_stride = source_spec.apply_stride(duplication_factor).select_stride(settings.motion, MAX_PERIOD_S / 2)
    return source_spec.rescale(scale).apply_stride(settings.frame_stride or duplication_factor * distinct_stride)


def _require_disk_space(required_bytes: float, directory: Path) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise UsageError(
            f"extracting the normal video needs {required_bytes / 1e6:,.0f} MB, but {directory} has "
            f"{free_bytes / 1e6:,.0f} MB free; free some space, or give less video"
        )


def _measure_activity(images: np.ndarray) -> float:
    sample = images[::4, ::2, ::2].astype(np.int16)
    return float((np.abs(np.diff(sample, axis=0)) > 15).mean()) if len(sample) > 1 else 0.0


def _estimate_background(images: np.ndarray) -> np.ndarray:
    """Return the temporal median. A stable sort of uint8 is a radix sort, and is faster than `np.median`."""
    sample = images[np.linspace(0, len(images) - 1, BACKGROUND_SAMPLE_COUNT).astype(int)]
    return np.sort(sample, axis=0, kind="stable")[BACKGROUND_SAMPLE_COUNT // 2]


def _warn_of_other_views(backgrounds: list[np.ndarray], clip_names: list[str], spec: SamplingSpec) -> None:
    for index, (background, name) in enumerate(zip(backgrounds[1:], clip_names[1:], strict=True), 1):
        if (
            name != KNOWN_VIDEO_NAME
            and match_background(backgrounds[:index], background, spec).matching_fraction < MIN_MATCHING_FRACTION
        ):
            logger.warning(
                f"the normal video mixes views: {name} does not show the background of {clip_names[0]}. If they are "
                "different cameras, fit one model for each"
            )


def _write_frame_store(
    readers: list[ClipReader],
    spec: SamplingSpec,
    held_out_fraction: float,
    index: dict[str, Any],
    directory: Path,
    known_backgrounds: Sequence[np.ndarray] = (),
) -> None:
    directory.mkdir(parents=True)
    chunks: list[Chunk] = []
    backgrounds = list(known_backgrounds)
    background_clip_names = [KNOWN_VIDEO_NAME] * len(backgrounds)
    pixel_digest = hashlib.sha256()
    for reader in track_progress(readers, "extracting frames"):
        reader.demand = FrameDemand(spec.period_s, spec, has_idle_cores=True)
        scaler = FrameScaler(spec.width, spec.height, spec.color)
        timesteps = prefetch(resample_frames(reader, spec.period_s, scaler.convert))
        for segment in split_before(timesteps, lambda timestep: timestep.follows_gap):
            for batch_index, batch in enumerate(batched(segment, CHUNK_FRAMES)):
                images = np.stack([timestep.image for timestep in batch])
                chunk = Chunk(
                    file_name=f"{len(chunks):06}.npy",
                    clip_name=reader.clip.name,
                    start_s=batch[0].step_index * spec.period_s,
                    frame_count=len(images),
                    training_frame_count=round(len(images) * (1 - held_out_fraction)),
                    activity=_measure_activity(images),
                    starts_segment=batch_index == 0,
                )
                chunks.append(chunk)
                np.save(directory / chunk.file_name, images)
                pixel_digest.update(images.data)
                if chunk.training_frame_count >= MIN_SEQUENCE_FRAMES:
                    add_background(backgrounds, _estimate_background(images[: chunk.training_frame_count]), spec)
                    background_clip_names += [reader.clip.name] * (len(backgrounds) - len(background_clip_names))
    frame_counts = [chunk.training_frame_count for chunk in chunks]
    if sum(count for count in frame_counts if count >= MIN_SEQUENCE_FRAMES) < MIN_TRAINING_FRAMES:
        raise UsageError("the normal video is too short: give at least one continuous clip of 10 seconds")
    if not spec.color:
        _warn_of_other_views(backgrounds, background_clip_names, spec)
    np.save(directory / BACKGROUNDS_FILE, np.stack(backgrounds))
    index = index | {"extraction_spec": asdict(spec), "chunks": [asdict(chunk) for chunk in chunks]}
    write_json(directory / INDEX_FILE, index | {"digest": hash_json([index, pixel_digest.hexdigest()])})


@contextmanager
def _refuse_unreadable_clips() -> Iterator[None]:
    try:
        yield
    except UnreadableClipError as error:
        raise UsageError(f"{error}; remove it from the normal video") from None


def _report_diagnostics(readers: list[ClipReader]) -> list[str]:
    """Log the warnings, and return a message for each incomplete clip."""
    for message in dict.fromkeys(message for reader in readers for message in reader.diagnostics.warnings):
        logger.warning(message)
    return [reader.diagnostics.incomplete for reader in readers if reader.diagnostics.incomplete]


def extract_more_frames(
    clips: list[Clip], rate: FrameRate, spec: SamplingSpec, backgrounds: list[np.ndarray], directory: Path
) -> list[str]:
    """As `extract_frames`, for a scene whose spec and first backgrounds are known. No frame is held out."""
    readers = [ClipReader(clip, rate) for clip in clips]
    index = {"is_size_fixed": True, "is_stride_fixed": True, "source_fps": rate.fps}
    index |= {"is_fps_assumed": False, "is_scene_empty": False}
    with _refuse_unreadable_clips():
        warn_of_overridden_rates(clips, rate)
        duration_s = sum(clip.source.get_duration_s(rate) for clip in clips)
        _require_disk_space(duration_s / spec.period_s * spec.width * spec.height, directory.parent)
        _write_frame_store(readers, spec, 0, index, directory / GRAY_DIRECTORY, backgrounds)
    return _report_diagnostics(readers)


def extract_frames(clips: list[Clip], directory: Path, settings: ExtractSettings) -> list[str]:
    """Write a gray frame store, and with `settings.color` a color one. Return a message for each incomplete clip."""
    with _refuse_unreadable_clips():
        known_fps = settings.fps or next(filter(None, (clip.source.fps for clip in clips)), None)
        rate = FrameRate(known_fps or ASSUMED_FPS, is_forced=bool(settings.fps))
        warn_of_overridden_rates(clips, rate)
        readers = [ClipReader(clip, rate) for clip in clips]
        source_spec, duplication_factor, is_empty = measure_scene(readers)
        spec = _derive_extraction_spec(source_spec, duplication_factor, settings)
        duration_s = sum(clip.source.get_duration_s(rate) for clip in clips)
        index = {
            "is_size_fixed": settings.width is not None,
            "is_stride_fixed": settings.frame_stride is not None,
            # The images of a sequence may be every nth frame, but its numbers count at this rate.
            "source_fps": 1 / source_spec.period_s if clips[0].source.fps else rate.fps,
            "is_fps_assumed": known_fps is None,
            "is_scene_empty": is_empty,
        }
        with replace_atomically(directory) as temporary_directory:
            channel_count = 4 if settings.color else 1
            _require_disk_space(duration_s / spec.period_s * spec.width * spec.height * channel_count, directory.parent)
            for color in {False, settings.color}:
                store_directory = temporary_directory / (COLOR_DIRECTORY if color else GRAY_DIRECTORY)
                _write_frame_store(
                    readers, replace(spec, color=color), settings.held_out_fraction, index, store_directory
                )
    description = (
        f"moving objects are about {source_spec.object_px:.0f} px tall and move "
        f"{source_spec.motion * source_spec.object_px:.1f} px per frame"
    )
    logger.info(f"{duration_s:.0f} s of normal video; {'no objects move in it' if is_empty else description}")
    return _report_diagnostics(readers)
