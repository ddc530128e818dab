"""Neighbouring grey level dependence features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import integer, parameters
from featurelung._jit import kernel
from featurelung.features.batch import Batch
from featurelung.features.matrices.base import Levels, Offsets, TextureExtractor
from featurelung.features.matrices.cells import tally
from featurelung.features.matrices.formulas import size_feature_names, size_features
from featurelung.features.stack import run_extent, span, stretch_buffer, stretch_extent

_SIZES = np.arange(1, 28)


@parameters
class NGLDMFeatures(TextureExtractor):
    """IBSI's 17 features of how many of its 8 or 26 neighbours each voxel resembles.

    Parameters
    ----------
    tolerance : int
        The most by which the level of a dependent neighbour may differ: IBSI's alpha.

    See Also
    --------
    NGTDMFeatures

    Notes
    -----
    The formulas are those of `GLRLMFeatures`, with voxels for runs, and for the length 1 plus the
    number of a voxel's dependent neighbours. The columns read `low_dependence_emphasis`,
    `dependence_count_variance` and so on. The 17th, `dependence_energy`, is Σ p².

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

    def _describe(self, levels: Levels, batch: Batch) -> np.ndarray:
        stack, tolerance = levels.stack, int(self.tolerance)
        n_alike = _count_alike(
            levels.flat, stack.runs, stack.stretches, len(stack.places), levels.offsets, tolerance
        )
        cells = tally(levels.of_voxels, n_alike, levels.starts, levels.highest, len(_SIZES))
        return size_features(cells, levels.highest, _SIZES, levels.n_voxels)


@kernel
def _count_alike(
    flat: np.ndarray,
    runs: np.ndarray,
    stretches: np.ndarray,
    n_voxels: int,
    offsets: Offsets,
    tolerance: int,
) -> np.ndarray:
    """Count the neighbours of each voxel that are alike."""
    n_alike, counts = np.empty(n_voxels, np.uint16), stretch_buffer(offsets[-1])
    voxel = np.uint64(0)
    for stretch in range(len(stretches) - 1):
        first, length = stretch_extent(runs, stretches, stretch, len(flat) - offsets[-1])
        for x in range(length):
            level, count = np.int16(flat[first + x]), np.uint16(0)
            # The outside is 0, and never alike.
            low = np.int16(max(np.int16(level - tolerance), np.int16(1)))
            width = np.uint16(level + tolerance - low)
            # As one loop, these two would be too long to be unrolled and vectorised.
            for direction in range(len(offsets)):
                before = flat[first - np.uint64(offsets[direction]) + x]
                count = np.uint16(count + (np.uint16(before - low) <= width))
            for direction in range(len(offsets)):
                after = flat[first + np.uint64(offsets[direction]) + x]
                count = np.uint16(count + (np.uint16(after - low) <= width))
            counts[x] = count
        for run in span(stretches, stretch):
            start, length = run_extent(runs, run)
            for x in range(length):
                n_alike[voxel + x] = counts[start - first + x]
            voxel += length
    return n_alike
