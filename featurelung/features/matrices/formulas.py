"""Formulas that the texture families share.

Run lengths, zone sizes, zone distances and dependence counts all give a matrix of grey level by
size, and IBSI derives the same features from each. A formula gives a row for each matrix, which is
NaN if the matrix is empty.
"""

from __future__ import annotations

import numpy as np

from featurelung._jit import inlined, kernel
from featurelung.features.matrices.cells import Cells, take
from featurelung.features.stack import span

_LOOKED_UP = 4096
_TIMES_LOG = np.arange(_LOOKED_UP) * np.log2(np.maximum(np.arange(_LOOKED_UP), 1))


def size_feature_names(small: str, large: str, unit: str, size: str) -> list[str]:
    """Return a family's words for the values of `size_features`, less the energy."""
    return [
        f"{small}_{unit}_emphasis",
        f"{large}_{unit}_emphasis",
        "low_grey_level_emphasis",
        "high_grey_level_emphasis",
        *(
            f"{end}_{unit}_{level}_grey_level_emphasis"
            for end in (small, large)
            for level in ("low", "high")
        ),
        "grey_level_non_uniformity",
        "normalised_grey_level_non_uniformity",
        f"{unit}_{size}_non_uniformity",
        f"normalised_{unit}_{size}_non_uniformity",
        f"{unit}_percentage",
        "grey_level_variance",
        f"{unit}_{size}_variance",
        f"{unit}_entropy",
    ]


@kernel
def size_features(
    cells: Cells, n_levels: int, sizes: np.ndarray, n_voxels: np.ndarray
) -> np.ndarray:
    """Return a row for each matrix, whose last value is the energy.

    A cell counts the things that have its row as their level, and the size `sizes[column]`.
    Matrix k was counted on `n_voxels[k]` voxels.
    """
    levels, columns, counts, starts = cells
    features = np.empty((len(starts) - 1, 17))
    by_level, by_size = np.zeros(n_levels + 1, np.int64), np.zeros(len(sizes), np.int64)
    for matrix in range(len(features)):
        total = level_sum = size_sum = 0
        small = large = low = high = small_low = small_high = large_low = large_high = 0.0
        for cell in span(starts, matrix):
            level, size, count = levels[cell], sizes[columns[cell]], counts[cell]
            total += count
            level_sum += count * np.int64(level)
            size_sum += count * size
            by_level[level] += count
            by_size[columns[cell]] += count
            i2, j2 = np.float64(level) ** 2, np.float64(size) ** 2
            if_small, if_large, if_low = count / j2, count * j2, 1 / i2
            small, large = small + if_small, large + if_large
            low, high = low + count * if_low, high + count * i2
            small_low, small_high = small_low + if_small * if_low, small_high + if_small * i2
            large_low, large_high = large_low + if_large * if_low, large_high + if_large * i2
        mean_level, mean_size = level_sum / total, size_sum / total
        level_squares = size_squares = level_spread = size_spread = logs = squares = 0.0
        for cell in span(starts, matrix):
            level, column, count = levels[cell], columns[cell], counts[cell]
            level_squares += np.float64(take(by_level, level)) ** 2
            size_squares += np.float64(take(by_size, column)) ** 2
            level_spread += count * (level - mean_level) ** 2
            size_spread += count * (sizes[column] - mean_size) ** 2
            logs += times_log(count)
            squares += np.float64(count) ** 2
        sums = (
            small,
            large,
            low,
            high,
            small_low,
            small_high,
            large_low,
            large_high,
            level_squares,
            level_squares / total,
            size_squares,
            size_squares / total,
            np.float64(total) ** 2 / n_voxels[matrix],
            level_spread,
            size_spread,
            times_log(total) - logs,
            squares / total,
        )
        for column in range(len(sums)):
            features[matrix, column] = sums[column] / total
    return features


@kernel
def mean_over_matrices(features: np.ndarray) -> np.ndarray:
    """Average `features[region, matrix]` over the matrices that are not empty; none gives zeros."""
    n_regions, n_matrices, n_columns = features.shape
    means = np.zeros((n_regions, n_columns))
    for region in range(n_regions):
        n_filled = 0
        for matrix in range(n_matrices):
            if not np.isnan(features[region, matrix, 0]):
                n_filled += 1
                for column in range(n_columns):
                    means[region, column] += features[region, matrix, column]
        for column in range(n_columns):
            means[region, column] /= max(n_filled, 1)
    return means


@inlined
def ratio(numerator: float, denominator: float) -> float:
    """Divide; a ratio over zero is 0."""
    return numerator / denominator if denominator else 0.0


@inlined
def times_log(count: int) -> float:
    """Return n log₂ n. Counts with the total N have the entropy (N log₂ N - Σ n log₂ n) / N."""
    return _TIMES_LOG[np.uint64(count)] if count < _LOOKED_UP else count * np.log2(count)


@kernel
def entropy(distribution: np.ndarray) -> float:
    """Return the entropy in bits."""
    bits = 0.0
    for p in distribution:
        if p > 0:
            bits -= p * np.log2(p)
    return bits
