"""Figures of captioned images in titled grids."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

FIGURE_WIDTH_INCHES = 7.0  # the text width of a two-column paper
MARGIN_INCHES = 0.05
CAPTION_INCHES = 0.17
TITLE_INCHES = 0.24


class TileGroup(NamedTuple):
    title: str
    tiles: Sequence[tuple[str, np.ndarray]]  # captions, and images of one aspect ratio
    column_count: int
    value_range: tuple[float, float] = (0, 1)
    colormap: str = "gray"


def draw_tiles(groups: list[TileGroup], footer_inches: float = 0) -> Figure:
    """`footer_inches` stays empty at the bottom."""
    figure = Figure()
    # One Axes in inches holds every tile, because laying out one Axes for each takes seconds.
    axes = figure.add_axes((0, 0, 1, 1))
    top = 0.0
    for title, tiles, column_count, (low, high), colormap in groups:
        column_width = (FIGURE_WIDTH_INCHES - MARGIN_INCHES) / column_count
        width = column_width - MARGIN_INCHES
        height = width * tiles[0][1].shape[0] / tiles[0][1].shape[1]
        top += TITLE_INCHES
        axes.text(MARGIN_INCHES, top - 0.04, title, fontsize=9, fontweight="bold", parse_math=False)
        for index, (caption, image) in enumerate(tiles):
            row, column = divmod(index, column_count)
            left, bottom = MARGIN_INCHES + column * column_width, top + (row + 1) * (height + CAPTION_INCHES)
            extent = left, left + width, bottom, bottom - height
            axes.imshow(image, cmap=colormap, vmin=low, vmax=high, extent=extent, interpolation="none")
            axes.text(left + width / 2, bottom - height - 0.03, caption, fontsize=7, ha="center", parse_math=False)
        top += math.ceil(len(tiles) / column_count) * (height + CAPTION_INCHES)
    figure.set_size_inches(FIGURE_WIDTH_INCHES, top + MARGIN_INCHES + footer_inches)
    axes.set(xlim=(0, FIGURE_WIDTH_INCHES), ylim=(figure.get_figheight(), 0))
    axes.axis("off")
    return figure
