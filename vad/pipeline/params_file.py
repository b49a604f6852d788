"""Generating params.yaml from the settings classes, and adding new settings to an existing one."""

import inspect
import io
import json
import sys
import textwrap
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from vad.core.settings import Params, Section
from vad.core.yaml_files import read_params
from vad.detectors.common.contract import DetectorDeclaration
from vad.detectors.common.registry import PIPELINE_DETECTORS
from vad.pipeline.params import SharedSettings

LINE_WIDTH = 120
COMMENT_COLUMN = 32
TEMPLATE = f"""\
# Every setting of the pipeline. An unknown key is an error. `vad fit --set KEY=VALUE` takes the same keys.

# One entry for each fixed camera. A name has lower-case letters, digits and underscores.
#   path        a directory with normal/, test/ and optionally labels.csv; or UCSD, Avenue or ShanghaiTech
#   camera      which of ShanghaiTech's scenes, 1 to 13
#   fps, width, frame_step   as under `extract`, for this scene alone
scenes:
  synthetic:
    path: data/synthetic

# Synthetic scenes to render, each into data/<name>.
synthesize:
  synthetic:
    seed: 0

# The detectors to score with. In a project from `vad init`, change them with `vad init . --detector NAME...`.
detectors: [{", ".join(PIPELINE_DETECTORS)}]

# auto, cpu or cuda. `auto` uses CUDA where that is faster. Changing it reruns nothing.
device: auto

seed: 0

# `paper` replaces a detector's defaults with its paper's literal values. A setting that a preset changes is null
# below, which means the default or the preset's value. Any other value overrides both.
preset:
  {PIPELINE_DETECTORS[0]}: default
"""
SECTION_COMMENTS = {
    "plugins": "Python files that define detectors. Add one with `vad init . --plugin FILE`.",
    "seeds": "Several seeds in place of `seed`, such as [0, 1, 2]. The metrics are then means, with their ranges.",
    "smoothing": "Applied to each detector's raw maps. Changing it runs no network again.",
    "check": "How far each metric may worsen before `vad check` fails. Add any other metric by its key.",
}


def load_yaml(path: Path) -> CommentedMap:
    """Load a file with its comments and layout."""
    read_params(path)  # gives the error message for an invalid file
    return YAML().load(path)


def dump_yaml(document: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = sys.maxsize
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(document, text)
    return text.getvalue()


def use_flow_style(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
        value.fa.set_flow_style()
    return value


def create_params() -> CommentedMap:
    return YAML().load(TEMPLATE)


def _add_top_level_key(params: CommentedMap, key: str, value: Any, comment: str) -> None:
    if key not in params:
        params[key] = value
        text = textwrap.fill(" ".join(comment.split()), LINE_WIDTH - 2)
        params.yaml_set_comment_before_after_key(key, before=f"\n{text}")


def _add_section(params: CommentedMap, dotted_key: str, section: Section, presets: dict[str, Params]) -> None:
    """`presets` has each preset's overrides of this section."""
    top_key, *nested_keys = dotted_key.split(".")
    _add_top_level_key(params, top_key, CommentedMap(), SECTION_COMMENTS.get(top_key) or inspect.getdoc(section) or "")
    mapping = params
    for key in (top_key, *nested_keys):
        if mapping.get(key) is None:
            mapping[key] = CommentedMap()
        mapping = mapping[key]
    for key, name in section.get_field_names().items():
        value = getattr(section, name)
        overrides = {preset: values[key] for preset, values in presets.items() if key in values}
        if isinstance(value, Section):
            _add_section(params, f"{dotted_key}.{key}", value, overrides)
        elif key not in mapping:
            mapping[key] = None if overrides else use_flow_style(value)
            choices = [f"{preset} {json.dumps(choice)}" for preset, choice in ({"default": value} | overrides).items()]
            comments = [", ".join(choices) if overrides else "", type(section).model_fields[name].description]
            if comment := "; ".join(filter(None, comments)):
                mapping.yaml_add_eol_comment(comment, key, column=COMMENT_COLUMN)


def add_missing_settings(params: CommentedMap, declarations: list[DetectorDeclaration]) -> None:
    """DVC requires every key that a stage declares. Existing values and comments are kept."""
    for key in ("seeds", "plugins"):
        _add_top_level_key(params, key, use_flow_style([]), SECTION_COMMENTS[key])
    for key in ("extract", "events", "evaluate"):
        _add_section(params, key, getattr(SharedSettings(), key), {})
    for key in ("scenes", "synthesize", "detectors", "seed", "preset"):
        params.setdefault(key, getattr(SharedSettings(), key))
    for is_shared_key in (False, True):  # the detectors' own sections come first
        for declaration in declarations:
            defaults = declaration.settings_class()
            params["preset"].setdefault(declaration.name, defaults.preset)
            for key, name in defaults.get_field_names().items():
                params_key, value = declaration.params_keys[key], getattr(defaults, name)
                if isinstance(value, Section) and is_shared_key == (params_key != key):
                    _add_section(
                        params,
                        params_key,
                        value,
                        {preset: values.get(key, {}) for preset, values in declaration.presets.items()},
                    )
