"""Regions that are measured together, with each kernel and formula run once for all of them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from featurelung.execution.cache import Memo
from featurelung.features.stack import Stack, starts_of
from featurelung.image.bins import Binning, levels_of
from featurelung.image.region import Region

# A stack is as wide as its widest mask, so masks of very different shapes do not share one.
_LARGEST_STACK = 2**22


class Batch(Memo, ABC):
    """Regions that are not empty: those of some images, or the windows of a map."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def longest_side(self) -> int:
        """The most voxels that a region spans along any axis."""

    @abstractmethod
    def bins(self, binning: Binning) -> np.ndarray:
        """Return a row for each region that holds its `Bins`."""

    @abstractmethod
    def sorted_values(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each region's values in order, in one array, and where each region's start."""

    @abstractmethod
    def levels(self, binning: Binning, rim: int) -> tuple[Stack, np.ndarray, np.ndarray]:
        """Return the regions' stack, and their levels: laid out as its flat mask, and listed."""

    @abstractmethod
    def outline(self, stack: Stack) -> tuple[Stack, np.ndarray]:
        """Return the stack from before any `ResegmentMask`, and where these voxels lie in it."""


class Regions(Batch):
    """The regions of some images or slices."""

    def __init__(self, regions: Sequence[Region]) -> None:
        super().__init__()
        self._regions = regions

    def __len__(self) -> int:
        return len(self._regions)

    def __iter__(self) -> Iterator[Region]:
        return iter(self._regions)

    @property
    def longest_side(self) -> int:
        return max(max(region.mask.shape) for region in self)

    def stack(self, rim: int = 1) -> Stack:
        """Return their masks in one array."""
        return self.cached(rim, lambda: Stack.of_masks([region.mask for region in self], rim))

    def values(self) -> np.ndarray:
        """Return their values in one array, in the order of the stack's voxels."""
        if len(self) == 1:
            return self._regions[0].voxels
        return self.cached("values", lambda: np.concatenate([region.voxels for region in self]))

    def bins(self, binning: Binning) -> np.ndarray:
        return self.cached(binning, lambda: np.array([r.bins(*binning) for r in self], float))

    def sorted_values(self) -> tuple[np.ndarray, np.ndarray]:
        ordered, starts = self.values().copy(), starts_of([len(region.voxels) for region in self])
        for start, stop in pairwise(starts.tolist()):
            ordered[start:stop].sort()
        return ordered, starts

    def levels(self, binning: Binning, rim: int) -> tuple[Stack, np.ndarray, np.ndarray]:
        stack = self.stack(rim)
        levels = levels_of(self.values(), stack.starts, self.bins(binning))
        return stack, stack.spread(levels), levels

    def outline(self, stack: Stack) -> tuple[Stack, np.ndarray]:
        wholes = [region.untrimmed for region in self]
        if wholes == list(self):
            return stack, stack.places
        is_kept = [
            region.image.mask(region.name)[whole.box][whole.mask]
            for region, whole in zip(self, wholes, strict=True)
        ]
        untrimmed = Regions(wholes).stack()
        return untrimmed, untrimmed.places[np.concatenate(is_kept)]


def in_batches(regions: Sequence[Region]) -> list[Regions]:
    """Return the regions in their order, in as few batches as have stacks of a modest size."""
    shapes = [region.mask.shape for region in regions]
    size = sum(shape[0] for shape in shapes) * math.prod([*map(max, zip(*shapes, strict=True))][1:])
    if len(regions) == 1 or size <= _LARGEST_STACK:
        return [Regions(regions)]
    middle = len(regions) // 2
    return in_batches(regions[:middle]) + in_batches(regions[middle:])
