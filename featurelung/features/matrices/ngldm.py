"""Neighbouring grey level dependence features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import integer, parameters
from featurelung._jit import kernel
from featurelung.features.matrices.base import (
    STRETCH,
    Batch,
    Block,
    Offsets,
    TextureExtractor,
    square,
)
from featurelung.features.matrices.cells import listed, tally
from featurelung.features.matrices.formulas import size_feature_names, size_features
from featurelung.features.windows import Windows
from featurelung.image.region import Region

_SIZES = np.arange(1, 28)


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
        counts = np.zeros((1, block.n_levels, 3**block.ndim), np.int64)
        n_voxels = _count_dependences(block.flat, *block.squares, int(self.tolerance), counts)
        return size_features(listed(counts), block.n_levels, _SIZES, np.array([n_voxels]))

    def _describe_batch(self, batch: Batch, windows: Windows) -> np.ndarray:
        (block, places, starts), flat = batch, batch.block.flat
        first, stop = places[0], places[-1] + 1
        n_alike = _count_alike(flat, first, stop, *block.squares, int(self.tolerance))
        column_of = n_alike[places - first] - np.uint16(1)
        cells = tally(flat[places], column_of, starts, block.n_levels, len(_SIZES))
        return size_features(cells, block.n_levels, _SIZES, batch.n_voxels)


@kernel
def _count_dependences(
    flat: np.ndarray, width: int, corners: Offsets, tolerance: int, counts: np.ndarray
) -> int:
    """Count voxels by level and by how many neighbours are alike, and return their number."""
    end, n_voxels = len(flat) + corners[0], 0
    for start in range(-corners[0], end, STRETCH):
        here = flat[start : min(start + STRETCH, end)]
        n_alike = _count_alike(flat, start, start + len(here), width, corners, tolerance)
        for x in range(len(here)):
            if here[x]:
                counts[0, np.uint16(here[x] - 1), np.uint16(n_alike[x] - 1)] += 1
                n_voxels += 1
    return n_voxels


@kernel
def _count_alike(
    flat: np.ndarray, start: int, stop: int, width: int, corners: Offsets, tolerance: int
) -> np.ndarray:
    """For a stretch of voxels, count the neighbours that are alike, and the voxel itself."""
    here, most = flat[start:stop], np.int16(tolerance)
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
    return n_alike
