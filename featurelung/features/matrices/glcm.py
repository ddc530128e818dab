"""Grey level co-occurrence features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featurelung._estimator import SEQUENCE, integer, one_of, parameters
from featurelung._jit import kernel
from featurelung.features.matrices.base import Block, DirectionalExtractor, Offsets, offsets_in
from featurelung.features.matrices.formulas import entropy
from featurelung.image.region import Region

FEATURES = (
    "joint_maximum",
    "joint_average",
    "joint_variance",
    "joint_entropy",
    "difference_average",
    "difference_variance",
    "difference_entropy",
    "sum_average",
    "sum_variance",
    "sum_entropy",
    "angular_second_moment",
    "contrast",
    "dissimilarity",
    "inverse_difference",
    "normalised_inverse_difference",
    "inverse_difference_moment",
    "normalised_inverse_difference_moment",
    "inverse_variance",
    "correlation",
    "autocorrelation",
    "cluster_tendency",
    "cluster_shade",
    "cluster_prominence",
    "information_correlation_1",
    "information_correlation_2",
)
# The energy, entropy, variance, prominence, shade and dissimilarity of Amin et al.
_AMIN = (
    "angular_second_moment",
    "joint_entropy",
    "joint_variance",
    "cluster_prominence",
    "cluster_shade",
    "dissimilarity",
)
_OVER_DIRECTIONS = {
    "mean": lambda values: values.sum(axis=0) / len(values),
    "range": lambda values: np.ptp(values, axis=0),
    "variance": lambda values: values.var(axis=0),
}


@parameters
class GLCMFeatures(DirectionalExtractor):
    """IBSI's co-occurrence features, from symmetric pairs that lie wholly inside the mask.

    A slice has 4 directions and a volume 13. One without pairs is left out, and a region without
    any gives zeros.

    Parameters
    ----------
    features : "ibsi", "amin" or sequence of str
        All 25, the six of Amin et al. 2021, or some by name.
    statistics : sequence of {"mean", "range", "variance"}, optional
        How the directions are combined. By default the mean, and all three for "amin".
    distance : int
        The step between a pair, along each axis that the direction moves in.

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    In stripes one pixel wide, three of the four directions cross from one level to the other:

    >>> import numpy as np, featurelung as fl
    >>> stripes = np.tile([0, 1], (4, 2))
    >>> fl.GLCMFeatures(None, n_levels=2, features=["contrast"]).fit_transform([stripes])
    array([[0.75]])
    """

    features: str | Sequence[str] = "ibsi"
    statistics: Sequence[str] | None = None
    distance: int = 1

    _parameter_constraints = {
        "features": [one_of("ibsi", "amin"), *SEQUENCE],
        "statistics": [*SEQUENCE, None],
        "distance": [integer(1)],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("statistics", one_of(*_OVER_DIRECTIONS))
        if not isinstance(self.features, str):
            self._check_each("features", one_of(*FEATURES))

    def _chosen(self) -> tuple[Sequence[str], Sequence[str]]:
        if self.features == "amin":
            return _AMIN, self.statistics or tuple(_OVER_DIRECTIONS)
        return FEATURES if self.features == "ibsi" else self.features, self.statistics or ("mean",)

    def _features(self) -> list[str]:
        features, statistics = self._chosen()
        step = f"d{self.distance}_" if self.distance > 1 else ""
        return [
            f"{step}{name}" + (f"_{s}" if s != "mean" else "")
            for name in features
            for s in statistics
        ]

    def _measure(self, region: Region) -> np.ndarray:
        features, statistics = self._chosen()
        values = self._rows(region)
        if not len(values):
            return np.zeros(len(features) * len(statistics))
        if features is not FEATURES:
            values = values[:, [FEATURES.index(name) for name in features]]
        return np.array([_OVER_DIRECTIONS[name](values) for name in statistics]).T

    def _describe(self, block: Block, region: Region) -> np.ndarray:
        counts = self._merged(cooccurrences(block, self.distance))
        rows = np.empty((len(counts), len(FEATURES)))
        return rows[: _describe_each(counts, rows)]


def cooccurrences(block: Block, distance: int) -> np.ndarray:
    """Count the pairs of levels in each direction, one way round; level 0 is outside."""
    levels, reach = block.levels, min(distance, max(block.levels.shape))
    if reach > 1:
        levels = np.pad(levels, [(0, 0)] * (levels.ndim - block.ndim) + [(reach, 0)] * block.ndim)
    offsets = offsets_in(levels.shape[-block.ndim :], reach)
    counts = np.zeros((len(offsets), block.n_levels + 1, block.n_levels + 1), np.int64)
    _count_pairs(levels.ravel(), offsets, counts)
    return counts


@kernel
def _count_pairs(flat: np.ndarray, offsets: Offsets, counts: np.ndarray) -> None:
    for place in range(offsets[-1], len(flat)):
        level = flat[np.uint64(place)]
        if level:
            for direction in range(len(offsets)):
                counts[direction, level, flat[np.uint64(place - offsets[direction])]] += 1


@kernel
def _describe_each(counts: np.ndarray, rows: np.ndarray) -> int:
    """Fill a row with FEATURES for each direction that has pairs, and return how many have."""
    n_found = 0
    for direction in range(len(counts)):
        total = 0
        for i in range(1, counts.shape[1]):
            for j in range(1, counts.shape[1]):
                total += 2 * counts[direction, i, j]
        if total:
            for column, value in enumerate(_describe_pairs(counts[direction], total)):
                rows[n_found, column] = value
            n_found += 1
    return n_found


@kernel
def _describe_pairs(pairs: np.ndarray, total: int) -> tuple[float, ...]:
    """Return FEATURES for pairs that were counted one way round, `total` both ways."""
    n = len(pairs) - 1
    marginal, differences, sums = np.zeros(n + 1), np.zeros(n), np.zeros(2 * n + 1)
    maximum = energy = autocorrelation = joint_entropy = 0.0
    for i in range(1, n + 1):
        for j in range(i, n + 1):
            p = (pairs[i, j] + pairs[j, i]) / total
            if p:
                both_halves = p if i == j else 2 * p
                marginal[i] += p
                marginal[j] += both_halves - p
                differences[j - i] += both_halves
                sums[i + j] += both_halves
                maximum = max(maximum, p)
                energy += both_halves * p
                autocorrelation += both_halves * i * j
                joint_entropy -= both_halves * np.log2(p)
    inverse = inverse_normalised = moment = moment_normalised = inverse_variance = 0.0
    for k, p in enumerate(differences):
        inverse += p / (1 + k)
        inverse_normalised += p / (1 + k / n)
        moment += p / (1 + k * k)
        moment_normalised += p / (1 + (k / n) ** 2)
        inverse_variance += p / (k * k) if k else 0.0
    mean, variance, _, _ = _moments(marginal)
    dissimilarity, difference_variance, _, _ = _moments(differences)
    sum_mean, tendency, shade, prominence = _moments(sums)
    contrast = difference_variance + dissimilarity**2
    marginal_entropy = entropy(marginal)
    information = 2 * marginal_entropy - joint_entropy
    information = information if information > 1e-12 else 0.0
    return (
        maximum,
        mean,
        variance,
        joint_entropy,
        dissimilarity,
        difference_variance,
        entropy(differences),
        sum_mean,
        tendency,
        entropy(sums),
        energy,
        contrast,
        dissimilarity,
        inverse,
        inverse_normalised,
        moment,
        moment_normalised,
        inverse_variance,
        1 - contrast / (2 * variance) if variance > 0 else 1.0,
        autocorrelation,
        tendency,
        shade,
        prominence,
        -information / marginal_entropy if information else 0.0,
        np.sqrt(1 - np.exp(-2 * information)),
    )


@kernel
def _moments(distribution: np.ndarray) -> tuple[float, float, float, float]:
    """Return the mean of the index, and its second, third and fourth central moments."""
    mean = second = third = fourth = 0.0
    for k, p in enumerate(distribution):
        mean += k * p
    for k, p in enumerate(distribution):
        second += p * (k - mean) ** 2
        third += p * (k - mean) ** 3
        fourth += p * (k - mean) ** 4
    return mean, second, third, fourth
