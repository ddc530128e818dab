"""The pixels that a plane's closed contours enclose. Points are (row, column), in pixels."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

# Files round their millimetres. Within these shares of a pixel, a point is on a centre or a line.
_ON_CENTRE, _ON_LINE = 0.001, 0.05


def fill(
    contours: Sequence[np.ndarray], shape: tuple[int, ...], is_xor: bool = False
) -> np.ndarray:
    """Return the pixel centres that lie inside the contours or on them.

    A contour within another is a hole in it, and one within a hole an island. Contours that
    repeat or cross are joined, unless `is_xor`.
    """
    inside = np.zeros(shape, bool)
    loops = list(map(_Loop, _snapped(contours)))
    for depth, loop in [(0, loop) for loop in loops] if is_xor else _by_depth(loops):
        part, enclosed = inside[loop.box], loop.enclosed
        if is_xor:
            part ^= enclosed
        elif depth % 2:
            part &= ~enclosed
        else:
            part |= enclosed
        # Tools that trace a mask put a hole's contour, like the outer one, on the region's pixels.
        part |= loop.outline
    return inside


class _Loop:
    """A closed line, and within its box the centres that it encloses and those that it meets."""

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.corners = points, points.astype(np.float32)
        start = np.floor(points.min(axis=0)).astype(int)
        winding, self.outline = _rasterised(points - start)
        # The even-odd rule is IBSI's, but would erase a contour that is traced twice.
        is_odd = winding % 2 == 1
        self.enclosed = is_odd if is_odd.any() else winding != 0
        self.box = tuple(map(slice, start, start + winding.shape))

    def holds(self, other: _Loop) -> bool:
        """Tell whether another loop lies within this one, or on it."""
        points = other.points.tolist()
        return all(cv2.pointPolygonTest(self.corners, point, True) > -_ON_LINE for point in points)


def _snapped(contours: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Put contours that were traced through pixel centres back on them."""
    is_traced = all(np.abs(points - np.rint(points)).max() < _ON_CENTRE for points in contours)
    return [points.round(0 if is_traced else 4) for points in contours]


def _by_depth(loops: list[_Loop]) -> list[tuple[int, _Loop]]:
    """Return the loops from the outside in, each with the number of levels around it."""
    loops = sorted(loops, key=lambda loop: -cv2.contourArea(loop.corners))
    lows = np.array([loop.points.min(axis=0) for loop in loops])
    highs = np.array([loop.points.max(axis=0) for loop in loops])
    depths: list[int] = []
    for index, loop in enumerate(loops):
        margins = np.hstack([lows[index] - lows[:index], highs[:index] - highs[index]])
        around = [
            depths[other]
            for other in np.flatnonzero((margins > -_ON_LINE).all(axis=1))
            if loops[other].holds(loop) and not loop.holds(loops[other])
        ]
        depths.append(1 + max(around, default=-1))
    return sorted(zip(depths, loops, strict=True), key=lambda pair: pair[0])


def _rasterised(loop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how often a loop winds around each centre, and the centres that lie on it."""
    height, width = np.ceil(loop.max(axis=0)).astype(int) + 1
    starts, ends = loop, np.roll(loop, -1, axis=0)
    first, last = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).astype(int)
    # Each edge crosses the rows from `first` up to, but without, `last`.
    counts = last - first
    edges = np.repeat(np.arange(len(loop)), counts)
    rows = np.arange(len(edges)) - np.repeat(np.cumsum(counts) - counts - first, counts)
    down, across = (ends - starts)[edges].T
    columns = starts[edges, 1] + (rows - starts[edges, 0]) * across / down
    columns = np.round(columns, 6)

    turns = np.zeros((height, width), np.int16)
    np.add.at(turns, (rows, np.ceil(columns).astype(int)), np.sign(down).astype(np.int16))

    outline = np.zeros((height, width), bool)
    points = np.concatenate([loop, np.column_stack([rows, columns])])
    outline[tuple(points[(points % 1 == 0).all(axis=1)].astype(int).T)] = True
    along_rows = (starts[:, 0] == ends[:, 0]) & (starts[:, 0] % 1 == 0)
    spans = np.sort([starts[along_rows, 1], ends[along_rows, 1]], axis=0)
    for row, left, right in zip(starts[along_rows, 0], np.ceil(spans[0]), spans[1], strict=True):
        outline[int(row), int(left) : int(right) + 1] = True
    return turns.cumsum(axis=1, dtype=np.int16), outline
