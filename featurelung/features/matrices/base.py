"""What the six texture matrices share: directions, and IBSI's ways of aggregating.

Their kernels walk a flat array of grey levels, where 0 is outside the region, with a tuple of
offsets. Numba compiles each for the 4 directions of a slice or the 13 of a volume.

A family has one kernel of formulas. It serves a `Block`, which is one region, and a `Batch` of many
small ones, such as the windows of a map.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from featurelung._estimator import one_of, parameters
from featurelung._jit import kernel
from featurelung.features.levels import LevelExtractor
from featurelung.features.matrices.formulas import mean_over_matrices
from featurelung.features.windows import Windows
from featurelung.image.bins import Bins
from featurelung.image.region import Region

Offsets = tuple[int, ...]

# How many voxels the vectorised kernels take at once, so that their sums stay in the CPU's cache.
STRETCH = 2048


@lru_cache
def steps(ndim: int) -> list[tuple[int, ...]]:
    """Return one of each pair of opposite steps to a neighbour, in the order of their offsets."""
    return [step for step in itertools.product((-1, 0, 1), repeat=ndim) if step > (0,) * ndim]


@lru_cache(1024)
def offsets_in(shape: tuple[int, ...], distance: int = 1) -> Offsets:
    """Return how far each of `steps` moves in a flat array of this shape; the last is longest."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(
        int(distance) * sum(map(operator.mul, step, strides)) for step in steps(len(shape))
    )


class Block(NamedTuple):
    """The voxels that give one matrix, or one for each direction.

    Attributes
    ----------
    levels : array of uint16
        Levels from 1, with 0 outside the region and in a rim of one voxel.
    bins : Bins
    ndim : int
        How many of the last axes hold neighbours: 2 keeps the slices of a volume apart.
    place : int or Ellipsis
        Where `levels` lies in the whole region's array.
    """

    levels: np.ndarray
    bins: Bins
    ndim: int
    place: int | EllipsisType

    @property
    def n_levels(self) -> int:
        return self.bins.n_levels

    @property
    def flat(self) -> np.ndarray:
        return self.levels.ravel()

    @property
    def offsets(self) -> Offsets:
        return offsets_in(self.levels.shape[-self.ndim :])

    @property
    def squares(self) -> tuple[int, Offsets]:
        """The width, and the offsets of the first voxels of the 3 x 3 squares around a voxel."""
        height, width = self.levels.shape[-2:]
        first, plane = -width - 1, height * width
        return width, (first,) if self.ndim == 2 else (first - plane, first, first + plane)


class Batch(NamedTuple):
    """Many small regions, each of which gives its own matrix, or one for each direction.

    Attributes
    ----------
    block : Block
        Their levels, with zeros between one region and the next.
    places : array of int64
        Where the regions' voxels lie in `block.flat`, in ascending order.
    starts : array of int64
        Where each region starts in `places`, and last their length.
    """

    block: Block
    places: np.ndarray
    starts: np.ndarray

    @property
    def n_voxels(self) -> np.ndarray:
        return np.diff(self.starts)


@kernel
def square(above: np.ndarray, middle: np.ndarray, below: np.ndarray, x: int) -> tuple[int, ...]:
    """Return the nine levels from `x` on in three rows, in a form that Numba vectorises."""
    return (
        above[x],
        above[x + 1],
        above[x + 2],
        middle[x],
        middle[x + 1],
        middle[x + 2],
        below[x],
        below[x + 1],
        below[x + 2],
    )


@parameters
class TextureExtractor(LevelExtractor):
    """An extractor of one of IBSI's texture matrices.

    Parameters
    ----------
    aggregation : {"3d", "2.5d", "2d"}
        How a scan is counted: with neighbours in all three dimensions; with neighbours in the
        slice, and one matrix for all slices; or slice by slice, and the features averaged. On a
        2D image all three are the same.
    """

    aggregation: str = "3d"

    _parameter_constraints = {"aggregation": [one_of("3d", "2.5d", "2d")]}
    _works_in_3d = True

    def _features(self) -> Sequence[str]:
        """Return a short name for each number, whatever the aggregation."""
        raise NotImplementedError

    def _describe(self, block: Block, region: Region) -> np.ndarray:
        """Return a row of features for each of the block's matrices."""
        raise NotImplementedError

    def _describe_batch(self, batch: Batch, windows: Windows) -> np.ndarray:
        """Return those rows for one region of a batch after the other."""
        raise NotImplementedError

    def _combine(self, features: np.ndarray) -> np.ndarray:
        """Turn `features[region, matrix]` into a row for each region."""
        if features.shape[:2] == (1, 1) and not math.isnan(features[0, 0, 0]):
            return features[0]
        return mean_over_matrices(np.ascontiguousarray(features))

    def _reach(self) -> int:
        """Return the longest step to a neighbour."""
        return 1

    def _variant(self) -> str:
        return "" if self.aggregation == "3d" else f"{self.aggregation}_"

    def _names(self) -> list[str]:
        variant = self._variant()
        return [variant + name for name in self._features()]

    def _measure(self, region: Region) -> np.ndarray:
        return self._combine(self._rows(region)[None])[0]

    def _measure_windows(self, windows: Windows) -> np.ndarray:
        bins, rim = self._bins(windows.region), min(self._reach(), max(windows.sides))
        batch = windows.cached(
            ("batch", bins, rim, self.aggregation), lambda: self._batch(windows, bins, rim)
        )
        rows = self._describe_batch(batch, windows)
        return self._combine(rows.reshape(len(windows), -1, rows.shape[1]))

    def _batch(self, windows: Windows, bins: Bins, rim: int) -> Batch:
        levels = windows.levels(bins, rim)
        block = Block(levels, bins, levels.ndim - 1 if self.aggregation == "3d" else 2, ...)
        # Counted slice by slice, each slice of a window is a region.
        size = math.prod(levels.shape[-2:] if self.aggregation == "2d" else levels.shape[1:])
        places = np.flatnonzero(block.flat != 0)
        return Batch(block, places, places.searchsorted(np.arange(0, levels[1:].size + 1, size)))

    def _rows(self, region: Region) -> np.ndarray:
        bins = self._bins(region)
        levels = region.binned(bins)
        if levels.ndim == 2 or self.aggregation != "2d":
            ndim = levels.ndim if self.aggregation == "3d" else 2
            return self._describe(Block(levels, bins, ndim, ...), region)
        return np.concatenate(
            [
                self._describe(Block(plane, bins, 2, z), region)
                for z, plane in enumerate(levels)
                if plane.any()
            ]
        )


@parameters
class DirectionalExtractor(TextureExtractor):
    """An extractor of a matrix that is counted along each direction.

    Parameters
    ----------
    merge_directions : bool
        Add up the directions' matrices, rather than average their features.
    """

    merge_directions: bool = False

    _parameter_constraints = {"merge_directions": ["boolean"]}

    def _variant(self) -> str:
        return super()._variant() + ("merged_" if self.merge_directions else "")

    def _merged(self, counts: np.ndarray) -> np.ndarray:
        return counts.sum(axis=0, keepdims=True) if self.merge_directions else counts

    def _merged_starts(self, starts: np.ndarray, block: Block) -> np.ndarray:
        """Turn the starts of each region's directions into those of its matrices."""
        return starts[:: len(block.offsets)].copy() if self.merge_directions else starts
