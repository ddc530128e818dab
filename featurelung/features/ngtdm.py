"""Neighbourhood grey tone difference features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.texture import WINDOW, Block, Offsets, TextureExtractor
from featurelung.image.region import Region

# IBSI's value for the coarseness of a flat region.
_FLAT = 1e6


@parameters
class NGTDMFeatures(TextureExtractor):
    """IBSI's five features of how far voxels lie from the mean of their neighbours in the mask.

    A region in which no voxel has a neighbour gives zeros.
    See `TextureExtractor` for `aggregation`, `LevelExtractor` for the bins, and `Extractor` for
    the rest.

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    Two pixels, each one level from the other, have a coarseness of 1:

    >>> import numpy as np, featurelung as fl
    >>> tones = fl.NGTDMFeatures(None, n_levels=2).set_output(transform="pandas")
    >>> tones.fit_transform([np.array([[0, 1]])])["image_ngtdm_coarseness"].item()
    1.0
    """

    def _features(self) -> list[str]:
        return ["coarseness", "contrast", "busyness", "complexity", "strength"]

    def _describe(self, block: Block, region: Region) -> np.ndarray:
        # Kept apart by the number of neighbours, the sums stay whole numbers.
        tallies = np.zeros((3**block.ndim, block.n_levels + 1, 2), np.int64)
        _tally_differences(block.flat, block.offsets, np.empty((2, WINDOW), np.uint16), tallies)
        counts, differences = np.zeros((2, block.n_levels + 1))
        total = _pool(tallies, counts, differences)
        return (
            np.array([_describe_tones(counts, differences, total)]) if total else np.empty((0, 5))
        )


@kernel
def _tally_differences(
    flat: np.ndarray, offsets: Offsets, scratch: np.ndarray, tallies: np.ndarray
) -> None:
    """By number of neighbours n and level: count voxels, and sum n times their differences."""
    sums, n_neighbours, end = scratch[0], scratch[1], len(flat) - offsets[-1]
    for start in range(offsets[-1], end, WINDOW):
        here = flat[start : min(start + WINDOW, end)]
        for x in range(len(here)):
            sums[x] = n_neighbours[x] = 0
        for offset in offsets:
            before, after = flat[start - offset :], flat[start + offset :]
            for x in range(len(here)):
                first, second = before[x], after[x]
                sums[x] += first + second
                n_neighbours[x] += np.uint16(first != 0) + np.uint16(second != 0)
        for x in range(len(here)):
            sums[x] = abs(np.int16(sums[x] - n_neighbours[x] * here[x]))
        for x in range(len(here)):
            level, n, excess = here[x], n_neighbours[x], sums[x]
            if level:
                tallies[n, level, 0] += 1
                tallies[n, level, 1] += excess


@kernel
def _pool(tallies: np.ndarray, counts: np.ndarray, differences: np.ndarray) -> int:
    """For each level, count the voxels that have neighbours and sum their differences."""
    total = 0
    for n in range(1, len(tallies)):
        for level in range(len(counts)):
            counts[level] += tallies[n, level, 0]
            differences[level] += tallies[n, level, 1] / n
            total += tallies[n, level, 0]
    return total


@kernel
def _describe_tones(counts: np.ndarray, s: np.ndarray, total: int) -> tuple[float, ...]:
    n_present = all_s = weighted = contrast = spread = complexity = strength = 0.0
    for i in range(len(counts)):
        if not counts[i]:
            continue
        pi = counts[i] / total
        n_present += 1
        all_s += s[i]
        weighted += pi * s[i]
        for j in range(len(counts)):
            if counts[j]:
                pj = counts[j] / total
                contrast += pi * pj * (i - j) ** 2
                spread += abs(i * counts[i] - j * counts[j]) / total
                complexity += abs(i - j) * (pi * s[i] + pj * s[j]) / (pi + pj)
                strength += (pi + pj) * (i - j) ** 2
    if not weighted:
        return _FLAT, 0.0, 0.0, 0.0, 0.0
    return (
        1 / weighted,
        contrast / (n_present * (n_present - 1)) * all_s / total,
        weighted / spread if spread else 0.0,
        complexity / total,
        strength / all_s,
    )
