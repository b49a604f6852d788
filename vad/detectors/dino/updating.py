"""Adding the tokens of more normal video to a memory bank."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vad.core.tensor_file import Arrays
from vad.detectors.common.contract import NormalBatch
from vad.detectors.dino.inference import DinoDetector
from vad.detectors.dino.tokens import TokenSet
from vad.detectors.dino.training import EXCLUDED_FOLD_ARRAYS
from vad.video.processing.frame_store import FOLD_COUNT
from vad.video.processing.image_ops import resize_mask

EARLIER_FOLD = FOLD_COUNT  # no fold of the new video excludes it
NO_IMAGE = -1
MAX_ADDED_FRACTION = 0.5  # of `dino_bank.tokens`, in one update
MAX_BANK_RATIO = 3  # to `dino_bank.tokens`; a larger bank is reduced to a coreset


def extend_bank(detector: DinoDetector, batches: Iterable[NormalBatch]) -> Arrays:
    settings, rng = detector.settings.bank, np.random.default_rng(detector.settings.seed)
    max_added_count = round(MAX_ADDED_FRACTION * settings.token_count)
    parts = [TokenSet.create_empty(detector.encoder.feature_count)]
    for frames, masks, fold in batches:
        for image, mask in zip(frames, masks, strict=True):
            is_changed, is_object = detector.foreground.find_tokens(image)
            is_selected = is_changed & resize_mask(mask, is_changed.shape)
            if not (is_object & is_selected).any():
                continue
            features = detector.encoder.encode_tokens(image, is_changed).half().cpu().numpy()[is_selected[is_changed]]
            image_ids, folds = (np.full(len(features), value, np.int32) for value in (NO_IMAGE, fold))
            parts.append(TokenSet(features, np.flatnonzero(is_selected).astype(np.int32), image_ids, folds))
        if sum(map(len, parts)) > 4 * max_added_count:
            parts = [TokenSet.concatenate(parts).reduce(2 * max_added_count, 0, rng)]
    added = TokenSet.concatenate(parts).reduce(max_added_count, 0, rng)
    earlier = replace(detector.tokens, folds=np.full_like(detector.tokens.folds, EARLIER_FOLD))
    earlier = earlier.reduce(MAX_BANK_RATIO * settings.token_count - len(added), settings.image_count, rng)
    return TokenSet.concatenate([earlier, added]).serialize() | EXCLUDED_FOLD_ARRAYS
