"""Reading the outputs of `dvc repro`, for `vad plot`. With several seeds, they are the first seed's."""

from pathlib import Path

from vad.core.errors import UsageError
from vad.core.tensor_file import load_arrays
from vad.engine.results.detected_events import DetectedEvents
from vad.engine.scoring.scored_clip import ScoredBatch
from vad.evaluation.alignment import LabelledScores, align_results
from vad.evaluation.label_sources import LabelSource, open_layout_labels
from vad.evaluation.scene import Evaluation
from vad.evaluation.score_sets import collect_scores
from vad.pipeline.params import load_project_settings
from vad.pipeline.scenes import open_recorded_scene
from vad.pipeline.stages import EVALUATE


def select_runs(scenes: list[str], detectors: list[str]) -> tuple[list[str], list[str]]:
    """Validate the names. An empty list selects all of the project's."""
    shared = load_project_settings().shared
    for kind, names, choices in (("scene", scenes, list(shared.scenes)), ("detector", detectors, shared.detectors)):
        for name in set(names) - set(choices):
            raise UsageError(f"the project has no {kind} {name!r}; choose from {', '.join(choices)}")
    return scenes or list(shared.scenes), detectors or shared.detectors


def locate_artifact(name: str, scene: str, detector: str) -> Path:
    """`name` is one of the evaluate stage's inputs or outputs."""
    path = Path({**EVALUATE.inputs, **EVALUATE.outputs}[name].format(scene=scene, detector=detector))
    if not path.exists():
        raise UsageError(f"{path} does not exist; run `dvc repro`")
    return path


def load_evaluation(scene: str, detector: str) -> Evaluation | None:
    stored = load_arrays(locate_artifact("result", scene, detector)).header["evaluation"]
    return stored and Evaluation(**stored)


def open_scene_labels(scene: str, detector: str) -> LabelSource:
    with open_recorded_scene(locate_artifact("labels", scene, detector)) as recorded:
        return open_layout_labels([recorded.layout], f"the scene {scene}", recorded.settings.fps)


def load_run(scene: str, detector: str, labels: LabelSource) -> LabelledScores:
    batch = ScoredBatch.load(locate_artifact("maps", scene, detector))
    detected = DetectedEvents.load(locate_artifact("events", scene, detector))
    return align_results(collect_scores(batch.clips, detected), labels)
