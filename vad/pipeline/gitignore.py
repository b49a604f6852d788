"""Keeping the user's video out of git."""

import re
import subprocess
from pathlib import Path

from vad.core.files import write_bytes
from vad.video.files.discovery import VIDEO_SUFFIXES
from vad.video.files.image_names import IMAGE_SUFFIXES

OUTPUT_PATTERNS = ("/artifacts/", "/data/synthetic/", "/dvc_plots/", "/.checkpoints/", "__pycache__/")
TRACKED_SCENE_FILES = ("labels.csv", "ignore*.png")


def add_lines(path: Path, new_lines: list[str]) -> None:
    """Append the lines that the file lacks."""
    lines = path.read_text(encoding="utf-8", errors="surrogateescape").splitlines() if path.exists() else []
    if missing_lines := [line for line in new_lines if line not in lines]:
        write_bytes(path, "\n".join([*lines, *missing_lines, ""]).encode(errors="surrogateescape"))


def _ignore_case(suffix: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in suffix)


def list_video_patterns() -> list[str]:
    return [
        "# Video files and numbered images",
        *(f"*{_ignore_case(suffix)}" for suffix in sorted(VIDEO_SUFFIXES)),
        *(f"*[0-9]{_ignore_case(suffix)}" for suffix in sorted(IMAGE_SUFFIXES)),
    ]


def ignore_scene(project: Path, scene_directory: Path) -> None:
    """If the scene is inside the project, ignore all its files but the labels and the ignore mask."""
    project, scene_directory = project.resolve(), scene_directory.resolve()
    if scene_directory == project or not scene_directory.is_relative_to(project):
        return
    relative_path = scene_directory.relative_to(project).as_posix()
    if subprocess.run(["git", "check-ignore", "--quiet", "--", relative_path], cwd=project, check=False).returncode:
        prefix = "/" + re.sub(r"([\\*?\[\]])", r"\\\1", relative_path)
        add_lines(project / ".gitignore", [f"{prefix}/*", *(f"!{prefix}/{name}" for name in TRACKED_SCENE_FILES)])
