"""Neighbourhood grey tone difference features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.batch import Batch
from featurelung.features.matrices.base import Levels, Offsets, TextureExtractor
from featurelung.features.matrices.cells import take
from featurelung.features.stack import run_extent, span, stretch_buffer, stretch_extent

# IBSI's value for the coarseness of a flat region.
_FLAT = 1e6
_RECIPROCALS = 1 / np.maximum(np.arange(27), 1)


@parameters
class NGTDMFeatures(TextureExtractor):
    """IBSI's five features of how far voxels lie from the mean of their neighbours in the mask.

    A region in which no voxel has a neighbour gives zeros.

    See Also
    --------
    NGLDMFeatures, GLCMFeatures

    Notes
    -----
    Of the n voxels that have a neighbour in the mask, the share p(i) has the level i, and s(i) is
    the sum of their absolute differences from their neighbours' mean. Sums run over the G levels
    that occur, or over all pairs of them.

    - `coarseness` is 1 / Σ p(i) s(i), or 10⁶ in a flat region.
    - `contrast` is Σ p(i) p(j) (i - j)² / (G (G - 1)), times Σ s(i) / n.
    - `busyness` is Σ p(i) s(i) / Σ abs(i p(i) - j p(j)).
    - `complexity` is Σ abs(i - j) (p(i) s(i) + p(j) s(j)) / (p(i) + p(j)) / n.
    - `strength` is Σ (p(i) + p(j)) (i - j)² / Σ s(i).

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

    def _describe(self, levels: Levels, batch: Batch) -> np.ndarray:
        stack = levels.stack
        return _describe_tones(
            levels.of_voxels,
            *_compare(levels.flat, stack.runs, stack.stretches, len(stack.places), levels.offsets),
            levels.starts,
            levels.present,
            levels.present_starts,
            levels.highest,
        )


@kernel
def _compare(
    flat: np.ndarray, runs: np.ndarray, stretches: np.ndarray, n_voxels: int, offsets: Offsets
) -> tuple[np.ndarray, np.ndarray]:
    """Count each voxel's n neighbours, and find n times its distance from their mean."""
    n_around, gaps = np.empty(n_voxels, np.uint16), np.empty(n_voxels, np.uint16)
    counts, excesses = stretch_buffer(offsets[-1]), stretch_buffer(offsets[-1])
    voxel = np.uint64(0)
    for stretch in range(len(stretches) - 1):
        first, length = stretch_extent(runs, stretches, stretch, len(flat) - offsets[-1])
        for x in range(length):
            total = count = np.uint16(0)
            # As one loop, these two would be too long to be unrolled and vectorised.
            for direction in range(len(offsets)):
                before = flat[first - np.uint64(offsets[direction]) + x]
                total, count = np.uint16(total + before), np.uint16(count + (before != 0))
            for direction in range(len(offsets)):
                after = flat[first + np.uint64(offsets[direction]) + x]
                total, count = np.uint16(total + after), np.uint16(count + (after != 0))
            counts[x], excesses[x] = count, abs(np.int16(total - count * flat[first + x]))
        for run in span(stretches, stretch):
            start, length = run_extent(runs, run)
            for x in range(length):
                n_around[voxel + x] = counts[start - first + x]
                gaps[voxel + x] = excesses[start - first + x]
            voxel += length
    return n_around, gaps


@kernel
def _describe_tones(
    level_of: np.ndarray,
    n_around: np.ndarray,
    gaps: np.ndarray,
    starts: np.ndarray,
    present: np.ndarray,
    present_starts: np.ndarray,
    highest: int,
) -> np.ndarray:
    features = np.zeros((len(starts) - 1, 5))
    count_of, difference_of = np.zeros(highest + 1, np.int64), np.zeros(highest + 1)
    # Of the levels whose voxels have neighbours: the level, their number and their differences.
    levels, counts, s = np.zeros(highest), np.zeros(highest), np.zeros(highest)
    for part in range(len(features)):
        for voxel in span(starts, part):
            count_of[level_of[voxel]] += n_around[voxel] != 0
            difference_of[level_of[voxel]] += gaps[voxel] * _RECIPROCALS[n_around[voxel]]
        # The sums take counts for shares, and each pair of levels once.
        total = all_s = weighted = contrast = spread = complexity = strength = 0.0
        n_tones = 0
        for found in span(present_starts, part):
            i = np.float64(present[found])
            ni, si = np.float64(take(count_of, present[found])), take(difference_of, present[found])
            if not ni:
                continue
            total += ni
            all_s += si
            weighted += ni * si
            for other in range(n_tones):
                j, nj = levels[other], counts[other]
                gap = i - j
                contrast += ni * nj * gap**2
                spread += abs(i * ni - j * nj)
                complexity += gap * (ni * si + nj * s[other]) / (ni + nj)
                strength += (ni + nj) * gap**2
            levels[n_tones], counts[n_tones], s[n_tones] = i, ni, si
            n_tones += 1
        if not weighted:
            features[part, 0] = _FLAT if total else np.nan
            continue
        features[part, 0] = total / weighted
        features[part, 1] = 2 * contrast * all_s / (n_tones * (n_tones - 1) * total**3)
        features[part, 2] = weighted / (2 * spread) if spread else 0.0
        features[part, 3] = 2 * complexity / total
        features[part, 4] = 2 * strength / (total * all_s)
    return features
