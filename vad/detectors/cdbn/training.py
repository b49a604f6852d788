"""The four training steps of `cdbn`."""

import math

import numpy as np
import torch

from vad.core.errors import UsageError
from vad.core.log import logger
from vad.core.tensor_file import Arrays, add_prefix, select_prefix
from vad.detectors.cdbn.inference import MultimodalEncoder, create_network
from vad.detectors.cdbn.patches import Patches, PatchExtractor
from vad.detectors.cdbn.settings import ENERGY_RADIUS, CdbnSettings
from vad.detectors.cdbn.svm import select_svm
from vad.detectors.common.contract import FOLD_PREFIX, METRIC_PREFIX, StepContext
from vad.detectors.common.device import copy_to_device, select_device
from vad.detectors.common.local_gaussians import Moments, regularize_moments
from vad.detectors.common.settings import CovarianceSettings
from vad.detectors.common.training import export_arrays, fork_seeded_rng
from vad.video.processing.frame_store import FOLD_COUNT

VELOCITY_COVARIANCE = {"emphasis": 2.0, "neighbourhood": 0.5, "shrinkage": 0.05, "isotropy": 0.12}
BATCH_SIZE = 16
STATISTICS_FRAME_COUNT = 120
MIN_SAMPLED_FRAME_COUNT = 400
MIN_PATCH_COUNT = 64


def load_patches(arrays: Arrays) -> Patches:
    return Patches(**{name: copy_to_device(array) for name, array in select_prefix("patches", arrays).items()})


def _fit_perspective(extractor: PatchExtractor, context: StepContext[CdbnSettings]) -> Arrays:
    """Set the extractor's whitening from all the normal video, and return that without each fold."""
    settings = CovarianceSettings.model_validate(VELOCITY_COVARIANCE | {"shared": not extractor.settings.perspective})
    moments = Moments(settings.weight_exponent)
    for sequence, folds in zip(context.read_sequences(), context.list_folds(), strict=True):
        if len(sequence) > 2 * ENERGY_RADIUS:
            frames = copy_to_device(sequence).float() / 255
            velocities = [
                extractor.estimate_velocities(
                    extractor.oriented_energy(frames[start:][: BATCH_SIZE + 2 * ENERGY_RADIUS])
                )[1]
                for start in range(0, len(frames) - 2 * ENERGY_RADIUS, BATCH_SIZE)
            ]
            moments.add(torch.cat(velocities), folds[ENERGY_RADIUS:-ENERGY_RADIUS])

    def compute_whitening(fold: int | None) -> torch.Tensor:
        """The symmetric inverse square root does not rotate, so a channel means the same at every location."""
        _, covariance = regularize_moments(moments.compute_statistics(fold), settings, context.sampling_spec.object_px)
        variances, axes = torch.linalg.eigh(covariance)
        return (axes * variances.rsqrt()[..., None, :] @ axes.mT).float()

    extractor.whitening.copy_(compute_whitening(None))
    return {
        f"{FOLD_PREFIX.format(fold=fold)}.patch_extractor.whitening": compute_whitening(fold).numpy()
        for fold in range(FOLD_COUNT)
    }


def sample_patches(context: StepContext[CdbnSettings]) -> Arrays:
    """Fit the scene's energy statistics, and draw a bounded random sample of its foreground patches."""
    settings, spec = context.settings.energy, context.sampling_spec
    rng = np.random.default_rng(context.settings.seed)
    extractor = PatchExtractor(settings, spec.height, spec.width).to(select_device())
    sequences = [copy_to_device(sequence) for sequence in context.read_sequences(settings.max_buffer_frames)]
    window_length = 2 * settings.temporal_radius + 1
    windows = [
        (index, start) for index, frames in enumerate(sequences) for start in range(len(frames) - window_length + 1)
    ]
    if not windows:
        raise UsageError("the normal video is too short for cdbn: give at least one continuous clip of 10 seconds")
    windows = [windows[index] for index in rng.permutation(len(windows))]
    energy_windows = [
        sequences[index][start : start + 2 * ENERGY_RADIUS + 1] for index, start in windows[:STATISTICS_FRAME_COUNT]
    ]
    extractor.fit_statistics(torch.stack(energy_windows))
    fold_arrays = _fit_perspective(extractor, context) if settings.velocity else {}

    # A quota for each frame spreads the sample over the video.
    quota = math.ceil(settings.patch_count / min(len(windows), MIN_SAMPLED_FRAME_COUNT))
    patch_count = 0
    samples: dict[tuple[int, int], list[torch.Tensor]] = {}
    for index, start in windows:
        patches = extractor(sequences[index][start : start + window_length])
        selected = copy_to_device(
            rng.permutation(len(patches.visual))[: min(quota, settings.patch_count - patch_count)]
        )
        samples[index, start] = [torch.full_like(selected, index), *(tensor[selected] for tensor in patches)]
        patch_count += len(selected)
        if patch_count == settings.patch_count:
            break
    if patch_count < MIN_PATCH_COUNT:
        raise UsageError(
            f"the normal video contains {patch_count} moving patches; at least {MIN_PATCH_COUNT} are required. "
            "Add video with typical motion"
        )
    sequence_indices, *tensors = map(torch.cat, zip(*(samples[key] for key in sorted(samples)), strict=True))
    patches = Patches(*tensors)
    extractor.fit_speed_thresholds(patches)
    # A file stores arrays in C order, and another order would round differently from the stages.
    arrays = add_prefix("patches", {name: item.contiguous().cpu().numpy() for name, item in patches._asdict().items()})
    arrays["sequence_indices"] = sequence_indices.cpu().numpy()
    return arrays | add_prefix("patch_extractor", export_arrays(extractor)) | fold_arrays


def train_network(context: StepContext[CdbnSettings]) -> Arrays:
    """Train the CDBN of one modality."""
    sample, modality = context.inputs["energy_features"], context.modality
    settings = getattr(context.settings.networks, modality)
    inputs = load_patches(sample).get_modality(modality, copy_to_device(sample["patch_extractor.speed_thresholds"]))
    side_px = inputs.shape[-1]
    for kernel_px in settings.kernels_px:
        side_px, remainder = divmod(side_px - kernel_px + 1, settings.pooling)
        if side_px < 1 or remainder:
            raise UsageError(
                f"train_cdbn.{modality}: kernels_px {settings.kernels_px} and pooling {settings.pooling} do not tile "
                f"patches of {inputs.shape[-1]} px; [3, 2] with pooling 2 fits any multiple of 4"
            )
    trainer = context.trainer.fork_stream(modality)
    with fork_seeded_rng(trainer.seed):
        network = create_network(modality, inputs.shape[1], context.settings).to(select_device())
    network.fit(inputs, f"cdbn_{modality}", trainer)
    return export_arrays(network)


def train_fusion(context: StepContext[CdbnSettings]) -> Arrays:
    sample = context.inputs["energy_features"]
    encoder = MultimodalEncoder(sample | context.inputs["train_cdbn"], context.settings)
    features = encoder.compute_mid_level_features(load_patches(sample))
    trainer = context.trainer.fork_stream("fusion")
    with fork_seeded_rng(trainer.seed):
        fusion = encoder.create_fusion().to(select_device())
    fusion.fit(features, trainer)
    return add_prefix("fusion", export_arrays(fusion))


def fit_svm(context: StepContext[CdbnSettings]) -> Arrays:
    sample = context.inputs["energy_features"]
    arrays = {name: array for name, array in sample.items() if "patch_extractor." in name}  # also those of the folds
    arrays |= context.inputs["train_cdbn"] | context.inputs["train_fusion"]
    encoder = MultimodalEncoder(arrays, context.settings)
    features = encoder.fuse_features(encoder.compute_mid_level_features(load_patches(sample))).cpu()
    rng = np.random.default_rng(context.settings.seed)
    svm, selection = select_svm(features.numpy(), sample["sequence_indices"], context.settings.svm, rng)
    logger.info("cross-validation chose nu {nu} and gamma {gamma} (error {error:.3f})".format(**selection))
    arrays |= add_prefix(METRIC_PREFIX, {f"svm_{name}": np.array(selection[name]) for name in ("nu", "gamma")})
    return arrays | add_prefix("svm", export_arrays(svm)) | {"min_score": svm(features).min().numpy()}
