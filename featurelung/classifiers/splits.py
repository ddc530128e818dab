"""Two searches for a node's best split, which give the same answer.

A histogram costs as much for ten rows as for a thousand, so it suits tall tables. Where there are
few rows for each bin, it is faster to keep every column's rows in sorted order.

Indices are unsigned, which spares Numba a test for negative ones in each inner loop.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from featurelung._jit import kernel

LEAF = -1
# Gains this close are a tie, which the first candidate wins whatever the rounding.
TIE = 1 + 1e-9
# A histogram's cell is padded to the width of one vector instruction.
WEIGHT, SUM, COUNT, CELL_WIDTH = 0, 1, 2, 4
# So many columns are counted at once, and their histograms fit the fastest cache together.
COLUMNS_AT_ONCE = 4

# The fall in squared error, the feature, and the occupied bins on either side of the threshold.
Split = tuple[float, int, int, int]

_LEAST_GAIN = 1e-20


@kernel
def fill_histogram(
    histogram: np.ndarray, bins: np.ndarray, rows: np.ndarray, pairs: np.ndarray
) -> None:
    """Count some rows. `pairs` holds each row's weight and its weighted target."""
    for first in range(0, len(bins), COLUMNS_AT_ONCE):
        cells, columns = histogram[first:], bins[first:]
        cells[:COLUMNS_AT_ONCE].ravel()[:] = 0
        for row in rows:
            weight, total = pairs[row, WEIGHT], pairs[row, SUM]
            for offset in range(COLUMNS_AT_ONCE):
                _add_to_cell(cells, offset * cells.shape[1] + columns[offset, row], weight, total)


@kernel
def split_by_histogram(histogram: np.ndarray, min_leaf: int, least_weight: float) -> Split:
    """Return the best split between two bins."""
    weight, count = histogram[0, :, WEIGHT].sum(), histogram[0, :, COUNT].sum()
    mean = histogram[0, :, SUM].sum() / weight
    best, best_feature, best_bin = _LEAST_GAIN, LEAF, 0
    for feature in range(len(histogram)):
        cells = histogram[feature].ravel()
        left_weight = left_sum = left_count = 0.0
        for index in range(histogram.shape[1] - 1):
            cell = np.uint64(index * CELL_WIDTH)
            left_weight += cells[cell]
            left_sum += cells[cell + np.uint64(SUM)]
            left_count += cells[cell + np.uint64(COUNT)]
            excess, right_weight = (left_sum - mean * left_weight) ** 2, weight - left_weight
            # The gain is weight * excess / (left_weight * right_weight); dividing is slow.
            if excess > best * left_weight * right_weight:
                if count - left_count < min_leaf:
                    break
                is_heavy = min(left_weight, right_weight) > least_weight
                if is_heavy and left_count >= min_leaf and cells[cell + np.uint64(COUNT)] > 0:
                    best = TIE * excess / (left_weight * right_weight)
                    best_feature, best_bin = feature, index
    if best_feature == LEAF:
        return 0.0, LEAF, 0, 0
    next_bin = best_bin + 1
    while histogram[best_feature, next_bin, COUNT] == 0:
        next_bin += 1
    return best / TIE * weight, best_feature, best_bin, next_bin


@kernel
def split_by_order(
    order: np.ndarray,
    start: int,
    stop: int,
    bins: np.ndarray,
    pairs: np.ndarray,
    min_leaf: int,
    least_weight: float,
) -> Split:
    """Return the best split of the rows `order[feature, start:stop]`, sorted by each feature."""
    weight = total = 0.0
    for row in order[0, start:stop]:
        weight, total = weight + pairs[row, WEIGHT], total + pairs[row, SUM]
    weights, centred = pairs[:, WEIGHT].copy(), pairs[:, SUM] - total / weight * pairs[:, WEIGHT]
    best, best_feature, best_bin, next_bin = _LEAST_GAIN, LEAF, 0, 0
    for feature in range(len(order)):
        rows, column = order[feature, start:stop], bins[feature]
        left_weight = left_sum = 0.0
        for index in range(len(rows) - min_leaf):
            row = rows[np.uint64(index)]
            left_weight += weights[row]
            left_sum += centred[row]
            excess, right_weight = left_sum**2, weight - left_weight
            if excess > best * left_weight * right_weight:
                is_heavy = min(left_weight, right_weight) > least_weight
                if is_heavy and index + 1 >= min_leaf and column[row] != column[rows[index + 1]]:
                    best = TIE * excess / (left_weight * right_weight)
                    best_feature, best_bin, next_bin = feature, column[row], column[rows[index + 1]]
    if best_feature == LEAF:
        return 0.0, LEAF, 0, 0
    return best / TIE * weight, best_feature, best_bin, next_bin


@kernel
def partition(rows: np.ndarray, column: np.ndarray, last_left_bin: int, spare: np.ndarray) -> int:
    """Move the left child's rows to the front, keeping both children's order, and count them."""
    n_left = n_right = np.uint64(0)
    for row in rows:
        rows[n_left] = spare[n_right] = row
        goes_right = np.uint64(column[row] > last_left_bin)
        n_left, n_right = n_left + np.uint64(1) - goes_right, n_right + goes_right
    right = rows[n_left:]
    for index in range(len(right)):
        right[index] = spare[index]
    return len(rows) - len(right)


def _vector_addition(typing_context: Any, cells: Any, index: Any, weight: Any, total: Any) -> Any:
    """Add a row to a cell in one instruction. Numba vectorises only loops, and would take three."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, position, *values = arguments
        vector = ir.VectorType(ir.DoubleType(), CELL_WIDTH)
        addend = ir.Constant(vector, [float(lane == COUNT) for lane in range(CELL_WIDTH)])
        for lane, value in zip((WEIGHT, SUM), values, strict=True):
            addend = builder.insert_element(addend, value, ir.IntType(32)(lane))
        data = context.make_array(signature.args[0])(context, builder, array).data
        cell = builder.gep(builder.bitcast(data, vector.as_pointer()), [position])
        builder.store(builder.fadd(builder.load(cell, align=8), addend), cell, align=8)

    return types.void(cells, types.intp, types.float64, types.float64), generate


_add_to_cell: Any = intrinsic(_vector_addition)
