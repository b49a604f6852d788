"""A threshold for a given false alarm rate, from normal video alone."""

import math
from dataclasses import dataclass, replace

import numpy as np

from vad.events.settings import EventSettings

BLOCK_S = 2.0
MIN_BLOCK_COUNT = 12
MAX_TAIL_BLOCK_COUNT = 200
# The fitted tail is extrapolated to one alarm in this many times the normal video's duration.
MAX_EXTRAPOLATION = 3.0
# A few minutes of video understate how much the camera and the illumination vary, so the tail's scale is at least
# this fraction of its origin's height above the background score, and more if they show few episodes.
MIN_RELATIVE_SCALE = 0.25
OUTLIER_EXCEEDANCE_COUNT = 0.02
MIN_EPISODE_COUNT = 3.0
OFFSET_PRIOR_EPISODES = 10  # with fewer, the held-out frames differ from the others mostly by chance
MAX_MARGIN = 1.35  # over the highest normal score, that a fitted tail can justify
MAX_WIDENING = 1.5  # a threshold that nothing reaches would keep its promise by being blind


@dataclass(frozen=True)
class Threshold:
    level: float  # the high threshold of the hysteresis, which starts an event
    low_level: float  # the low threshold, which continues one
    alarms_per_hour: float
    requested_per_hour: float
    background_score: float = 0.0

    @property
    def height(self) -> float:
        return max(self.level - self.background_score, 1e-6)

    def describe(self) -> str:
        text = f"threshold {self.level:.3f}, for at most about {self.alarms_per_hour:.4g} false alarms an hour"
        if self.alarms_per_hour > self.requested_per_hour:
            text += f": the lowest rate that the normal video supports ({self.requested_per_hour:g} an hour needs more)"
        return text


@dataclass(frozen=True)
class CalibrationScores:
    """One score for each timestep of the normal video, in order."""

    scores: np.ndarray
    is_held_out: np.ndarray
    has_motion: np.ndarray
    period_s: float
    background_score: float
    min_level: float | None = None  # the detector's, for scenes whose normal scores are only noise

    def rescale(self, scale: float) -> "CalibrationScores":
        """Subtract the background score, and multiply by `scale`."""
        scores = (self.scores.astype(float) - self.background_score) * scale
        min_level = self.min_level and (self.min_level - self.background_score) * scale
        return replace(self, scores=scores, background_score=0.0, min_level=min_level)

    def normalize(self, scores: np.ndarray) -> np.ndarray:
        """Map the background score to 0 and the normal scores' 90th percentile to 1, so that scenes can be pooled."""
        scale = np.quantile(self.scores.astype(float), 0.9) - self.background_score
        return (scores - self.background_score) / max(scale, 1e-6)

    def correct_training_bias(self, episode_count: float) -> np.ndarray:
        """Return the scores with motion, those of training frames raised by their offset from the held-out ones."""
        # Static frames say nothing about the tail, and would make every pedestrian an outlier.
        is_selected = self.has_motion if self.has_motion.sum() >= MIN_BLOCK_COUNT else np.ones_like(self.has_motion)
        scores = self.scores[is_selected].astype(float)
        is_held_out = self.is_held_out[is_selected]
        if is_held_out.all() or not is_held_out.any():
            return scores
        offset = np.quantile(scores[is_held_out], 0.75) - np.quantile(scores[~is_held_out], 0.75)
        return scores + max(0.0, offset) / (1 + OFFSET_PRIOR_EPISODES / episode_count) * ~is_held_out

    def compute_alarm_levels(self, scores: np.ndarray, min_evidence_s: float) -> np.ndarray:
        """Return, for each block of `scores`, the highest threshold at which it gathers that much evidence."""
        block_size = max(1, min(round(BLOCK_S / self.period_s), len(scores) // MIN_BLOCK_COUNT))
        padded = np.pad(scores - self.background_score, (0, -len(scores) % block_size), constant_values=-np.inf)
        sums = np.sort(padded.reshape(-1, block_size))[:, ::-1].cumsum(axis=1)
        # The k highest scores give the evidence at the level (their sum) / (k + evidence in timesteps).
        levels = sums / (np.arange(1, block_size + 1) + min_evidence_s / self.period_s)
        return self.background_score + levels.max(axis=1)

    def compute_threshold(self, settings: EventSettings, ensemble_level: float = -math.inf) -> Threshold:
        """An `ensemble_level` above this member's own lowers the stated rate."""
        alarms_per_hour, episode_count = settings.alarms_per_hour, math.inf
        if settings.episode_s:
            active_s = (int(self.has_motion.sum()) or len(self.scores)) * self.period_s
            episode_count = max(MIN_EPISODE_COUNT, active_s / settings.episode_s)
        maxima = self.compute_alarm_levels(self.correct_training_bias(episode_count), settings.min_evidence_s)
        tail = _ExponentialTail.fit(maxima, self.background_score, math.inf)
        # Incidents in the normal video bias even a median, so the first fit's outliers are removed for a second.
        inliers = maxima[maxima <= tail.compute_level(OUTLIER_EXCEEDANCE_COUNT)]
        tail = fitted_tail = _ExponentialTail.fit(inliers, self.background_score, episode_count)
        duration_hours = len(self.scores) * self.period_s / 3600
        supported_rate = max(alarms_per_hour, 1 / (MAX_EXTRAPOLATION * duration_hours))
        level = tail.compute_level(supported_rate * duration_hours, episode_count)
        if settings.episode_s:
            # Two groups of scores, such as near and far walkers, pass for a heavy tail, which nothing would reach.
            narrow_tail = replace(tail, scale=tail.min_scale)
            narrow_level = narrow_tail.compute_level(supported_rate * duration_hours, episode_count)
            highest_level = self.background_score + MAX_MARGIN * (float(inliers.max()) - self.background_score)
            if level > max(highest_level, narrow_level):
                level = max(highest_level, narrow_level)
                supported_rate = tail.count_exceedances(level, episode_count) / duration_hours
                tail = narrow_tail
        low_level = level - tail.scale
        if self.min_level is not None and level < self.min_level:
            level, low_level = self.min_level, max(low_level, (self.min_level + self.background_score) / 2)
        if ensemble_level > level:
            ensemble_rate = fitted_tail.count_exceedances(ensemble_level, episode_count) / duration_hours
            supported_rate = min(supported_rate, max(ensemble_rate, alarms_per_hour))
        return Threshold(level, low_level, supported_rate, alarms_per_hour, self.background_score)


def compute_ensemble_threshold(members: list[CalibrationScores], settings: EventSettings) -> Threshold:
    """Any member can raise an alarm, so they share the rate. A tail fitted to their mixture would be far too wide."""
    shared_settings = settings.model_copy(update={"alarms_per_hour": settings.alarms_per_hour / len(members)})
    level = max(member.compute_threshold(shared_settings).level for member in members)
    thresholds = [member.compute_threshold(shared_settings, level) for member in members]
    return Threshold(
        level,
        max(threshold.low_level for threshold in thresholds),
        sum(threshold.alarms_per_hour for threshold in thresholds),
        settings.alarms_per_hour,
    )


@dataclass(frozen=True)
class _ExponentialTail:
    """`exceedance_count` block maxima exceed `origin`, and each further `scale` leaves 1/e of them."""

    origin: float
    scale: float
    min_scale: float
    exceedance_count: int

    @classmethod
    def fit(cls, maxima: np.ndarray, background_score: float, episode_count: float) -> "_ExponentialTail":
        count = max(1, min(len(maxima) // 2, MAX_TAIL_BLOCK_COUNT))
        *exceedances, origin = np.sort(maxima)[::-1][np.minimum(np.arange(count + 1), len(maxima) - 1)]
        min_scale = max(
            (MIN_RELATIVE_SCALE + 0.5 / episode_count) * (origin - background_score),
            2e-3 * max(abs(origin), 0.01),  # a few float16 steps, so that the threshold exceeds constant scores
        )
        scale = max((np.median(exceedances) - origin) / math.log(2), min_scale)
        return cls(float(origin), float(scale), float(min_scale), count)

    def compute_level(self, expected_exceedances: float, episode_count: float = math.inf) -> float:
        """With the scale estimated from `episode_count` independent samples, the predictive tail is a Lomax."""
        log_ratio = math.log(self.exceedance_count / expected_exceedances)
        if math.isfinite(episode_count):
            log_ratio = min(episode_count * math.expm1(log_ratio / episode_count), MAX_WIDENING * abs(log_ratio))
        return self.origin + self.scale * log_ratio

    def count_exceedances(self, level: float, episode_count: float) -> float:
        """The inverse of `compute_level`, for a level above the origin."""
        log_ratio = (level - self.origin) / self.scale
        if math.isfinite(episode_count):
            log_ratio = max(episode_count * math.log1p(log_ratio / episode_count), log_ratio / MAX_WIDENING)
        return self.exceedance_count * math.exp(-log_ratio)
