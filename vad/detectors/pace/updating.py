"""Extending a fitted motion prior to more normal motion. The network stays as it is."""

from collections.abc import Iterable

import numpy as np

from vad.core.tensor_file import Arrays, add_prefix
from vad.detectors.common.contract import FOLD_PREFIX, NormalBatch
from vad.detectors.pace.inference import PaceDetector, analyze_frames
from vad.detectors.pace.motion_prior import compute_direction_histograms, compute_nll_limits
from vad.video.processing.frame_store import FOLD_COUNT
from vad.video.processing.image_ops import resize_mask


def extend_motion_prior(detector: PaceDetector, batches: Iterable[NormalBatch]) -> Arrays:
    """Take the lower NLL everywhere, so that whatever was normal stays so."""
    arrays, runtime = detector.arrays, detector.runtime
    if arrays["is_scene_empty"]:  # its one rule is that nothing moves, and a lower NLL would leave no rule
        return {}
    # Only unmasked images lower the location NLL, which would otherwise drop for objects of any size on that path.
    location_sums, direction_sums = np.zeros((2, FOLD_COUNT, *arrays["direction_nll"].shape), np.float32)
    for frames, masks, fold in batches:
        heads, _, _ = analyze_frames(runtime, runtime.upload_array(frames))
        histograms = runtime.download_array(compute_direction_histograms(heads, runtime.namespace))
        for histogram, mask in zip(histograms, masks, strict=True):
            location_sums[fold] += histogram * mask.all()
            direction_sums[fold] += histogram * resize_mask(mask, histogram.shape[1:])

    def limit_prior(excluded_fold: int | None) -> Arrays:
        is_used = np.arange(FOLD_COUNT) != excluded_fold
        location_limit, _ = compute_nll_limits(location_sums[is_used].sum(axis=0))
        _, direction_limit = compute_nll_limits(direction_sums[is_used].sum(axis=0))
        return {
            "location_nll": np.minimum(arrays["location_nll"], location_limit),
            "direction_nll": np.minimum(arrays["direction_nll"], direction_limit),
        }

    changes = limit_prior(None)
    for fold in range(FOLD_COUNT):
        changes |= add_prefix(FOLD_PREFIX.format(fold=fold), limit_prior(fold))
    return changes
