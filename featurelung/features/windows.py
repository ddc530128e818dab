"""The windows around a region's voxels, packed as small regions of their own."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from featurelung._jit import kernel
from featurelung.features.batch import Batch
from featurelung.features.stack import Stack, starts_of
from featurelung.image.arrays import box_within, grow_box
from featurelung.image.bins import Binning
from featurelung.image.region import Region


class Windows(Batch):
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
        super().__init__()
        self.region, self.radii = region, radii
        self.sides = tuple(2 * radius + 1 for radius in radii)
        corners = region.cached(("corners", radii), self._corners)
        self._corners_chosen = corners[voxels]

    def __len__(self) -> int:
        return len(self._corners_chosen)

    @property
    def longest_side(self) -> int:
        return max(self.sides)

    def bins(self, binning: Binning) -> np.ndarray:
        return np.tile(np.array(self.region.bins(*binning), float), (len(self), 1))

    def sorted_values(self) -> tuple[np.ndarray, np.ndarray]:
        padded = self.region.cached(("padded values", self.radii), self._padded_values)
        values = self._stacked(padded, 0)[:-1].reshape(len(self), -1)
        values.sort()
        is_inside = values < np.inf
        return values[is_inside], starts_of(is_inside.sum(axis=1))

    def levels(self, binning: Binning, rim: int) -> tuple[Stack, np.ndarray, np.ndarray]:
        bins = self.region.bins(*binning)
        padded = self.region.cached(
            (bins, self.radii), lambda: np.pad(self.region.binned(bins), self._margins)
        )
        levels = self._stacked(padded, rim)
        stack = _as_stack(levels)
        return stack, levels.ravel(), levels.take(stack.places)

    def outline(self, stack: Stack) -> tuple[Stack, np.ndarray]:
        if self.region.untrimmed is self.region:
            return stack, stack.places
        padded = self.region.cached(("padded untrimmed", self.radii), self._padded_untrimmed)
        return _as_stack(self._stacked(padded, 1)), stack.places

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
        """Return the windows along a new first axis, each behind a rim, and an empty one last."""
        shape = tuple(side + rim for side in self.sides)
        stack = np.zeros((len(self) + 1, *shape), padded.dtype)
        sources, targets = _places(self.sides, padded.shape, 0), _places(self.sides, shape, rim)
        rows = stack.reshape(-1, math.prod(shape))
        _copy_windows(padded.ravel(), self._corners_chosen, sources, targets, rows)
        return stack


def _as_stack(windows: np.ndarray) -> Stack:
    bounds = np.arange(len(windows)) * windows.shape[1]
    return Stack(windows.reshape(-1, *windows.shape[2:]) != 0, bounds)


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
