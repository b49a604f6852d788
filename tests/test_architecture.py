"""The direction of imports, and the generated files. DVC does not follow imports, so each stage must list its code."""

import ast
import re
import sys
from functools import cache

import pytest

from tests.support import ROOT, run_command
from vad.core.yaml_files import read_params
from vad.detectors.common.registry import BUILT_IN_PACKAGES
from vad.pipeline.dvc_file import format_checkout_pipeline
from vad.pipeline.params import validate_params
from vad.pipeline.params_file import add_missing_settings, create_params, dump_yaml
from vad.pipeline.stages import CONFIGURE, list_stages

LAYERS = [
    "core",
    "video",
    "datasets",
    "detectors",
    "events",
    "model",
    "engine",
    "evaluation",
    "report",
    "pipeline",
    "stages",
    "api",
    "cli",
]
SETTINGS = validate_params(read_params(ROOT / "params.yaml"), ROOT)
STAGES = list_stages(SETTINGS.declarations)
LIBRARY_FILES = [path.relative_to(ROOT).as_posix() for path in sorted((ROOT / "vad").rglob("*.py"))]
# What every stage imports to read its declaration and load plug-ins. dvc.yaml holds all the effects of this code.
DECLARATION_FILES = {"vad/__init__.py", "vad/pipeline/stages.py", "vad/detectors/common/registry.py"}


def list_imported_modules(node):
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return []
    if isinstance(node, ast.ImportFrom):
        return [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [module for child in ast.iter_child_nodes(node) for module in list_imported_modules(child)]


@cache
def list_imported_files(path):
    modules = list_imported_modules(ast.parse((ROOT / path).read_text()))
    return {file for module in modules if (ROOT / (file := f"{module.replace('.', '/')}.py")).exists()}


def find_reachable_files(paths, excluded_paths=frozenset()):
    reachable, pending = set(), list(paths)
    while pending:
        for file in list_imported_files(pending.pop()) - reachable - excluded_paths:
            reachable.add(file)
            pending.append(file)
    return reachable


def test_imports_point_only_to_lower_layers():
    def get_layer(path):
        return LAYERS.index(path.split("/")[1].removesuffix(".py"))

    violations = [
        (path, imported)
        for path in LIBRARY_FILES
        if not path.startswith("vad/__")
        for imported in list_imported_files(path)
        if get_layer(imported) > get_layer(path)
    ]
    assert violations == []


def test_library_has_no_import_cycle_and_imports_neither_dvc_nor_the_stages():
    assert [path for path in LIBRARY_FILES if path in find_reachable_files([path])] == []
    for path in LIBRARY_FILES:
        assert not {module.split(".")[0] for module in list_imported_modules(ast.parse((ROOT / path).read_text()))} & {
            "dvc",
            "stages",
        }


@pytest.mark.parametrize("package", BUILT_IN_PACKAGES.values())
def test_detector_package_is_imported_only_by_itself(package):
    prefix = f"vad/detectors/{package}/"
    assert {
        path
        for path in LIBRARY_FILES
        for file in list_imported_files(path)
        if file.startswith(prefix) and not path.startswith(prefix)
    } == set()


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage is not CONFIGURE], ids=lambda stage: stage.name)
def test_stage_code_list_matches_its_imports(stage):
    roots, code_paths = [f"stages/{stage.module_name}.py"], stage.code_paths
    detector_packages = [BUILT_IN_PACKAGES[stage.detector]] if stage.detector else BUILT_IN_PACKAGES.values()
    for package in detector_packages if stage.detector or "code" in stage.inputs else []:
        roots += [path for path in LIBRARY_FILES if path.startswith(f"vad/detectors/{package}/")]
    files = {*roots, *find_reachable_files(roots, DECLARATION_FILES)} - set(roots[1:])

    def is_inside(file, code_path):
        return file == code_path or file.startswith(f"{code_path}/")

    assert sorted(file for file in files if not any(is_inside(file, path) for path in code_paths)) == []
    assert [path for path in code_paths if not any(is_inside(file, path) for file in files)] == []
    assert not any(is_inside("vad/video/streams/source.py", path) for path in code_paths)


def test_committed_pipeline_files_equal_the_generated_ones():
    assert (ROOT / "dvc.yaml").read_text() == format_checkout_pipeline(SETTINGS), "run `make pipeline`"
    params = create_params()
    add_missing_settings(params, SETTINGS.declarations)
    assert (ROOT / "params.yaml").read_text() == dump_yaml(params), "delete params.yaml, and run `make pipeline`"


@pytest.mark.parametrize("name", ["extract", "train_cdbn", "run_step"])
def test_stage_help_has_a_description_and_its_paths(name):
    help_text = run_command(ROOT, sys.executable, "-m", f"stages.{name}", "--help").stdout
    assert "--scene" in help_text and "artifacts/" in help_text
    assert re.search(r"Usage: .*\n\n  [A-Z]\w+ ", help_text)


def test_stage_names_the_allowed_values_of_an_option():
    command = sys.executable, "-m", "stages.train_cdbn", "--scene"
    assert (
        "choose from visual, energy, motion"
        in run_command(ROOT, *command, "synthetic", "--modality", "audio", status=2).stderr
    )
    assert "choose from synthetic" in run_command(ROOT, *command, "yard", "--modality", "visual", status=2).stderr
