"""Grey level co-occurrence features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featurelung._estimator import SEQUENCE, integer, one_of, parameters
from featurelung._jit import inlined, kernel
from featurelung.features.batch import Batch
from featurelung.features.matrices.base import DirectionalExtractor, Levels, Offsets, offsets_in
from featurelung.features.matrices.cells import Cells, empty_cells, take, take_directed
from featurelung.features.matrices.formulas import mean_over_matrices, times_log
from featurelung.features.stack import span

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


def _range(features: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.fmax.reduce(features, axis=1) - np.fmin.reduce(features, axis=1))


def _variance(features: np.ndarray) -> np.ndarray:
    return mean_over_matrices((features - mean_over_matrices(features)[:, None]) ** 2)


_OVER_DIRECTIONS = {"mean": mean_over_matrices, "range": _range, "variance": _variance}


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

    See Also
    --------
    GLRLMFeatures, NGTDMFeatures, feature_maps

    Notes
    -----
    p(i, j) is the share of pairs with the levels i and j, k is the absolute difference of i and j,
    and N is the number of bins. Sums run over all i and j.

    - `joint_maximum` is the largest p, and `joint_entropy` H is the entropy of p.
    - `joint_average` m and `joint_variance` v are those of i.
    - `difference_average`, `difference_variance` and `difference_entropy` are those of k, and the
      three `sum_` features those of i + j.
    - `angular_second_moment` is Σ p², `contrast` Σ k² p, and `dissimilarity` Σ k p.
    - `inverse_difference` is Σ p / (1 + k), and `inverse_difference_moment` Σ p / (1 + k²). Their
      `normalised_` forms use k / N for k.
    - `inverse_variance` is Σ p / k², over k > 0.
    - `correlation` is Σ (i - m)(j - m) p / v, or 1 in a flat region. `autocorrelation` is Σ i j p.
    - `cluster_tendency`, `cluster_shade` and `cluster_prominence` are Σ (i + j - 2m)ⁿ p for n = 2,
      3 and 4.
    - `information_correlation_1` is -I / Hx, and `information_correlation_2` is √(1 - exp(-2I)). Hx
      is the entropy of i, and I = 2 Hx - H.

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

    def _step(self, batch: Batch) -> int:
        return 1 if self.distance == 1 else min(int(self.distance), batch.longest_side)

    def _combine(self, features: np.ndarray) -> np.ndarray:
        names, statistics = self._chosen()
        if names is not FEATURES:
            features = features.take([FEATURES.index(name) for name in names], axis=2)
        combined = [_OVER_DIRECTIONS[statistic](features) for statistic in statistics]
        return combined[0] if len(combined) == 1 else np.dstack(combined).reshape(len(features), -1)

    def _describe(self, levels: Levels, batch: Batch) -> np.ndarray:
        n_matrices = self._n_matrices(levels)
        cells = _count_pairs(
            levels.flat,
            levels.stack.places,
            levels.starts,
            offsets_in(levels.stack.mask.shape[-levels.ndim :], self._step(batch)),
            levels.present,
            levels.present_starts,
            levels.highest,
            n_matrices,
        )
        return _describe_pairs(cells, levels.n_levels.repeat(n_matrices), levels.highest)


@kernel
def _count_pairs(
    flat: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    offsets: Offsets,
    present: np.ndarray,
    present_starts: np.ndarray,
    highest: int,
    n_matrices: int,
) -> Cells:
    """Return the matrices of each part, with the lower level of a pair as its row."""
    n_parts, n_directions, side = len(starts) - 1, len(offsets), np.uint64(highest + 1)
    n_cells = min(len(places) * n_directions, n_parts * n_matrices * (highest + 1) ** 2)
    rows, columns, counts, cell_starts = empty_cells(n_cells, n_parts * n_matrices)
    # By level, the other's level and direction. Pairs with the outside are never listed.
    dense = np.zeros((highest + 1) ** 2 * n_directions, np.int32)
    cell, depth, n_merged = np.uint64(0), np.uint64(n_directions), n_directions // n_matrices
    for part in range(n_parts):
        for voxel in span(starts, part):
            place, row = places[voxel], flat[places[voxel]] * side * depth
            for direction in range(n_directions):
                other = flat[np.uint64(place - offsets[direction])]
                dense[row + other * depth + np.uint64(direction)] += 1
        # The cells are found by whichever are fewer: the pairs of voxels, or those of levels.
        n_present = present_starts[part + 1] - present_starts[part]
        has_few_voxels = 2 * n_merged * (starts[part + 1] - starts[part]) < n_present**2
        for matrix in range(n_matrices):
            if has_few_voxels:
                for direction in range(matrix, matrix + n_merged):
                    offset = np.uint64(offsets[direction])
                    for voxel in span(starts, part):
                        level, other = flat[places[voxel]], flat[places[voxel] - offset]
                        i, j = min(level, other), max(level, other)
                        count = _take_pair(dense, i, j, side, matrix, n_matrices, n_directions)
                        rows[cell], columns[cell], counts[cell] = i, j, count
                        cell += np.uint64((count != 0) & (i != 0))
            else:
                for first in span(present_starts, part):
                    for second in range(first, np.uint64(present_starts[part + 1])):
                        i, j = present[first], present[second]
                        count = _take_pair(dense, i, j, side, matrix, n_matrices, n_directions)
                        rows[cell], columns[cell], counts[cell] = i, j, count
                        cell += np.uint64(count != 0)
            cell_starts[part * n_matrices + matrix + 1] = cell
    return rows, columns, counts, cell_starts


@inlined
def _take_pair(
    dense: np.ndarray, i: int, j: int, side: np.uint64, matrix: int, n_matrices: int, depth: int
) -> int:
    """Take the count of two levels, either way round."""
    forwards = take_directed(dense, i * side + j, matrix, n_matrices, depth)
    return forwards + take_directed(dense, j * side + i, matrix, n_matrices, depth)


@kernel
def _describe_pairs(cells: Cells, n_levels_of: np.ndarray, highest: int) -> np.ndarray:
    """Return FEATURES for each matrix of pairs, which are counted under their lower level.

    The symmetric matrix holds a cell's count twice: in both halves, or doubled on the diagonal.
    """
    lower, higher, counts, starts = cells
    features = np.empty((len(starts) - 1, len(FEATURES)))
    by_level, by_gap = np.zeros(highest + 1, np.int64), np.zeros(highest, np.int64)
    by_sum, weights = np.zeros(2 * highest + 1, np.int64), np.empty((highest, 5))
    n_levels = 0
    for matrix in range(len(features)):
        if n_levels != n_levels_of[matrix]:
            n_levels = n_levels_of[matrix]
            for k in range(n_levels):
                weights[k, 0], weights[k, 1] = 1 / (1 + k), 1 / (1 + k / n_levels)
                weights[k, 2], weights[k, 3] = 1 / (1 + k * k), 1 / (1 + (k / n_levels) ** 2)
                weights[k, 4] = 1 / (k * k) if k else 0.0
        total = all_gaps = all_sums = largest = 0
        squares = joint_logs = 0.0
        inverse = inverse_normalised = moment = moment_normalised = inverse_variance = 0.0
        for cell in span(starts, matrix):
            i, j, count = lower[cell], higher[cell], counts[cell]
            gap, both = np.uint16(j - i), np.uint16(i + j)
            by_level[i] += count
            by_level[j] += count
            by_gap[gap] += count
            by_sum[both] += count
            total += count
            all_gaps += count * np.int64(gap)
            all_sums += count * np.int64(both)
            entry = count * (1 + (gap == 0))
            largest = max(largest, entry)
            squares += np.float64(count) * entry
            joint_logs += times_log(count)
            inverse += count * weights[gap, 0]
            inverse_normalised += count * weights[gap, 1]
            moment += count * weights[gap, 2]
            moment_normalised += count * weights[gap, 3]
            inverse_variance += count * weights[gap, 4]
        n_off_diagonal, mean_gap, mean_sum = total - by_gap[0], all_gaps / total, all_sums / total
        level_logs = gap_logs = sum_logs = gap_spread = tendency = shade = prominence = 0.0
        for cell in span(starts, matrix):
            i, j, count = lower[cell], higher[cell], counts[cell]
            gap, both = np.uint16(j - i), np.uint16(i + j)
            level_logs += times_log(take(by_level, i)) + times_log(take(by_level, j))
            gap_logs += times_log(take(by_gap, gap))
            sum_logs += times_log(take(by_sum, both))
            gap_spread += count * (gap - mean_gap) ** 2
            deviation = both - mean_sum
            second = count * deviation**2
            tendency += second
            shade += second * deviation
            prominence += second * deviation**2
        share, total_log = 1 / total, times_log(total)
        tendency, gap_variance = tendency * share, gap_spread * share
        contrast = gap_variance + mean_gap**2
        variance = (tendency + contrast) / 4
        joint_entropy = (total_log - joint_logs + n_off_diagonal) * share
        level_entropy = (times_log(2 * total) - level_logs) * share / 2
        information = 2 * level_entropy - joint_entropy
        information = information if information > 1e-12 else 0.0
        row = (
            largest / (2 * total),
            mean_sum / 2,
            variance,
            joint_entropy,
            mean_gap,
            gap_variance,
            (total_log - gap_logs) * share,
            mean_sum,
            tendency,
            (total_log - sum_logs) * share,
            squares / (2.0 * total * total),
            contrast,
            mean_gap,
            inverse * share,
            inverse_normalised * share,
            moment * share,
            moment_normalised * share,
            inverse_variance * share,
            1 - contrast / (2 * variance) if variance > 0 else 1.0,
            (mean_sum**2 + tendency - contrast) / 4,
            tendency,
            shade * share,
            prominence * share,
            -information / level_entropy if information else 0.0,
            np.sqrt(1 - np.exp(-2 * information)),
        )
        for column in range(len(row)):
            features[matrix, column] = row[column] if total else np.nan
    return features
