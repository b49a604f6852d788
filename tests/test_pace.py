import copy
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

import vad
from vad.detectors.common.contract import resolve_reference
from vad.detectors.common.training import fork_seeded_rng
from vad.detectors.maps.inference import stabilize_timesteps
from vad.detectors.pace import inference
from vad.detectors.pace.architecture import STATIC_OUTPUTS, HeadOutputs
from vad.detectors.pace.convolutions import Convolver
from vad.detectors.pace.flow_targets import compute_cell_motion, normalize_motion
from vad.detectors.pace.intensity import (
    STATIC_WEIGHT,
    TAIL_PROBABILITY,
    IntensityHistogram,
    compute_motion_mask,
    score_intensity_deviation,
)
from vad.detectors.pace.motion_prior import compute_direction_histograms, estimate_reliability, fit_motion_prior
from vad.detectors.pace.network import PaceNetwork, create_inputs, normalize_frames
from vad.detectors.pace.optimizer import MuonAdamW, orthogonalize_matrix
from vad.engine.scoring.shards import resample_for_detector
from vad.video.files.frames import Frame, create_av_frame


def test_flow_targets_measure_a_known_velocity():
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (64, 96), np.uint8), (0, 0), 1)
    sequence = np.stack([np.roll(texture, shift, axis=1) for shift in range(12)])
    sequence[:, 24:] = 128
    motion = compute_cell_motion(sequence, frame_stride=2)[3]
    np.testing.assert_allclose(motion[1:4, 4:-4, :2].mean(axis=(0, 1)), [2, 0], atol=0.15)
    assert motion[8:, :, 2].max() == 0


def test_speed_is_relative_to_the_location():
    motion = np.zeros((50, 60, 8, 3), np.float32)
    motion[:, 5], motion[:, 55] = (0.5, 0, 1), (2, 0, 1)
    motion[0, 5, 4], motion[1, 5, 4] = (2, 0, 1), (0, 0.5, 1)
    speed = normalize_motion(motion)[0][..., 0]
    assert speed[9, 5, 4] == pytest.approx(speed[9, 55, 4], rel=0.1)
    assert speed[0, 5, 4] > 3.5 * speed[9, 5, 4]
    assert speed[1, 5, 4] > 2 * speed[9, 5, 4]  # the typical speed, perpendicular to the typical direction


@pytest.mark.parametrize("illumination_px", [0, 9])
@pytest.mark.parametrize("reference", [inference.ONNX_RUNTIME, inference.TORCH_RUNTIME])
def test_runtime_equals_the_trained_network_on_each_cropped_roi(reference, illumination_px):
    if reference == inference.ONNX_RUNTIME:
        pytest.importorskip("onnxruntime")
    is_moving = np.zeros((4, 8, 12), bool)
    is_moving[0, [0, 7], [0, 11]] = is_moving[1, 4, 5:7] = is_moving[3, 7, 1] = True
    rois = {0: np.s_[:, :], 1: np.s_[1:8, 2:10], 3: np.s_[4:8, 0:5]}
    with fork_seeded_rng(0), torch.no_grad():
        network = PaceNetwork([4, 8])
        frames, positions = torch.randint(255, (8, 32, 48)), torch.randn(1, 3, 8, 12)
        images = normalize_frames(frames[None].float(), illumination_px)
        network(create_inputs(images[:, :5]), positions)  # gives batch normalization its statistics
        expected = torch.tensor(STATIC_OUTPUTS)[:, None, None, None].repeat(1, 4, 8, 12).float()
        for index, roi in rois.items():
            crop = [slice(axis.start and 4 * axis.start, axis.stop and 4 * axis.stop) for axis in roi]
            outputs = network.eval()(create_inputs(images[:, index : index + 5, *crop]), positions[..., *roi])
            expected[:, index, *roi] = torch.cat(outputs)
    runtime = resolve_reference(reference)(network.export_fused_weights(positions), illumination_px)
    heads = runtime.predict_heads(*map(runtime.upload_array, (frames.byte().numpy(), is_moving)))
    np.testing.assert_allclose(list(map(runtime.download_array, heads)), expected, atol=1e-4)


@pytest.mark.parametrize(("stride", "dilation", "side"), [(1, 1, 6), (2, 1, 6), (1, 2, 6), (1, 2, 5)])
def test_convolver_gives_the_outputs_and_gradients_of_a_plain_layer(stride, dilation, side):
    with fork_seeded_rng(0), ThreadPoolExecutor(1) as executor:
        layer = torch.nn.Conv2d(3, 4, 3, stride, dilation, dilation)
        features = torch.randn(2, 3, side, 8, requires_grad=True)
        tensors = features, layer.weight, layer.bias
        expected = torch.autograd.grad((layer(features) ** 3).sum(), tensors)
        convolver = Convolver(executor)
        outputs = convolver.apply_layer(layer, features)
        (outputs**3).sum().backward()
        convolver.collect_gradients()
    torch.testing.assert_close([outputs, *(tensor.grad for tensor in tensors)], [layer(features), *expected])


def test_orthogonalized_matrix_is_near_the_polar_factor():
    matrix = torch.randn(8, 30, generator=torch.Generator().manual_seed(0)) * torch.logspace(-1, 0, 8)[:, None]
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize_matrix(matrix) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)
    assert (core.diag() - 1).abs().max() < 0.35


def test_optimizer_continues_from_its_checkpoint():
    def run_steps(network, count, state=None):
        optimizer = MuonAdamW(network, network.list_hidden_weights(), 0.01, 0.05)
        optimizer.load_state_dict(state or optimizer.state_dict())
        for _ in range(count):
            sum(parameter.cos().sum() for parameter in network.parameters()).backward()
            optimizer.step()
            optimizer.zero_grad()
        return optimizer.state_dict()

    resumed = copy.deepcopy(uninterrupted := PaceNetwork([4, 8]))
    run_steps(uninterrupted, 4)
    run_steps(resumed, 2, run_steps(resumed, 2))
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), atol=0, rtol=0)


def test_illumination_is_divided_out():
    frames = torch.randint(40, 120, (2, 40, 60), generator=torch.Generator().manual_seed(0)).float()
    relit_frames = (frames + 32) * torch.linspace(0.7, 1.4, 60) - 32
    difference = normalize_frames(relit_frames, 9) - normalize_frames(frames, 9)
    assert difference[..., 5:-5].abs().max() < 2 and (relit_frames - frames).abs().max() > 40


def test_rule_that_held_out_motion_breaks_gets_less_weight():
    one_way = np.zeros((4, 8, 20, 20), np.float32)
    one_way[:, 0, 8:12] = 1
    two_way = one_way.copy()
    two_way[3] = np.roll(one_way[3], 4, axis=0)
    assert estimate_reliability(one_way) == (1, 1) and estimate_reliability(two_way) == (1, 0.5)


def test_frame_scores_of_the_two_runtimes_agree(model_path, scene, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")

    def compute_scores(name):
        clips = vad.score(vad.load(model_path), scene / "test", tmp_path / name).clips
        return np.concatenate([clip.scores for clip in clips.values()])

    onnx_scores = compute_scores("onnx")
    monkeypatch.setattr(inference, "find_spec", lambda _: None)
    monkeypatch.delattr(inference, "ONNX_RUNTIME")
    np.testing.assert_allclose(compute_scores("torch"), onnx_scores, rtol=0, atol=1e-3 * np.ptp(onnx_scores))


def test_skipping_static_regions_barely_changes_the_maps(model, cyclist_frames, monkeypatch):
    frames = (Frame(index, index / 25, create_av_frame(image)) for index, image in enumerate(cyclist_frames))
    timesteps = resample_for_detector(model.state, frames, model.state.sampling_spec.period_s)
    images = np.stack([step.image for step in stabilize_timesteps(model.state, timesteps)])

    def compute_maps():
        return np.einsum(
            "tkhw,k->thw",
            model.state.detector.compute_anomaly_maps(images),
            [cue.weight for cue in model.postprocessor.cues],
        )

    roi_maps = compute_maps()
    monkeypatch.setattr(inference, "STATIC_THRESHOLD", -1)
    full_maps = compute_maps()
    assert not np.array_equal(roi_maps, full_maps)
    assert np.abs(roi_maps - full_maps).max(axis=(1, 2)).mean() < 0.05 * full_maps.max()


def test_motion_prior_penalizes_only_unseen_locations_and_directions():
    def create_histogram(velocity_x, rows):
        zeros = np.zeros((1, 30, 10), np.float32)
        logits = zeros - 20
        logits[0, rows] = 20
        return compute_direction_histograms(HeadOutputs(zeros, zeros + velocity_x, zeros, logits, zeros, zeros), np)[0]

    location_nll, direction_nll = fit_motion_prior(create_histogram(1, slice(3, 8)))
    assert (create_histogram(1, 5) * (location_nll + direction_nll)).sum(axis=0).max() < 0.1
    assert (create_histogram(-1, 5) * direction_nll).sum(axis=0).max() > 3
    assert (create_histogram(1, 25) * location_nll).sum(axis=0).max() > 3


def test_intensity_bounds_are_weighted_quantiles():
    rng = np.random.default_rng(0)
    intensity, change = rng.normal(120, 30, (3000, 1, 1)).astype(np.uint8), rng.integers(0, 16, (3000, 1, 1))
    histogram = IntensityHistogram((1, 1))
    for indices in (slice(1000), slice(1000, None)):
        histogram.add(intensity[indices], change[indices])
    weights = STATIC_WEIGHT + compute_motion_mask(change).ravel()
    quantiles = [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]
    expected = np.quantile(intensity.ravel(), quantiles, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(histogram.compute_bounds().ravel(), expected)


def test_intensity_deviation_is_zero_in_static_cells():
    intensity, change = np.array([[10, 100, 250, 250], [30, 30, 30, 0]], np.float32)
    np.testing.assert_array_equal(score_intensity_deviation(intensity, change, np.array([80.0, 160.0])), [1, 0, 1, 0])
