"""ROC curves, and the frame-level metrics that follow from them."""

from typing import Any, NamedTuple

import numpy as np

from vad.evaluation.bootstrap import divide_or_nan

PLOT_POINT_COUNT = 101
RESAMPLING_BIN_COUNT = 256

type ArraysByClip = dict[str, np.ndarray]


class RocCurve(NamedTuple):
    false_positive_rate: np.ndarray
    true_positive_rate: np.ndarray

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.true_positive_rate, self.false_positive_rate))

    @property
    def eer(self) -> float:
        """The false positive rate at which it equals the false negative rate."""
        return float(np.interp(1, self.false_positive_rate + self.true_positive_rate, self.false_positive_rate))

    def resample(self) -> list[list[float]]:
        """Return points that are evenly spaced along the curve, for plots."""
        arc_length = self.false_positive_rate + self.true_positive_rate
        rates = [np.interp(np.linspace(0, 2, PLOT_POINT_COUNT), arc_length, rate) for rate in self]
        return np.transpose(rates).round(4).tolist()


def compute_roc_curve(labels: ArraysByClip, scores: ArraysByClip) -> RocCurve | None:
    """Pool the clips of `labels`. Return None unless both classes occur."""
    from sklearn.metrics import roc_curve

    all_labels = np.concatenate([np.empty(0, bool), *labels.values()])
    if all_labels.all() or not all_labels.any():
        return None
    return RocCurve(*roc_curve(all_labels, np.concatenate([scores[name] for name in labels]))[:2])


def compute_auc(labels: ArraysByClip, scores: ArraysByClip) -> float | None:
    curve = compute_roc_curve(labels, scores)
    return curve.auc if curve else None


def compute_auc_by_parity(metric: str, labels: ArraysByClip, scores: ArraysByClip) -> dict[str, float | None]:
    """Odd-numbered clips are for tuning, and even-numbered ones for reporting."""
    return {
        f"{metric}_{parity}_clips": compute_auc(
            {name: labels[name] for name in labels if name.endswith(tuple(digits))}, scores
        )
        for parity, digits in {"odd": "13579", "even": "02468"}.items()
    }


def compute_frame_metrics(
    labels: ArraysByClip, scores: ArraysByClip, auc_by_clip: dict[str, float | None]
) -> dict[str, Any]:
    curve = compute_roc_curve(labels, scores)
    clip_aucs = [auc for auc in auc_by_clip.values() if auc is not None]
    rescaled = {name: (values - values.min()) / (np.ptp(values) or 1) for name, values in scores.items()}
    metrics = {
        "frames": sum(map(len, labels.values())),
        "anomalous_frames": int(sum(map(np.sum, labels.values()))),
        "frame_auc": curve.auc if curve else None,
        "frame_eer": curve.eer if curve else None,
        "frame_macro_auc": float(np.mean(clip_aucs)) if clip_aucs else None,
        "frame_macro_clips": len(clip_aucs),
        "frame_auc_rescaled_per_clip": compute_auc(labels, rescaled),
        **compute_auc_by_parity("frame_auc", labels, scores),
    }
    if curve is None:
        return metrics | {
            "reason": f"every test frame is labelled {'anomalous' if metrics['anomalous_frames'] else 'normal'}"
        }
    return metrics


def resample_roc(labels: ArraysByClip, scores: ArraysByClip, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the AUC and the EER for each row of `weights` [B, clips], or NaN where a row lacks a class."""
    all_scores = np.concatenate([np.empty(0), *(scores[name] for name in labels)])
    all_labels = np.concatenate([np.empty(0, bool), *labels.values()])
    # Each class gets its own bin edges, so that a rare one is resolved as finely as the other.
    quantiles = np.linspace(0, 1, RESAMPLING_BIN_COUNT)
    edges = np.unique(
        [
            np.quantile(values, quantiles, method="lower")
            for values in (all_scores[~all_labels], all_scores[all_labels])
            if len(values)
        ]
    )
    counts = np.zeros((2, len(labels), 2 * len(edges) + 1), np.float32)
    for row, name in enumerate(labels):  # an edge has a bin of its own, so that ties stay exact
        bins = np.searchsorted(edges, scores[name], "left") + np.searchsorted(edges, scores[name], "right")
        np.add.at(counts[:, row, ::-1], (labels[name].astype(int), bins), 1)
    cumulative = (weights.astype(np.float32) @ counts).cumsum(axis=2, dtype=float)
    curves = list(map(RocCurve, *divide_or_nan(cumulative, cumulative[..., -1:])))
    values = [(curve.auc, curve.eer) if np.isfinite(curve.auc) else (np.nan, np.nan) for curve in curves]
    aucs, eers = np.transpose(values)
    return aucs, eers
