"""The RBF one-class SVM (Huang et al., section 4): fitted by scikit-learn, and evaluated in torch."""

from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from vad.detectors.cdbn.settings import SvmSettings

SELECTION_SAMPLE_COUNT = 1500


class OneClassSvm(nn.Module):
    support_vectors: Tensor
    log_weights: Tensor
    gamma: Tensor
    log_offset: Tensor

    def __init__(self, support_count: int, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("support_vectors", torch.zeros(support_count, feature_count))
        self.register_buffer("log_weights", torch.zeros(support_count))
        self.register_buffer("gamma", torch.zeros(()))
        self.register_buffer("log_offset", torch.zeros(()))

    @classmethod
    def fit(cls, features: np.ndarray, nu: float, gamma: float) -> "OneClassSvm":
        from sklearn.svm import OneClassSVM

        estimator = OneClassSVM(nu=nu, gamma=gamma).fit(features)
        svm = cls(*estimator.support_vectors_.shape)
        svm.support_vectors.copy_(torch.from_numpy(estimator.support_vectors_))
        svm.log_weights.copy_(torch.from_numpy(np.log(estimator.dual_coef_[0])))
        svm.gamma.fill_(gamma)
        svm.log_offset.fill_(np.log(estimator.offset_[0]))
        return svm

    def forward(self, features: Tensor) -> Tensor:
        """Return log(rho / kernel sum), which is zero on the decision boundary and positive outside it.

        It ranks as the decision function does, but separates distant outliers, where that saturates at -rho.
        """
        # cdist expands the square, which cancels catastrophically for points far from the origin.
        center = self.support_vectors.mean(dim=0)
        squared_distances = torch.cdist(
            features - center, self.support_vectors - center, compute_mode="use_mm_for_euclid_dist"
        ).square()
        return self.log_offset - (self.log_weights - self.gamma * squared_distances).logsumexp(dim=1)


def compute_cross_validation_error(features: np.ndarray, folds: np.ndarray, nu: float, gamma: float) -> float:
    """Return the fraction of held-out patches that are rejected, plus that of synthetic outliers that are accepted.

    Without outliers, the loosest boundary would always win. Each is a held-out patch at three times its distance
    from the mean.
    """
    errors = []
    for fold in np.unique(folds):
        svm = OneClassSvm.fit(features[folds != fold], nu, gamma)
        held_out = torch.from_numpy(features[folds == fold])
        synthetic_outliers = 3 * held_out - 2 * torch.from_numpy(features.mean(axis=0))
        errors.append(float((svm(held_out) > 0).float().mean() + (svm(synthetic_outliers) <= 0).float().mean()))
    return float(np.mean(errors))


def select_svm(
    features: np.ndarray, groups: np.ndarray, settings: SvmSettings, rng: np.random.Generator
) -> tuple[OneClassSvm, dict[str, float]]:
    """Choose nu and gamma by cross-validation, and fit. No two folds share one of the patches' `groups`."""
    folds = np.unique(groups, return_inverse=True)[1] % settings.fold_count
    if folds.max() == 0:
        folds = np.arange(len(features)) * settings.fold_count // len(features)
    order = rng.permutation(len(features))[: settings.sample_count]
    features, folds = features[order], folds[order]
    gamma_unit = 1 / max(float(features.var(axis=0).sum()), 1e-12)
    subset = slice(SELECTION_SAMPLE_COUNT)
    errors = {
        (nu, gamma): compute_cross_validation_error(features[subset], folds[subset], nu, gamma * gamma_unit)
        for nu, gamma in product(settings.nu, settings.gamma)
    }
    nu, gamma = min(errors, key=errors.__getitem__)
    return OneClassSvm.fit(features, nu, gamma * gamma_unit), {"nu": nu, "gamma": gamma, "error": errors[nu, gamma]}
