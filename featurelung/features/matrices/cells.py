"""Matrices as lists of the cells that are not empty, which is how the formulas take them.

The parts of a batch are counted in turn into one dense matrix, which listing the cells clears.
"""

from __future__ import annotations

import numpy as np

from featurelung._jit import inlined, kernel
from featurelung.features.stack import span

# Each cell's row and column (uint16) and its count (int64), and where each matrix's cells start.
Cells = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inlined
def empty_cells(n_cells: int, n_matrices: int) -> Cells:
    """Return room for cells; one is spare, for loops that write first and decide afterwards."""
    rows, columns = np.empty(n_cells + 1, np.uint16), np.empty(n_cells + 1, np.uint16)
    return rows, columns, np.empty(n_cells + 1, np.int64), np.zeros(n_matrices + 1, np.int64)


@inlined
def take(totals: np.ndarray, index: int | np.integer) -> int:
    """Return a total and clear it, so that it counts once however many cells lead to it."""
    total, totals[index] = totals[index], 0
    return total


@inlined
def take_directed(
    dense: np.ndarray, cell: np.uint64, matrix: int, n_matrices: int, n_directions: int
) -> int:
    """Take the count of a cell that has one for each direction; for a sole matrix, their sum."""
    first = cell * np.uint64(n_directions)
    if n_matrices > 1:
        return take(dense, first + np.uint64(matrix))
    total = 0
    for direction in range(n_directions):
        total += take(dense, first + np.uint64(direction))
    return total


@kernel
def tally(
    row_of: np.ndarray, column_of: np.ndarray, starts: np.ndarray, n_levels: int, n_columns: int
) -> Cells:
    """Return a matrix for each list of things, in a time that does not depend on its size."""
    dense, n_matrices = np.zeros((n_levels + 1, n_columns), np.int64), len(starts) - 1
    n_cells = min(starts[-1], n_matrices * dense.size)
    rows, columns, counts, cell_starts = empty_cells(n_cells, n_matrices)
    cell = np.uint64(0)
    for matrix in range(n_matrices):
        for thing in span(starts, matrix):
            row, column = row_of[thing], column_of[thing]
            rows[cell], columns[cell] = row, column
            count = dense[row, column]
            dense[row, column] = count + 1
            cell += np.uint64(count == 0)
        cell_starts[matrix + 1] = cell
        for found in span(cell_starts, matrix):
            row, column = rows[found], columns[found]
            counts[found], dense[row, column] = dense[row, column], 0
    return rows, columns, counts, cell_starts
