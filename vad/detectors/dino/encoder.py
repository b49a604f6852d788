"""Running DINOv2 on a few of an image's tokens."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vad.core.digests import hash_file
from vad.core.errors import UsageError
from vad.detectors.common.device import copy_to_device, select_device
from vad.detectors.dino.declaration import FeatureSettings
from vad.detectors.dino.weights import WEIGHTS_FILE, WEIGHTS_VARIABLE, locate_weights
from vad.video.processing.sampling_spec import SamplingSpec

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
MAX_GRID_TOKENS = 4096  # attention is quadratic in the tokens of a busy image
MIN_GRID_SIDE = 4


def derive_grid_shape(spec: SamplingSpec, object_tokens: float) -> tuple[int, int]:
    scale = min(object_tokens / spec.object_px, math.sqrt(MAX_GRID_TOKENS / (spec.width * spec.height)))
    return max(MIN_GRID_SIDE, round(spec.height * scale)), max(MIN_GRID_SIDE, round(spec.width * scale))


@lru_cache(maxsize=1)
def _load_network(directory: Path, digest: str) -> Any:
    """`digest` is part of the cache's key."""
    from transformers import Dinov2Model
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        loaded: Any = Dinov2Model.from_pretrained(directory, use_safetensors=True, output_loading_info=True)
    except Exception as error:  # JSON, safetensors and transformers each have their own exception types
        raise UsageError(f"{directory} does not hold DINOv2's weights ({type(error).__name__})") from None
    network, report = loaded
    if report["missing_keys"]:  # those would be random
        raise UsageError(f"{directory} does not hold DINOv2's weights: it lacks {min(report['missing_keys'])}")
    return network.float().eval().requires_grad_(False).to(select_device())


class TokenEncoder:
    def __init__(self, settings: FeatureSettings, spec: SamplingSpec, expected_digest: str | None = None) -> None:
        directory = locate_weights(settings.weights)
        self.digest = hash_file(directory / WEIGHTS_FILE)
        if expected_digest not in (None, self.digest):
            raise UsageError(
                f"the model was fitted with DINOv2 weights of SHA-256 {expected_digest}, but {directory} has others; "
                f"set {WEIGHTS_VARIABLE} to a directory with those, or fit again"
            )
        self._network = network = _load_network(directory, self.digest)
        config = network.config
        if settings.layer > config.num_hidden_layers:
            raise UsageError(f"dino_features.layer is {settings.layer}; the network has {config.num_hidden_layers}")
        self._layers = network.encoder.layer[: settings.layer]
        self.feature_count: int = config.hidden_size
        self.grid_shape = rows, columns = derive_grid_shape(spec, settings.object_tokens)
        self._size = columns * config.patch_size, rows * config.patch_size
        template = torch.empty(1, 1 + rows * columns, config.hidden_size)
        self._position_embeddings = network.embeddings.interpolate_pos_encoding(template, *self._size[::-1])[0]

    @torch.inference_mode()
    def encode_tokens(self, image: np.ndarray, mask: np.ndarray) -> Tensor:
        """uint8 [H, W] and a mask of the grid -> unit vectors [N, D]. Only they and their neighbors are computed."""
        if not mask.any():
            return self._position_embeddings[:0]
        context_indices = np.flatnonzero(cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)))
        indices, embeddings = copy_to_device(context_indices), self._network.embeddings
        pixels = copy_to_device(cv2.resize(image, self._size, interpolation=cv2.INTER_CUBIC)) / 255
        mean, std = (pixels.new_tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
        patch_px = self._network.config.patch_size
        patches = pixels.unfold(0, patch_px, patch_px).unfold(1, patch_px, patch_px).flatten(0, 1)[indices]
        tokens = embeddings.patch_embeddings((patches[:, None] - mean) / std)[:, 0]
        class_token = embeddings.cls_token[0] + self._position_embeddings[:1]
        hidden = torch.cat([class_token, tokens + self._position_embeddings[1:][indices]])[None]
        for layer in self._layers:
            hidden = layer(hidden)
        return F.normalize(self._network.layernorm(hidden[0, 1:][copy_to_device(mask.ravel()[context_indices])]), dim=1)
