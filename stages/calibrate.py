from vad.core.files import read_json
from vad.core.settings import load_section
from vad.core.tensor_file import save_arrays
from vad.detectors.common.registry import get_declaration
from vad.detectors.common.state import DetectorState
from vad.detectors.maps.records import CueRecord
from vad.engine.fitting.calibration import calibrate, log_model_summary
from vad.engine.scoring.record_store import StoredShard
from vad.events.settings import EventSettings
from vad.pipeline.context import DetectorOption, SceneOption, open_stage, run_stage_command
from vad.pipeline.scenes import open_recorded_scene
from vad.pipeline.stages import CALIBRATE
from vad.video.processing.frame_store import StoredTimestamp


def calibrate_model(scene: SceneOption, detector: DetectorOption) -> None:
    """Set the threshold from the normal video's scores, and write the model for `vad score` and `vad watch`."""
    with open_stage(CALIBRATE, scene=scene, detector=detector) as context:
        for run in context.iterate_seeds():
            state = DetectorState.load(run.inputs["state"])
            settings = get_declaration(detector).resolve_settings(
                {**run.params, **read_json(run.inputs["cue_weights"])}
            )
            cues = StoredShard(run.inputs["cues"])
            timestamps = [StoredTimestamp(*values) for values in cues.header["timestamps"]]
            event_settings = load_section(EventSettings, run.params, "events")
            with open_recorded_scene(run.inputs["ignore"]) as recorded:
                model = calibrate(
                    state,
                    settings,
                    recorded.layout.ignore_path,
                    event_settings,
                    cues.read_records(CueRecord),
                    timestamps,
                    cues.directory.parent,
                )
            model.save(run.outputs["model"])
            save_arrays(run.outputs["postprocessor"], *model.postprocessor.serialize())
            log_model_summary(model)


if __name__ == "__main__":
    run_stage_command(calibrate_model, CALIBRATE)
