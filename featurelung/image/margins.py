"""Finding the picture inside a figure's margin."""

from __future__ import annotations

import cv2
import numpy as np

from featurelung.image.arrays import Box, bounding_box

_LEAST_SIDE = 48
# How far a blank pixel may be from the margin's level, as a share of the image's range.
_TOLERANCE = 0.012
# How far ticks and their labels reach, as shares of the picture's side; JPEG's ringing, in pixels.
_TICK_SHARE, _LABEL_SHARE, _RINGING = 0.03, 0.07, 8


def picture_box(pixels: np.ndarray) -> Box:
    """Return the rows and columns of a 2D image that are not margin.

    A margin is a border of one grey level around a picture with straight edges, or around a
    round field of view. It may hold ticks, labels, a title and a colour bar. Black around a body
    whose air is black too is no margin, since nothing shows where the picture ends.
    """
    height, width = pixels.shape
    box = _inside_margin(pixels) if min(height, width) >= _LEAST_SIDE else None
    if box is None:
        return slice(0, height), slice(0, width)
    # A screenshot of a figure has a margin around a margin.
    return uncropped(box, picture_box(pixels[box]))


def uncropped(outer: Box, inner: Box) -> Box:
    """Return a box of a crop as a box of the whole image."""
    rows, columns = (range(o.start, o.stop)[i] for o, i in zip(outer, inner, strict=True))
    return slice(rows.start, rows.stop), slice(columns.start, columns.stop)


def _inside_margin(pixels: np.ndarray) -> Box | None:
    overview = pixels[:: len(pixels) // 24, :: pixels.shape[1] // 24]
    darkest, brightest = float(overview.min()), float(overview.max())
    tolerance = _TOLERANCE * (brightest - darkest)
    levels = _blank_edges(pixels, tolerance)
    if not levels:
        return None
    level = max(levels, key=lambda level: (levels.count(level), level))
    is_dark = level <= np.sort(overview, axis=None)[overview.size // 50] + 3 * tolerance
    if is_dark and len(levels) < 4 and not _has_matching_bars(pixels, level, tolerance):
        return None  # Collimators and scanners leave black bars too, but not as a matching pair.

    contrast = np.abs(np.subtract(pixels, level, dtype=np.float32))
    ink = contrast > tolerance
    box = _main_ink(ink if is_dark else _without_ringing(ink, contrast, tolerance))
    if box is None or len(np.unique(pixels[box][::4, ::4])) < 8:
        return None  # A drawing on a plain ground, such as a mask.
    widths = _widths(box, pixels.shape)
    square = (
        _faint_square(contrast, tolerance) if is_dark and not _has_text(contrast, box) else None
    )
    if square and max(np.subtract(widths, _widths(square, pixels.shape))) > _RINGING:
        return square
    depths = [
        _edge_depth(side, tolerance, 0 if is_dark else _LABEL_SHARE) if width else None
        for side, width in zip(_from_each_side(contrast[box]), widths, strict=True)
    ]
    n_straight = 4 - depths.count(None)
    if all(widths):
        is_margin = n_straight >= 2 or level > (darkest + brightest) / 2
    else:
        is_margin = n_straight == np.count_nonzero(widths) and max(widths) > _RINGING
    if not is_margin and not (max(widths) > _RINGING and _is_round(ink[box])):
        return square
    box = _narrowed(box, [depth or 0 for depth in depths])
    return _narrowed(box, [_frame_width(contrast[box])] * 4)


def _narrowed(box: Box, widths: list[int]) -> Box:
    top, bottom, left, right = widths
    rows, columns = box
    return slice(rows.start + top, rows.stop - bottom), slice(
        columns.start + left, columns.stop - right
    )


def _widths(box: Box, shape: tuple[int, ...]) -> list[int]:
    """Return what a box leaves at the top, bottom, left and right."""
    rows, columns = box
    return [rows.start, shape[0] - rows.stop, columns.start, shape[1] - columns.stop]


def _has_matching_bars(pixels: np.ndarray, level: float, tolerance: float) -> bool:
    top, bottom, left, right = (np.all(side[0] == level) for side in _from_each_side(pixels))
    if not ((top and bottom) or (left and right)):
        return False
    ink = np.abs(pixels - level) > tolerance
    above, below, before, after = _widths(bounding_box(ink), ink.shape)
    return abs(above - below) <= _RINGING and abs(before - after) <= _RINGING


def _without_ringing(ink: np.ndarray, contrast: np.ndarray, tolerance: float) -> np.ndarray:
    """Clear the lines that hold only JPEG's ripples, which would tie labels to the picture."""
    rows, columns = (contrast.max(axis=axis) > 8 * tolerance for axis in (1, 0))
    return ink & rows[:, None] & columns


def _from_each_side(array: np.ndarray) -> list[np.ndarray]:
    """Return views whose first row is the array's top, bottom, left and right edge."""
    return [array, array[::-1], array.T, array.T[::-1]]


def _blank_edges(pixels: np.ndarray, tolerance: float) -> list[float]:
    """Return the grey level of each edge that is blank, but for a label that may touch it."""
    edges = [np.sort(side[0]) for side in _from_each_side(pixels)]
    return [
        float(edge[len(edge) // 2])
        for edge in edges
        if float(edge[-len(edge) // 10]) - float(edge[len(edge) // 10]) <= tolerance
    ]


def _main_ink(ink: np.ndarray) -> Box | None:
    """Return the box of the large blots, and of all that reaches into it."""
    stats = cv2.connectedComponentsWithStats(ink.view(np.uint8))[2][1:]
    if not len(stats):
        return None
    starts, areas = stats[:, [1, 0]], stats[:, cv2.CC_STAT_AREA]
    stops = starts + stats[:, [3, 2]]
    is_large = areas >= 0.25 * areas.max()
    start, stop = starts[is_large].min(axis=0), stops[is_large].max(axis=0)
    is_part = np.all((starts < stop) & (stops > start), axis=1)
    (top, left), (bottom, right) = starts[is_part].min(axis=0), stops[is_part].max(axis=0)
    if min(bottom - top, right - left) < _LEAST_SIDE:
        return None
    return slice(int(top), int(bottom)), slice(int(left), int(right))


def _edge_depth(contrast: np.ndarray, tolerance: float, reach: float) -> int | None:
    """Return how many rows lie before a straight edge, or `None` if there is no such edge."""
    rows = contrast[: _RINGING + round((_TICK_SHARE + reach) * len(contrast))]
    steps = np.median(np.diff(rows, axis=0, prepend=0), axis=1)
    if steps.max() <= tolerance:
        return None
    return int(np.argmax(steps > max(tolerance, steps.max() / 3)))


def _frame_width(contrast: np.ndarray) -> int:
    """Return the width of the axes' frame: a thin line that stands out around the picture."""
    widths = []
    for side in _from_each_side(contrast):
        lines = side[: 3 + len(side) // 250]
        drops = np.median(-np.diff(lines, axis=0), axis=1) > 0.25 * np.median(lines[0])
        # Its inner edge is blurred by a pixel.
        widths.append(int(drops.argmax()) + 2 if drops.any() else 0)
    return max(widths) if np.count_nonzero(widths) >= 3 else 0


def _has_text(contrast: np.ndarray, picture: Box) -> bool:
    is_strong = contrast > 0.7 * contrast.max()
    return bool(np.count_nonzero(is_strong) > np.count_nonzero(is_strong[picture]))


def _faint_square(contrast: np.ndarray, tolerance: float) -> Box | None:
    """Return a square slice whose air is nearly black, if what lies around it is exactly so."""
    box = bounding_box(contrast > 0)
    inside = contrast[box]
    is_square = abs(len(inside) / inside.shape[1] - 1) < 0.05
    if not is_square or max(_widths(box, contrast.shape)) <= _RINGING:
        return None
    # Around a body alone, the air would have no noise, and the box would touch only tangents.
    has_noise = np.mean((inside > 0) & (inside <= 3 * tolerance)) > 0.3
    n_cut = sum(np.mean(side[0] > 0) > 0.3 for side in _from_each_side(inside))
    return box if has_noise or n_cut >= 2 else None


def _is_round(ink: np.ndarray) -> bool:
    """Tell whether the ink is a scanner's field of view: a full disc in its square."""
    down, across = (np.linspace(-1, 1, side)[::4] for side in ink.shape)
    radius, sample = np.hypot(down[:, None], across), ink[::4, ::4]
    is_square = abs(len(ink) / ink.shape[1] - 1) < 0.03
    rim, corners = sample[(radius > 0.85) & (radius < 0.95)], sample[radius > 1.08]
    return bool(is_square and rim.mean() > 0.6 and corners.mean() < 0.1)
