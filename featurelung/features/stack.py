"""Many masks in one array, so that a kernel visits them all in one call.

Here and in the kernels that use it, lists of different lengths lie end to end in one flat array,
and list k runs from `starts[k]` to `starts[k + 1]`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from featurelung._jit import inlined, kernel
from featurelung.image.loaded import once

# How many places the vectorised kernels take at once, so that their sums stay in the CPU's cache.
STRETCH = 2048
# They work through a gap up to this wide, which is quicker than to start again behind it.
_GAP = 48
# A stretch is padded to a multiple of this, so that no places are left over for a scalar loop.
LANES = 16


class Stack:
    """Masks that follow each other along the first axis.

    Each axis of each mask starts with a rim of zeros, and more zeros come last. In the flat array,
    that keeps the masks apart for any step that is no longer than the rim.

    Attributes
    ----------
    mask : boolean array
    bounds : array of int64
        Where each mask's rim starts on the first axis, and where the last mask ends.
    runs : array of int64
        The start and the stop of each unbroken run of voxels in the flat array.
    places : array of uint32
        Where each voxel lies in the flat array, in ascending order.
    stretches : array of int64
        The starts of lists of runs that lie close together. A list of several spans no more than
        STRETCH places.
    """

    def __init__(self, mask: np.ndarray, bounds: np.ndarray) -> None:
        self.mask, self.bounds = mask, bounds
        flat = mask.ravel()
        self.runs = (np.flatnonzero(flat[1:] != flat[:-1]) + 1).reshape(-1, 2)
        self.places = np.empty(np.count_nonzero(flat), np.uint32)
        stretches = np.empty(len(self.runs) + 1, np.int64)
        self.stretches = stretches[: _list_places(self.runs, self.places, stretches)]

    @classmethod
    def of_masks(cls, masks: Sequence[np.ndarray], rim: int) -> Stack:
        """Stack masks of any shapes."""
        shapes = np.array([mask.shape for mask in masks]) + rim
        bounds = starts_of(shapes[:, 0])
        shape = int(bounds[-1]) + 2, *shapes[:, 1:].max(axis=0).tolist()
        if math.prod(shape) >= 2**32:
            raise ValueError(f"has a region too large for steps of {rim} voxels. Resample it")
        stacked = np.zeros(shape, bool)
        inner = stacked[(slice(rim, None),) * stacked.ndim]
        for bound, mask in zip(bounds.tolist(), masks, strict=False):
            inner[bound:][tuple(map(slice, mask.shape))] = mask
        return cls(stacked, bounds)

    @once
    def starts(self) -> np.ndarray:
        """Where each mask starts among the voxels."""
        return self.voxels_before(self.bounds)

    @once
    def run_starts(self) -> np.ndarray:
        """Where each mask starts among the runs."""
        return self.runs[:, 0].searchsorted(self.bounds * self.mask[0].size)

    @once
    def longest_side(self) -> int:
        """The most that any mask spans along any axis, with its rim."""
        return int(max((self.bounds[1:] - self.bounds[:-1]).max(), *self.mask.shape[1:]))

    def spread(self, levels: np.ndarray) -> np.ndarray:
        """Return a flat array with a level at each voxel's place, and zeros between."""
        flat = np.zeros(self.mask.size, np.uint16)
        _spread(levels, self.runs, flat)
        return flat

    def voxels_before(self, indices: np.ndarray) -> np.ndarray:
        """Count the voxels that lie before some indices of the first axis."""
        size = math.prod(self.mask.shape[1:])
        return self.places.searchsorted((indices * size).astype(np.uint32))


def starts_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the starts of lists that have these lengths."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:])
    return starts


@inlined
def span(starts: np.ndarray, index: int) -> range:
    """Return the places of one list. Being unsigned, they need no check for negative indices."""
    return range(np.uint64(starts[index]), np.uint64(starts[index + 1]))


@inlined
def run_extent(runs: np.ndarray, run: int) -> tuple[np.uint64, np.uint64]:
    """Return a run's first place and its length."""
    return np.uint64(runs[run, 0]), np.uint64(runs[run, 1] - runs[run, 0])


@inlined
def stretch_buffer(longest_step: int) -> np.ndarray:
    """Return room for any stretch. No run is as long as the longest step to a neighbour."""
    return np.empty(STRETCH + longest_step + LANES, np.uint16)


@inlined
def stretch_extent(
    runs: np.ndarray, stretches: np.ndarray, index: int, limit: int
) -> tuple[np.uint64, np.uint64]:
    """Return a stretch's first place and its padded length, which ends before `limit`."""
    first, stop = runs[stretches[index], 0], runs[stretches[index + 1] - 1, 1]
    return np.uint64(first), padded_length(stop - first, limit - first)


@inlined
def padded_length(length: int, most: int) -> np.uint64:
    """Round up to whole vectors, as far as there is room."""
    return np.uint64(min(length + -length % LANES, most))


@kernel
def _list_places(runs: np.ndarray, places: np.ndarray, stretches: np.ndarray) -> int:
    """Fill in both lists, and return the length of the second."""
    voxel = n_stretches = 0
    first = end = -2 * STRETCH
    for run in range(len(runs)):
        start, stop = runs[run, 0], runs[run, 1]
        if start - end > _GAP or stop - first > STRETCH:
            first, stretches[n_stretches] = start, run
            n_stretches += 1
        for x in range(np.uint64(stop - start)):
            places[np.uint64(voxel) + x] = np.uint64(start) + x
        voxel, end = voxel + stop - start, stop
    stretches[n_stretches] = len(runs)
    return n_stretches + 1


@kernel
def _spread(levels: np.ndarray, runs: np.ndarray, flat: np.ndarray) -> None:
    voxel = np.uint64(0)
    for run in range(len(runs)):
        start, length = run_extent(runs, run)
        for x in range(length):
            flat[start + x] = levels[voxel + x]
        voxel += length
