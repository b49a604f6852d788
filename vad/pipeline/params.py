"""Validating the whole of params.yaml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from vad.core.devices import DeviceSetting
from vad.core.errors import UsageError
from vad.core.settings import Name, Params, Section, validate_settings
from vad.core.yaml_files import read_params
from vad.datasets.settings import SceneSettings, SyntheticSettings
from vad.detectors.common.contract import DetectorDeclaration
from vad.detectors.common.registry import BUILT_IN_PACKAGES, PIPELINE_DETECTORS, list_parts
from vad.detectors.common.settings import DetectorSettings, Seed
from vad.evaluation.settings import EvaluationSettings
from vad.events.settings import EventSettings
from vad.pipeline.context import PARAMS_PATH, load_plugins
from vad.video.extraction.settings import ExtractSettings

MAX_SEED_COUNT = 100


class _CheckSettings(Section):
    tolerance: dict[Name, dict | None] = {}


class SharedSettings(Section):
    """The top-level keys besides the detectors' sections. A declaration validates its entries in the last three."""

    scenes: dict[Name, SceneSettings] = {}
    synthesize: dict[Name, SyntheticSettings] = {}
    detectors: Annotated[list[Name], Field(min_length=1)] = list(PIPELINE_DETECTORS)
    plugins: list[str] = []
    device: DeviceSetting = "auto"
    seed: Seed = 0
    seeds: Annotated[list[Seed], Field(max_length=MAX_SEED_COUNT)] = []
    extract: ExtractSettings = ExtractSettings()
    events: EventSettings = EventSettings()
    evaluate: EvaluationSettings = EvaluationSettings()
    preset: dict[Name, str] = {}
    smoothing: dict[Name, dict | None] = {}
    check: _CheckSettings = _CheckSettings()


@dataclass(frozen=True)
class ProjectSettings:
    shared: SharedSettings
    declarations: list[DetectorDeclaration]  # the built-in detectors, and every other that params.yaml names
    detectors: dict[str, DetectorSettings]  # by name, for each of `declarations`

    @property
    def selected_declarations(self) -> list[DetectorDeclaration]:
        """Those under `detectors`, and the members of those that are ensembles."""
        names = {part.name for name in self.shared.detectors for part in list_parts(name)}
        return [declaration for declaration in self.declarations if declaration.name in names]


def validate_params(params: Params, project: Path) -> ProjectSettings:
    shared = validate_settings(
        SharedSettings, {key: params[key] for key in params if key in SharedSettings.model_fields}
    )
    if len(set(shared.seeds)) < len(shared.seeds):
        raise UsageError(f"invalid settings: seeds is {shared.seeds}; list each seed once")
    if shared.seeds and shared.seed not in (0, shared.seeds[0]):
        raise UsageError(f"invalid settings: seed is {shared.seed}, but `seeds` replaces it; set only one of them")
    names = [
        *BUILT_IN_PACKAGES,
        *load_plugins(params, project),
        *shared.detectors,
        *shared.preset,
        *shared.smoothing,
        *shared.check.tolerance,
    ]
    declarations = list({part.name: part for name in names for part in list_parts(name)}.values())
    known_keys = list(SharedSettings.model_fields)
    for declaration in declarations:
        for key in declaration.find_sections(Section):
            if key in known_keys:
                raise UsageError(
                    f"the detector {declaration.name} declares the section {key}, which exists already; rename it"
                )
            known_keys.append(key)
    if unknown_keys := [str(key) for key in params if key not in known_keys]:
        raise UsageError(
            f"invalid settings: {unknown_keys[0]} is not a setting; keep your own stages' settings in another file"
        )
    return ProjectSettings(shared, declarations, {item.name: item.resolve_settings(params) for item in declarations})


def load_project_settings() -> ProjectSettings:
    return validate_params(read_params(PARAMS_PATH), Path.cwd())
