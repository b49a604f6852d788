from vad.core.files import write_json
from vad.core.settings import load_section
from vad.core.yaml_files import read_params
from vad.datasets.inventory import (
    SCENE_PARTS,
    check_directory_links,
    check_labels,
    check_train_test_leakage,
    fingerprint_part,
)
from vad.datasets.layouts import open_layout
from vad.datasets.settings import SceneSettings
from vad.pipeline.context import PARAMS_PATH, SceneOption, open_stage, run_stage_command
from vad.pipeline.gitignore import ignore_scene
from vad.pipeline.scenes import get_project_root, is_synthetic, locate_scene, open_digest_cache
from vad.pipeline.stages import INVENTORY_STAGE
from vad.video.extraction.settings import ExtractSettings
from vad.video.files.discovery import log_skipped_files


def take_inventory(scene: SceneOption) -> None:
    """Validate a scene, and fingerprint its parts separately, so that a change reruns only the stages that use it."""
    with open_stage(INVENTORY_STAGE, scene=scene) as context, open_digest_cache() as digest_cache:
        settings = SceneSettings.model_validate(context.params["scenes"][scene])
        fps = settings.fps or load_section(ExtractSettings, context.params, "extract").fps
        is_generated = is_synthetic(settings, read_params(PARAMS_PATH).get("synthesize") or {})
        directory = locate_scene(settings, is_generated)
        layout = open_layout(directory, settings.camera)
        if not is_generated:
            ignore_scene(get_project_root(), directory)
        log_skipped_files(layout.skipped)
        check_directory_links(directory)
        check_train_test_leakage(layout, digest_cache)
        check_labels(layout, fps)
        record = {"scene": settings.model_dump() | {"fps": fps}, "is_synthetic": is_generated}
        for part in SCENE_PARTS:
            fingerprint = fingerprint_part(layout, part, digest_cache)
            write_json(context.outputs["inventory"] / f"{part}.json", record | {"fingerprint": fingerprint})


if __name__ == "__main__":
    run_stage_command(take_inventory, INVENTORY_STAGE)
