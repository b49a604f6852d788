from pathlib import Path

from vad.core.files import replace_atomically
from vad.core.locks import remove_abandoned_files
from vad.pipeline.configuration import create_config_files
from vad.pipeline.context import run_stage_command
from vad.pipeline.params import load_project_settings
from vad.pipeline.stages import CONFIG, CONFIGURE


def configure_pipeline() -> None:
    """Validate all of params.yaml, and record the digests of each stage's code and each scene's files."""
    files = create_config_files(load_project_settings())
    remove_abandoned_files(Path(CONFIG).parent)
    with replace_atomically(Path(CONFIG)) as directory:
        for path, text in files.items():
            target = directory / path.relative_to(CONFIG)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text, errors="backslashreplace")


if __name__ == "__main__":
    run_stage_command(configure_pipeline, CONFIGURE)
