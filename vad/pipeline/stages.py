"""Every stage's settings, inputs, outputs and code. dvc.yaml is generated from these, and each stage reads its own.

In the templates, {scene}, {detector}, {modality} and {name} stand for the options of the stage's command.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from vad.core.digests import PACKAGE_DIRECTORY
from vad.core.errors import UsageError
from vad.detectors.common.contract import FRAMES_INPUT, DetectorDeclaration, Step

IS_WHEEL = (PACKAGE_DIRECTORY / "stages/extract.py").exists()
STAGES_DIRECTORY = (PACKAGE_DIRECTORY if IS_WHEEL else PACKAGE_DIRECTORY.parent) / "stages"

SCENES = {"scene": "${scenes}"}
RUNS = {"scene": "${scenes}", "detector": "${detectors}"}

CONFIG = "artifacts/config"
DETECTOR_DIGEST = f"{CONFIG}/detectors/{{detector}}"
INVENTORY = "artifacts/inventory/{scene}"
FRAMES = "artifacts/frames/{scene}"
STEPS = "artifacts/steps/{scene}"
STATE = "artifacts/fitted/{scene}/{detector}.safetensors"
CUES = "artifacts/cues/{scene}/{detector}"
POSTPROCESSOR = "artifacts/postprocessors/{scene}/{detector}.safetensors"
MODEL = "artifacts/models/{scene}/{detector}.vad"
MAPS = "artifacts/maps/{scene}/{detector}"
EVENTS = "artifacts/events/{scene}/{detector}"
PLOTS = "metrics/{scene}/plots"
# These show the user's video, so `dvc push` skips them.
UNPUSHED_DIRECTORIES = ("frames", "steps", "cues", "maps", "pictures", "reports")
MODEL_DIRECTORIES = ("fitted", "models")  # these do too, for a detector that stores images
SEEDS_DIRECTORY = "artifacts/seeds"
SEEDED_DIRECTORIES = ("steps", "fitted", "cues", "postprocessors", "models", "scores", "maps", "events")

COMMON_CODE = ("vad/core", "vad/pipeline/context.py")
LAYOUT_CODE = ("vad/datasets", "vad/video/files")
EXTRACT_SETTINGS_CODE = "vad/video/extraction/settings.py"
EXTRACTION_CODE = ("vad/pipeline/scenes.py", *LAYOUT_CODE, "vad/video/extraction")
SCENE_CODE = ("vad/pipeline/scenes.py", *LAYOUT_CODE, EXTRACT_SETTINGS_CODE)
TRAINING_CODE = ("vad/video/processing", "vad/detectors/common")
MAP_CODE = (*TRAINING_CODE, "vad/detectors/maps")
RECORD_CODE = (*MAP_CODE, "vad/video/files", "vad/engine/scoring")
MODEL_CODE = (*RECORD_CODE, "vad/events", "vad/model")
RESULT_CODE = (*MODEL_CODE, "vad/engine/results")


def get_seeds_directory(path: str) -> str | None:
    """Return the directory that holds the later seeds' versions of `path`, if it depends on the seed."""
    parts = path.removesuffix(".safetensors").removesuffix(".vad").split("/")
    return "/".join([SEEDS_DIRECTORY, *parts[1:]]) if parts[1] in SEEDED_DIRECTORIES else None


@dataclass(frozen=True)
class Stage:
    name: str
    matrix: Mapping[str, str | list[str]]  # each option of its command, and the values that DVC gives it
    outputs: Mapping[str, str]
    code: tuple[str, ...]  # besides COMMON_CODE and its own module; a test compares it with the real imports
    inputs: Mapping[str, str] = field(default_factory=dict)
    params: tuple[str, ...] = ()
    detector: str = ""  # if set, the stage exists only for this detector, and also depends on its code

    def list_paths(self, paths: Mapping[str, str]) -> list[str]:
        """Return its inputs or outputs, with the later seeds' if it runs for each of `seeds`."""
        seed_directories = map(get_seeds_directory, paths.values() if "seeds" in self.params else ())
        return [*paths.values(), *filter(None, seed_directories)]

    @property
    def has_own_module(self) -> bool:
        return (STAGES_DIRECTORY / f"{self.name}.py").exists()

    @property
    def module_name(self) -> str:
        return self.name if self.has_own_module else "run_step"

    @property
    def code_paths(self) -> list[str]:
        return list(dict.fromkeys([f"stages/{self.module_name}.py", *COMMON_CODE, *self.code]))


CONFIGURE = Stage("configure", {}, outputs={"config": CONFIG}, code=())
SYNTHESIZE = Stage(
    "synthesize",
    {"name": "${synthesize}"},
    params=("synthesize.{name}",),
    outputs={"scene": "data/{name}"},
    code=(*LAYOUT_CODE, "vad/video/processing", EXTRACT_SETTINGS_CODE),
)
INVENTORY_STAGE = Stage(
    "inventory",
    SCENES,
    params=("scenes.{scene}", "extract.fps"),
    inputs={"files": f"{CONFIG}/scenes/{{scene}}"},
    outputs={"inventory": INVENTORY},
    code=(*SCENE_CODE, "vad/video/processing", "vad/pipeline/gitignore.py"),
)
EXTRACT = Stage(
    "extract",
    SCENES,
    params=("extract",),
    inputs={"normal": f"{INVENTORY}/normal.json"},
    outputs={"frames": FRAMES},
    code=(*EXTRACTION_CODE, "vad/video/processing"),
)
PICTURES = Stage(
    "pictures",  # the figures of `cdbn`
    SCENES,
    params=("preset.cdbn", "energy_features"),
    inputs={"frames": f"{FRAMES}/gray", "patches": f"{STEPS}/energy_features", "networks": f"{STEPS}/train_cdbn"},
    outputs={"figures": "artifacts/pictures/{scene}"},
    code=(*TRAINING_CODE, "vad/pipeline/steps.py"),
    detector="cdbn",
)
INFER_NORMAL = Stage(
    "infer_normal",
    RUNS,
    params=("seeds",),
    # The state holds the digest of its frames. Depending on them directly would include another detector's color.
    inputs={"state": STATE, "code": DETECTOR_DIGEST},
    outputs={"cues": f"{CUES}/normal"},
    code=(*MAP_CODE, "vad/engine/scoring/record_store.py"),
)
INFER_TEST = Stage(
    "infer_test",
    RUNS,
    params=("seeds",),
    inputs={"state": STATE, "test": f"{INVENTORY}/test.json", "code": DETECTOR_DIGEST},
    outputs={"cues": f"{CUES}/test"},
    code=(*EXTRACTION_CODE, *RECORD_CODE),
)
CALIBRATE = Stage(
    "calibrate",
    RUNS,
    params=("seeds", "preset.{detector}", "smoothing.{detector}", "events"),
    inputs={
        "state": STATE,
        "cues": f"{CUES}/normal",
        "ignore": f"{INVENTORY}/ignore.json",
        "cue_weights": f"{CONFIG}/cue_weights/{{detector}}.json",
        "code": DETECTOR_DIGEST,
    },
    outputs={"model": MODEL, "postprocessor": POSTPROCESSOR},
    code=(*SCENE_CODE, *MODEL_CODE, "vad/engine/fitting/calibration.py"),
)
SCORE = Stage(
    "score",
    RUNS,
    params=("seeds",),
    inputs={"postprocessor": POSTPROCESSOR, "cues": f"{CUES}/test"},
    outputs={"table": "artifacts/scores/{scene}/{detector}", "maps": MAPS},
    code=(*RECORD_CODE, "vad/engine/results/tables.py"),
)
EVENTS_STAGE = Stage(
    "events",
    RUNS,
    params=("seeds",),
    inputs={"model": MODEL, "maps": MAPS},
    outputs={"events": EVENTS},
    code=RESULT_CODE,
)
EVALUATE = Stage(
    "evaluate",
    RUNS,
    params=("seeds", "evaluate"),
    inputs={"model": MODEL, "maps": MAPS, "events": EVENTS, "labels": f"{INVENTORY}/labels.json"},
    outputs={
        "result": "artifacts/results/{scene}/{detector}.safetensors",
        "metrics": "metrics/{scene}/{detector}.json",
        "frame_roc": f"{PLOTS}/{{detector}}_frame_roc.csv",
        "pixel_roc": f"{PLOTS}/{{detector}}_pixel_roc.csv",
    },
    code=(*SCENE_CODE, *RESULT_CODE, "vad/evaluation"),
)
REPORT = Stage(
    "report",
    SCENES,
    params=("detectors",),
    inputs={
        "models": "artifacts/models/{scene}",
        "maps": "artifacts/maps/{scene}",
        "events": "artifacts/events/{scene}",
        "results": "artifacts/results/{scene}",
        "test": f"{INVENTORY}/test.json",
    },
    outputs={"report": "artifacts/reports/{scene}"},
    code=(*SCENE_CODE, *RESULT_CODE, "vad/evaluation", "vad/report"),
)
AGGREGATE = Stage(
    "aggregate",
    {},
    params=("scenes", "detectors"),
    inputs={"results": "artifacts/results"},
    outputs={"summary": "metrics/summary.json"},
    code=("vad/evaluation/bootstrap.py", "vad/evaluation/roc.py", "vad/evaluation/summary.py"),
)


def create_step_stage(declaration: DetectorDeclaration, step: Step) -> Stage:
    frames = FRAMES if declaration.uses_color else f"{FRAMES}/gray"
    state_path = STATE.replace("{detector}", declaration.name)
    inputs = {FRAMES_INPUT: frames} if FRAMES_INPUT in step.inputs else {}
    for earlier in (earlier for earlier in declaration.steps if earlier.name in step.inputs):
        for name in earlier.modalities or ["arrays"]:
            inputs[f"{earlier.name}/{name}"] = f"{STEPS}/{earlier.name}/{name}.safetensors"
    outputs = {"arrays": f"{STEPS}/{step.name}/{'{modality}' if step.modalities else 'arrays'}.safetensors"}
    sections: Iterable[str] = step.sections
    if declaration.members:
        inputs = {member.name: STATE.replace("{detector}", member.name) for member in declaration.members}
        outputs = {"state": state_path}
    elif step is declaration.steps[-1]:  # it also writes the state, which records the frames and every setting
        inputs = {FRAMES_INPUT: frames} | inputs
        outputs = {"state": state_path}
        sections = declaration.training_sections
    return Stage(
        step.name,
        {**SCENES, "modality": list(step.modalities)} if step.modalities else SCENES,
        params=("seed", "seeds", f"preset.{declaration.name}", *sections),
        inputs=inputs,
        outputs=outputs | {name: f"{PLOTS}/{name}_loss.csv" for name in step.loss_curves},
        code=(*TRAINING_CODE, "vad/pipeline/steps.py"),
        detector=declaration.name,
    )


def list_stages(declarations: Iterable[DetectorDeclaration]) -> list[Stage]:
    stages = [CONFIGURE, SYNTHESIZE, INVENTORY_STAGE, EXTRACT]
    for declaration in declarations:
        stages += [create_step_stage(declaration, step) for step in declaration.steps]
        stages += [PICTURES] if declaration.name == PICTURES.detector else []
    stages += [INFER_NORMAL, INFER_TEST, CALIBRATE, SCORE, EVENTS_STAGE, EVALUATE, REPORT, AGGREGATE]
    names = [stage.name for stage in stages]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"two stages are named {duplicates[0]}; rename the plug-in's step")
    return stages
