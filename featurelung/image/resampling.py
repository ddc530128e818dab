"""From one grid to another: for voxels, for masks that come in and for masks that go out."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from featurelung._jit import kernel
from featurelung.image.arrays import bounding_box, grow_box, is_empty
from featurelung.io.grid import Box, Grid

# A cubic spline feels a voxel this far away by less than a millionth.
SPLINE_REACH = 12


def resample(values: np.ndarray, source: Grid, target: Grid, order: int = 1) -> np.ndarray:
    """Return a volume's values at another grid's voxels.

    `order` 0 takes the nearest voxel, and zero outside the volume. 1 (linear) and 3 (cubic
    spline) give float32, and continue the edge outwards.
    """
    margin = SPLINE_REACH * (order == 3)
    if margin:
        padded = np.pad(values, margin, mode="edge")
        values = ndimage.spline_filter(padded, output=np.float32)
    turn = target.steps @ np.linalg.inv(source.steps)
    travel = np.abs(turn) * [[np.ptp(target.places(axis))] for axis in range(3)]
    if (travel - np.diag(travel.diagonal())).max() > 0.01:
        return _resample_obliquely(values, source, target, order, margin)
    start = (target.origin - source.origin) @ np.linalg.inv(source.steps)
    indices = [start[axis] + turn[axis, axis] * target.places(axis) for axis in range(3)]
    indices[0] = source.slice_index(indices[0])
    indices = [_without_rounding_error(along) + margin for along in indices]
    if order == 0:
        return _take_nearest(values, indices)
    taps = [_taps(along, side, order) for along, side in zip(indices, values.shape, strict=True)]
    return _interpolate(np.require(values, requirements=["C", "W"]), *taps[0], *taps[1], *taps[2])


def resample_mask(
    mask: np.ndarray, source: Grid, target: Grid, order: int = 1, out: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask on another grid, or add it to `out`. Only the mask's own box is worked on.

    Linear interpolation keeps the voxels that are at least half inside, as IBSI does.
    """
    out = np.zeros(target.shape, dtype=bool) if out is None else out
    box = bounding_box(mask)
    if is_empty(box):
        return out
    # With a rim of zeros, except at the volume's own edge.
    box = grow_box(box, (1, 1, 1), mask.shape)
    part = source.crop(box)
    reached = covering_box(target, part)
    if not is_empty(reached):
        out[reached] |= resample(mask[box].view(np.uint8), part, target.crop(reached), order) >= 0.5
    return out


def covering_box(grid: Grid, other: Grid, margin: int = 0) -> Box:
    """Return the box of a grid that holds another grid's voxels, and a margin."""
    half_voxel = np.abs(other.steps @ np.linalg.inv(grid.steps)).sum(axis=0) / 2
    places = (other.corners() - grid.origin) @ np.linalg.inv(grid.steps)
    ends = np.array([places.min(axis=0) - half_voxel, places.max(axis=0) + half_voxel])
    ends[:, 0] = grid.slice_index(ends[:, 0])
    low, high = _without_rounding_error(ends)
    starts = np.clip(np.ceil(low) - margin, 0, grid.shape).astype(int)
    stops = np.clip(np.floor(high) + 1 + margin, 0, grid.shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))


def _without_rounding_error(indices: np.ndarray) -> np.ndarray:
    """Keep a point halfway between two voxels exactly there, in whichever format it came."""
    halves = np.round(2 * indices) / 2
    return np.where(np.abs(indices - halves) < 1e-4, halves, indices)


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


def _taps(indices: np.ndarray, side: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the neighbours that each new voxel reads along one axis, and their weights."""
    below = np.floor(indices)
    neighbours = below[:, None] + (np.arange(2) if order == 1 else np.arange(-1, 3))
    distance = np.abs(neighbours - indices[:, None])
    weights = 1 - distance
    if order == 3:
        weights = ((2 - distance) ** 3 - 4 * np.maximum(weights, 0) ** 3) / 6
    return np.clip(neighbours, 0, side - 1).astype(np.uint32), weights


@kernel
def _interpolate(
    values: np.ndarray,
    slices: np.ndarray,
    slice_weights: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
) -> np.ndarray:
    """Blend slices, then rows, then columns, with no more than one plane in between."""
    _, height, width = values.shape
    n_taps = slices.shape[1]
    result = np.empty((len(slices), len(rows), len(columns)), np.float32)
    plane, line = np.empty((height, width)), np.empty(width)
    for z in range(len(slices)):
        for tap in range(n_taps):
            weight, source = slice_weights[z, tap], values[slices[z, tap]]
            for y in range(height):
                for x in range(width):
                    plane[y, x] = (plane[y, x] if tap else 0.0) + weight * source[y, x]
        for y in range(len(rows)):
            for tap in range(n_taps):
                weight, row = row_weights[y, tap], plane[rows[y, tap]]
                for x in range(width):
                    line[x] = (line[x] if tap else 0.0) + weight * row[x]
            for x in range(len(columns)):
                total = 0.0
                for tap in range(n_taps):
                    total += column_weights[x, tap] * line[columns[x, tap]]
                result[z, y, x] = total
    return result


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
