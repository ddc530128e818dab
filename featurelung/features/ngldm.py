"""Neighbouring grey level dependence features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import integer, parameters
from featurelung._jit import kernel
from featurelung.features.matrices import size_feature_names, size_features
from featurelung.features.texture import WINDOW, Block, Offsets, TextureExtractor, square
from featurelung.image.region import Region


@parameters
class NGLDMFeatures(TextureExtractor):
    """IBSI's 17 features of how many of its 8 or 26 neighbours each voxel resembles.

    Parameters
    ----------
    tolerance : int
        The most by which the level of a dependent neighbour may differ: IBSI's alpha.

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    Each pixel of a flat square of four counts itself and three neighbours:

    >>> import numpy as np, featurelung as fl
    >>> alike = fl.NGLDMFeatures(None).set_output(transform="pandas")
    >>> alike.fit_transform([np.ones((2, 2))])["image_ngldm_high_dependence_emphasis"].item()
    16.0
    """

    tolerance: int = 0

    _parameter_constraints = {"tolerance": [integer(0, 1024)]}

    def _features(self) -> list[str]:
        return [*size_feature_names("low", "high", "dependence", "count"), "dependence_energy"]

    def _describe(self, block: Block, region: Region) -> np.ndarray:
        sizes = np.arange(1, 3**block.ndim + 1)
        counts = np.zeros((1, block.n_levels + 1, len(sizes) + 1), np.int64)
        _count_dependences(block.flat, *block.squares, int(self.tolerance), counts[0])
        return size_features(counts[:, 1:, 1:], sizes, counts.sum())


@kernel
def _count_dependences(
    flat: np.ndarray, width: int, corners: Offsets, tolerance: int, counts: np.ndarray
) -> None:
    """Count voxels by level and by how many around them are alike, themselves included."""
    most, end = np.int16(tolerance), len(flat) + corners[0]
    for start in range(-corners[0], end, WINDOW):
        here = flat[start : min(start + WINDOW, end)]
        n_alike = np.zeros(len(here), np.uint16)
        for corner in corners:
            above = flat[start + corner :]
            middle, below = above[width:], above[2 * width :]
            for x in range(len(here)):
                count = n_alike[x]
                for other in square(above, middle, below, x):
                    gap = np.int16(abs(np.int16(other - here[x])))
                    count = np.uint16(count + ((other != 0) & (gap <= most)))
                n_alike[x] = count
        for x in range(len(here)):
            if here[x]:
                counts[here[x], n_alike[x]] += 1
