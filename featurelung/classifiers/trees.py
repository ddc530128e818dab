"""Weighted least-squares regression trees on binned columns, kept as plain arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from featurelung._jit import kernel

LEAF = -1

_HISTOGRAM_BUDGET = 2**28
_WEIGHT, _SUM, _COUNT = 0, 1, 2
# Gains this close are a tie, which the first candidate wins whatever the rounding.
_TIE = 1 + 1e-9


class Tree(NamedTuple):
    """Node 0 is the root. Values up to the threshold go to `left`, others to the node after it."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    value: np.ndarray
    gain: np.ndarray


class TreeGrower:
    """Bins the columns once, then grows best-first trees on any targets."""

    def __init__(
        self,
        X: np.ndarray,
        weights: np.ndarray,
        max_bins: int,
        max_leaves: int,
        min_leaf: int,
        min_share: float,
    ) -> None:
        self.bins = np.empty(X.shape[::-1], np.uint8)
        self.edges = np.zeros((X.shape[1], max_bins, 2))
        self.n_bins = np.array(
            [
                _bin_column(column, np.argsort(column), weights, bins, edges)
                for column, bins, edges in zip(
                    map(np.ascontiguousarray, X.T), self.bins, self.edges, strict=True
                )
            ]
        )
        self.max_leaves, self.min_leaf = min(max_leaves, len(X)), min_leaf
        # Less than this is the rounding error of subtracted histograms.
        self.min_share = max(min_share, 1e-13)
        shape = (X.shape[1], self.n_bins.max(), 3)
        n_kept = min(self.max_leaves, _HISTOGRAM_BUDGET // (8 * int(np.prod(shape))))
        self.histograms = np.empty((n_kept + 1, *shape))

    def grow(self, targets: np.ndarray, weights: np.ndarray) -> tuple[Tree, np.ndarray]:
        """Return the tree, and its prediction for each training row."""
        *arrays, fitted = _grow(
            self.bins,
            self.n_bins,
            self.edges,
            weights,
            weights * targets,
            self.max_leaves,
            self.min_leaf,
            self.min_share * weights.sum(),
            self.histograms,
        )
        return Tree(*arrays), fitted


@kernel
def predict_trees(
    X: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    left: np.ndarray,
    value: np.ndarray,
) -> np.ndarray:
    """Sum trees whose arrays lie end to end; `roots[round, output]` is where each starts."""
    sums = np.zeros((len(X), roots.shape[1]))
    for row in range(len(X)):
        for stage in range(len(roots)):
            for output in range(roots.shape[1]):
                node = root = roots[stage, output]
                while feature[node] != LEAF:
                    node = root + left[node] + (X[row, feature[node]] > threshold[node])
                sums[row, output] += value[node]
    return sums


@kernel
def _bin_column(
    column: np.ndarray, order: np.ndarray, weights: np.ndarray, bins: np.ndarray, edges: np.ndarray
) -> int:
    """Give each distinct value a bin if there is room, or else make bins of about equal weight.

    Fills in each row's bin and each bin's lowest and highest value; returns the number of bins.
    """
    n_distinct = 1
    for i in range(1, len(order)):
        n_distinct += column[order[i]] != column[order[i - 1]]
    current, held, remaining = 0, 0.0, weights.sum()
    edges[0, 0] = edges[0, 1] = column[order[0]]
    for row in order:
        if column[row] != edges[current, 1]:
            n_distinct -= 1
            n_free = len(edges) - current - 1
            if n_free and (n_distinct <= n_free or held * n_free * _TIE >= remaining):
                current, held = current + 1, 0.0
                edges[current, 0] = column[row]
            edges[current, 1] = column[row]
        bins[row] = current
        held += weights[row]
        remaining -= weights[row]
    return current + 1


@kernel
def _fill(
    histogram: np.ndarray, bins: np.ndarray, rows: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    own_weights, own_sums = weights[rows], sums[rows]
    for feature in range(len(bins)):
        column, cells = bins[feature], histogram[feature].ravel()
        cells[:] = 0
        for i in range(len(rows)):
            cell = np.uint64(3) * column[rows[i]]
            cells[cell] += own_weights[i]
            cells[cell + np.uint64(_SUM)] += own_sums[i]
            cells[cell + np.uint64(_COUNT)] += 1


@kernel
def _best_split(
    histogram: np.ndarray, n_bins: np.ndarray, edges: np.ndarray, min_leaf: int, least_weight: float
) -> tuple[float, int, int, float]:
    """Return the largest fall in squared error, with its feature, last left bin and threshold."""
    weight, total, count = (
        histogram[0, :, _WEIGHT].sum(),
        histogram[0, :, _SUM].sum(),
        histogram[0, :, _COUNT].sum(),
    )
    mean = total / weight
    best, best_feature, best_bin = 1e-20, LEAF, 0
    for feature in range(len(histogram)):
        cells = histogram[feature]
        left_weight = left_sum = left_count = 0.0
        for b in range(n_bins[feature] - 1):
            left_weight += cells[b, _WEIGHT]
            left_sum += cells[b, _SUM]
            left_count += cells[b, _COUNT]
            right_weight = weight - left_weight
            excess = (left_sum - mean * left_weight) ** 2
            # The gain is weight * excess / (left_weight * right_weight); dividing is slow.
            if (
                excess > best * _TIE * left_weight * right_weight
                and min(left_count, count - left_count) >= min_leaf
                and min(left_weight, right_weight) > least_weight
                and cells[b, _COUNT] > 0
            ):
                best, best_feature, best_bin = excess / (left_weight * right_weight), feature, b
    if best_feature == LEAF:
        return 0.0, LEAF, 0, 0.0
    above = best_bin + 1
    while histogram[best_feature, above, _COUNT] == 0:
        above += 1
    low, high = edges[best_feature, best_bin, 1], edges[best_feature, above, 0]
    middle = low / 2 + high / 2
    return best * weight, best_feature, best_bin, middle if middle < high else low


@kernel
def _partition(rows: np.ndarray, column: np.ndarray, last_left_bin: int) -> int:
    """Move the left child's rows to the front, in order, and count them."""
    right = np.empty_like(rows)
    n_left = n_right = 0
    for row in rows:
        rows[n_left] = right[n_right] = row
        goes_left = column[row] <= last_left_bin
        n_left += goes_left
        n_right += not goes_left
    for i in range(n_right):
        rows[n_left + i] = right[i]
    return n_left


@kernel
def _grow(
    bins: np.ndarray,
    n_bins: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    max_leaves: int,
    min_leaf: int,
    least_weight: float,
    histograms: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """A leaf keeps its histogram while slots last, so its larger child's is a subtraction.

    Slot 0 is scratch space for the leaves that get none.
    """
    most = 2 * max_leaves - 1
    feature, left = np.full(most, LEAF, np.int32), np.zeros(most, np.int32)
    threshold, gain = np.zeros(most), np.zeros(most)
    last_bin, slot, start, stop = np.zeros((4, most), np.int64)
    rows = np.arange(len(weights)).astype(np.uint32)
    n_nodes, n_slots, parent = 1, 1, -1
    stop[0] = len(rows)
    fresh = larger = 0
    while True:
        # The root, or else the two children of the last split, smaller first.
        for node in range(max(n_nodes - 2, 0), n_nodes):
            child = fresh if node == max(n_nodes - 2, 0) else larger
            if child != fresh and slot[parent] and slot[fresh]:
                slot[child] = slot[parent]
                whole, part = histograms[slot[child]].ravel(), histograms[slot[fresh]].ravel()
                for i in range(len(whole)):
                    whole[i] -= part[i]
            else:
                if n_slots < len(histograms):
                    slot[child], n_slots = n_slots, n_slots + 1
                _fill(
                    histograms[slot[child]], bins, rows[start[child] : stop[child]], weights, sums
                )
            split = _best_split(histograms[slot[child]], n_bins, edges, min_leaf, least_weight)
            gain[child], feature[child], last_bin[child], threshold[child] = split
        parent, best = -1, 0.0
        for node in range(n_nodes):
            if left[node] == 0 and gain[node] > best * _TIE:
                parent, best = node, gain[node]
        if parent < 0:
            break
        middle = start[parent] + _partition(
            rows[start[parent] : stop[parent]], bins[feature[parent]], last_bin[parent]
        )
        left[parent] = n_nodes
        start[n_nodes], stop[n_nodes], start[n_nodes + 1], stop[n_nodes + 1] = (
            start[parent],
            middle,
            middle,
            stop[parent],
        )
        is_left_larger = middle - start[parent] > stop[parent] - middle
        fresh, larger = n_nodes + is_left_larger, n_nodes + 1 - is_left_larger
        n_nodes += 2
        if n_nodes == most:
            break
    value, fitted = np.zeros(n_nodes), np.empty(len(rows))
    for node in range(n_nodes):
        if left[node] == 0:
            own = rows[start[node] : stop[node]]
            feature[node], gain[node], value[node] = LEAF, 0.0, sums[own].sum() / weights[own].sum()
            for row in own:
                fitted[row] = value[node]
    return feature[:n_nodes], threshold[:n_nodes], left[:n_nodes], value, gain[:n_nodes], fitted
