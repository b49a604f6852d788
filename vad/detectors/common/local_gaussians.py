"""A full-covariance Gaussian at each location of a feature map (Xu et al., section 3.3)."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vad.detectors.common.settings import CovarianceSettings
from vad.video.processing.frame_store import FOLD_COUNT


class Moments:
    """Running sums, from which each location's mean and covariance follow.

    An unweighted covariance mostly measures how often a location is occupied. Weighting each sample by a power of
    its distance from the sequence mean makes it describe the objects that pass there.
    """

    def __init__(self, weight_exponent: float = 0) -> None:
        self._weight_exponent = weight_exponent
        self._sums: Tensor | float = 0.0  # by fold, as are the products
        self._products: Tensor | float = 0.0

    def add(self, features: Tensor, folds: np.ndarray) -> None:
        """`features` is [T, D, H, W], from consecutive frames, and `folds` has the fold of each."""
        samples = features.permute(2, 3, 0, 1).double().contiguous()
        weights = (samples - samples.mean(dim=2, keepdim=True)).norm(dim=-1, keepdim=True) ** self._weight_exponent
        # In homogeneous coordinates, the sums also hold the count, and the products the weighted sums and the weight.
        homogeneous = F.pad(samples, (0, 1), value=1.0)
        parts = [slice(*np.searchsorted(folds, [fold, fold + 1]).tolist()) for fold in range(FOLD_COUNT)]
        weighted = weights * homogeneous
        self._sums = self._sums + torch.stack([homogeneous[:, :, part].sum(dim=2) for part in parts])
        self._products = self._products + torch.stack(
            [weighted[:, :, part].mT @ homogeneous[:, :, part] for part in parts]
        )

    def compute_statistics(self, excluded_fold: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return, on the CPU: means [H, W, D], weighted covariances [H, W, D, D] and mean weights [H, W, 1, 1]."""
        folds = [fold for fold in range(FOLD_COUNT) if fold != excluded_fold]
        sums, products = (torch.as_tensor(total).cpu()[folds].sum(dim=0) for total in (self._sums, self._products))
        sample_count = sums[0, 0, -1].clamp(min=1)
        mean, products = sums[..., :-1] / sample_count, products / sample_count
        centering = torch.cat([torch.eye(mean.shape[-1]).expand(*mean.shape, -1), -mean[..., None]], dim=-1)
        weight = products[..., -1:, -1:] + 1e-30
        return mean, centering @ products @ centering.mT / weight, weight


def regularize_moments(
    statistics: tuple[Tensor, Tensor, Tensor], settings: CovarianceSettings, object_cells: float
) -> tuple[Tensor, Tensor]:
    """Return each location's mean and its covariance after spatial pooling, shrinkage and a ridge."""
    from scipy.ndimage import gaussian_filter

    mean, covariance, weight = statistics
    if settings.shared:
        offsets = (mean - mean.mean(dim=(0, 1))).flatten(0, 1)
        total_covariance = (weight * covariance).sum(dim=(0, 1)) / weight.sum() + offsets.T @ offsets / len(offsets)
        mean = mean.mean(dim=(0, 1)).expand_as(mean)
        covariance = total_covariance.expand_as(covariance)
    sigmas = (*[settings.pooling_sigma * object_cells] * 2, 0, 0)
    pooled = gaussian_filter((weight * covariance).numpy(), sigmas) / gaussian_filter(weight.numpy(), sigmas)
    covariance = torch.from_numpy(pooled)
    traces = covariance.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
    foreground = covariance[traces >= traces.quantile(1 - settings.foreground_fraction)].mean(dim=0)
    spheres = traces[..., None, None] * torch.eye(len(foreground)) / len(foreground)
    covariance = covariance.lerp(spheres, settings.isotropy)
    ridge = settings.ridge * foreground.diagonal().mean().clamp(min=1e-12) * torch.eye(len(foreground))
    return mean, (1 - settings.shrinkage) * covariance + settings.shrinkage * foreground + ridge


class LocalGaussians(nn.Module):
    mean: Tensor
    whitening: Tensor
    log_normalizer: Tensor

    def __init__(self, height: int, width: int, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(height, width, feature_count))
        self.register_buffer("whitening", torch.zeros(height, width, feature_count, feature_count))
        self.register_buffer("log_normalizer", torch.zeros(height, width))

    @classmethod
    def from_moments(cls, mean: Tensor, covariance: Tensor) -> "LocalGaussians":
        gaussians = cls(*mean.shape)
        cholesky = torch.linalg.cholesky(covariance)
        gaussians.mean.copy_(mean)
        gaussians.whitening.copy_(torch.linalg.inv(cholesky).mT)
        half_log_determinant = cholesky.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1)
        gaussians.log_normalizer.copy_(half_log_determinant + mean.shape[-1] / 2 * math.log(2 * math.pi))
        return gaussians

    def compute_negative_log_likelihood(self, features: Tensor) -> Tensor:
        """Equation 9: [T, D, H, W] -> [T, H, W]."""
        whitened = (features.permute(2, 3, 0, 1).contiguous() - self.mean[:, :, None]) @ self.whitening
        return whitened.square().sum(dim=-1).permute(2, 0, 1) / 2 + self.log_normalizer
