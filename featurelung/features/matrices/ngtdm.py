"""Neighbourhood grey tone difference features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.matrices.base import WINDOW, Block, Offsets, TextureExtractor, square
from featurelung.image.region import Region

# IBSI's value for the coarseness of a flat region.
_FLAT = 1e6


@parameters
class NGTDMFeatures(TextureExtractor):
    """IBSI's five features of how far voxels lie from the mean of their neighbours in the mask.

    A region in which no voxel has a neighbour gives zeros.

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
        _tally_differences(block.flat, *block.squares, tallies)
        row = _describe_tones(tallies)
        return np.array([row]) if row[0] else np.empty((0, len(row)))


@kernel
def _tally_differences(flat: np.ndarray, width: int, corners: Offsets, tallies: np.ndarray) -> None:
    """By number of neighbours n and level: count voxels, and sum n times their differences."""
    end = len(flat) + corners[0]
    for start in range(-corners[0], end, WINDOW):
        here = flat[start : min(start + WINDOW, end)]
        excesses, n_inside = np.zeros(len(here), np.int16), np.zeros(len(here), np.uint16)
        for corner in corners:
            above = flat[start + corner :]
            middle, below = above[width:], above[2 * width :]
            for x in range(len(here)):
                total = count = np.uint16(0)
                for other in square(above, middle, below, x):
                    total, count = np.uint16(total + other), np.uint16(count + (other != 0))
                excesses[x] += total - count * here[x]
                n_inside[x] += count
        for x in range(len(here)):
            if here[x]:
                level, n, excess = here[x], np.uint16(n_inside[x] - 1), abs(excesses[x])
                tallies[n, level, 0] += 1
                tallies[n, level, 1] += excess


@kernel
def _pool(tallies: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """For each level, count the voxels that have neighbours and sum their differences."""
    counts, differences, total = np.zeros(tallies.shape[1]), np.zeros(tallies.shape[1]), 0
    for n in range(1, len(tallies)):
        for level in range(len(counts)):
            counts[level] += tallies[n, level, 0]
            differences[level] += tallies[n, level, 1] / n
            total += tallies[n, level, 0]
    return counts, differences, total


@kernel
def _describe_tones(tallies: np.ndarray) -> tuple[float, ...]:
    counts, s, total = _pool(tallies)
    n_present = all_s = weighted = contrast = spread = complexity = strength = 0.0
    for i in range(len(counts)):
        if not counts[i]:
            continue
        pi = counts[i] / total
        n_present += 1
        all_s += s[i]
        weighted += pi * s[i]
        # The sums run over ordered pairs, so each pair counts twice.
        for j in range(i):
            if counts[j]:
                pj, gap = counts[j] / total, i - j
                contrast += 2 * pi * pj * gap**2
                spread += 2 * abs(i * counts[i] - j * counts[j])
                complexity += 2 * gap * (pi * s[i] + pj * s[j]) / (pi + pj)
                strength += 2 * (pi + pj) * gap**2
    if not weighted:
        return _FLAT if total else 0.0, 0.0, 0.0, 0.0, 0.0
    return (
        1 / weighted,
        contrast / (n_present * (n_present - 1)) * all_s / total,
        weighted * total / spread if spread else 0.0,
        complexity / total,
        strength / all_s,
    )
