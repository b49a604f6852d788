"""Computing `cdbn`'s features and anomaly maps."""

import numpy as np
import torch
from torch import Tensor

from vad.core.tensor_file import Arrays, select_prefix
from vad.detectors.cdbn.crbm import Cdbn
from vad.detectors.cdbn.fusion import FusionRbm
from vad.detectors.cdbn.patches import Patches, PatchExtractor
from vad.detectors.cdbn.settings import MODALITIES, CdbnSettings, EnergySettings
from vad.detectors.cdbn.svm import OneClassSvm
from vad.detectors.common.device import copy_to_device
from vad.detectors.common.torch_detector import TorchDetector
from vad.detectors.common.training import restore_module
from vad.video.processing.sampling_spec import SamplingSpec


def create_network(modality: str, channel_count: int, settings: CdbnSettings) -> Cdbn:
    return Cdbn(channel_count, modality != "motion", getattr(settings.networks, modality))


def load_patch_extractor(arrays: Arrays, settings: EnergySettings) -> PatchExtractor:
    weights = select_prefix("patch_extractor", arrays)
    return restore_module(PatchExtractor(settings, *weights["background"].shape[1:]), weights)


class MultimodalEncoder:
    """The CDBNs of the modalities that have a weight, and the fusion RBM once it is trained."""

    def __init__(self, arrays: Arrays, settings: CdbnSettings) -> None:
        self.settings = settings
        self.speed_thresholds = copy_to_device(arrays["patch_extractor.speed_thresholds"])
        self.weights = {modality: weight for modality, weight in settings.fusion.weights if weight > 0}
        self.networks = {}
        for modality in self.weights:
            network = create_network(modality, arrays[f"{modality}.layer_1.weight"].shape[1], settings)
            self.networks[modality] = restore_module(network, select_prefix(modality, arrays))
        if fusion_arrays := select_prefix("fusion", arrays):
            self.fusion = restore_module(self.create_fusion(), fusion_arrays)

    def list_feature_counts(self) -> list[int]:
        return [network.count_features(self.settings.energy.patch_px) for network in self.networks.values()]

    def create_fusion(self) -> FusionRbm:
        is_rectified = np.array([network.settings.rectified for network in self.networks.values()])
        return FusionRbm(copy_to_device(is_rectified.repeat(self.list_feature_counts())), self.settings.fusion)

    def compute_mid_level_features(self, patches: Patches) -> Tensor:
        features = [
            self.weights[modality] * network(patches.get_modality(modality, self.speed_thresholds))
            for modality, network in self.networks.items()
        ]
        return torch.cat(features, dim=1)

    def fuse_features(self, mid_level_features: Tensor) -> Tensor:
        logits = self.fusion.compute_hidden_logits(mid_level_features)
        return logits if self.settings.svm.features == "logits" else logits.sigmoid()

    def attribute_modalities(self, mid_level_features: Tensor) -> Tensor:
        """[N, 3]: the squared distance by which each modality alone moves the fused logits from their mean."""
        deviations = mid_level_features - self.fusion.visible_mean
        feature_counts = dict(zip(self.networks, self.list_feature_counts(), strict=True))
        sizes = [feature_counts.get(modality, 0) for modality in MODALITIES]
        pairs = zip(deviations.split(sizes, dim=1), self.fusion.weight.split(sizes), strict=True)
        distances = [
            (part @ weight).square().sum(dim=1) if len(weight) else torch.zeros_like(deviations[:, 0])
            for part, weight in pairs
        ]
        return torch.stack(distances, dim=1)


class CdbnDetector(TorchDetector[CdbnSettings]):
    def __init__(self, settings: CdbnSettings, arrays: Arrays, sampling_spec: SamplingSpec) -> None:
        super().__init__(settings, arrays, sampling_spec)
        self.patch_extractor = load_patch_extractor(arrays, settings.energy)
        self.encoder = MultimodalEncoder(arrays, settings)
        self.svm = restore_module(OneClassSvm(*arrays["svm.support_vectors"].shape), select_prefix("svm", arrays))

    def forward(self, frames: Tensor) -> Tensor:
        """The SVM's score, divided among the modalities. The background gets the lowest score of any training patch."""
        min_score = self.arrays["min_score"].item()
        patches = self.patch_extractor(frames)
        features = self.encoder.compute_mid_level_features(patches)
        excess_scores = (self.svm(self.encoder.fuse_features(features)) - min_score).clamp(min=0)
        attributions = self.encoder.attribute_modalities(features).clamp(min=1e-12)
        parts = excess_scores[:, None] * attributions / attributions.sum(dim=1, keepdim=True)
        maps = self.patch_extractor.scatter_scores(
            patches.grid_indices,
            torch.cat([excess_scores[:, None], parts], dim=1),
            frames.shape[0] - 2 * self.settings.temporal_radius,
            self.settings.svm.overlap,
        )
        # With `overlap: max`, the parts' maps can add up to more than the score's.
        fractions = maps[:, 1:] / maps[:, 1:].sum(dim=1, keepdim=True).clamp(min=1e-30)  # ONNX drops a tiny addend
        return maps[:, :1] * fractions + min_score / len(MODALITIES)
