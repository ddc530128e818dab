"""Formulas that the texture families share.

Run lengths, zone sizes and dependence counts all give a matrix of grey level by size, and IBSI
derives the same features from each.
"""

from __future__ import annotations

import numpy as np

from featurelung._jit import kernel


@kernel
def neighbours(above: np.ndarray, here: np.ndarray, below: np.ndarray, x: int) -> tuple[int, ...]:
    """Return the eight levels around `here[x + 1]`."""
    return (
        above[x],
        above[x + 1],
        above[x + 2],
        here[x],
        here[x + 2],
        below[x],
        below[x + 1],
        below[x + 2],
    )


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
def size_features(counts: np.ndarray, sizes: np.ndarray, n_pixels: int) -> np.ndarray:
    """Describe `counts[i, j]` things of level `i + 1` and size `sizes[j]`; the energy is last."""
    total = counts.sum()
    values = np.zeros(17)
    by_level, by_size = np.zeros(len(counts)), np.zeros(len(sizes))
    for row in range(len(counts)):
        for column in range(len(sizes)):
            if counts[row, column]:
                p = counts[row, column] / total
                i2, j2 = float(row + 1) ** 2, float(sizes[column]) ** 2
                for index, weight in enumerate(
                    (1 / j2, j2, 1 / i2, i2, 1 / (i2 * j2), i2 / j2, j2 / i2, i2 * j2)
                ):
                    values[index] += p * weight
                by_level[row] += p
                by_size[column] += p
                values[15] -= p * np.log2(p)
                values[16] += p * p
    values[9], values[13] = _uniformity_and_variance(by_level, np.arange(1, len(counts) + 1))
    values[11], values[14] = _uniformity_and_variance(by_size, sizes)
    values[8], values[10], values[12] = values[9] * total, values[11] * total, total / n_pixels
    return values


@kernel
def entropy(distribution: np.ndarray) -> float:
    """Return the entropy in bits."""
    bits = 0.0
    for p in distribution:
        if p > 0:
            bits -= p * np.log2(p)
    return bits


@kernel
def _uniformity_and_variance(distribution: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    mean = uniformity = variance = 0.0
    for k, p in enumerate(distribution):
        mean += p * values[k]
        uniformity += p * p
    for k, p in enumerate(distribution):
        variance += p * (values[k] - mean) ** 2
    return uniformity, variance
