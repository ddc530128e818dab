"""Neighbouring grey level dependence features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import integer, parameters
from featurelung._jit import kernel
from featurelung.features.levels import LevelExtractor
from featurelung.features.matrices import neighbours, size_feature_names, size_features
from featurelung.image.region import Region


@parameters
class NGLDMFeatures(LevelExtractor):
    """IBSI's 17 features of how many of its eight neighbours each pixel resembles.

    Parameters
    ----------
    tolerance : int
        The most by which the level of a dependent neighbour may differ.
    """

    tolerance: int = 0

    _parameter_constraints = {"tolerance": [integer(0, 1024)]}

    def _names(self) -> list[str]:
        return [*size_feature_names("low", "high", "dependence", "count"), "dependence_energy"]

    def _measure(self, region: Region) -> np.ndarray:
        counts = dependences(self._levels(region), self.n_levels, self.tolerance)
        return size_features(counts, np.arange(1, 10), region.area)


@kernel
def dependences(levels: np.ndarray, n_levels: int, tolerance: int) -> np.ndarray:
    """Count pixels by level and by their number of dependent neighbours, from 0 to 8."""
    height, width = levels.shape
    counts = np.zeros((n_levels + 1, 9), np.int64)
    n_alike, most = np.empty(width - 2, np.uint16), np.int16(tolerance)
    for row in range(1, height - 1):
        above, here, below = levels[row - 1], levels[row], levels[row + 1]
        for x in range(width - 2):
            count = np.uint16(0)
            for other in neighbours(above, here, below, x):
                gap = np.int16(abs(np.int16(other - here[x + 1])))
                count = np.uint16(count + ((other != 0) & (gap <= most)))
            n_alike[x] = count
        for x in range(width - 2):
            if here[x + 1]:
                counts[here[x + 1], n_alike[x]] += 1
    return counts[1:]
