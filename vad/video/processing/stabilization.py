"""Correcting the camera's own changes: brightness and translation.

Each image is matched against the backgrounds of the normal video, and registered to the best one. If none matches,
the camera is moved or covered, or the illumination is outside the range that the model knows.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from vad.video.processing.backgrounds import (
    THUMBNAIL_HEIGHT,
    THUMBNAIL_WIDTH,
    BackgroundMatch,
    BackgroundMatcher,
    ImageComparison,
    create_thumbnail,
    find_highlight,
    measure_detail,
)
from vad.video.processing.image_ops import convert_to_gray, downscale_image, translate_image
from vad.video.processing.sampling_spec import SamplingSpec

BACKGROUND_MISMATCH_MESSAGE = "it matches no background of the model: another camera, view or illumination"
MISMATCH_REASONS = {"background_mismatch", "moved", "illumination"}  # the faults that this message describes
MIN_MATCHING_FRACTION = 0.35
MAX_SEARCHED_FRACTION = 0.75  # an image that matches better than this has no large shift
MIN_SHIFT_GAIN = 0.1  # in matching fraction; along straight edges, such as a road's, any shift matches
MIN_OUTPUT_BRIGHTNESS = 64.0
MAX_BACKGROUND_COUNT = 24
MAX_KEYPOINT_COUNT = 1536
# Shifts below the first value are noise from moving objects. The correction ramps up to the second, without a jump.
SHIFT_RAMP_PX = (0.1, 0.3)
MAX_ITERATION_COUNT = 10
CONVERGENCE_PX = 0.04
HIGHLIGHT_HEADROOM = 1.2
DAMPING = 10 * np.eye(2)


class CorrectionLimits(NamedTuple):
    max_shift: float = 0.16  # that is searched for and followed, as a fraction of the image's side
    max_gain: float = 6.0
    allows_uneven_light: bool = True
    reference_count: int = 0  # of the first backgrounds, that the detector was trained with; 0 is all


class StabilizedImage(NamedTuple):
    image: np.ndarray
    thumbnail: np.ndarray  # uint8 [48, 64]: aligned with the background, but with its own brightness
    match: BackgroundMatch
    matches_background: bool
    shift: float  # as a fraction of the image's side
    comparison: ImageComparison
    offset: np.ndarray  # along x and y, as fractions of the image's sides
    gain: float  # that was applied to the brightness


def apply_gaussian(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (5, 5), 0)


def compute_local_mean(blurred: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(blurred, cv2.CV_32F, (15, 15))


def divide_by_local_mean(blurred: Any, local_mean: Any) -> Any:
    """Shade on part of the image would otherwise pass for a shift."""
    return 128 * (blurred + 1) / (local_mean + 1)


def _blur_image(image: np.ndarray) -> np.ndarray:
    return apply_gaussian(convert_to_gray(image))


class TranslationEstimator:
    """Lucas-Kanade for one global translation, on a background's strongest edges."""

    def __init__(self, blurred: np.ndarray) -> None:
        gradient_y, gradient_x = np.gradient(blurred)
        magnitude = np.zeros_like(blurred)
        magnitude[3:-3:2, 3:-3:2] = np.hypot(gradient_x, gradient_y)[3:-3:2, 3:-3:2]
        keypoint_count = min(MAX_KEYPOINT_COUNT, blurred.size // 16)
        rows, columns = np.unravel_index(np.sort(np.argsort(magnitude, axis=None)[-keypoint_count:]), blurred.shape)
        self.keypoints = np.stack([columns, rows], axis=1).astype(np.float32)[None]
        self._columns, self._rows = np.moveaxis(self.keypoints, 2, 0).copy()
        self.intensities = blurred[rows, columns]
        self.gradients = np.stack([gradient_x[rows, columns], gradient_y[rows, columns]])
        self.residual_scale = 0.03 * float(blurred.mean()) + 1e-3

    def refine_shift(self, blurred: np.ndarray, brightness_gain: float, initial_shift: np.ndarray) -> np.ndarray:
        x, y = initial_shift.tolist()
        for _ in range(MAX_ITERATION_COUNT):
            samples = cv2.remap(
                blurred, self._columns + x, self._rows + y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            )
            residuals = self.intensities - brightness_gain * samples[0]
            # Cauchy weights suppress the keypoints that foreground objects occlude.
            weighted_gradients = self.gradients / (1 + np.square(residuals / self.residual_scale))
            (xx, xy), (_, yy) = (weighted_gradients @ self.gradients.T + DAMPING).tolist()
            error_x, error_y = (weighted_gradients @ residuals).tolist()
            determinant = xx * yy - xy * xy
            step_x, step_y = (yy * error_x - xy * error_y) / determinant, (xx * error_y - xy * error_x) / determinant
            x, y = x + step_x, y + step_y
            if max(abs(step_x), abs(step_y)) < CONVERGENCE_PX:
                break
        return np.array([x, y], np.float32)


class Stabilizer:
    """Keeps no state between images, so a clip can be split anywhere."""

    def __init__(self, backgrounds: list[np.ndarray], spec: SamplingSpec, limits: CorrectionLimits) -> None:
        self.limits = limits
        self._spec = spec
        self.size = np.array([spec.width, spec.height], np.float32)
        self.thumbnail_scale = self.size / np.array([THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT], np.float32)
        self.backgrounds = list(map(self.convert_image, backgrounds))
        blurred_backgrounds = [_blur_image(image).astype(np.float32) for image in self.backgrounds]
        self.estimators = [
            TranslationEstimator(
                divide_by_local_mean(blurred, compute_local_mean(blurred)) if limits.allows_uneven_light else blurred
            )
            for blurred in blurred_backgrounds
        ]
        self.matcher = BackgroundMatcher(blurred_backgrounds)
        # Every background is scaled to the brightest one, so that one model serves day and night.
        brightness = self.matcher.brightness.astype(float)
        self.background_gains = (
            max(MIN_OUTPUT_BRIGHTNESS, brightness[: limits.reference_count or None].max()) / brightness
        )

    def convert_image(self, image: np.ndarray) -> np.ndarray:
        spec = self._spec
        return downscale_image(image if spec.color else convert_to_gray(image), spec.width, spec.height)

    def _register_image(
        self, levels: np.ndarray, blurred: np.ndarray, thumbnail: np.ndarray
    ) -> tuple[BackgroundMatch, np.ndarray]:
        """Return the best match, and the offset in pixels at which the image shows its background.

        `levels` is `blurred` as uint8, whose box filter is faster.
        """
        match = self.matcher.match_thumbnail(thumbnail)
        shift = np.zeros(2, np.float32)
        if self.limits.max_shift and match.matching_fraction < MAX_SEARCHED_FRACTION:
            coarse_shift = self.matcher.search_shift(thumbnail, match.background_index)
            if coarse_shift.any():
                shifted_match = self.matcher.match_thumbnail(translate_image(thumbnail, *coarse_shift))
                if shifted_match.matching_fraction > match.matching_fraction + MIN_SHIFT_GAIN:
                    match, shift = shifted_match, coarse_shift * self.thumbnail_scale
        estimator = self.estimators[match.background_index]
        if self.limits.allows_uneven_light:
            return match, estimator.refine_shift(divide_by_local_mean(blurred, compute_local_mean(levels)), 1.0, shift)
        return match, estimator.refine_shift(blurred, match.brightness_gain, shift)

    def _fill_borders(self, image: np.ndarray, shift: np.ndarray, background_index: int) -> None:
        """Show the background where the camera no longer looks. Replicated pixels would smear moving objects."""
        x, y = shift.astype(int).tolist()
        columns, rows = (slice(-offset, None) if offset > 0 else slice(-offset) for offset in (x, y))
        if x or y:
            background = self.backgrounds[background_index]
            background = cv2.convertScaleAbs(background, alpha=self.background_gains[background_index])
            image[rows], image[:, columns] = background[rows], background[:, columns]

    def stabilize(self, image: np.ndarray) -> StabilizedImage:
        """Convert an extracted image to the sampling spec, and correct it if it matches a background."""
        image = self.convert_image(image)
        levels = _blur_image(image)
        blurred = levels.astype(np.float32)
        thumbnail = create_thumbnail(blurred)
        match, shift = self._register_image(levels, blurred, thumbnail)
        index, gain = match.background_index, match.brightness_gain
        low, high = SHIFT_RAMP_PX
        shift *= min(max((math.hypot(*shift.tolist()) - low) / (high - low), 0), 1)
        offset = shift / self.size
        shift_fraction = max(map(abs, offset.tolist()))
        is_correctable = 1 / self.limits.max_gain <= gain <= self.limits.max_gain
        if self.limits.max_shift and shift_fraction:
            aligned_thumbnail = translate_image(thumbnail, *shift / self.thumbnail_scale).clip(min=1)
            aligned_match = self.matcher.match_thumbnail(aligned_thumbnail)
            if aligned_match.matching_fraction >= MIN_MATCHING_FRACTION:
                thumbnail, match = aligned_thumbnail, aligned_match._replace(brightness_gain=gain)
            is_correctable &= shift_fraction <= self.limits.max_shift
        matches_background = is_correctable and match.matching_fraction >= MIN_MATCHING_FRACTION
        if matches_background:
            image = translate_image(image, *shift) if shift_fraction else image
            if self.limits.allows_uneven_light and gain > 1:  # brightening the shaded part must not clip the rest
                gain = min(
                    gain, max(1, HIGHLIGHT_HEADROOM * self.matcher.highlights[index] / find_highlight(thumbnail))
                )
            image = cv2.convertScaleAbs(image, alpha=gain * self.background_gains[index])
            if self.limits.max_shift and shift_fraction:
                self._fill_borders(image, shift, index)
        return StabilizedImage(
            image,
            cv2.convertScaleAbs(thumbnail, beta=-1),
            match,
            matches_background,
            shift_fraction,
            self.matcher.compare_image(thumbnail, measure_detail(blurred), index),
            offset,
            gain * self.background_gains[index],
        )


def match_background(backgrounds: list[np.ndarray], candidate: np.ndarray, spec: SamplingSpec) -> BackgroundMatch:
    """A background that lies further away than scoring would follow is another view."""
    limits = CorrectionLimits()
    stabilized = Stabilizer(backgrounds, spec, limits).stabilize(candidate)
    return stabilized.match if stabilized.shift <= limits.max_shift else stabilized.match._replace(matching_fraction=0)


def add_background(backgrounds: list[np.ndarray], candidate: np.ndarray, spec: SamplingSpec) -> None:
    """Append `candidate` unless it resembles one of `backgrounds`."""
    if backgrounds:
        match = match_background(backgrounds, candidate, spec)
        is_known = match.matching_fraction > 0.6 and 1 / 1.6 < match.brightness_gain < 1.6
        if is_known or len(backgrounds) == MAX_BACKGROUND_COUNT:
            return
    backgrounds.append(candidate)
