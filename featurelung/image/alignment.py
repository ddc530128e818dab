"""Noticing a mask and a scan whose geometries do not belong together."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable

import numpy as np

from featurelung._warnings import DataWarning
from featurelung.image.arrays import bounding_box, is_empty
from featurelung.io.errors import UnsupportedError
from featurelung.io.grid import Grid

# The shares of a region that may lie beyond its scan without a word, and at all.
_TRIFLING, _MOST_BEYOND = 0.005, 0.1
_N_SAMPLED = 2**18


def is_placeholder(grid: Grid) -> bool:
    """Tell the geometry that libraries give a bare array: 1 mm voxels from the origin."""
    return is_at_origin(grid) and np.allclose(np.abs(grid.steps), np.eye(3)[::-1])


def is_at_origin(grid: Grid) -> bool:
    """Tell whether a corner lies at (0, 0, 0), as in a copy that got the spacing alone."""
    return bool(np.abs(grid.corners()).sum(axis=1).min() < 1e-6)


def check_origins(mask: Grid, scan: Grid) -> None:
    """Refuse two differing grids of which one has lost its origin: it would land a little off."""
    if is_at_origin(mask) and (is_placeholder(mask) or _is_shifted_copy(mask, scan)):
        raise misplaced("has only a placeholder for its geometry", mask, scan)
    if is_at_origin(scan) and not _covers_same_space(mask, scan):
        if is_placeholder(scan) and not _has_same_voxels(mask, scan):
            raise lost_origin(mask, scan)
        if _is_shifted_copy(mask, scan):
            raise lost_origin(mask, scan)


def check_within(
    parts: Iterable[tuple[np.ndarray, Grid]], scan: Grid, name: str, is_by_slice: bool
) -> None:
    """Refuse a region of which much lies beyond the scan, and warn of one of which a little does.

    `is_by_slice` says that slices are the samples, so that it does not matter which are missing.
    """
    beyond = total = 0.0
    for inside, grid in parts:
        shares = _shares_beyond(inside, grid, scan)
        volume = np.count_nonzero(inside) * abs(np.linalg.det(grid.steps))
        beyond += volume * (shares[1] + (0 if is_by_slice else shares[0]))
        total += volume * (1 - (shares[0] if is_by_slice else 0))
    if beyond > _MOST_BEYOND * total:
        raise UnsupportedError(
            f"has {beyond / total:.0%} of its region beyond the scan, which has {scan}. Check that"
            " they belong together and that the scan is whole; to measure the rest, crop the mask"
        )
    if beyond > _TRIFLING * total:
        message = f"{beyond / total:.1%} of the region in {name} lies beyond its scan, unmeasured."
        warnings.warn(message, DataWarning, stacklevel=2)


def lost_origin(mask: Grid, scan: Grid) -> UnsupportedError:
    """Return the error for a scan that has lost the place that its mask still has."""
    fault = (
        "has an origin, and the scan only a placeholder for its geometry, so they would not"
        " overlap as they were drawn"
    )
    return misplaced(fault, mask, scan)


def misplaced(fault: str, mask: Grid, scan: Grid) -> UnsupportedError:
    """Return an error that describes both grids."""
    return UnsupportedError(
        f"{fault}. The mask has {mask}, and the scan {scan}. Check that they belong together, and"
        " save both with the same geometry"
    )


def _is_shifted_copy(mask: Grid, scan: Grid) -> bool:
    """Tell a grid of the scan's size, or of its voxels but between them, as no true crop is."""
    place = scan.indices(mask.origin)
    is_between = np.abs(place - np.rint(place)).max() > 0.15
    return mask.shape == scan.shape or (_has_same_voxels(mask, scan) and is_between)


def _has_same_voxels(mask: Grid, scan: Grid) -> bool:
    return np.allclose(mask.steps, scan.steps, atol=1e-3)


def _covers_same_space(mask: Grid, scan: Grid) -> bool:
    """Tell a mask that was made on a resampled copy of the scan."""
    voxel = np.maximum(np.abs(mask.steps).sum(axis=0), np.abs(scan.steps).sum(axis=0))
    return mask.shape != scan.shape and bool((abs(mask.corners() - scan.corners()) <= voxel).all())


def _shares_beyond(inside: np.ndarray, grid: Grid, scan: Grid) -> tuple[float, float]:
    """Return the shares above or below the scan's slices, and beside them."""

    def is_beyond(points: np.ndarray) -> np.ndarray:
        return np.abs(scan.indices(points) - np.subtract(scan.shape, 1) / 2) > reach

    reach = np.divide(scan.shape, 2) + 1e-3
    box = bounding_box(inside)
    if is_empty(box) or not is_beyond(grid.crop(box).corners()).any():
        return 0, 0
    part, inside = grid.crop(box), inside[box]
    stride = math.ceil(math.sqrt(np.count_nonzero(inside) / _N_SAMPLED))
    z, y, x = np.nonzero(inside[:, ::stride, ::stride])
    places = np.column_stack([part.places(0)[z], y * stride, x * stride])
    beyond = is_beyond(part.origin + places @ part.steps)
    return float(beyond[:, 0].mean()), float((~beyond[:, 0] & beyond.any(axis=1)).mean())
