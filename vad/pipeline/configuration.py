"""The files of the `configure` stage, through which DVC sees what it cannot or must not track itself."""

import json
from collections.abc import Iterator
from pathlib import Path

from vad.core.digests import DigestCache, hash_json, list_files
from vad.core.errors import describe_error
from vad.detectors.common.settings import CueWeights
from vad.pipeline.context import compute_code_digests
from vad.pipeline.params import ProjectSettings
from vad.pipeline.scenes import is_synthetic, locate_scene, open_digest_cache
from vad.pipeline.stages import CALIBRATE, CONFIGURE, INVENTORY_STAGE, list_stages

CONFIG_DESCRIPTIONS = {"scenes": "the files of {}", "cue_weights": "the cue weights of {}"}


def compute_all_code_digests(settings: ProjectSettings) -> dict[Path, str]:
    stages = [stage for stage in list_stages(settings.declarations) if stage is not CONFIGURE]
    return {path: digest for stage in stages for path, digest in compute_code_digests(stage).items()}


def _hash_scene(directory: Path, digest_cache: DigestCache) -> str:
    try:
        return hash_json(
            [(path.relative_to(directory).as_posix(), digest_cache.hash_file(path)) for path in list_files([directory])]
        )
    except OSError as error:  # the scene's own stages report it, so that the other scenes can still run
        return describe_error(error)


def create_config_files(settings: ProjectSettings) -> dict[Path, str]:
    """Return the text of each file.

    The installed code and the video are tracked by digest, because `dvc exp` would add an in-project dependency to
    git. Cue weights get a file because their key differs between detectors, which a DVC matrix cannot express.
    """
    files = compute_all_code_digests(settings)
    with open_digest_cache() as digest_cache:
        for name, scene in settings.shared.scenes.items():
            is_generated = is_synthetic(scene, settings.shared.synthesize)
            digest = "synthetic" if is_generated else _hash_scene(locate_scene(scene, False), digest_cache)
            files[Path(INVENTORY_STAGE.inputs["files"].format(scene=name))] = digest
    for declaration in settings.declarations:
        cue_weights = {
            key: settings.detectors[part.name].model_dump()[key]
            for part in (*declaration.members, declaration)
            for key in part.find_sections(CueWeights)
        }
        files[Path(CALIBRATE.inputs["cue_weights"].format(detector=declaration.name))] = json.dumps(cue_weights)
    return files


def find_stale_config(files: dict[Path, str]) -> Iterator[str]:
    """Yield what has changed since `configure` wrote `files`."""
    for path, text in files.items():
        if path.exists() and path.read_text(errors="backslashreplace") != text:
            yield CONFIG_DESCRIPTIONS.get(path.parent.name, "the code of {}").format(path.stem)
