"""How each metric is titled, scaled and ranked."""

from typing import Any, NamedTuple


class MetricInfo(NamedTuple):
    title: str
    is_fraction: bool = True
    is_lower_better: bool = False


METRICS = {
    "frame_auc": MetricInfo("frame AUC"),
    "frame_auc_odd_clips": MetricInfo("frame AUC, odd clips"),
    "frame_auc_even_clips": MetricInfo("frame AUC, even clips"),
    "frame_auc_rescaled_per_clip": MetricInfo("frame AUC, clips rescaled"),
    "frame_macro_auc": MetricInfo("macro AUC"),
    "frame_eer": MetricInfo("EER", is_lower_better=True),
    "pixel_auc": MetricInfo("pixel AUC"),
    "pixel_auc_odd_clips": MetricInfo("pixel AUC, odd clips"),
    "pixel_auc_even_clips": MetricInfo("pixel AUC, even clips"),
    "pixel_edr": MetricInfo("pixel EDR"),
    "rbdc": MetricInfo("RBDC"),
    "tbdc": MetricInfo("TBDC"),
    "patch_accuracy": MetricInfo("patch accuracy"),
    "patch_accuracy_anomalous_frames": MetricInfo("patch accuracy, anomalous frames"),
    "monitored_fraction": MetricInfo("monitored"),
    "event_recall": MetricInfo("event recall"),
    "event_precision": MetricInfo("event precision"),
    "recall_by_kind": MetricInfo("recall"),
    "anomalous_frames_covered": MetricInfo("anomalous frames covered"),
    "normal_frames_covered": MetricInfo("normal frames covered", is_lower_better=True),
    "intervals_found": MetricInfo("intervals found", is_fraction=False),
    "event_delay_s": MetricInfo("event delay, s", is_fraction=False, is_lower_better=True),
    "score_delay_s": MetricInfo("score delay, s", is_fraction=False, is_lower_better=True),
    "unmonitored_frames": MetricInfo("unmonitored frames", is_fraction=False, is_lower_better=True),
    "false_alarms": MetricInfo("false alarms", is_fraction=False, is_lower_better=True),
    "false_alarms_per_hour": MetricInfo("false alarms an hour", is_fraction=False, is_lower_better=True),
    "promised_alarms_per_hour": MetricInfo("promised alarms an hour", is_fraction=False, is_lower_better=True),
}
STATISTIC_SUFFIXES = ("_ci_low", "_ci_high", "_min", "_max")


def get_metric_info(key: str) -> MetricInfo:
    """`key` may be nested, as `recall_by_kind.cart` is, or a statistic, as `frame_auc_min` is."""
    for suffix in STATISTIC_SUFFIXES:
        if key.endswith(suffix) and (name := key.removesuffix(suffix)) in METRICS:
            return METRICS[name]._replace(title=key)
    name, _, nested_key = key.partition(".")
    info = METRICS.get(name, MetricInfo(name, is_fraction=False))
    return info._replace(title=f"{info.title}, {nested_key}") if nested_key else info


def get_metric(metrics: Any, key: str) -> float | None:
    """Return None unless the value is a finite number."""
    for part in key.split(".", 1):
        metrics = metrics.get(part) if isinstance(metrics, dict) else None
    return float(metrics) if isinstance(metrics, int | float) and abs(metrics) < float("inf") else None


def scale_metric(key: str, value: float) -> float:
    return 100 * value if get_metric_info(key).is_fraction else value


def format_metric(key: str, value: float, is_signed: bool = False) -> str:
    """Fractions are in percent. One decimal is already finer than any interval."""
    text = f"{scale_metric(key, value):{'+' * is_signed}z.1f}"
    return text if get_metric_info(key).is_fraction else text.removesuffix(".0")
