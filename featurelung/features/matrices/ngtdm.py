"""Neighbourhood grey tone difference features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import inlined, kernel
from featurelung.features.matrices.base import (
    STRETCH,
    Batch,
    Block,
    Offsets,
    TextureExtractor,
    square,
)
from featurelung.features.matrices.cells import span
from featurelung.features.matrices.formulas import take
from featurelung.features.windows import Windows
from featurelung.image.region import Region

# IBSI's value for the coarseness of a flat region.
_FLAT = 1e6

# The levels that occur, their voxels' number and summed differences, and where each region's start.
_Tones = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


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
        return _describe_tones(_pool(tallies))

    def _describe_batch(self, batch: Batch, windows: Windows) -> np.ndarray:
        (block, places, starts), flat = batch, batch.block.flat
        first, stop = places[0], places[-1] + 1
        excesses, n_inside = _compare(flat, first, stop, *block.squares)
        return _describe_tones(
            _pool_batch(flat[first:], excesses, n_inside, places - first, starts, block.n_levels)
        )


@kernel
def _compare(
    flat: np.ndarray, start: int, stop: int, width: int, corners: Offsets
) -> tuple[np.ndarray, np.ndarray]:
    """For a stretch of voxels, sum the neighbours' excess, and count them with the voxel itself."""
    here = flat[start:stop]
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
    return excesses, n_inside


@kernel
def _tally_differences(flat: np.ndarray, width: int, corners: Offsets, tallies: np.ndarray) -> None:
    """By number of neighbours n and level: count voxels, and sum n times their differences."""
    end = len(flat) + corners[0]
    for start in range(-corners[0], end, STRETCH):
        here = flat[start : min(start + STRETCH, end)]
        excesses, n_inside = _compare(flat, start, start + len(here), width, corners)
        for x in range(len(here)):
            if here[x]:
                level, n, excess = here[x], np.uint16(n_inside[x] - 1), abs(excesses[x])
                tallies[n, level, 0] += 1
                tallies[n, level, 1] += excess


@inlined
def _empty_tones(n_tones: int, n_regions: int) -> _Tones:
    levels, counts = np.empty(n_tones + 1, np.uint16), np.empty(n_tones + 1, np.int64)
    return levels, counts, np.zeros(n_tones + 1), np.zeros(n_regions + 1, np.int64)


@kernel
def _pool(tallies: np.ndarray) -> _Tones:
    """For each level, count the voxels that have neighbours and sum their differences."""
    levels, counts, differences, starts = _empty_tones(tallies.shape[1], 1)
    for level in range(tallies.shape[1]):
        count, difference = 0, 0.0
        for n in range(1, len(tallies)):
            count += tallies[n, level, 0]
            difference += tallies[n, level, 1] / n
        tone = starts[1]
        levels[tone], counts[tone], differences[tone] = level, count, difference
        starts[1] += count != 0
    return levels, counts, differences, starts


@kernel
def _pool_batch(
    flat: np.ndarray,
    excesses: np.ndarray,
    n_inside: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    n_levels: int,
) -> _Tones:
    """Do the same for each region of a batch, voxel by voxel."""
    levels, counts, differences, tone_starts = _empty_tones(len(places), len(starts) - 1)
    count_of, difference_of = np.zeros(n_levels + 1, np.int64), np.zeros(n_levels + 1)
    tone = np.uint64(0)
    for region in range(len(starts) - 1):
        for voxel in span(starts, region):
            place = np.uint64(places[voxel])
            if n_inside[place] > 1:
                level = levels[tone] = flat[place]
                tone += np.uint64(count_of[level] == 0)
                count_of[level] += 1
                difference_of[level] += abs(excesses[place]) / (n_inside[place] - 1)
        tone_starts[region + 1] = tone
        for found in span(tone_starts, region):
            counts[found] = take(count_of, levels[found])
            differences[found] = take(difference_of, levels[found])
    return levels, counts, differences, tone_starts


@kernel
def _describe_tones(tones: _Tones) -> np.ndarray:
    levels, counts, s, starts = tones
    features = np.zeros((len(starts) - 1, 5))
    for region in range(len(features)):
        # The sums take counts for shares, and each pair of levels once.
        total = all_s = weighted = contrast = spread = complexity = strength = 0.0
        for tone in span(starts, region):
            i, ni, si = np.float64(levels[tone]), np.float64(counts[tone]), s[tone]
            total += ni
            all_s += si
            weighted += ni * si
            for other in range(np.uint64(starts[region]), tone):
                j, nj = np.float64(levels[other]), np.float64(counts[other])
                gap = abs(i - j)
                contrast += ni * nj * gap**2
                spread += abs(i * ni - j * nj)
                complexity += gap * (ni * si + nj * s[other]) / (ni + nj)
                strength += (ni + nj) * gap**2
        if not weighted:
            features[region, 0] = _FLAT if total else np.nan
            continue
        n_present = starts[region + 1] - starts[region]
        features[region, 0] = total / weighted
        features[region, 1] = 2 * contrast * all_s / (n_present * (n_present - 1) * total**3)
        features[region, 2] = weighted / (2 * spread) if spread else 0.0
        features[region, 3] = 2 * complexity / total
        features[region, 4] = 2 * strength / (total * all_s)
    return features
