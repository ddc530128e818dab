"""Finding the pair of columns that says most about a model's residuals, among all pairs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from featurelung.selection.base import Rows

_BLOCK = 128
# Single precision cannot tell columns apart whose correlation is nearer to 1 than this.
_LEAST_DIFFERENCE = 1e-5


def best_contrast(
    columns: np.ndarray, residuals: np.ndarray, rows: Rows
) -> tuple[list[int], np.ndarray]:
    """Return the best pair of which one cancels the other's noise, and their difference."""
    features = np.ascontiguousarray(columns.T, np.float32)
    moments = (residuals.T @ columns).astype(np.float32)

    def merits(first: slice, second: slice) -> np.ndarray:
        correlations = features[first] @ features[second].T
        signs = np.sign(correlations)
        explained = sum((own[first, None] - signs * own[second]) ** 2 for own in moments)
        return explained / np.maximum(1 - np.abs(correlations), _LEAST_DIFFERENCE)

    pair = _best_pair(merits, len(features))
    one, other = columns[:, pair].T
    difference = one - np.copysign(1, one @ other) * other
    return pair, difference / np.sqrt(max(difference @ difference, _LEAST_DIFFERENCE))


def best_product(
    columns: np.ndarray, residuals: np.ndarray, rows: Rows
) -> tuple[list[int], np.ndarray]:
    """Return the best pair of which one changes the other's effect, and their product."""
    roots = np.sqrt(rows.weights)[:, None]
    # Bounded, or the product of two outliers would be all that there is to a pair.
    features = np.tanh(np.ascontiguousarray((columns / roots).T, np.float32))
    squares = features**2
    weights = rows.weights.astype(np.float32)
    responses = (residuals * roots).T.astype(np.float32)

    def merits(first: slice, second: slice) -> np.ndarray:
        explained = sum(((features[first] * own) @ features[second].T) ** 2 for own in responses)
        return explained / (squares[first] * weights @ squares[second].T + np.float32(1e-12))

    pair = _best_pair(merits, len(features))
    return pair, rows.normalised(features[pair].prod(axis=0)[:, None])[:, 0]


def _best_pair(merits: Callable[[slice, slice], np.ndarray], n_columns: int) -> list[int]:
    """Go through the table of all pairs in blocks, so that it is never held whole."""
    best, pair = 0.0, [0, 1]
    for start in range(0, n_columns, _BLOCK):
        block = merits(slice(start, start + _BLOCK), slice(start, None))
        np.fill_diagonal(block, 0)
        first, second = divmod(int(block.argmax()), block.shape[1])
        if block[first, second] > best:
            best, pair = block[first, second], [start + first, start + second]
    return pair
