"""Collecting the normal video's tokens, and building the memory bank from them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np

from vad.core.tensor_file import Arrays
from vad.detectors.common.contract import FOLD_PREFIX, StepContext
from vad.detectors.dino.declaration import DinoSettings, FeatureSettings
from vad.detectors.dino.encoder import TokenEncoder
from vad.detectors.dino.foreground import ForegroundDetector
from vad.detectors.dino.tokens import TokenSet
from vad.video.processing.frame_store import FOLD_COUNT
from vad.video.processing.sampling_spec import SamplingSpec
from vad.video.processing.stabilization import CorrectionLimits, StabilizedImage, Stabilizer

SAMPLE_PERIOD_RANGE_S = (0.3, 1.0)
BACKGROUND_SAMPLE_COUNT = 96
MAX_IMAGE_COUNT = 600
JPEG_QUALITY = 80
DISTANCE_SAMPLE_COUNT = 2000
NO_FOLD = -1
EXCLUDED_FOLD_ARRAYS = {"excluded_fold": np.array(NO_FOLD)} | {
    f"{FOLD_PREFIX.format(fold=fold)}.excluded_fold": np.array(fold) for fold in range(FOLD_COUNT)
}


def derive_sample_stride(spec: SamplingSpec, settings: FeatureSettings) -> int:
    shortest, longest = (period_s / spec.period_s for period_s in SAMPLE_PERIOD_RANGE_S)
    return max(1, min(max(round(settings.sample_motion / spec.motion), round(shortest)), math.floor(longest + 1e-3)))


def _read_samples(context: StepContext, stride: int) -> Iterator[tuple[StabilizedImage, int]]:
    """Yield every nth image that shows the scene, and its fold."""
    store, spec = context.frame_store, context.sampling_spec
    stabilizer = Stabilizer(list(store.backgrounds), spec, CorrectionLimits())
    pairs = zip(store.read_timesteps(spec, "reading the normal video"), store.list_timestamps(spec), strict=True)
    for timestep, timestamp in islice(pairs, 0, None, stride):
        if (stabilized := stabilizer.stabilize(timestep.image)).matches_background:
            yield stabilized, timestamp.fold


def _estimate_backgrounds(context: StepContext) -> np.ndarray:
    """Return a median for each illumination. The stabilizer's own are from a few seconds, and may hold people."""
    store, spec = context.frame_store, context.sampling_spec
    stabilizer = Stabilizer(list(store.backgrounds), spec, CorrectionLimits())
    images = defaultdict(list)
    for stabilized, _ in _read_samples(context, math.ceil(len(store.list_timestamps(spec)) / BACKGROUND_SAMPLE_COUNT)):
        images[stabilized.match.background_index].append(stabilized.image)
    groups = [images[index] or [stabilizer.stabilize(item).image] for index, item in enumerate(store.backgrounds)]
    return np.stack([np.sort(group, axis=0, kind="stable")[len(group) // 2] for group in groups])


def extract_features(context: StepContext[DinoSettings]) -> Arrays:
    settings, spec = context.settings.features, context.sampling_spec
    rng = np.random.default_rng(context.settings.seed)
    encoder = TokenEncoder(settings, spec)
    backgrounds = _estimate_backgrounds(context)
    foreground = ForegroundDetector(backgrounds, spec, encoder.grid_shape)
    parts = [TokenSet.create_empty(encoder.feature_count)]
    token_count = 0
    for image_id, (stabilized, fold) in enumerate(_read_samples(context, derive_sample_stride(spec, settings))):
        is_changed, is_object = foreground.find_tokens(stabilized.image)
        if not is_object.any():
            continue
        features = encoder.encode_tokens(stabilized.image, is_changed).half().cpu().numpy()
        image_ids, folds = (np.full(len(features), value, np.int32) for value in (image_id, fold))
        content = cv2.imencode(".jpg", stabilized.image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        parts.append(
            TokenSet(features, np.flatnonzero(is_changed).astype(np.int32), image_ids, folds, {image_id: content})
        )
        token_count += len(features)
        if token_count > settings.max_tokens or len(parts) > MAX_IMAGE_COUNT:
            target_count = settings.max_tokens // 2 if token_count > settings.max_tokens else token_count
            parts = [TokenSet.concatenate(parts).reduce(target_count, MAX_IMAGE_COUNT, rng)]
            token_count = len(parts[0])
    digest = np.frombuffer(bytes.fromhex(encoder.digest), np.uint8)
    return TokenSet.concatenate(parts).serialize() | {"backgrounds": backgrounds, "weights_digest": digest}


def _measure_typical_distance(tokens: TokenSet, bank: TokenSet, rng: np.random.Generator) -> float:
    """Return the median distance of a token from the other folds' bank, or 1 if there is none."""
    indices = rng.permutation(len(tokens))[:DISTANCE_SAMPLE_COUNT]
    similarities = tokens.features[indices].astype(np.float32) @ bank.features.astype(np.float32).T
    similarities[tokens.folds[indices, None] == bank.folds] = 0
    return 1 - float(np.median(similarities.max(axis=1))) if len(tokens) else 1.0


def build_bank(context: StepContext[DinoSettings]) -> Arrays:
    arrays, settings = context.inputs["dino_features"], context.settings.bank
    rng = np.random.default_rng(context.settings.seed)
    tokens = TokenSet.deserialize(arrays)
    bank = tokens.reduce(settings.token_count, settings.image_count, rng)
    return {
        **arrays,
        **bank.serialize(),
        "typical_distance": np.array(_measure_typical_distance(tokens, bank, rng)),
        **EXCLUDED_FOLD_ARRAYS,
    }
