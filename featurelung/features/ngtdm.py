"""Neighbourhood grey tone difference features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.base import LevelExtractor
from featurelung.features.matrices import NEIGHBOURS
from featurelung.image.region import Region

# IBSI's value for the coarseness of a flat region.
_FLAT = 1e6


@parameters
class NGTDMFeatures(LevelExtractor):
    """IBSI's five features of how far pixels lie from the mean of their neighbours in the mask."""

    def _names(self) -> list[str]:
        return ["coarseness", "contrast", "busyness", "complexity", "strength"]

    def _measure(self, region: Region) -> np.ndarray:
        counts, differences = tone_differences(self._levels(region), self.n_levels)
        (present,) = np.nonzero(counts)
        total = counts.sum()
        if len(present) < 2:
            return np.array([_FLAT if total else 0, 0, 0, 0, 0])
        i, p, s = present + 1, counts[present] / total, differences[present]
        gaps, weighted = np.abs(i[:, None] - i), p * s
        spread = np.abs((i * p)[:, None] - i * p).sum()
        return np.array(
            [
                1 / weighted.sum() if s.any() else _FLAT,
                (p[:, None] * p * gaps**2).sum() / (len(i) * (len(i) - 1)) * s.sum() / total,
                weighted.sum() / spread if spread > 1e-12 else 0,
                (gaps * (weighted[:, None] + weighted) / (p[:, None] + p)).sum() / total,
                ((p[:, None] + p) * gaps**2).sum() / s.sum() if s.any() else 0,
            ]
        )


@kernel
def tone_differences(levels: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """For each level, count the pixels that have neighbours, and sum their differences."""
    height, width = levels.shape
    # Kept apart by the number of neighbours, the sums stay whole numbers.
    tallies = np.zeros((9, n_levels + 1, 2), np.int64)
    excess, n_neighbours = np.empty(width - 2, np.int16), np.empty(width - 2, np.uint16)
    for row in range(1, height - 1):
        here = levels[row, 1:]
        excess[:], n_neighbours[:] = 0, 0
        for down, across in NEIGHBOURS:
            others = levels[row + down, 1 + across :]
            for x in range(width - 2):
                excess[x] += (np.int16(others[x]) - np.int16(here[x])) * (others[x] != 0)
                n_neighbours[x] += others[x] != 0
        for x in range(width - 2):
            if here[x]:
                tallies[n_neighbours[x], here[x], 0] += 1
                tallies[n_neighbours[x], here[x], 1] += abs(excess[x])
    counts, differences = np.zeros(n_levels, np.int64), np.zeros(n_levels)
    for n in range(1, 9):
        for i in range(n_levels):
            counts[i] += tallies[n, i + 1, 0]
            differences[i] += tallies[n, i + 1, 1] / n
    return counts, differences
