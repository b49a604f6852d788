"""Finding a scene's files, and opening a scene as the inventory stage recorded it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vad.core.digests import DigestCache
from vad.core.errors import VadError
from vad.core.files import read_json
from vad.core.paths import create_output_directory, parse_path
from vad.datasets.settings import SceneSettings

if TYPE_CHECKING:
    from vad.datasets.layouts import Layout

LOCAL_STATE_DIRECTORY = ".vad"


class RecordedScene(NamedTuple):
    settings: SceneSettings
    directory: Path
    layout: "Layout"
    digest_cache: DigestCache


def get_project_root() -> Path:
    """A queued experiment runs in a copy of the project, which lacks the video because git does not track it."""
    return Path(os.environ.get("DVC_ROOT", "."))


def is_synthetic(scene: SceneSettings, synthetic_names: Iterable[str]) -> bool:
    return any(Path(scene.path) == Path("data", name) for name in synthetic_names)


def locate_scene(scene: SceneSettings, is_synthetic: bool) -> Path:
    """A synthetic scene is an output of the pipeline, so an experiment has its own."""
    return parse_path(scene.path) if is_synthetic else get_project_root() / parse_path(scene.path)


@contextmanager
def open_digest_cache() -> Iterator[DigestCache]:
    directory = get_project_root() / LOCAL_STATE_DIRECTORY
    create_output_directory(directory)
    digest_cache = DigestCache(directory / "digests.json")
    yield digest_cache
    digest_cache.save()


@contextmanager
def open_recorded_scene(record_path: Path) -> Iterator[RecordedScene]:
    """The video is not a dependency of the stage, so this verifies that it still has the recorded fingerprint."""
    from vad.datasets.inventory import fingerprint_part
    from vad.datasets.layouts import open_layout

    record = read_json(record_path)
    settings = SceneSettings.model_validate(record["scene"])
    scene_path = locate_scene(settings, record["is_synthetic"])
    with open_digest_cache() as digest_cache:
        yield RecordedScene(settings, scene_path, open_layout(scene_path, settings.camera), digest_cache)
        if (
            fingerprint_part(open_layout(scene_path, settings.camera), record_path.stem, digest_cache)
            != record["fingerprint"]
        ):
            raise VadError(f"files in {settings.path} changed during the run; run `dvc repro` again")
