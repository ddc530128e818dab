"""IBSI's intensity peaks: means in a ball of 1 cm³, which reaches beyond the mask."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from featurelung._jit import kernel
from featurelung.image.region import Region
from featurelung.io.header import check_reach

RADIUS_MM = 10 * (3 / (4 * math.pi)) ** (1 / 3)
_SLAB_VOXELS = 2**23
_WINDOW = 2048


def intensity_peaks(region: Region) -> tuple[float, float]:
    """Return the highest mean around a brightest voxel of the region, and around any of them."""
    image, spacing = region.image, region.image.required_spacing()
    ball, brightest = _ball(tuple(spacing)), region.voxels.max()
    margins = [side // 2 for side in ball.shape]
    local = highest = -math.inf
    first, *others = region.box
    depth = max(_SLAB_VOXELS // region.mask[0].size, 1)
    done = 0
    for start in range(0, len(region.mask), depth):
        mask = region.mask[start : start + depth]
        box = (slice(first.start + start, first.start + start + len(mask)), *others)
        sums = _ball_sums(image.padded(box, margins, "constant"), ball)
        means = (sums / _voxels_in_image(ball, box, image.shape))[mask]
        is_brightest = region.voxels[done : done + len(means)] == brightest
        local = max(local, means[is_brightest].max(initial=-math.inf))
        highest = max(highest, means.max(initial=-math.inf))
        done += len(means)
    return local, highest


@lru_cache(64)
def _ball(spacing: tuple[float, ...]) -> np.ndarray:
    reaches = [int(RADIUS_MM / step) for step in spacing]
    check_reach(reaches, "the ball of the intensity peaks", spacing)
    axes = np.ix_(*(np.arange(-n, n + 1) * mm for n, mm in zip(reaches, spacing, strict=True)))
    return np.asarray(sum(axis**2 for axis in axes) <= RADIUS_MM**2)


def _voxels_in_image(
    ball: np.ndarray, box: tuple[slice, ...], shape: tuple[int, ...]
) -> np.ndarray:
    """Count the ball's voxels that lie in the image, for each centre; an axis may have length 1."""
    counts: np.ndarray = ball.astype(np.float32)
    for span, length in zip(box, shape, strict=True):
        reach = len(counts) // 2
        places = np.arange(-reach, reach + 1)[:, None] + np.arange(span.start, span.stop)
        is_inside = (places >= 0) & (places < length)
        counts = np.tensordot(counts, is_inside[:, :1] if is_inside.all() else is_inside, (0, 0))
    return counts


def _ball_sums(padded: np.ndarray, ball: np.ndarray) -> np.ndarray:
    """Return the sums in each ball that fits. A ball is rows, each two look-ups in running sums."""
    running = np.zeros((*padded.shape[:-1], padded.shape[-1] + 1), np.float32)
    running[..., 1:] = padded
    lengths = ball.sum(axis=-1)
    rows = np.nonzero(lengths)
    lengths = lengths[rows]
    starts = np.ravel_multi_index((*rows, (ball.shape[-1] - lengths) // 2), running.shape)
    fits = [length - side + 1 for length, side in zip(padded.shape, ball.shape, strict=True)]
    sums = np.zeros((fits[0], *running.shape[1:]), np.float32)
    n_places = np.ravel_multi_index([length - 1 for length in fits], running.shape) + 1
    _add_rows(running.ravel(), running.shape[-1], starts, starts + lengths, sums.ravel()[:n_places])
    return sums[tuple(map(slice, fits))]


@kernel
def _add_rows(
    running: np.ndarray, width: int, starts: np.ndarray, stops: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(0, len(running), width):
        line, total = running[row : row + width], np.float32(0)
        for x in range(width):
            total += line[x]
            line[x] = total
    for first in range(0, len(sums), _WINDOW):
        window = sums[first : first + _WINDOW]
        for row in range(len(starts)):
            before, through = running[first + starts[row] :], running[first + stops[row] :]
            for x in range(len(window)):
                window[x] += through[x] - before[x]
