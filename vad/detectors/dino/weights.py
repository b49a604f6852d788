"""Finding the pretrained weights: in a directory, in Hugging Face's cache, or by a download."""

import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from vad.core.errors import UsageError
from vad.core.log import logger
from vad.detectors.dino.declaration import DinoSettings

WEIGHTS_VARIABLE = "VAD_DINO_WEIGHTS"
WEIGHTS_FILE = "model.safetensors"
FILE_NAMES = ("config.json", WEIGHTS_FILE)
MAX_TIMEOUT_S = 86_400


def _download_weights(name: str) -> Path:
    from huggingface_hub import constants, hf_hub_download

    def fetch_files(is_local: bool) -> Path:
        paths = [hf_hub_download(name, file_name, local_files_only=is_local) for file_name in FILE_NAMES]
        return Path(paths[0]).parent

    with suppress(OSError):  # a complete cache needs no network
        return fetch_files(is_local=True)
    logger.info(f"downloading {name} from Hugging Face")
    # Mirrors recommend a far longer timeout, which overflows in the HTTP client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_S)
    return fetch_files(is_local=False)


def locate_weights(source: str) -> Path:
    """`source` is a directory or a name on Hugging Face. The environment variable replaces it."""
    if not find_spec("transformers"):
        raise UsageError('the detector dino needs transformers: in the checkout, run pip install ".[dino]"')
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    source = os.environ.get(WEIGHTS_VARIABLE) or source
    directory = Path(source).expanduser()
    if not directory.is_dir():
        try:
            directory = _download_weights(source)
        except Exception as error:  # the hub and its HTTP client share no exception type
            raise UsageError(
                f"the DINOv2 weights {source} are not a directory, and cannot be downloaded from Hugging Face "
                f"({type(error).__name__}); set {WEIGHTS_VARIABLE} to a directory with {' and '.join(FILE_NAMES)}"
            ) from None
    if missing_names := [name for name in FILE_NAMES if not (directory / name).is_file()]:
        raise UsageError(f"{directory} has no {missing_names[0]}; give a directory with DINOv2's weights")
    return directory


def check_weights(settings: DinoSettings) -> None:
    locate_weights(settings.features.weights)
