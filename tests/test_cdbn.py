from itertools import product

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from sklearn.svm import OneClassSVM

import vad
from tests.support import select_settings, write_video
from vad.detectors.cdbn import settings
from vad.detectors.cdbn.crbm import Cdbn, Crbm, measure_relative_error
from vad.detectors.cdbn.energy import DIRECTIONS, OrientedEnergy
from vad.detectors.cdbn.fusion import HIDDEN_MEAN, FusionRbm
from vad.detectors.cdbn.patches import PatchExtractor
from vad.detectors.cdbn.svm import OneClassSvm, select_svm
from vad.detectors.common.device import copy_to_device
from vad.detectors.common.training import Trainer, fork_seeded_rng

ENERGY = OrientedEnergy(0.85, 3, 1)


def compute_mean_energies(frames):
    return ENERGY(torch.tensor(np.array(frames)).float())[0, :, 8:-8, 8:-8].mean(dim=(1, 2))


def create_grating(angle, velocity):
    y, x = np.mgrid[:64, :64]
    return [
        np.sin(1.0 * (np.cos(angle) * (x - velocity[0] * t) + np.sin(angle) * (y - velocity[1] * t))) for t in range(7)
    ]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("angle", [0, 0.5, 1.1, 2.0])
def test_matching_energy_is_highest_for_every_orientation(direction, angle):
    # Two crossed gratings: one alone does not determine its motion.
    plaid = np.add(
        create_grating(angle, DIRECTIONS[direction]), create_grating(angle + np.pi / 2, DIRECTIONS[direction])
    )
    assert list(DIRECTIONS)[compute_mean_energies(plaid).argmax()] == direction


def test_energy_does_not_depend_on_orientation():
    static = [compute_mean_energies(create_grating(angle, (0, 0)))[0] for angle in np.linspace(0, np.pi, 9)]
    assert max(static) / min(static) < 1.1


def test_steered_filters_match_derivatives_taken_directly():
    video = gaussian_filter(np.random.default_rng(0).normal(size=(7, 24, 24)), 0.7)
    t, y, x = np.mgrid[-3:4, -3:4, -3:4] / 0.85
    gaussian = np.exp(-(x**2 + y**2 + t**2) / 2)
    normal = np.array([1, 0, 1]) / 2**0.5  # moving right
    first = np.array([0, 1, 0])
    expected = 0
    for step in range(4):
        a, b, c = np.cos(step * np.pi / 4) * first + np.sin(step * np.pi / 4) * np.cross(normal, first)
        projection = a * x + b * y + c * t
        expected += ((3 * projection - projection**3) * gaussian / gaussian.sum() * video[:, 9:16, 9:16]).sum() ** 2
    energies = OrientedEnergy(0.85, 1, 1)(torch.tensor(video).float())
    assert energies[0, 1, 12, 12].item() == pytest.approx(expected, rel=0.03)


def test_patches_cover_the_moving_object_and_encode_its_direction():
    texture = (255 * np.random.default_rng(0).random((12, 12))).astype(np.uint8)
    frames = np.full((7, 48, 64), 128, np.uint8)
    for t in range(7):
        frames[t, 16:28, 20 + t : 32 + t] = texture
    extractor = PatchExtractor(settings.EnergySettings(), 48, 64)
    extractor.typical_energy.fill_(1e-3)
    patches = extractor(torch.from_numpy(frames))
    score_map = extractor.scatter_scores(patches.grid_indices, torch.ones(len(patches.grid_indices), 1), 1, "max")[0, 0]
    assert score_map[11, 14] == 1 and score_map[:, 26:].sum() == 0
    maps = patches.create_motion_maps(torch.tensor([0.1, 0.1001, 10.0]))
    assert maps.shape[1] == 11
    assert list(DIRECTIONS)[1 + maps[:, 3:].sum(dim=(0, 2, 3)).argmax()] == "right"
    assert torch.equal(maps[:, :3].sum(dim=1), maps[:, 3:].sum(dim=1))
    assert maps[:, 2].sum() == 0 < maps[:, 1].sum()


def create_small_crbm(is_gaussian):
    with fork_seeded_rng(1):
        layer = Crbm(1, 2, 2, 2, is_gaussian)
        for parameter in layer.parameters():
            parameter.normal_()
    return layer


def compute_crbm_energy(layer, visible, hidden):
    """The energy by its definition, for one 3x3 channel and two 2x2 hidden groups."""
    energy = -layer.visible_bias[0] * visible.sum() + (visible.square().sum() / 2 if layer.is_gaussian else 0)
    for k, i, j in np.ndindex(2, 2, 2):
        energy -= hidden[k, i, j] * (layer.hidden_bias[k] + (layer.weight[k, 0] * visible[i : i + 2, j : j + 2]).sum())
    return energy


def compute_expectation(states, energies):
    return torch.tensordot(torch.softmax(-torch.stack(energies), 0), torch.stack(states), 1)


@pytest.mark.parametrize("is_gaussian", [False, True])
def test_hidden_conditional_matches_enumeration(is_gaussian):
    layer, visible = create_small_crbm(is_gaussian), torch.tensor([[1.0, 0, 1], [0, 0, 1], [1, 1, 0]])
    blocks = torch.eye(5)[:, :4].view(5, 2, 2)  # one unit on, or none
    states = [torch.stack(pair) for pair in product(blocks, blocks)]
    expected = compute_expectation(states, [compute_crbm_energy(layer, visible, hidden) for hidden in states])
    torch.testing.assert_close(layer.compute_hidden_probabilities(visible[None, None])[0], expected)
    pooled, rectified = (layer.compute_pooling_units(visible[None, None], flag).flatten() for flag in (False, True))
    torch.testing.assert_close(pooled, expected.sum(dim=(1, 2)))
    torch.testing.assert_close(1 - torch.exp(-rectified), pooled)


def test_visible_conditionals_match_enumeration_and_the_energys_minimum():
    hidden = torch.eye(4)[[1, 2]].view(2, 2, 2)
    binary = create_small_crbm(is_gaussian=False)
    states = [torch.tensor(bits).float().view(3, 3) for bits in product([0, 1], repeat=9)]
    expected = compute_expectation(states, [compute_crbm_energy(binary, visible, hidden) for visible in states])
    torch.testing.assert_close(binary.compute_visible_mean(hidden[None])[0, 0], expected)
    gaussian = create_small_crbm(is_gaussian=True)
    mean = gaussian.compute_visible_mean(hidden[None])[0, 0].requires_grad_()
    compute_crbm_energy(gaussian, mean, hidden).backward()
    assert mean.grad.abs().max() < 1e-5


def test_samples_follow_the_probabilities_with_at_most_one_unit_on():
    layer = create_small_crbm(is_gaussian=True)
    probabilities = layer.compute_hidden_probabilities(torch.eye(3).expand(20_000, 1, 3, 3))
    samples = layer.sample_hidden(probabilities, torch.Generator().manual_seed(0))
    assert samples.sum(dim=(2, 3)).max() == 1
    torch.testing.assert_close(samples.mean(dim=0), probabilities[0], atol=0.012, rtol=0)


def fit_network(patches, is_gaussian=True, **values):
    with fork_seeded_rng(0):
        network = Cdbn(1, is_gaussian, settings.NetworkSettings(filters=[12, 8], **values))
    network.fit(patches, "test", Trainer(0))
    return network


@pytest.mark.parametrize(("is_gaussian", "rectified"), [(False, True), (True, True), (True, False)])
def test_training_lowers_the_held_out_error_and_stays_sparse(is_gaussian, rectified):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(600, 1, 16, 16)), (0, 0, 2, 2))
    patches, held_out = torch.tensor(noise if is_gaussian else noise > 0.05).float().chunk(2)
    network, untrained = (fit_network(patches, is_gaussian, rectified=rectified, steps=count) for count in (300, 0))
    for index, name in enumerate(("layer_1", "layer_2")):
        layer, data = getattr(network, name), network.apply_layers(held_out, index)
        hidden = layer.compute_hidden_probabilities(data)
        assert (
            measure_relative_error(data, layer.compute_visible_mean(hidden), layer.visible_mean) < 0.8
        )  # the mean alone gives 1
        activity, sparsity = hidden.mean().item(), network.settings.sparsity[index]
        if index == 1 and rectified:  # on rectified inputs, the penalty does not hold the activity at its target
            assert activity == pytest.approx(sparsity, abs=0.05)
        else:
            assert activity == pytest.approx(sparsity, rel=0.2)
        initial_filters = getattr(untrained, name).weight
        assert F.cosine_similarity(layer.weight.flatten(1), initial_filters.flatten(1)).mean() < 0.5


def test_training_recovers_planted_oriented_filters():
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-2:3, -2:3]
    projections = np.array([(np.cos(angle) * x + np.sin(angle) * y) for angle in np.arange(4) * np.pi / 4])
    planted = np.cos(1.6 * projections) * np.exp(-(x**2 + y**2) / 5)
    planted /= np.linalg.norm(planted, axis=(1, 2), keepdims=True)
    patches = rng.normal(0, 0.1, (2000, 1, 16, 16))
    for patch in patches:
        for index, row, column in rng.integers((4, 12, 12), size=(3, 3)):
            patch[0, row : row + 5, column : column + 5] += 4 * planted[index]
    similarities = {}
    for count in (0, 400):
        network = fit_network(torch.tensor(patches).float(), kernels_px=[5, 3], sparsity=[0.005] * 2, steps=count)
        # A convolutional filter is determined only up to a shift.
        weights = F.normalize(network.layer_1.weight.flatten(1)).view(-1, 1, 5, 5)
        similarities[count] = F.conv2d(weights, torch.tensor(planted).float()[:, None], padding=2).amax(dim=(0, 2, 3))
    assert similarities[400].min() > 0.85 and similarities[0].max() < 0.7


def test_each_modality_starts_from_its_own_random_filters(scene):
    untrained = {f"train_cdbn.{modality}.steps": 0 for modality in settings.MODALITIES} | {"train_fusion.steps": 0}
    arrays = vad.fit(scene / "normal/walk_1.mp4", "cdbn", select_settings("cdbn") | untrained).state.arrays
    correlations = np.corrcoef([arrays[f"{modality}.layer_2.weight"].ravel() for modality in settings.MODALITIES])
    assert np.abs(correlations - np.eye(3)).max() < 0.4


def test_perspective_gives_slow_and_fast_lanes_the_same_normal_speed(tmp_path):
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 4), np.uint8), (10, 20))
    frames = np.full((400, 96, 128), 128, np.uint8)
    for time, frame in enumerate(frames):
        for top, speed in ((8, 0.4), (68, 1.2)):
            for start in (0, 64):
                translation = np.array([[1, 0, (start + speed * time) % 138 - 10], [0, 1, top]], float)
                cv2.warpAffine(texture, translation, (128, 96), frame, borderMode=cv2.BORDER_TRANSPARENT)
    path = write_video(tmp_path / "lanes.mp4", [np.dstack([frame] * 3) for frame in frames], fps=10)
    ratios = {}
    for perspective in (False, True):
        values = {"energy_features.perspective": perspective, "extract.width": 64, "extract.frame_step": 2}
        state = vad.fit(path, "cdbn", select_settings("cdbn") | values).state
        images = np.stack([state.stabilizer.stabilize(cv2.resize(frame, (64, 48))).image for frame in frames[:120:2]])
        speed = state.detector.patch_extractor.compute_motion_fields(copy_to_device(images)).speed
        ratios[perspective] = speed[:, 24:].quantile(0.99) / speed[:, :24].quantile(0.99)
    assert ratios[False] > 2.5 and 0.8 < ratios[True] < 1.5


def create_fusion(visible_size, is_gaussian=False, **values):
    with fork_seeded_rng(0):
        return FusionRbm(torch.full((visible_size,), is_gaussian), settings.FusionSettings(**values))


def compute_joint_distribution(rbm):
    visible, hidden = (torch.tensor(list(product([0.0, 1.0], repeat=count))) for count in rbm.weight.shape)
    logits = (
        (visible - rbm.visible_mean) @ rbm.weight @ (hidden - HIDDEN_MEAN).T
        + (visible @ rbm.visible_bias)[:, None]
        + hidden @ rbm.hidden_bias
    )
    return visible, hidden, logits.flatten().softmax(0).view_as(logits)


def test_fusion_conditionals_match_enumeration():
    with fork_seeded_rng(0):
        rbm = create_fusion(4, hidden=3)
        for parameter in (*rbm.parameters(), rbm.visible_mean):
            parameter.normal_()
    visible, hidden, joint = compute_joint_distribution(rbm)
    torch.testing.assert_close(rbm.compute_hidden_probabilities(visible), joint @ hidden / joint.sum(1, keepdim=True))
    torch.testing.assert_close(rbm.compute_visible_mean(hidden), joint.T @ visible / joint.sum(0)[:, None])


def test_fusion_training_raises_the_exact_likelihood():
    rbm = create_fusion(4, hidden=3, learning_rate=0.05)
    rbm.fit(torch.tensor([[1.0, 1, 0, 0], [0, 0, 1, 1]]), Trainer(0))
    assert compute_joint_distribution(rbm)[2].sum(1)[[0b1100, 0b0011]].sum() > 0.8  # independent units would give 0.125


def test_gaussian_fusion_learns_what_the_modalities_share():
    generator = torch.Generator().manual_seed(0)
    shared = torch.randn(2000, 2, generator=generator).repeat(1, 20)
    features, held_out = (3 + shared + 0.3 * torch.randn(2000, 40, generator=generator)).chunk(2)
    rbm = create_fusion(40, is_gaussian=True, hidden=16, learning_rate=0.01)
    rbm.fit(features, Trainer(0))
    reconstruction = rbm.compute_visible_mean(rbm.compute_hidden_probabilities(held_out))
    assert measure_relative_error(held_out, reconstruction, rbm.visible_mean) < 0.3  # the mean alone gives 1


def test_svm_scores_equal_scikit_learns():
    normal, probes = np.random.default_rng(0).normal(size=(2, 200, 6)).astype(np.float32)
    estimator = OneClassSVM(nu=0.1, gamma=0.2).fit(normal)
    scores = OneClassSvm.fit(normal, nu=0.1, gamma=0.2)(torch.from_numpy(1.5 * probes)).numpy()
    np.testing.assert_allclose(
        estimator.offset_ * np.expm1(-scores), estimator.decision_function(1.5 * probes), atol=1e-4
    )


def test_cross_validation_rejects_an_overfitting_kernel():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 5)).astype(np.float32)
    _, selection = select_svm(features, np.arange(600) // 100, settings.SvmSettings(nu=[0.05], gamma=[200.0, 0.3]), rng)
    assert selection["gamma"] == 0.3
