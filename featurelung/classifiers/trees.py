"""Weighted least-squares regression trees on binned columns, kept as plain arrays."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from featurelung._jit import kernel
from featurelung.classifiers.splits import (
    CELL_WIDTH,
    COLUMNS_AT_ONCE,
    LEAF,
    SUM,
    TIE,
    WEIGHT,
    fill_histogram,
    partition,
    split_by_histogram,
    split_by_order,
)

_HISTOGRAM_BUDGET = 2**28
# With more rows than this for each bin, histograms are faster than sorted rows.
_MOST_ROWS_A_BIN = 6
# So many rows walk down a tree side by side, so that none waits for its own last step.
_BLOCK = 64


class Tree(NamedTuple):
    """Node 0 is the root. Values up to the threshold go to `left`, others to the node after it."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    value: np.ndarray
    gain: np.ndarray


def join_trees(
    trees: list[Tree], n_rounds: int, n_features: int
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """Return the roots and nodes that `predict_trees` takes, and each feature's share of gain."""
    forest = Tree(*map(np.concatenate, zip(*trees, strict=True)))
    roots = np.cumsum([0] + [len(tree.value) for tree in trees[:-1]]).reshape(n_rounds, -1)
    nodes = {name: array for name, array in forest._asdict().items() if name != "gain"}
    splits = forest.feature != LEAF
    gains = np.bincount(forest.feature[splits], forest.gain[splits], n_features)
    return roots, nodes, gains / (gains.sum() or 1.0)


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
        n_rows, n_features = X.shape
        # Filled up with constant columns, which are never split.
        self.bins = np.zeros((n_features + -n_features % COLUMNS_AT_ONCE, n_rows), np.uint8)
        self.edges = np.zeros((n_features, max_bins, 2))
        n_bins = max(
            _bin_column(column, np.argsort(column), weights, bins, edges)
            for column, bins, edges in zip(
                map(np.ascontiguousarray, X.T), self.bins, self.edges, strict=False
            )
        )
        self.max_leaves, self.min_leaf = min(max_leaves, n_rows), min_leaf
        # Less than this is the rounding error of subtracted histograms.
        self.min_share = max(min_share, 1e-13)
        # Only one of these two is used, and the other stays empty.
        self.order, n_histograms = np.empty((0, 0), np.uint32), 0
        shape = (len(self.bins), n_bins, CELL_WIDTH)
        if n_rows <= _MOST_ROWS_A_BIN * n_bins:
            self.order = np.argsort(self.bins[:n_features], kind="stable").astype(np.uint32)
        else:
            n_histograms = 1 + min(self.max_leaves, _HISTOGRAM_BUDGET // (8 * math.prod(shape)))
        self.histograms = _aligned_empty((n_histograms, *shape))

    def grow(self, targets: np.ndarray, weights: np.ndarray) -> tuple[Tree, np.ndarray]:
        """Return the tree, and its prediction for each training row."""
        fitted = np.zeros(len(targets))
        return self.boost(np.column_stack([weights, weights * targets]), 1.0, fitted), fitted

    def boost(self, pairs: np.ndarray, step: float, scores: np.ndarray) -> Tree:
        """Fit rows of weight and weighted target; add `step` times the fit to their `scores`."""
        return Tree(
            *_grow(
                self.bins,
                self.edges,
                self.order.copy(),
                self.histograms,
                pairs,
                self.max_leaves,
                self.min_leaf,
                self.min_share,
                step,
                scores,
            )
        )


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
    # A leaf leads to itself, so every row takes as many steps as the tree is deep, with no branch.
    tested, limit = np.zeros(len(feature), np.uint32), np.full(len(feature), np.inf)
    following, depth = np.zeros(len(feature), np.uint32), np.zeros(len(feature), np.int64)
    starts, n_steps = roots.ravel(), np.zeros(roots.size, np.int64)
    for tree, root in enumerate(starts):
        node = last = root
        while node <= last:
            following[node] = node
            if feature[node] != LEAF:
                child = root + left[node]
                tested[node], limit[node], following[node] = feature[node], threshold[node], child
                depth[child] = depth[child + 1] = depth[node] + 1
                last, n_steps[tree] = max(last, child + 1), max(n_steps[tree], depth[child])
            node += 1
    sums, nodes = np.zeros((roots.shape[1], len(X))), np.empty(_BLOCK, np.uint32)
    for first in range(0, len(X), _BLOCK):
        block = X[first : first + _BLOCK]
        for tree, root in enumerate(starts):
            nodes[:] = root
            for _ in range(n_steps[tree]):
                for row in range(len(block)):
                    at = nodes[row]
                    nodes[row] = following[at] + np.uint32(block[row, tested[at]] > limit[at])
            own = sums[tree % len(sums), first:]
            for row in range(len(block)):
                own[row] += value[nodes[row]]
    return sums.T


def _aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """Return floats that start on a cache line, so that no cell lies across two."""
    buffer = np.empty(math.prod(shape) + 8)
    return buffer[-buffer.ctypes.data // 8 % 8 :][: math.prod(shape)].reshape(shape)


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
            if n_free and (n_distinct <= n_free or held * n_free * TIE >= remaining):
                current, held = current + 1, 0.0
                edges[current, 0] = column[row]
            edges[current, 1] = column[row]
        bins[row] = current
        held += weights[row]
        remaining -= weights[row]
    return current + 1


@kernel
def _grow(
    bins: np.ndarray,
    edges: np.ndarray,
    order: np.ndarray,
    histograms: np.ndarray,
    pairs: np.ndarray,
    max_leaves: int,
    min_leaf: int,
    min_share: float,
    step: float,
    scores: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """A leaf keeps its histogram while slots last, so its larger child's is a subtraction.

    Slot 0 is scratch space for the leaves that get none.
    """
    most, least_weight = 2 * max_leaves - 1, min_share * pairs[:, WEIGHT].sum()
    feature, left = np.full(most, LEAF, np.int32), np.zeros(most, np.int32)
    threshold, gain = np.zeros(most), np.zeros(most)
    last_bin, next_bin, slot, start, stop = np.zeros((5, most), np.int64)
    rows, spare = np.empty(len(pairs), np.uint32), np.empty(len(pairs), np.uint32)
    for index in range(len(rows)):
        rows[index] = index
    n_nodes, n_slots, parent = 1, 1, -1
    stop[0] = len(rows)
    smaller = larger = 0
    while n_nodes < most:
        # The root, or else the two children of the last split, smaller first.
        for turn in range(min(n_nodes, 2)):
            child = larger if turn else smaller
            if len(order):
                split = split_by_order(
                    order, start[child], stop[child], bins, pairs, min_leaf, least_weight
                )
            else:
                if turn and slot[parent] and slot[smaller]:
                    slot[child] = slot[parent]
                    _subtract(histograms[slot[child]].ravel(), histograms[slot[smaller]].ravel())
                else:
                    if n_slots < len(histograms):
                        slot[child], n_slots = n_slots, n_slots + 1
                    own = rows[start[child] : stop[child]]
                    fill_histogram(histograms[slot[child]], bins, own, pairs)
                split = split_by_histogram(histograms[slot[child]], min_leaf, least_weight)
            gain[child], feature[child], last_bin[child], next_bin[child] = split
        parent, best = -1, 0.0
        for node in range(n_nodes):
            if left[node] == 0 and gain[node] > best * TIE:
                parent, best = node, gain[node]
        if parent < 0:
            break
        first, last, column = start[parent], stop[parent], bins[feature[parent]]
        middle = first + partition(rows[first:last], column, last_bin[parent], spare)
        if n_nodes + 2 < most:
            for index in range(len(order)):
                partition(order[index, first:last], column, last_bin[parent], spare)
        low = edges[feature[parent], last_bin[parent], 1]
        high = edges[feature[parent], next_bin[parent], 0]
        threshold[parent] = low / 2 + high / 2 if low / 2 + high / 2 < high else low
        left[parent] = n_nodes
        start[n_nodes], stop[n_nodes] = first, middle
        start[n_nodes + 1], stop[n_nodes + 1] = middle, last
        is_left_larger = middle - first > last - middle
        smaller, larger = n_nodes + is_left_larger, n_nodes + 1 - is_left_larger
        n_nodes += 2
    value = np.zeros(n_nodes)
    for node in range(n_nodes):
        if left[node] == 0:
            own, weight, total = rows[start[node] : stop[node]], 0.0, 0.0
            for row in own:
                weight, total = weight + pairs[row, WEIGHT], total + pairs[row, SUM]
            feature[node], gain[node], value[node] = LEAF, 0.0, step * total / weight
            for row in own:
                scores[row] += value[node]
    return feature[:n_nodes], threshold[:n_nodes], left[:n_nodes], value, gain[:n_nodes]


@kernel
def _subtract(whole: np.ndarray, part: np.ndarray) -> None:
    for index in range(len(whole)):
        whole[index] -= part[index]
