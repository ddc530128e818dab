"""Neighbourhood grey tone difference features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.levels import LevelExtractor
from featurelung.features.matrices import neighbours
from featurelung.image.region import Region

# IBSI's value for the coarseness of a flat region.
_FLAT = 1e6


@parameters
class NGTDMFeatures(LevelExtractor):
    """IBSI's five features of how far pixels lie from the mean of their neighbours in the mask."""

    def _names(self) -> list[str]:
        return ["coarseness", "contrast", "busyness", "complexity", "strength"]

    def _measure(self, region: Region) -> tuple[float, ...]:
        return _describe(*tone_differences(self._levels(region), self.n_levels))


@kernel
def _describe(counts: np.ndarray, s: np.ndarray) -> tuple[float, ...]:
    present, total, all_s = np.flatnonzero(counts), counts.sum(), s.sum()
    weighted = contrast = spread = complexity = strength = 0.0
    for i in present:
        pi = counts[i] / total
        weighted += pi * s[i]
        for j in present:
            pj = counts[j] / total
            contrast += pi * pj * (i - j) ** 2
            spread += abs((i + 1) * counts[i] - (j + 1) * counts[j]) / total
            complexity += abs(i - j) * (pi * s[i] + pj * s[j]) / (pi + pj)
            strength += (pi + pj) * (i - j) ** 2
    if not weighted:
        return _FLAT if total else 0.0, 0.0, 0.0, 0.0, 0.0
    return (
        1 / weighted,
        contrast / (len(present) * (len(present) - 1)) * all_s / total,
        weighted / spread if spread else 0.0,
        complexity / total,
        strength / all_s,
    )


@kernel
def tone_differences(levels: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """For each level, count the pixels that have neighbours, and sum their differences."""
    height, width = levels.shape
    # Kept apart by the number of neighbours, the sums stay whole numbers.
    tallies = np.zeros((9, n_levels + 1, 2), np.int64)
    excess, n_neighbours = np.empty(width - 2, np.int16), np.empty(width - 2, np.uint16)
    for row in range(1, height - 1):
        above, here, below = levels[row - 1], levels[row], levels[row + 1]
        for x in range(width - 2):
            total = count = np.uint16(0)
            for other in neighbours(above, here, below, x):
                total, count = np.uint16(total + other), np.uint16(count + (other != 0))
            excess[x] = abs(np.int16(total - count * here[x + 1]))
            n_neighbours[x] = count
        for x in range(width - 2):
            if here[x + 1]:
                tallies[n_neighbours[x], here[x + 1], 0] += 1
                tallies[n_neighbours[x], here[x + 1], 1] += excess[x]
    counts, differences = np.zeros(n_levels, np.int64), np.zeros(n_levels)
    for n in range(1, 9):
        for i in range(n_levels):
            counts[i] += tallies[n, i + 1, 0]
            differences[i] += tallies[n, i + 1, 1] / n
    return counts, differences
