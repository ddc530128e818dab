"""Slow, plain versions of the compiled kernels, written from the definitions."""

import itertools
import math

import numpy as np
from scipy import ndimage


def steps(ndim):
    return [step for step in itertools.product((-1, 0, 1), repeat=ndim) if step < (0,) * ndim]


def level_at(levels, place, step, times):
    moved = tuple(index + times * move for index, move in zip(place, step, strict=True))
    is_inside = all(0 <= index < side for index, side in zip(moved, levels.shape, strict=True))
    return levels[moved] if is_inside else 0


def neighbours(levels, *place):
    around = [level_at(levels, place, step, s) for step in steps(levels.ndim) for s in (1, -1)]
    return [level for level in around if level]


def bits(p):
    p = np.ravel(p)
    return -np.sum(p[p > 0] * np.log2(p[p > 0]))


def glcm(levels, n, distance=1):
    rows = []
    for step in steps(levels.ndim):
        counts = np.zeros((n + 1, n + 1))
        for place, level in np.ndenumerate(levels):
            counts[level, level_at(levels, place, step, distance)] += 1
        counts = (counts + counts.T)[1:, 1:]
        if counts.any():
            rows.append(_glcm_features(counts / counts.sum()))
    return np.mean(rows, axis=0)


def _glcm_features(p):
    n = len(p)
    i, j = np.indices(p.shape) + 1
    gap, mean = np.abs(i - j), np.sum(i * p)
    variance, average_gap = np.sum((i - mean) ** 2 * p), np.sum(gap * p)
    independent = np.outer(p.sum(0), p.sum(0))
    hxy1 = -np.sum(p[p > 0] * np.log2(independent[p > 0]))
    tendency, shade, prominence = (np.sum((i + j - 2 * mean) ** k * p) for k in (2, 3, 4))
    return [
        *(p.max(), mean, variance, bits(p)),
        *(
            average_gap,
            np.sum((gap - average_gap) ** 2 * p),
            bits(np.bincount(gap.ravel(), p.ravel())),
        ),
        *(2 * mean, tendency, bits(np.bincount((i + j).ravel(), p.ravel()))),
        *(np.sum(p**2), np.sum(gap**2 * p), average_gap),
        *(np.sum(p / (1 + x)) for x in (gap, gap / n, gap**2, (gap / n) ** 2)),
        np.sum(p[gap > 0] / gap[gap > 0] ** 2),
        *(np.sum((i - mean) * (j - mean) * p) / variance, np.sum(i * j * p)),
        *(tendency, shade, prominence),
        (bits(p) - hxy1) / bits(p.sum(0)),
        np.sqrt(1 - np.exp(-2 * (bits(independent) - bits(p)))),
    ]


def _things(pairs, n_pixels):
    """The shared features, as means over a list of (level, size)."""
    i, j = np.array(pairs, float).T
    level_counts, size_counts = (np.unique(x, return_counts=True)[1] for x in (i, j))
    shares = np.unique(pairs, axis=0, return_counts=True)[1] / len(pairs)
    return [
        *(np.mean(x**2) for x in (1 / j, j, 1 / i, i, 1 / (i * j), i / j, j / i, i * j)),
        *(np.sum(c**2) / len(pairs) ** k for c in (level_counts, size_counts) for k in (1, 2)),
        *(len(pairs) / n_pixels, i.var(), j.var(), bits(shares), np.sum(shares**2)),
    ]


def glrlm(levels, n):
    rows = []
    for step in steps(levels.ndim):
        runs = []
        for place, level in np.ndenumerate(levels):
            if level and level_at(levels, place, step, -1) != level:
                length = 1
                while level_at(levels, place, step, length) == level:
                    length += 1
                runs.append((level, length))
        rows.append(_things(runs, np.count_nonzero(levels))[:16])
    return np.mean(rows, axis=0)


def _zones(levels, n):
    for level in range(1, n + 1):
        labels, count = ndimage.label(levels == level, np.ones((3,) * levels.ndim))
        yield from ((level, labels == label) for label in range(1, count + 1))


def glszm(levels, n):
    zones = [(level, zone.sum()) for level, zone in _zones(levels, n)]
    return _things(zones, np.count_nonzero(levels))[:16]


def gldzm(levels, n):
    levels = np.pad(levels, 1)
    depth = ndimage.distance_transform_cdt(levels, "taxicab")
    zones = [(level, depth[zone].min()) for level, zone in _zones(levels, n)]
    return _things(zones, np.count_nonzero(levels))[:16]


def ngldm(levels, n, tolerance=0):
    pairs = [
        (level, 1 + sum(abs(other - level) <= tolerance for other in neighbours(levels, *place)))
        for place, level in np.ndenumerate(levels)
        if level
    ]
    return _things(pairs, len(pairs))


def ngtdm(levels, n):
    s, count = np.zeros(n + 1), np.zeros(n + 1)
    for place, level in np.ndenumerate(levels):
        if level and (around := neighbours(levels, *place)):
            s[level] += abs(level - np.mean(around))
            count[level] += 1
    p, present = count / count.sum(), np.flatnonzero(count)
    pairs = [(i, j) for i in present for j in present]
    return [
        1 / (p @ s),
        sum(p[i] * p[j] * (i - j) ** 2 for i, j in pairs)
        / (len(pairs) - len(present))
        * s.sum()
        / count.sum(),
        p @ s / sum(abs(i * p[i] - j * p[j]) for i, j in pairs),
        sum(abs(i - j) * (p[i] * s[i] + p[j] * s[j]) / (p[i] + p[j]) for i, j in pairs)
        / count.sum(),
        sum((p[i] + p[j]) * (i - j) ** 2 for i, j in pairs) / s.sum(),
    ]


def riu2(pattern):
    changes = sum(pattern[k] != pattern[k - 1] for k in range(8))
    return sum(pattern) if changes <= 2 else 9


def mrelbp(pixels, mask, radii):
    pixels = (pixels - pixels.mean()) / pixels.std()
    centres = ndimage.median_filter(pixels, 3)
    rows, columns = np.nonzero(mask)
    previous, histograms = np.tile(centres[mask], (8, 1)), []
    for radius in radii:
        medians = ndimage.median_filter(pixels, radius + 1)
        points = [
            (rows - radius * math.sin(a), columns + radius * math.cos(a))
            for a in np.arange(8) * np.pi / 4
        ]
        samples = np.array(
            [ndimage.map_coordinates(medians, point, order=1, mode="nearest") for point in points]
        )
        counts = np.zeros((2, 10, 10))
        for k, (row, column) in enumerate(zip(rows, columns, strict=True)):
            if min(row, column, len(pixels) - 1 - row, pixels.shape[1] - 1 - column) >= radius:
                ring = samples[:, k] + 1e-9
                centre = int(centres[row, column] + 1e-9 >= centres[mask].mean())
                counts[
                    centre, riu2(ring >= samples[:, k].mean()), riu2(ring >= previous[:, k])
                ] += 1
        histograms.append(counts.ravel() / counts.sum())
        previous = samples
    return np.concatenate(histograms)


def ldn(pixels, mask, compass, grid):
    responses = np.round([ndimage.correlate(pixels.astype(float), kernel) for kernel in compass], 7)
    (box,) = ndimage.find_objects(mask.astype(int))
    high, low, inside = responses.argmax(0)[box], responses.argmin(0)[box], mask[box]
    counts = np.zeros((grid, grid, 8, 8))
    for row, column in np.argwhere(inside):
        counts[
            row * grid // len(inside),
            column * grid // inside.shape[1],
            high[row, column],
            low[row, column],
        ] += 1
    counts = counts[..., ~np.eye(8, dtype=bool)]
    return (counts / np.maximum(counts.sum(-1, keepdims=True), 1)).ravel()
