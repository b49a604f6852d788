"""Finding a detector by name: built in, loaded from a plug-in file, or an entry point of an installed package."""

import importlib.util
import re
import sys
from pathlib import Path
from typing import NamedTuple

from vad.core.addresses import REDACTED, is_address
from vad.core.digests import PACKAGE_DIRECTORY, hash_json
from vad.core.errors import UsageError
from vad.core.paths import Location, parse_path
from vad.core.settings import NAME_PATTERN, NAME_RULE, Section
from vad.detectors.common.contract import FRAMES_INPUT, DetectorDeclaration, resolve_reference

DEFAULT_DETECTOR = "pace"
PIPELINE_DETECTORS = ("pace", "vae", "cdbn")  # those of a new project
PRETRAINED_DETECTORS = ("dino", "pace_dino")  # they need an extra and a download
BUILT_IN_PACKAGES = {name: name for name in (*PIPELINE_DETECTORS, *PRETRAINED_DETECTORS)} | {
    "differencing": "baselines"
}
ENTRY_POINT_GROUP = "vad.detectors"
DECLARATION_ATTRIBUTE = "DETECTOR"


class _Plugin(NamedTuple):
    declaration: DetectorDeclaration
    path: Path


_loaded_plugins: dict[str, _Plugin] = {}


def _validate_declaration(declaration: object, source: object) -> DetectorDeclaration:
    if not isinstance(declaration, DetectorDeclaration) or not declaration.steps:
        raise UsageError(
            f"{source} must define {DECLARATION_ATTRIBUTE} as a DetectorDeclaration with at least one step"
        )
    if declaration.name in BUILT_IN_PACKAGES:
        raise UsageError(f"{source}: {declaration.name} is the name of a built-in detector; choose another")
    if declaration.steps[-1].modalities:
        raise UsageError(f"{source}: the last step returns the detector's arrays, so it cannot have modalities")
    known_inputs = {FRAMES_INPUT}
    for step in declaration.steps:
        for name in (declaration.name, step.name, *step.modalities, *declaration.find_sections(Section)):
            if not re.fullmatch(NAME_PATTERN, name):
                raise UsageError(f"{source}: {name!r} is invalid; {NAME_RULE}")
        sections = {section.partition(".")[0] for section in step.sections}
        if unknown := (set(step.inputs) - known_inputs) | (sections - set(declaration.training_sections)):
            raise UsageError(
                f"{source}: the step {step.name} declares {min(unknown)!r}, which is no earlier step or section"
            )
        known_inputs.add(step.name)
    return declaration


def load_plugin(path: Location) -> str:
    """Run a Python file that defines `DETECTOR`, register that detector, and return its name."""
    file_path = parse_path(path).resolve()
    module_spec = importlib.util.spec_from_file_location(f"vad_plugin_{hash_json(str(file_path))[:12]}", file_path)
    if not (file_path.is_file() and module_spec and module_spec.loader):
        raise UsageError(f"the plug-in {path} is not a Python file")
    module = sys.modules[module_spec.name] = importlib.util.module_from_spec(module_spec)
    # Cached bytecode is validated by size and whole seconds, and would hide a quick edit.
    exec(compile(file_path.read_bytes(), file_path, "exec"), vars(module))
    declaration = _validate_declaration(getattr(module, DECLARATION_ATTRIBUTE, None), path)
    _loaded_plugins[declaration.name] = _Plugin(declaration, file_path)
    return declaration.name


def list_parts(name: str) -> list[DetectorDeclaration]:
    """Return an ensemble's members, and then the detector itself."""
    declaration = get_declaration(name)
    return [*declaration.members, declaration]


def list_plugin_paths(name: str) -> tuple[Path, ...]:
    """Return the files that another process must load, in order, to run this detector."""
    return tuple(_loaded_plugins[part.name].path for part in list_parts(name) if part.name in _loaded_plugins)


def _list_entry_points() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point.value for entry_point in entry_points(group=ENTRY_POINT_GROUP)}


def list_detector_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN_PACKAGES, *_loaded_plugins, *_list_entry_points()]))


def get_declaration(name: str) -> DetectorDeclaration:
    """`name` may come from a model file, so it only selects among the detectors that the user installed or loaded."""
    if name in BUILT_IN_PACKAGES:
        return resolve_reference(f"vad.detectors.{BUILT_IN_PACKAGES[name]}.declaration:{DECLARATION_ATTRIBUTE}")
    if name in _loaded_plugins:
        return _loaded_plugins[name].declaration
    if reference := _list_entry_points().get(name):
        declaration = _validate_declaration(resolve_reference(reference), f"the entry point {name}")
        if declaration.name != name:
            raise UsageError(f"the entry point {name} declares the detector {declaration.name}; use one name for both")
        return declaration
    raise UsageError(
        f"no detector is named {REDACTED if is_address(name) else name[:40]!r}; choose from "
        f"{', '.join(list_detector_names())}, or install its package, or give its file with --plugin"
    )


def list_code_paths(name: str) -> list[Path]:
    """Return the files or package directories that hold a detector's code."""
    return [_get_code_path(part.name) for part in list_parts(name)]


def _get_code_path(name: str) -> Path:
    if name in BUILT_IN_PACKAGES:
        return PACKAGE_DIRECTORY / "detectors" / BUILT_IN_PACKAGES[name]
    if name in _loaded_plugins:
        return _loaded_plugins[name].path
    module = sys.modules[re.split("[.:]", _list_entry_points()[name])[0]]
    return Path(next(iter(module.__path__)) if hasattr(module, "__path__") else str(module.__file__))
