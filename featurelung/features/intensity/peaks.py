"""IBSI's intensity peaks: means in a ball of 1 cm³, which reaches beyond the mask."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from featurelung._jit import kernel
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region
from featurelung.io.grid import Box
from featurelung.io.header import check_reach

RADIUS_MM = 10 * (3 / (4 * math.pi)) ** (1 / 3)
_SLAB_VOXELS = 2**23
_WINDOW = 2048


def intensity_peaks(region: Region) -> tuple[float, float]:
    """Return the highest mean around a brightest voxel of the region, and around any of them."""
    image, spacing = region.image, region.image.required_spacing()
    ball, brightest = _ball(tuple(spacing)), region.voxels.max()
    local = highest = -math.inf
    first, *others = region.box
    depth = max(_SLAB_VOXELS // region.mask[0].size, 1)
    done = 0
    for start in range(0, len(region.mask), depth):
        mask = region.mask[start : start + depth]
        box = (slice(first.start + start, first.start + start + len(mask)), *others)
        means = (_ball_sums(image, box, ball) / _voxels_in_image(ball, box, image.shape))[mask]
        is_brightest = region.voxels[done : done + len(means)] == brightest
        local = max(local, means[is_brightest].max(initial=-math.inf))
        highest = max(highest, means.max(initial=-math.inf))
        done += len(means)
    return local, highest


class _Ball(NamedTuple):
    """Ones inside the ball, and the same as rows: each one's first (z, y, x), and its length."""

    inside: np.ndarray
    firsts: np.ndarray
    lengths: np.ndarray


@lru_cache(64)
def _ball(spacing: tuple[float, ...]) -> _Ball:
    reaches = [int(RADIUS_MM / step) for step in spacing]
    check_reach(reaches, "the ball of the intensity peaks", spacing)
    axes = np.ix_(*(np.arange(-n, n + 1) * mm for n, mm in zip(reaches, spacing, strict=True)))
    inside = np.asarray(sum(axis**2 for axis in axes) <= RADIUS_MM**2)
    lengths = inside.sum(axis=-1)
    rows = np.nonzero(lengths)
    firsts = np.column_stack([*rows, (inside.shape[-1] - lengths[rows]) // 2])
    return _Ball(inside.astype(np.float32), firsts, lengths[rows])


def _voxels_in_image(ball: _Ball, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """Count the ball's voxels that lie in the image, for each centre; an axis may have length 1."""
    counts = ball.inside
    for span, length in zip(box, shape, strict=True):
        reach = len(counts) // 2
        room = min(span.start, reach), min(length - span.stop, reach)
        summed = counts.reshape(len(counts), -1).T @ _reaches(reach, span.stop - span.start, *room)
        counts = summed.reshape(*counts.shape[1:], -1)
    return counts


@lru_cache(1024)
def _reaches(reach: int, n_centres: int, room_before: int, room_after: int) -> np.ndarray:
    """Tell for each step from each centre on an axis whether it ends in the image."""
    places = np.arange(-reach, reach + 1)[:, None] + np.arange(n_centres)
    is_inside = (places >= -room_before) & (places < n_centres + room_after)
    return (is_inside[:, :1] if is_inside.all() else is_inside).astype(np.float32)


def _ball_sums(image: LoadedImage, box: Box, ball: _Ball) -> np.ndarray:
    """Return the sum in the ball around each voxel. Each row is two look-ups in running sums."""
    padded = image.padded(box, [side // 2 for side in ball.inside.shape], "constant")
    (*outer, width), sides = padded.shape, [span.stop - span.start for span in box]
    running = np.zeros((*outer, width + 1), np.float32)
    running[..., 1:] = padded
    strides = [stride // running.itemsize for stride in running.strides]
    starts = ball.firsts.dot(strides)
    sums = np.zeros((sides[0], *running.shape[1:]), np.float32)
    n_places = sum((side - 1) * stride for side, stride in zip(sides, strides, strict=True)) + 1
    _add_rows(running.ravel(), width + 1, starts, starts + ball.lengths, sums.ravel()[:n_places])
    return sums[tuple(map(slice, sides))]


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
