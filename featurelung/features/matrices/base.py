"""What the six texture matrices share: directions, and IBSI's ways of aggregating.

Their kernels walk a flat array of grey levels, where 0 is outside the region, with a tuple of
offsets. Numba compiles each for the 4 directions of a slice or the 13 of a volume.

A family has one kernel that counts and one of formulas. Both serve a whole `Batch`: one large
region, many small ones, or the windows of a map.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from featurelung._estimator import one_of, parameters
from featurelung._jit import kernel
from featurelung.execution.cache import Memo
from featurelung.features.batch import Batch
from featurelung.features.levels import LevelExtractor
from featurelung.features.matrices.formulas import mean_over_matrices
from featurelung.features.stack import span
from featurelung.image.bins import Binning

Offsets = tuple[int, ...]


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


class Levels(Memo):
    """The grey levels of a batch, in parts that each give one matrix, or one for each direction.

    A part is a region, or where a scan is counted slice by slice, one of its slices. Every region
    has as many parts, so some may be empty.

    Attributes
    ----------
    stack : Stack
    flat : array of uint16
        Like the stack's mask, with levels from 1.
    offsets : tuple of int
        The steps to half of a voxel's neighbours.
    ndim : int
        How many of the last axes hold neighbours: 2 keeps the slices of a volume apart.
    starts, n_voxels, n_levels : arrays of int64
        Where each part starts among the stack's voxels, its size, and its number of bins.
    highest : int
        The largest of `n_levels`.
    of_voxels : array of uint16
        The level of each voxel.
    present, present_starts : arrays of uint16 and int64
        The levels that occur in each part, in ascending order.
    """

    def __init__(self, batch: Batch, binning: Binning, rim: int, aggregation: str) -> None:
        super().__init__()
        self.stack, self.flat, self.of_voxels = batch.levels(binning, rim)
        shape, bounds = self.stack.mask.shape, self.stack.bounds
        self.ndim = len(shape) if aggregation == "3d" else 2
        self.offsets = offsets_in(shape[-self.ndim :])
        self.starts, self.n_levels = self.stack.starts, batch.bins(binning)[:, 2].astype(np.int64)
        if aggregation == "2d" and len(shape) == 3:
            slices = np.arange(rim, np.diff(bounds).max())
            firsts = np.minimum(bounds[:-1, None] + slices, bounds[1:, None])
            self.starts = self.stack.voxels_before(np.append(firsts, bounds[-1]))
            self.n_levels = self.n_levels.repeat(len(slices))
        self.n_voxels = self.starts[1:] - self.starts[:-1]
        self.highest = int(self.n_levels.max())
        self.present, self.present_starts = _list_levels(self.of_voxels, self.starts, self.highest)


@kernel
def _list_levels(
    of_voxels: np.ndarray, starts: np.ndarray, highest: int
) -> tuple[np.ndarray, np.ndarray]:
    is_present = np.zeros(highest + 1, np.uint16)
    present = np.empty(min(len(of_voxels), len(starts) * highest) + 1, np.uint16)
    present_starts, found = np.zeros(len(starts), np.int64), np.uint64(0)
    for part in range(len(starts) - 1):
        for voxel in span(starts, part):
            is_present[of_voxels[voxel]] = 1
        for each in range(len(is_present)):
            present[found] = each
            found += is_present[each]
            is_present[each] = 0
        present_starts[part + 1] = found
    return present, present_starts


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

    def _describe(self, levels: Levels, batch: Batch) -> np.ndarray:
        """Return a row of features for each matrix of each part."""
        raise NotImplementedError

    def _combine(self, features: np.ndarray) -> np.ndarray:
        """Turn `features[region, matrix]` into a row for each region."""
        return mean_over_matrices(np.ascontiguousarray(features))

    def _step(self, batch: Batch) -> int:
        """Return the longest step to a neighbour."""
        return 1

    def _variant(self) -> str:
        return "" if self.aggregation == "3d" else f"{self.aggregation}_"

    def _names(self) -> list[str]:
        variant = self._variant()
        return [variant + name for name in self._features()]

    def _measure_batch(self, batch: Batch) -> np.ndarray:
        settings = self._binning(), self._step(batch), self.aggregation
        rows = self._describe(batch.cached(settings, lambda: Levels(batch, *settings)), batch)
        return self._combine(rows.reshape(len(batch), -1, rows.shape[1]))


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

    def _n_matrices(self, levels: Levels) -> int:
        """Return how many matrices each part has."""
        return 1 if self.merge_directions else len(levels.offsets)
