"""From one grid to another: for voxels, for masks that come in and for masks that go out."""

from __future__ import annotations

import math
from itertools import permutations
from typing import Any

import numpy as np
from scipy import ndimage

from featurelung._jit import inlined, kernel
from featurelung.image.arrays import bounding_box, grow_box, is_empty
from featurelung.io.grid import Box, Grid

# A cubic spline feels a voxel this far away by less than a millionth.
SPLINE_REACH = 12
_OFF_DIAGONAL = list(permutations(range(3), 2))

# Another grid's origin and steps, counted in the steps of a grid.
_Relation = tuple[list[float], list[list[float]]]
# The first and the last voxel of a box, in steps from its grid's origin.
_Ends = tuple[tuple[float, ...], tuple[float, ...]]


class Regridding:
    """The way from one grid to another, worked out once for all boxes and masks."""

    def __init__(self, source: Grid, target: Grid) -> None:
        self.source, self.target = source, target
        self._forwards = _relation(source, target)

    def read_for(self, box: Box) -> Box:
        """Return the box of the source that holds a box of the target."""
        return _covering(self.source, self._forwards, _ends(self.target, box))

    def reached_by(self, read: Box) -> Box:
        """Return the box of the target that holds a box of the source."""
        return _covering(self.target, _relation(self.target, self.source), _ends(self.source, read))

    def values(
        self, values: np.ndarray, read: Box, box: Box, order: int = 1, is_mask: bool = False
    ) -> np.ndarray:
        """Return the values in a box of the target, from those in a box of the source.

        `order` 0 takes the nearest voxel, and zero outside. 1 (linear) and 3 (cubic spline) give
        float32, and continue the edge outwards.
        For the zeros and ones of a mask, they give booleans: true from one half up.
        """
        margin = SPLINE_REACH * (order == 3)
        if margin:
            padded = np.pad(values, margin, mode="edge")
            values = ndimage.spline_filter(padded, output=np.float32)
        indices = self._indices(read, box)
        if indices is None:
            grids = self.source.crop(read), self.target.crop(box)
            turned = _resample_obliquely(values, *grids, order, margin)
            return turned >= 0.5 if is_mask else turned
        if order == 0:
            nearest = _take_nearest(values, [_without_rounding_error(along) for along in indices])
            return nearest.view(bool) if is_mask else nearest
        z, y, x = (
            _taps(along, margin, side, order)
            for along, side in zip(indices, values.shape, strict=True)
        )
        result = np.empty([len(along) for along in indices], bool if is_mask else np.float32)
        values = np.array(values, order="C", copy=None if values.flags.writeable else True)
        _interpolate(values, *z, *y, *x, is_mask, result)
        return result

    def mask(self, mask: np.ndarray, order: int = 1, out: np.ndarray | None = None) -> np.ndarray:
        """Return a mask on the target, or add it to `out`. Only the mask's own box is worked on.

        Linear interpolation keeps the voxels that are at least half inside, as IBSI does.
        """
        out = np.zeros(self.target.shape, dtype=bool) if out is None else out
        read = bounding_box(mask)
        if is_empty(read):
            return out
        # With a rim of zeros, except at the volume's own edge.
        read = grow_box(read, (1, 1, 1), mask.shape)
        box = self.reached_by(read)
        if not is_empty(box):
            out[box] |= self.values(mask[read].view(np.uint8), read, box, order, is_mask=True)
        return out

    def _indices(self, read: Box, box: Box) -> list[np.ndarray] | None:
        """Return where a box's slices, rows and columns lie in `read`, unless they cross it."""
        (start, turn), (firsts, lasts) = self._forwards, _ends(self.target, box)
        if any(abs(turn[i][j]) * (lasts[i] - firsts[i]) > 0.01 for i, j in _OFF_DIAGONAL):
            return None
        indices = []
        for axis, span in enumerate(box):
            aside = (
                firsts[axis - 1] * turn[axis - 1][axis] + firsts[axis - 2] * turn[axis - 2][axis]
            )
            along = self.target.places(axis)[span] * turn[axis][axis] + (start[axis] + aside)
            indices.append((along if axis else self.source.slice_index(along)) - read[axis].start)
        return indices


def _relation(grid: Grid, other: Grid) -> _Relation:
    inverse = grid.inverse
    return (other.origin - grid.origin).dot(inverse).tolist(), other.steps.dot(inverse).tolist()


def _ends(grid: Grid, box: Box) -> _Ends:
    z, y, x = box
    first, last = z.start, z.stop - 1
    if grid.offsets is not None:
        first, last = grid.offsets[[first, last]].tolist()
    return (first, y.start, x.start), (last, y.stop - 1, x.stop - 1)


def _covering(grid: Grid, relation: _Relation, ends: _Ends) -> Box:
    """Return the box of a grid that holds some of another grid's voxels."""
    (start, turn), ((z0, y0, x0), (z1, y1, x1)), box = relation, ends, []
    for axis, (side, z, y, x) in enumerate(zip(grid.shape, *turn, strict=True)):
        middle = start[axis] + ((z0 + z1) * z + (y0 + y1) * y + (x0 + x1) * x) / 2
        half = ((z1 - z0 + 1) * abs(z) + (y1 - y0 + 1) * abs(y) + (x1 - x0 + 1) * abs(x)) / 2
        low, high = middle - half, middle + half
        if axis == 0 and grid.offsets is not None:
            low, high = grid.slice_index(np.array([low, high])).tolist()
        first, stop = math.ceil(_snapped(low)), math.floor(_snapped(high)) + 1
        box.append(slice(min(max(first, 0), side), min(max(stop, 0), side)))
    return tuple(box)


@inlined
def _snapped(index: float) -> float:
    """Keep a point halfway between two voxels exactly there, in whichever format it came."""
    half = round(2 * index) / 2
    return half if abs(index - half) < 1e-4 else index


def _without_rounding_error(indices: np.ndarray) -> np.ndarray:
    flat = indices.flatten()
    _snap_to_halves(flat)
    return flat.reshape(indices.shape)


@kernel
def _snap_to_halves(indices: np.ndarray) -> None:
    for place, index in enumerate(indices):
        indices[place] = _snapped(index)


def _take_nearest(values: np.ndarray, indices: list[np.ndarray]) -> np.ndarray:
    result = np.zeros([len(along) for along in indices], values.dtype)
    box = []
    for axis, along in enumerate(indices):
        nearest = np.floor(along + 0.5).astype(int)
        inside = np.flatnonzero((nearest >= 0) & (nearest < values.shape[axis]))
        if not len(inside):
            return result
        box.append(slice(inside[0], inside[-1] + 1))
        values = values.take(nearest[inside], axis)
    result[tuple(box)] = values
    return result


def _taps(indices: np.ndarray, margin: int, side: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the neighbours that each new voxel reads along one axis, and their weights."""
    shape = len(indices), order + 1
    neighbours, weights = np.empty(shape, np.uint32), np.empty(shape)
    _fill_taps(indices, margin, side, neighbours, weights)
    return neighbours, weights


@kernel
def _fill_taps(
    indices: np.ndarray, margin: int, side: int, neighbours: np.ndarray, weights: np.ndarray
) -> None:
    n_taps = weights.shape[1]
    for voxel in range(len(indices)):
        index = _snapped(indices[voxel]) + margin
        for tap in range(n_taps):
            neighbour = np.floor(index) + tap + 1 - n_taps // 2
            linear = 1 - abs(neighbour - index)
            cubic = ((1 + linear) ** 3 - 4 * max(linear, 0.0) ** 3) / 6
            neighbours[voxel, tap] = min(max(neighbour, 0.0), side - 1.0)
            weights[voxel, tap] = linear if n_taps == 2 else cubic


@kernel
def _interpolate(
    values: np.ndarray,
    slices: np.ndarray,
    slice_weights: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    is_mask: bool,
    result: np.ndarray,
) -> None:
    """Blend the rows and columns of each slice that is needed, once, and then the slices."""
    n_taps = slices.shape[1]
    # The slices at hand, each in the slot that its number gives it.
    planes = np.empty((len(rows), n_taps, len(columns)))
    held, slots = np.empty(n_taps, np.uint32), np.empty(n_taps, np.uint32)
    wide, line = np.empty(values.shape[2]), np.empty(len(columns))
    for slot in range(n_taps):
        held[slot] = len(values)
    for z in range(len(slices)):
        for tap in range(n_taps):
            slots[tap] = slot = slices[z, tap] % n_taps
            if held[slot] != slices[z, tap]:
                held[slot] = slices[z, tap]
                for y in range(len(rows)):
                    _blend_lines(values[held[slot]], rows[y], row_weights[y], wide)
                    _blend_along(wide, columns, column_weights, planes[y, slot])
        for y in range(len(rows)):
            _blend_lines(planes[y], slots, slice_weights[z], line)
            for x in range(len(line)):
                value = np.float32(line[x])
                result[z, y, x] = np.float32(value >= 0.5) if is_mask else value


@inlined
def _blend_lines(lines: np.ndarray, taps: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for tap in range(0, len(taps), 2):
        first, second = lines[taps[tap]], lines[taps[tap + 1]]
        a, b = weights[tap], weights[tap + 1]
        for x in range(len(out)):
            out[x] = (out[x] if tap else 0.0) + a * first[x] + b * second[x]


@inlined
def _blend_along(line: np.ndarray, taps: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for tap in range(0, taps.shape[1], 2):
        for x in range(len(out)):
            total = (out[x] if tap else 0.0) + weights[x, tap] * line[taps[x, tap]]
            out[x] = total + weights[x, tap + 1] * line[taps[x, tap + 1]]


def _resample_obliquely(
    values: np.ndarray, source: Grid, target: Grid, order: int, margin: int
) -> np.ndarray:
    result = np.empty(target.shape, np.float32 if order else values.dtype)
    in_plane = np.moveaxis(np.indices(target.shape[1:]), 0, -1) @ target.steps[1:]
    mode: Any = "nearest" if order else "grid-constant"
    for plane, place in zip(result, target.places(0), strict=True):
        points = target.origin + place * target.steps[0] + in_plane
        indices = np.moveaxis(_without_rounding_error(source.indices(points)) + margin, -1, 0)
        ndimage.map_coordinates(values, indices, plane, order, mode, prefilter=False)
    return result
