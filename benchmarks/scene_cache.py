"""Training and scoring many variants of a detector in one process, with no threshold and no repeated work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import CACHE_DIRECTORY
from vad.core.digests import hash_json
from vad.core.locks import create_temporary_directory
from vad.core.settings import Params, get_setting, unflatten_keys
from vad.core.tensor_file import Arrays, compute_checksum
from vad.datasets.layouts import open_layout
from vad.detectors.common.contract import FRAMES_INPUT, DetectorDeclaration, Step
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.settings import Cue, DetectorSettings, SmoothingSettings
from vad.detectors.common.state import DetectorState
from vad.detectors.common.steps import StepResult, run_step
from vad.detectors.maps.inference import BATCH_SIZE, compute_cue_records
from vad.detectors.maps.postprocessing import Postprocessor
from vad.engine.fitting.fitting import train_detector
from vad.engine.scoring.shards import resample_for_detector
from vad.video.extraction.extraction import extract_frames
from vad.video.extraction.settings import ExtractSettings
from vad.video.files.clips import Clip, ClipReader
from vad.video.processing.frame_store import FrameStore
from vad.video.processing.resampling import Timestep


class SceneCache:
    def __init__(self, path: Path, frames_directory: Path) -> None:
        self._layout = open_layout(path)
        self.test_clips = self._layout.test
        extract_frames(self._layout.normal, frames_directory, ExtractSettings())
        self.frame_store = FrameStore(frames_directory)
        self._step_results: dict[str, StepResult] = {}
        self._timesteps: dict[tuple[str, float], list[Timestep]] = {}

    def _run_step(
        self,
        declaration: DetectorDeclaration,
        step: Step,
        settings: DetectorSettings,
        frame_store: FrameStore,
        inputs: dict[str, Arrays],
        modality: str,
    ) -> StepResult:
        values = [get_setting(settings.model_dump(), key) for key in ("seed", *step.get_sections(modality))]
        checksums = [compute_checksum(inputs[name], {}) for name in step.inputs if name != FRAMES_INPUT]
        key = hash_json([step.name, modality, values, checksums])
        if key not in self._step_results:
            self._step_results[key] = run_step(declaration, step, settings, frame_store, inputs, modality)
        return self._step_results[key]

    def train_variant(self, detector: str, values: Params) -> tuple[DetectorState, Any]:
        declaration = get_declaration(detector)
        settings = declaration.resolve_settings(unflatten_keys(values))
        return train_detector(declaration, settings, self.frame_store, self._run_step).select_fold(None), settings

    def _read_timesteps(self, state: DetectorState, clip: Clip) -> list[Timestep]:
        key = clip.name, state.sampling_spec.period_s
        if key not in self._timesteps:
            self._timesteps[key] = list(resample_for_detector(state, ClipReader(clip), key[1]))
        return self._timesteps[key]

    def measure_frame_aucs(
        self, state: DetectorState, smoothing: SmoothingSettings, clips: list[Clip], separates_cues: bool = False
    ) -> list[float]:
        """Return the frame AUC of the sum of the cues, or that of each cue."""
        postprocessor = Postprocessor(state.sampling_spec, smoothing, [Cue("score")])
        scores, times_s = [], {}
        for clip in clips:
            records = list(compute_cue_records(state, self._read_timesteps(state, clip)))
            times_s[clip.name] = np.array([time_s for record in records for _, time_s in record.info.frames])
            cue_maps = np.stack([record.cue_maps for record in records], axis=1)
            step_scores = []
            for maps in cue_maps if separates_cues else [cue_maps.sum(axis=0)]:
                selected = (record._replace(cue_maps=map_[None]) for record, map_ in zip(records, maps, strict=True))
                step_scores.append([record.anomaly_map.max() for record in postprocessor.apply(selected, BATCH_SIZE)])
            scores.append(np.repeat(step_scores, [len(record.info.frames) for record in records], axis=1))
        ground_truth = self._layout.read_ground_truth(times_s)
        labels = np.concatenate([ground_truth[name].labels for name in times_s])
        return [roc_auc_score(labels, values) for values in np.concatenate(scores, axis=1)]


@contextmanager
def open_scene(path: Path) -> Iterator[SceneCache]:
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    with create_temporary_directory(CACHE_DIRECTORY) as directory:
        yield SceneCache(path, directory / "frames")
