from vad.core.files import replace_atomically, write_json
from vad.engine.results.detected_events import DETECTED_FILE, detect_events
from vad.engine.results.tables import EVENTS_FILE, format_event_rows, write_table
from vad.engine.scoring.scored_clip import ScoredBatch
from vad.model.model import Model
from vad.pipeline.context import DetectorOption, SceneOption, open_stage, run_stage_command
from vad.pipeline.stages import EVENTS_STAGE


def write_events(scene: SceneOption, detector: DetectorOption) -> None:
    """Run the monitor on the test video's anomaly maps, and write its events."""
    with open_stage(EVENTS_STAGE, scene=scene, detector=detector) as context:
        for run in context.iterate_seeds():
            detected = detect_events(Model.load(run.inputs["model"]), ScoredBatch.load(run.inputs["maps"]).clips)
            write_json(run.outputs["events"] / DETECTED_FILE, detected.serialize())
            with replace_atomically(run.outputs["events"] / EVENTS_FILE) as path:
                write_table(path, format_event_rows(detected.events))


if __name__ == "__main__":
    run_stage_command(write_events, EVENTS_STAGE)
