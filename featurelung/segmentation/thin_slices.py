"""Segmenting only as many of a scan's slices as its lungs and findings need."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import cv2
import numpy as np

from featurelung.execution.parallel import map_slices
from featurelung.image.loaded import LoadedImage, Masks

_KEYS_PER_SLAB = 9
# Lung that fits between two lung-free slices this close would be erased as a speck.
_LUNG_FREE_MM = 12
# The side of the neighbourhood over which two slices are compared, which averages their noise.
_WINDOW = (5, 5)


def segment_sparsely(
    segment: Callable[[LoadedImage], Masks],
    plane: Callable[[int], LoadedImage],
    heights: np.ndarray,
    max_gap_mm: float,
) -> Iterator[tuple[int, Masks]]:
    """Yield slice numbers and masks. A slice that is not yielded has empty ones.

    `segment` runs on key slices at most `max_gap_mm` apart, and not between two that lack lung.
    """
    slabs = list(_slabs(heights, max_gap_mm))

    def work(number: int) -> list[tuple[int, Masks]]:
        keys = slabs[number]
        found = {key: segment(plane(key)) for key in {keys[0], keys[-1]}}
        pending = [keys]
        while pending:
            span = pending.pop()
            is_short = heights[span[-1]] - heights[span[0]] <= _LUNG_FREE_MM
            if len(span) < 3 or (is_short and _lack_lung(found[span[0]], found[span[-1]])):
                continue
            middle = len(span) // 2
            found[span[middle]] = segment(plane(span[middle]))
            pending += [span[: middle + 1], span[middle:]]
        for low, high in pairwise(sorted(found)):
            if not _lack_lung(found[low], found[high]):
                found |= _between(plane, (low, high), (found[low], found[high]))
        return list(found.items())

    return chain.from_iterable(map_slices(work, len(slabs)))


def _slabs(heights: np.ndarray, max_gap_mm: float) -> Iterator[list[int]]:
    """Yield the key slices of each slab. Both its ends are keys, so slabs need not share any."""
    start = 0
    while start < len(heights):
        keys = [start]
        while len(keys) < _KEYS_PER_SLAB and keys[-1] < len(heights) - 1:
            farthest = np.searchsorted(heights, heights[keys[-1]] + max_gap_mm + 1e-3) - 1
            keys.append(max(int(farthest), keys[-1] + 1))
        yield keys
        start = keys[-1] + 1


def _lack_lung(*ends: Masks) -> bool:
    return all("lung" in masks and not masks["lung"].any() for masks in ends)


def _between(
    plane: Callable[[int], LoadedImage], keys: tuple[int, int], masks: tuple[Masks, Masks]
) -> Iterator[tuple[int, Masks]]:
    """Give each pixel between two key slices the labels of the one that it looks like there."""
    (low, high), (lower, upper) = keys, masks
    if high - low < 2:
        return
    below, above = (np.asarray(plane(key).pixels, np.float32) for key in keys)
    changes = {region: lower[region] ^ upper[region] for region in lower}
    for index in range(low + 1, high):
        pixels = np.asarray(plane(index).pixels, np.float32)
        lead = cv2.blur(cv2.absdiff(pixels, below) - cv2.absdiff(pixels, above), _WINDOW)
        is_like_upper = lead >= 0 if 2 * index > low + high else lead > 0
        yield index, {name: lower[name] ^ (changes[name] & is_like_upper) for name in lower}
