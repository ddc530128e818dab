"""Grey level co-occurrence features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featurelung._estimator import SEQUENCE, integer, one_of, parameters
from featurelung._jit import kernel
from featurelung.features.levels import LevelExtractor
from featurelung.features.matrices import entropy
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
class GLCMFeatures(LevelExtractor):
    """IBSI's co-occurrence features, from symmetric pairs that lie wholly inside the mask.

    The directions are 0, 45, 90 and 135 degrees. One without pairs is left out, and a region
    without any gives zeros. See `LevelExtractor` and `Extractor` for the shared parameters.

    Parameters
    ----------
    features : "ibsi", "amin" or sequence of str
        All 25, the six of Amin et al. 2021, or some by name.
    statistics : sequence of {"mean", "range", "variance"}, optional
        How the directions are combined. By default the mean, and all three for "amin".
    distance : int
        The step between a pair, along each axis that the direction moves in.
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

    def _names(self) -> list[str]:
        features, statistics = self._chosen()
        step = f"d{self.distance}_" if self.distance > 1 else ""
        return [
            f"{step}{name}" + (f"_{s}" if s != "mean" else "")
            for name in features
            for s in statistics
        ]

    def _measure(self, region: Region) -> np.ndarray:
        features, statistics = self._chosen()
        values = _describe_each(cooccurrences(self._levels(region), self.n_levels, self.distance))
        if features is not FEATURES:
            values = values[:, [FEATURES.index(name) for name in features]]
        return np.array([_OVER_DIRECTIONS[name](values) for name in statistics]).T


@kernel
def cooccurrences(levels: np.ndarray, n_levels: int, distance: int) -> np.ndarray:
    """Count pairs towards the east, north-east, north and north-west; level 0 is outside."""
    height, width = levels.shape
    side = np.uint64(n_levels + 1)
    counts = np.zeros((4, n_levels + 1, n_levels + 1), np.int32)
    east, north_east, north, north_west = (
        counts[0].ravel(),
        counts[1].ravel(),
        counts[2].ravel(),
        counts[3].ravel(),
    )
    reach = min(distance, max(height, width))
    if reach > 1:
        framed = np.zeros((height + reach, width + 2 * reach), np.uint16)
        for row in range(height):
            for x in range(width):
                framed[reach + row, reach + x] = levels[row, x]
        levels = framed
    for row in range(reach, len(levels)):
        here, right = levels[row, reach:], levels[row, 2 * reach :]
        left_above, above, right_above = (
            levels[row - reach],
            levels[row - reach, reach:],
            levels[row - reach, 2 * reach :],
        )
        for x in range(len(right)):
            if here[x]:
                start = here[x] * side
                east[start + right[x]] += 1
                north_east[start + right_above[x]] += 1
                north[start + above[x]] += 1
                north_west[start + left_above[x]] += 1
    return counts


@kernel
def _describe_each(counts: np.ndarray) -> np.ndarray:
    """Return a row of features for each direction that has pairs, or one row of zeros."""
    n_levels = counts.shape[1] - 1
    values = np.zeros((len(counts), len(FEATURES)))
    n_found = 0
    for pairs in counts:
        total = 2 * pairs[1:, 1:].sum()
        if total:
            joint = np.empty((n_levels, n_levels))
            for i in range(n_levels):
                for j in range(n_levels):
                    joint[i, j] = (pairs[i + 1, j + 1] + pairs[j + 1, i + 1]) / total
            for column, value in enumerate(_describe(joint)):
                values[n_found, column] = value
            n_found += 1
    return values[: max(n_found, 1)]


@kernel
def _describe(joint: np.ndarray) -> tuple[float, ...]:
    """Return FEATURES for a symmetric matrix of probabilities, whose first level is 1."""
    n = len(joint)
    marginal, differences, sums = np.zeros(n + 1), np.zeros(n), np.zeros(2 * n + 1)
    maximum = energy = autocorrelation = 0.0
    for i in range(1, n + 1):
        for j in range(1, n + 1):
            p = joint[i - 1, j - 1]
            marginal[i] += p
            differences[abs(i - j)] += p
            sums[i + j] += p
            maximum = max(maximum, p)
            energy += p * p
            autocorrelation += i * j * p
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
    joint_entropy, marginal_entropy = entropy(joint.ravel()), entropy(marginal)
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
