from pathlib import Path

from vad.core.errors import VadError
from vad.detectors.common.state import DetectorState
from vad.detectors.maps.inference import compute_calibration_records
from vad.engine.scoring.record_store import write_records
from vad.pipeline.context import DetectorOption, SceneOption, open_stage, run_stage_command
from vad.pipeline.stages import FRAMES, INFER_NORMAL
from vad.video.processing.frame_store import FrameStore


def infer_normal_video(scene: SceneOption, detector: DetectorOption) -> None:
    """Run the detector on the extracted normal video, and cache its raw maps for calibration."""
    with open_stage(INFER_NORMAL, scene=scene, detector=detector) as context:
        for run in context.iterate_seeds():
            state = DetectorState.load(run.inputs["state"])
            frame_store = FrameStore(Path(FRAMES.format(scene=scene)), state.extraction_spec.color)
            if frame_store.digest != state.frame_store_digest:
                raise VadError(f"{detector} was fitted on other frames than {frame_store.directory}; run `dvc repro`")
            records = compute_calibration_records(state, frame_store)
            header = {"timestamps": frame_store.list_timestamps(state.sampling_spec)}
            write_records(run.outputs["cues"], records, header.copy)


if __name__ == "__main__":
    run_stage_command(infer_normal_video, INFER_NORMAL)
