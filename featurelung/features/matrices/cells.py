"""Matrices as lists of the cells that are not empty, which is how the formulas take them.

A large region is counted into a dense matrix, which `listed` turns into cells. A small one fills
too few of them for that, so `tally` counts straight into the list.

Here and in the kernels of the other modules, lists of different lengths lie end to end in one flat
array, and list k runs from `starts[k]` to `starts[k + 1]`.
"""

from __future__ import annotations

import numpy as np

from featurelung._jit import inlined, kernel

# Each cell's row and column (uint16) and its count (int64), and where each matrix's cells start.
Cells = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inlined
def span(starts: np.ndarray, index: int) -> range:
    """Return the places of one list. Being unsigned, they need no check for negative indices."""
    return range(np.uint64(starts[index]), np.uint64(starts[index + 1]))


@inlined
def empty_cells(n_cells: int, n_matrices: int) -> Cells:
    """Return room for cells; one is spare, for loops that write first and decide afterwards."""
    rows, columns = np.empty(n_cells + 1, np.uint16), np.empty(n_cells + 1, np.uint16)
    return rows, columns, np.empty(n_cells + 1, np.int64), np.zeros(n_matrices + 1, np.int64)


@kernel
def listed(dense: np.ndarray) -> Cells:
    """Return the cells of each matrix `dense[k]`, with rows that are numbered from 1."""
    rows, columns, counts, starts = empty_cells(dense.size, len(dense))
    cell = np.uint64(0)
    for matrix in range(len(dense)):
        for row in range(dense.shape[1]):
            for column in range(dense.shape[2]):
                count = dense[matrix, row, column]
                rows[cell], columns[cell], counts[cell] = row + 1, column, count
                cell += np.uint64(count != 0)
        starts[matrix + 1] = cell
    return rows, columns, counts, starts


@kernel
def tally(
    row_of: np.ndarray, column_of: np.ndarray, starts: np.ndarray, n_levels: int, n_columns: int
) -> Cells:
    """Return a matrix for each list of things, in a time that does not depend on its size."""
    rows, columns, counts, cell_starts = empty_cells(starts[-1], len(starts) - 1)
    dense = np.zeros((n_levels + 1, n_columns), np.int64)
    cell = np.uint64(0)
    for matrix in range(len(starts) - 1):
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
