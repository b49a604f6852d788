import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, shift
from scipy.stats import multivariate_normal
from torch.distributions import Normal
from torch.distributions import kl_divergence as reference_kl

import vad
from vad.detectors.common.device import copy_to_device
from vad.detectors.common.local_gaussians import LocalGaussians, Moments, regularize_moments
from vad.detectors.common.training import fork_seeded_rng
from vad.detectors.vae.declaration import DETECTOR, GaussianSettings, TrainingSettings
from vad.detectors.vae.features import create_frame_stack
from vad.detectors.vae.inference import average_receptive_fields, create_frame_stacks
from vad.detectors.vae.network import RECEPTIVE_FIELD_PX, Vae, compute_kl_divergence
from vad.engine.scoring.shards import resample_for_detector
from vad.video.files.clips import Clip, ClipReader

PAPER = DETECTOR.resolve_settings({"preset": {"vae": "paper"}})
PLAIN_FRAMES = PAPER.training.model_copy(update={"rotate_frames": False})


def create_random_tensor(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_frame_stack_matches_equations_1_and_2():
    frames = torch.tensor([10, 20, 50, 100, 200], dtype=torch.uint8).view(1, 5, 1, 1)
    assert (255 * create_frame_stack(frames, PLAIN_FRAMES)).flatten().tolist() == pytest.approx([15, 50, 150])


def test_frame_stack_without_averaging_equals_the_frames():
    frames = torch.tensor([20, 50, 100], dtype=torch.uint8).view(1, 3, 1, 1)
    settings = PLAIN_FRAMES.model_copy(update={"average_frames": False})
    assert (255 * create_frame_stack(frames, settings)).flatten().tolist() == pytest.approx([20, 50, 100])


def test_color_frame_stack_keeps_channels_separate():
    frames = torch.zeros(1, 5, 4, 4, 3, dtype=torch.uint8)
    frames[..., 1] = 255
    assert create_frame_stack(frames, PLAIN_FRAMES)[0, :, 0, 0].tolist() == [0, 1, 0] * 3


def test_layers_are_the_papers():
    network = Vae(3, [4, 6, 8], 2, is_decoder_linear=False)
    kernels = [
        [layer.kernel_size[0] for layer in module if hasattr(layer, "weight")]
        for module in (network.encoder, network.decoder)
    ]
    assert kernels == [[7, 7, 7, 3, 3, 1, 1, 1], [1, 1, 1, 3, 3, 7, 7, 7]]
    mean, _ = network.encode(create_random_tensor(1, 3, 32, 48))
    assert mean.shape == (1, 2, 16, 24)
    assert network.decoder(mean).shape == (1, 3, 32, 48)


def test_receptive_field_is_as_declared():
    with fork_seeded_rng(0):
        network = Vae(3, [8, 8, 8], 2, is_decoder_linear=False).requires_grad_(False)
        for parameter in network.parameters():
            parameter.normal_(std=0.1)
    frame_stack = create_random_tensor(4, 3, 64, 64).requires_grad_()
    network.encode(frame_stack)[0][:, :, 16, 16].sum().backward()
    rows = frame_stack.grad.abs().sum(dim=(0, 1, 3)).nonzero().flatten().tolist()
    assert rows == list(range(2 * 16 - 13, 2 * 16 - 13 + RECEPTIVE_FIELD_PX))


def test_kl_matches_torch():
    mean, log_variance = create_random_tensor(3, 4), create_random_tensor(3, 1, 4)[:, 0]
    expected = reference_kl(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).sum()
    assert compute_kl_divergence(mean, log_variance) == pytest.approx(expected.item(), rel=1e-5)


def test_streamed_gaussians_match_scipy():
    features, probes = (
        create_random_tensor(90, 3, 2, 4) * torch.tensor([1, 2, 0.5]).view(3, 1, 1) + 3,
        create_random_tensor(5, 3, 2, 4),
    )
    moments = Moments()
    for chunk in features.split(32):
        add_features(moments, chunk)
    scores = LocalGaussians.from_moments(*moments.compute_statistics()[:2]).compute_negative_log_likelihood(probes)
    for row, column in np.ndindex(2, 4):
        samples = features[:, :, row, column].numpy()
        expected = -multivariate_normal(samples.mean(0), np.cov(samples.T, bias=True)).logpdf(probes[:, :, row, column])
        np.testing.assert_allclose(scores[:, row, column], expected, rtol=1e-4)


def test_weighted_covariance_is_a_weighted_mean_of_outer_products():
    sequences, moments = (
        (create_random_tensor(40, 3, 1, 1) + 2, create_random_tensor(25, 3, 1, 1) * 3),
        Moments(weight_exponent=2),
    )
    for sequence in sequences:
        add_features(moments, sequence)
    samples = [sequence.flatten(1).double().numpy() for sequence in sequences]
    weights = [np.sum((sample - sequence.mean(axis=0)) ** 2) for sequence in samples for sample in sequence]
    offsets = np.concatenate(samples) - np.concatenate(samples).mean(axis=0)
    expected = np.average([np.outer(offset, offset) for offset in offsets], axis=0, weights=weights)
    np.testing.assert_allclose(moments.compute_statistics()[1][0, 0], expected, rtol=1e-6)


def test_weighted_covariance_does_not_depend_on_occupancy():
    features = torch.zeros(2000, 1, 1, 2)
    features[0::20, 0, 0, 0] = features[0::500, 0, 0, 1] = 3
    features[1::20, 0, 0, 0] = features[1::500, 0, 0, 1] = -3
    for weight_exponent, ratio in ((0, 25), (2, 1)):
        moments = Moments(weight_exponent)
        add_features(moments, features)
        frequent, rare = moments.compute_statistics()[1].flatten().tolist()
        assert frequent / rare == pytest.approx(ratio)


def test_constant_location_gets_finite_scores():
    features, moments = create_random_tensor(30, 2, 1, 40), Moments(weight_exponent=2)
    features[..., 5:] = 0.25
    add_features(moments, features)
    gaussians = LocalGaussians.from_moments(*regularize_moments(moments.compute_statistics(), GaussianSettings(), 4))
    assert gaussians.compute_negative_log_likelihood(create_random_tensor(3, 2, 1, 40)).isfinite().all()


def test_shared_gaussian_is_that_of_all_locations_together():
    features = create_random_tensor(50, 2, 3, 3) + create_random_tensor(1, 2, 3, 3)
    moments = Moments()
    add_features(moments, features)
    settings = PAPER.gaussians.model_copy(update={"shared": True, "ridge": 1e-12, "shrinkage": 0})
    _, covariance = regularize_moments(moments.compute_statistics(), settings, 4)
    np.testing.assert_allclose(covariance[1, 2], np.cov(features.transpose(0, 1).flatten(1), bias=True), rtol=1e-5)


def test_map_is_the_mean_of_the_fields_over_each_pixel():
    scores = create_random_tensor(1, 20, 24)
    total, count = np.zeros((2, 40, 48))
    for row, column in np.ndindex(20, 24):
        field = np.s_[max(0, 2 * row - 13) : 2 * row + 15, max(0, 2 * column - 13) : 2 * column + 15]
        total[field] += scores[0, row, column].item()
        count[field] += 1
    expected = (total / count).reshape(20, 2, 24, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(average_receptive_fields(scores, RECEPTIVE_FIELD_PX)[0], expected, atol=1e-5)


def add_features(moments, features):
    moments.add(features, np.arange(len(features)) * 4 // len(features))


def test_statistics_without_a_fold_equal_those_of_the_other_frames():
    features, moments, expected = create_random_tensor(40, 2, 3, 3), Moments(), Moments()
    add_features(moments, features)
    add_features(expected, features[10:])
    torch.testing.assert_close(moments.compute_statistics(excluded_fold=0), expected.compute_statistics())


def test_isotropy_keeps_each_locations_total_variance():
    features, moments = create_random_tensor(60, 2, 1, 2), Moments()
    add_features(moments, features * torch.tensor([[1.0, 10], [0.1, 1]]).view(2, 1, 2))
    settings = PAPER.gaussians.model_copy(update={"isotropy": 1, "shrinkage": 0, "ridge": 1e-12})
    _, covariances = regularize_moments(moments.compute_statistics(), settings, 4)
    for covariance, original in zip(covariances[0], moments.compute_statistics()[1][0], strict=True):
        np.testing.assert_allclose(covariance, np.eye(2) * original.trace().item() / 2, atol=1e-6)


@pytest.mark.parametrize("velocity", [(0.5, 0), (0, -0.7), (-1, 0.6), (0, 0)])
@pytest.mark.parametrize("contrast", [20, 45])
@pytest.mark.parametrize("is_color", [False, True])
def test_velocity_of_a_translating_texture_is_recovered_at_any_contrast(velocity, contrast, is_color):
    texture = gaussian_filter(np.random.default_rng(0).normal(size=(48, 48)), 1.5)
    images = [shift(texture, (time * velocity[1], time * velocity[0]), mode="wrap") for time in range(3)]
    frames = torch.tensor(128 + contrast * np.array(images) / texture.std()).round().clamp(0, 255).byte()
    frames = frames[..., None].expand(-1, -1, -1, 3) if is_color else frames
    estimate = create_frame_stack(frames[None], TrainingSettings())[0, :, 8:-8, 8:-8].mean(dim=(1, 2))
    assert estimate.tolist() == pytest.approx(velocity, abs=0.15)


def test_untrained_decoder_and_encoder_without_its_pooling_are_linear():
    network = Vae(2, [8, 16, 16], 2, is_decoder_linear=False)
    network.encoder[6] = torch.nn.AvgPool2d(2)
    first, second = create_random_tensor(2, 1, 2, 8, 8)
    for module in (network.decoder, lambda images: network.encode(images)[0]):
        torch.testing.assert_close(module(first - 2 * second), module(first) - 2 * module(second))
        assert module(first).std() > 0.1


def test_trained_network_reconstructs_unseen_video(scene):
    model = vad.fit(scene / "normal/walk_1.mp4", "vae", {"train_vae.steps": 150})
    detector = model.state.detector
    timesteps = resample_for_detector(
        model.state, ClipReader(Clip("walk_2", scene / "normal/walk_2.mp4")), model.state.sampling_spec.period_s
    )
    frames = np.stack([model.state.stabilizer.stabilize(timestep.image).image for timestep in timesteps])
    stacks = create_frame_stacks(copy_to_device(frames), detector.settings.training)
    targets = stacks * detector.network.input_scale
    reconstruction = detector.network.decoder(detector.network.encode(stacks)[0])
    assert (reconstruction - targets).square().mean() < 0.5 * targets.square().mean()
