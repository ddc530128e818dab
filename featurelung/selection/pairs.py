"""Finding pairs of columns that help only together, among all pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from featurelung.selection.base import Rows

_BLOCK = 128
# Single precision cannot tell columns apart whose correlation is nearer to 1 than this.
_LEAST_DIFFERENCE = 1e-5
# Only a large effect can be told from the luckiest of so many pairs.
_PAIR_PENALTY = 1.0
_MOST_PAIRS = 10


def helpful_pairs(
    columns: np.ndarray, model: Regression, rows: Rows
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield the pairs that add more to a model than either member does, by more than luck would.

    With each comes its part in the fit of the targets.
    """
    n_columns, pair_penalty = columns.shape[1], _PAIR_PENALTY / model.sample_size
    if n_columns < 2:
        return
    # Half of the terms are contrasts, and half products.
    log_n_terms = np.log(n_columns * (n_columns - 1))
    for search in (_best_contrast, _best_product):
        for _ in range(_MOST_PAIRS):
            pair, term = search(columns, model.residuals, rows)
            together, *alone = model.gains(np.column_stack([term, columns[:, pair]]), pair_penalty)
            if together - max(0, *alone) <= log_n_terms:
                break
            model = model.plus(term, pair_penalty)
            # A ridge slope is the column's product with the residuals over its penalty.
            yield pair, np.outer(term, term @ model.residuals / pair_penalty)


class Regression:
    """A Bayesian ridge regression that grows one column at a time."""

    def __init__(
        self, targets: np.ndarray, sample_size: int, basis: np.ndarray | None = None
    ) -> None:
        self.targets, self.sample_size = targets, sample_size
        # The hat matrix is this times its transpose.
        self.basis = np.empty((len(targets), 0)) if basis is None else basis
        self.residuals = targets - self.basis @ (self.basis.T @ targets)

    def gains(self, columns: np.ndarray, penalty: float) -> np.ndarray:
        """Return how much each column would raise the log evidence."""
        unspent = penalty + np.sum(columns**2, 0) - np.sum((self.basis.T @ columns) ** 2, 0)
        moments = self.residuals.T @ columns
        explained = np.sum(moments * np.linalg.solve(self.targets.T @ self.residuals, moments), 0)
        fit = (1 - self.sample_size) / 2 * np.log1p(-explained / unspent)
        return fit - self.targets.shape[1] / 2 * np.log(unspent / penalty)

    def plus(self, column: np.ndarray, penalty: float) -> Regression:
        """Return the regression with one more column."""
        new = column - self.basis @ (self.basis.T @ column)
        basis = np.column_stack([self.basis, new / np.sqrt(penalty + column @ new)])
        return Regression(self.targets, self.sample_size, basis)


def _best_contrast(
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


def _best_product(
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
