"""Many maps of one slice in one picture.

They are one image in one pair of axes, since axes and a colour bar for each would take far longer
to draw than the maps take to compute.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from featurelung.image.arrays import to_unit_range

# In pixels of the picture.
_TITLE, _BAR, _GAP, _LABEL, _HEADING = 36, 10, 6, 54, 26
# A panel's longer side, among many and in a single row.
_SMALL, _LARGE = 200, 400
_DPI = 100


class Panel(NamedTuple):
    """A map's values on the slice, with NaN outside the region, and the ends of its scale."""

    title: str
    values: np.ndarray
    low: float
    high: float


def draw_panels(heading: str, image: Panel, maps: Sequence[Panel], aspect: float) -> Figure:
    """Return a figure of the image and each map over it; a voxel is `aspect` as high as wide."""
    longer = _SMALL if len(maps) > 3 else _LARGE
    ratio = aspect * image.values.shape[0] / image.values.shape[1]
    height, width = (max(1, round(longer * side / max(ratio, 1))) for side in (ratio, 1))
    down, across = _TITLE + max(height, _TITLE) + _GAP, longer + 2 * _GAP + _BAR + _LABEL
    n_panels = len(maps) + 1
    n_columns = min(n_panels, max(math.ceil(math.sqrt(1.3 * n_panels)), 4))
    shape = _HEADING + math.ceil(n_panels / n_columns) * down, n_columns * across
    canvas = np.full((*shape, 3), 255, np.uint8)
    figure = Figure((shape[1] / _DPI, shape[0] / _DPI), dpi=_DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()

    def write(x: float, y: float, text: str, size: int, **alignment: Any) -> None:
        axes.text(x, y, text, fontsize=size, parse_math=False, **alignment)

    def coloured(panel: Panel, colours: str, size: tuple[int, int]) -> np.ndarray:
        shares = to_unit_range(panel.values, panel.low, panel.high)
        rgba = colormaps[colours](shares, bytes=True)
        return cv2.resize(rgba, size, interpolation=cv2.INTER_NEAREST_EXACT)

    grey, bar_height = coloured(image, "gray", (width, height))[..., :3], max(height, _TITLE)
    scale = Panel("", np.linspace(1, 0, bar_height)[:, None], 0, 1)
    bar = coloured(scale, "viridis", (_BAR, bar_height))[..., :3]
    for number, panel in enumerate([image, *maps]):
        row, column = divmod(number, n_columns)
        top, left = _HEADING + row * down + _TITLE, column * across + _GAP
        left += (longer - width) // 2
        tile = canvas[top : top + height, left : left + width]
        tile[:] = grey
        write(
            left + width / 2, top - 3, textwrap.fill(panel.title, 26), 9, ha="center", va="bottom"
        )
        if number:
            rgba, edge = coloured(panel, "viridis", (width, height)), left + width + _GAP
            np.copyto(tile, rgba[..., :3], where=rgba[..., 3:] > 0)
            canvas[top : top + bar_height, edge : edge + _BAR] = bar
            write(edge + _BAR + 3, top, f"{panel.high:.3g}", 7, va="top")
            write(edge + _BAR + 3, top + bar_height, f"{panel.low:.3g}", 7, va="bottom")
    write(shape[1] / 2, _GAP, heading, 12, ha="center", va="top")
    axes.imshow(canvas, interpolation="none", aspect="auto")
    return figure
