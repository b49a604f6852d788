"""`make pipeline`: generate the checkout's dvc.yaml, and add any new settings to its params.yaml."""

from pathlib import Path

from vad.core.files import write_text
from vad.pipeline.dvc_file import format_checkout_pipeline
from vad.pipeline.params import PARAMS_PATH, validate_params
from vad.pipeline.params_file import add_missing_settings, create_params, dump_yaml, load_yaml

if __name__ == "__main__":
    params = load_yaml(PARAMS_PATH) if PARAMS_PATH.exists() else create_params()
    settings = validate_params(params, Path.cwd())
    add_missing_settings(params, settings.declarations)
    write_text(PARAMS_PATH, dump_yaml(params))
    write_text(Path("dvc.yaml"), format_checkout_pipeline(settings))
