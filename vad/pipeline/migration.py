"""Upgrading a format 1 project, which held a copy of stages/ and a link to the installed code."""

import hashlib
import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any

from vad.core.files import read_json
from vad.core.locks import remove_path
from vad.core.log import logger
from vad.core.paths import create_output_directory
from vad.core.settings import get_setting

# The digests of the stages and files that format 1 generated, and its defaults of settings that have changed.
FORMAT_1_PATH = Path(__file__).with_name("format_1.json")


def is_format_1_project(project: Path) -> bool:
    pipeline_path = project / "dvc.yaml"
    is_checkout = (project / "pyproject.toml").is_file() and (project / "tests/format_1").is_dir()
    return pipeline_path.is_file() and not is_checkout and b"stages.inventory ${key}" in pipeline_path.read_bytes()


def migrate_params(params: dict[str, Any]) -> None:
    """Make the unedited settings of `vae` and `cdbn` null, which follows today's default or preset, or remove them."""
    format_1 = read_json(FORMAT_1_PATH)
    for dotted_key, default in (format_1["changed_defaults"] | format_1["removed_defaults"]).items():
        section_key, _, key = dotted_key.rpartition(".")
        if get_setting(params, dotted_key) == default:
            get_setting(params, section_key)[key] = None
            if dotted_key in format_1["removed_defaults"]:
                del get_setting(params, section_key)[key]


def get_format_1_stage_digests() -> dict[str, str]:
    return read_json(FORMAT_1_PATH)["stages"]


def _hash_text_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:12]


def is_format_1_workflow(path: Path) -> bool:
    """The unedited workflow installs a Python that is too old."""
    return _hash_text_file(path) == read_json(FORMAT_1_PATH)["workflow"]


def find_edited_stage_files(project: Path) -> list[Path]:
    return [path for path, is_unedited in _compare_stage_files(project).items() if not is_unedited]


def _compare_stage_files(project: Path) -> dict[Path, bool]:
    return {
        path: _hash_text_file(path) == digest
        for name, digest in read_json(FORMAT_1_PATH)["files"].items()
        if (path := project / "stages" / name).is_file()
    }


def remove_format_1_code(project: Path, backup_parent: Path) -> None:
    """Remove the generated stages/ and the link. A copy that `dvc exp apply` froze may be edited, so it is kept."""
    link = project / "vad"
    if link.is_symlink() and link.readlink().name == "vad":
        link.unlink()
    elif (link / "scoring/parts.py").is_file():
        create_output_directory(backup_parent)
        backup = next(
            path for number in itertools.count(1) if not (path := backup_parent / f"frozen-code-{number}").exists()
        )
        link.rename(backup)
        logger.info(f"moved the frozen copy of vad/ to {backup}")
    generated_paths = [path for path, is_unedited in _compare_stage_files(project).items() if is_unedited]
    for path in generated_paths:
        path.unlink()
    if generated_paths:
        remove_path(project / "stages/__pycache__")
        with suppress(OSError):  # the user's own stages keep the directory
            (project / "stages").rmdir()
