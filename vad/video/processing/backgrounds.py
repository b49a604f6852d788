"""Comparing an image with the backgrounds of the normal video, on thumbnails."""

import math
from typing import NamedTuple

import cv2
import numpy as np

THUMBNAIL_WIDTH = 64
THUMBNAIL_HEIGHT = 48
HIGHLIGHT_RANK = THUMBNAIL_WIDTH * THUMBNAIL_HEIGHT * 9 // 10
TILE_PX = 8
MIN_TILE_CONTRAST = 0.008  # as a fraction of the mean brightness
MIN_TILE_CORRELATION = 0.6
MAX_BLOCKED_CORRELATION = 0.3
MAX_FLAT_CONTRAST_RATIO = 0.25
MIN_CONTRAST = 0.25
BLOCK_KERNEL = np.ones((2, 2), np.uint8)
SEARCH_RADIUS_PX = (20, 15)  # along x and y
# The overlap at each shift. Without dividing by it, a repeating pattern would match best at its smallest period.
SHIFT_PENALTIES = np.outer(
    THUMBNAIL_HEIGHT - np.abs(np.arange(-SEARCH_RADIUS_PX[1], SEARCH_RADIUS_PX[1] + 1)),
    THUMBNAIL_WIDTH - np.abs(np.arange(-SEARCH_RADIUS_PX[0], SEARCH_RADIUS_PX[0] + 1)),
).astype(np.float32)
SHIFT_PENALTIES[SEARCH_RADIUS_PX[::-1]] /= 1.3  # a shift must fit clearly better than none
# Large enough that no searched shift wraps around.
SPECTRUM_SHAPE = tuple(
    cv2.getOptimalDFTSize(side + radius)
    for side, radius in zip((THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH), SEARCH_RADIUS_PX[::-1], strict=True)
)
EDGE_SATURATION = 0.02  # as a fraction of the mean brightness


class BackgroundMatch(NamedTuple):
    background_index: int
    brightness_gain: float  # the background's brightness over the image's
    matching_fraction: float  # of the background's textured tiles
    blocked_fraction: float  # of those tiles: they lie in a solid block that does not match at all


class ImageComparison(NamedTuple):
    similarity: float  # the correlation of the whole thumbnails, which survives any blur
    sharpness: float  # the fine detail, relative to the background's at the same contrast
    flat_fraction: float  # of the background's textured pixels: they have lost their contrast


def resize_to_thumbnail(blurred: np.ndarray) -> np.ndarray:
    doubled = cv2.resize(blurred, (2 * THUMBNAIL_WIDTH, 2 * THUMBNAIL_HEIGHT))
    return cv2.resize(doubled, (THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), interpolation=cv2.INTER_AREA)


def create_thumbnail(blurred: np.ndarray) -> np.ndarray:
    """The offset of one keeps brightness ratios finite."""
    return resize_to_thumbnail(blurred) + 1


def find_highlight(thumbnail: np.ndarray) -> float:
    return float(np.partition(thumbnail.ravel(), HIGHLIGHT_RANK)[HIGHLIGHT_RANK])


def apply_low_pass(thumbnail: np.ndarray) -> np.ndarray:
    return cv2.blur(thumbnail, (5, 5))


def measure_detail(blurred: np.ndarray) -> float:
    return cv2.norm(cv2.Laplacian(blurred, -1)) + 1


def _measure_texture(thumbnail: np.ndarray) -> np.ndarray:
    return cv2.blur(cv2.absdiff(thumbnail, cv2.blur(thumbnail, (3, 3))), (3, 3))


def _describe_tiles(thumbnail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's high-pass content as a unit vector, and its contrast."""
    rows = (thumbnail - apply_low_pass(thumbnail)).reshape(-1, TILE_PX, THUMBNAIL_WIDTH // TILE_PX, TILE_PX)
    tiles = rows.swapaxes(1, 2).reshape(-1, TILE_PX**2)
    norms = np.sqrt(np.vecdot(tiles, tiles)) + 1e-3
    return tiles / norms[:, None], norms / TILE_PX


def _compute_edges(thumbnail: np.ndarray) -> np.ndarray:
    """Saturation keeps a few strong edges, such as those of a vehicle, from dominating a correlation."""
    high_pass = thumbnail - apply_low_pass(thumbnail)
    return high_pass / (np.abs(high_pass) + EDGE_SATURATION * cv2.mean(thumbnail)[0])


def _transform_edges(edges: np.ndarray, left: int, top: int) -> np.ndarray:
    padded = np.zeros(SPECTRUM_SHAPE, np.float32)
    padded[top : top + THUMBNAIL_HEIGHT, left : left + THUMBNAIL_WIDTH] = edges
    return cv2.dft(padded)


class BackgroundMatcher:
    def __init__(self, blurred_backgrounds: list[np.ndarray]) -> None:
        self.thumbnails = thumbnails = np.stack(list(map(create_thumbnail, blurred_backgrounds)))
        self.brightness = thumbnails.mean(axis=(1, 2))
        self.highlights = list(map(find_highlight, thumbnails))
        self.descriptors, contrasts = map(np.stack, zip(*map(_describe_tiles, thumbnails), strict=True))
        self.is_textured = contrasts > MIN_TILE_CONTRAST * self.brightness[:, None]
        self.edges = np.stack(list(map(_compute_edges, thumbnails)))
        self._edge_spectra = [_transform_edges(edges, 0, 0) for edges in self.edges]
        self._centered = thumbnails - self.brightness[:, None, None]
        self._energies = [float(np.vdot(centered, centered)) + 1 for centered in self._centered]
        self._details = list(map(measure_detail, blurred_backgrounds))
        textures = np.stack(list(map(_measure_texture, thumbnails)))
        self._textures = textures * (textures > MIN_TILE_CONTRAST * self.brightness[:, None, None])
        self._textured_pixel_counts = np.count_nonzero(self._textures, axis=(1, 2)).tolist()
        # With the added one, a background without texture is matched on brightness alone.
        self._tile_counts = (self.is_textured.sum(axis=1) + 1).tolist()
        self._log_brightness = np.log(self.brightness).tolist()
        self._textured_descriptors = self.descriptors * self.is_textured[..., None]

    def match_thumbnail(self, thumbnail: np.ndarray) -> BackgroundMatch:
        correlations = np.vecdot(self._textured_descriptors, _describe_tiles(thumbnail)[0])
        fractions = [
            (np.count_nonzero(is_matching) + 1) / count
            for is_matching, count in zip(correlations > MIN_TILE_CORRELATION, self._tile_counts, strict=True)
        ]
        log_brightness = math.log(cv2.mean(thumbnail)[0])
        index = max(range(len(fractions)), key=lambda k: fractions[k] - abs(self._log_brightness[k] - log_brightness))
        ratios = (self.thumbnails[index] / thumbnail).ravel()
        ratios.partition(ratios.size // 2)
        grid = (correlations[index] < MAX_BLOCKED_CORRELATION).reshape(THUMBNAIL_HEIGHT // TILE_PX, -1).view(np.uint8)
        is_blocked = cv2.dilate(cv2.erode(grid, BLOCK_KERNEL, anchor=(0, 0)), BLOCK_KERNEL, anchor=(1, 1)).ravel()
        blocked_fraction = np.count_nonzero(is_blocked[self.is_textured[index]]) / self._tile_counts[index]
        return BackgroundMatch(index, float(ratios[ratios.size // 2]), float(fractions[index]), float(blocked_fraction))

    def search_shift(self, thumbnail: np.ndarray, background_index: int) -> np.ndarray:
        """Return the x and y offset, in thumbnail pixels, at which the image's edges fit the background's best."""
        spectrum = _transform_edges(_compute_edges(thumbnail), *SEARCH_RADIUS_PX)
        product = cv2.mulSpectrums(spectrum, self._edge_spectra[background_index], 0, conjB=True)
        row_count, column_count = SHIFT_PENALTIES.shape
        correlations = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT, nonzeroRows=row_count)[:row_count, :column_count]
        return np.subtract(cv2.minMaxLoc(correlations / SHIFT_PENALTIES)[3], SEARCH_RADIUS_PX).astype(np.float32)

    def compare_image(self, thumbnail: np.ndarray, detail: float, index: int) -> ImageComparison:
        """`detail` is the result of `measure_detail`, and `index` selects the background."""
        centered = thumbnail - cv2.mean(thumbnail)[0]
        product, background_energy = float(np.vdot(self._centered[index], centered)), self._energies[index]
        similarity = product / (background_energy * (float(np.vdot(centered, centered)) + 1)) ** 0.5
        contrast = product / background_energy  # fog and darkness lower it everywhere alike
        sharpness = detail / self._details[index] / max(contrast, 1e-3)
        min_textures = MAX_FLAT_CONTRAST_RATIO * max(contrast, MIN_CONTRAST) * self._textures[index]
        flat_count = np.count_nonzero(_measure_texture(thumbnail) < min_textures)
        return ImageComparison(similarity, sharpness, flat_count / (self._textured_pixel_counts[index] + 1))
