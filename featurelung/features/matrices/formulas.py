"""Formulas that the texture families share.

Run lengths, zone sizes, zone distances and dependence counts all give a matrix of grey level by
size, and IBSI derives the same features from each.
"""

from __future__ import annotations

import numpy as np

from featurelung._jit import kernel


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


def size_features(counts: np.ndarray, sizes: np.ndarray, n_voxels: int) -> np.ndarray:
    """Return a row for each matrix `counts[k]`, whose last value is the energy.

    `counts[k, i, j]` things have the level `i + 1` and the size `sizes[j]`.
    """
    rows = np.zeros((len(counts), 17))
    _fill_size_features(np.ascontiguousarray(counts), sizes, int(n_voxels), rows)
    return rows


@kernel
def _fill_size_features(
    counts: np.ndarray, sizes: np.ndarray, n_voxels: int, rows: np.ndarray
) -> None:
    n_matrices, n_levels, n_sizes = counts.shape
    for k in range(n_matrices):
        total = level_sum = size_sum = 0
        by_level, by_size, row = np.zeros(n_levels), np.zeros(n_sizes), rows[k]
        for i in range(n_levels):
            for j in range(n_sizes):
                total += counts[k, i, j]
                level_sum += counts[k, i, j] * (i + 1)
                size_sum += counts[k, i, j] * sizes[j]
        for i in range(n_levels):
            for j in range(n_sizes):
                if counts[k, i, j]:
                    p = counts[k, i, j] / total
                    i2, j2 = float(i + 1) ** 2, float(sizes[j]) ** 2
                    weights = 1 / j2, j2, 1 / i2, i2, 1 / (i2 * j2), i2 / j2, j2 / i2, i2 * j2
                    for column in range(8):
                        row[column] += p * weights[column]
                    by_level[i] += p
                    by_size[j] += p
                    row[15] -= p * np.log2(p)
                    row[16] += p * p
        for i in range(n_levels):
            row[9] += by_level[i] ** 2
            row[13] += by_level[i] * (i + 1 - level_sum / total) ** 2
        for j in range(n_sizes):
            row[11] += by_size[j] ** 2
            row[14] += by_size[j] * (sizes[j] - size_sum / total) ** 2
        row[8], row[10], row[12] = row[9] * total, row[11] * total, total / n_voxels


@kernel
def entropy(distribution: np.ndarray) -> float:
    """Return the entropy in bits."""
    bits = 0.0
    for p in distribution:
        if p > 0:
            bits -= p * np.log2(p)
    return bits
