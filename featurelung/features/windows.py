"""The windows around a region's voxels, packed as small regions of their own."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from featurelung._jit import kernel
from featurelung.image.arrays import box_within, grow_box
from featurelung.image.bins import Bins
from featurelung.image.region import Region

_Value = TypeVar("_Value")


class Windows:
    """The windows around some voxels of a region, each limited to the region.

    Parameters
    ----------
    region : Region
    radii : tuple of int
        How far a window reaches from its centre along each axis.
    voxels : slice or array of int
        Which of the region's voxels, in the array's order, are the centres.
    """

    def __init__(self, region: Region, radii: tuple[int, ...], voxels: slice | np.ndarray) -> None:
        self.region, self.radii = region, radii
        self.sides = tuple(2 * radius + 1 for radius in radii)
        corners = region.cached(("corners", radii), self._corners)
        self._corners_chosen = corners[voxels]
        self._cache: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self._corners_chosen)

    def cached(self, name: Hashable, compute: Callable[[], _Value]) -> _Value:
        """Return a value that is computed once for all the extractors of a union."""
        if name not in self._cache:
            self._cache[name] = compute()
        return self._cache[name]

    def sorted_values(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each window's values in order, in one array, and where each window's start."""
        padded = self.region.cached(("padded values", self.radii), self._padded_values)
        values = self._stacked(padded, 0)[:-1].reshape(len(self), -1)
        values.sort()
        is_inside = values < np.inf
        return values[is_inside], np.concatenate([[0], np.cumsum(is_inside.sum(axis=1))])

    def levels(self, bins: Bins, rim: int) -> np.ndarray:
        """Return the windows' levels along a new first axis, with 0 outside the region.

        Each axis of a window starts with a rim of zeros, and an empty window comes last. In the
        flat array, that keeps all of them apart for any step of up to `rim` voxels.
        """

        def pad() -> np.ndarray:
            inner = (slice(1, -1),) * len(self.radii)
            return np.pad(self.region.binned(bins)[inner], self._margins)

        return self._stacked(self.region.cached((bins, self.radii), pad), rim)

    def untrimmed(self) -> np.ndarray:
        """Return the region as it was before any `ResegmentMask`, laid out as `levels` are."""
        padded = self.region.cached(("padded untrimmed", self.radii), self._padded_untrimmed)
        return self._stacked(padded, 1)

    @property
    def _margins(self) -> list[tuple[int, int]]:
        return [(radius, radius) for radius in self.radii]

    def _corners(self) -> np.ndarray:
        """Return where the window of each voxel starts in the flat, padded box."""
        return np.flatnonzero(np.pad(self.region.mask, [(0, side - 1) for side in self.sides]))

    def _padded_values(self) -> np.ndarray:
        mask = np.pad(self.region.mask, self._margins)
        padded = np.full(mask.shape, np.inf, self.region.voxels.dtype)
        padded[mask] = self.region.voxels
        return padded

    def _padded_untrimmed(self) -> np.ndarray:
        whole = self.region.untrimmed
        padded = np.pad(whole.mask, self._margins)
        inner = [
            slice(span.start + radius, span.stop + radius)
            for span, radius in zip(box_within(self.region.box, whole.box), self.radii, strict=True)
        ]
        return padded[grow_box(tuple(inner), self.radii, padded.shape)].astype(np.uint16, order="C")

    def _stacked(self, padded: np.ndarray, rim: int) -> np.ndarray:
        shape = tuple(side + rim for side in self.sides)
        stack = np.zeros((len(self) + 1, *shape), padded.dtype)
        sources, targets = _places(self.sides, padded.shape, 0), _places(self.sides, shape, rim)
        rows = stack.reshape(-1, math.prod(shape))
        _copy_windows(padded.ravel(), self._corners_chosen, sources, targets, rows)
        return stack


@lru_cache(64)
def _places(sides: tuple[int, ...], shape: tuple[int, ...], start: int) -> np.ndarray:
    """Return the flat places, in an array of this shape, of a box that starts on the diagonal."""
    return np.ravel_multi_index(tuple(np.indices(sides) + start), shape).ravel().astype(np.uint64)


@kernel
def _copy_windows(
    flat: np.ndarray,
    corners: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    windows: np.ndarray,
) -> None:
    for window in range(len(corners)):
        corner = np.uint64(corners[window])
        for voxel in range(len(sources)):
            windows[window, targets[voxel]] = flat[corner + sources[voxel]]
