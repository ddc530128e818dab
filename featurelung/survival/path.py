"""Penalised Cox coefficients along a path of penalties, by proximal Newton steps.

The loss is the negated log partial likelihood over the number of rows, plus
`alpha * (l1_ratio * |b| + (1 - l1_ratio) * b**2 / 2)` for each coefficient `b`.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dposv
from sklearn.exceptions import ConvergenceWarning

from featurelung._jit import summing_kernel
from featurelung.metrics.partial_likelihood import Likelihood, RiskSets, shortened

_MOST_STEPS = 100
# So many sweeps of coordinate descent cost about as much as solving the equations.
_SWEEPS = 20
# A Newton step is solved until this share of the gradient is left.
_FORCING = 0.03
_ROUNDING = 1e-13


def penalties(X: np.ndarray, risk_sets: RiskSets, l1_ratio: float) -> np.ndarray:
    """Return the penalties worth trying, from one that leaves (nearly) nothing of the model."""
    start = risk_sets.likelihood(np.zeros(len(X)))
    # The information of all columns together, which bounds that of any direction.
    ridge = 10 * (start.expected @ X**2).sum() / len(X) or 1.0
    lasso = np.abs(start.residuals @ X).max() / len(X)
    if 0 < lasso < l1_ratio * ridge:
        return np.geomspace(lasso / l1_ratio, lasso * (0.01 if len(X) < X.shape[1] else 1e-3), 50)
    return np.geomspace(ridge, 0.01 / len(X), 50)


def cox_path(
    X: np.ndarray, risk_sets: RiskSets, alphas: np.ndarray, l1_ratio: float, tolerance: float = 1e-3
) -> Iterator[np.ndarray]:
    """Yield the coefficients of centred columns for each of some falling penalties.

    Each is optimal to within a gradient of `tolerance` times the penalty, or times 1 if smaller.
    """
    axes = None
    if l1_ratio == 0:
        # Ridge does not mind a rotation. This one leaves no more columns than rows, and those
        # uncorrelated, so that the information is nearly diagonal.
        axes = _principal_axes(X)
        X = X @ axes
    X = np.asfortranarray(X)
    coefficients = before = np.zeros(X.shape[1])
    for alpha in alphas:
        # A path of evenly falling penalties goes on as it went, until a coefficient meets zero.
        guess = 2 * coefficients - before if before.any() else coefficients
        start, before = np.where(guess * coefficients > 0, guess, 0), coefficients
        l1, l2 = len(X) * alpha * l1_ratio, len(X) * alpha * (1 - l1_ratio)
        coefficients = _minimum(X, risk_sets, start, l1, l2, tolerance * len(X) * min(alpha, 1))
        yield coefficients if axes is None else axes @ coefficients


def _principal_axes(X: np.ndarray) -> np.ndarray:
    """Return them as columns, by the smaller of X's two products with itself."""
    if len(X) >= X.shape[1]:
        return np.linalg.eigh(X.T @ X)[1]
    squares, scores = np.linalg.eigh(X @ X.T)
    is_kept = squares > _ROUNDING * squares[-1]
    return X.T @ (scores[:, is_kept] / np.sqrt(squares[is_kept]))


def _minimum(
    X: np.ndarray, risk_sets: RiskSets, start: np.ndarray, l1: float, l2: float, tolerance: float
) -> np.ndarray:
    def penalty(values: np.ndarray) -> float:
        return l1 * np.abs(values).sum() + l2 / 2 * values @ values

    coefficients, is_used = start.copy(), start != 0
    likelihood = risk_sets.likelihood(X[:, is_used] @ start[is_used] if l1 else X @ start)
    for _ in range(_MOST_STEPS):
        gradient = likelihood.residuals @ X - l2 * coefficients
        is_used = coefficients != 0
        unmet = np.abs(gradient - l1 * np.sign(coefficients)) - l1 * ~is_used
        if unmet.max(initial=0) <= tolerance:
            return coefficients
        enough = max(_FORCING * unmet.max(), tolerance / 2)
        free: np.ndarray | slice
        if l1:
            free = np.flatnonzero(is_used | (unmet > 0))
            columns, old = np.ascontiguousarray(X[:, free]), coefficients[free]
            information = likelihood.information(columns)
            information.flat[:: len(old) + 1] += l2
            new = _quadratic_lasso(information, gradient[free], old, l1, enough)
        else:
            free, columns, old = slice(None), X, coefficients.copy()
            new = old + _ridge_step(X, likelihood, gradient, l2, enough)
        for step in shortened(new - old):
            trial = risk_sets.likelihood(columns @ (old + step))
            if trial.not_below(likelihood.log - penalty(old), penalty(old + step)):
                coefficients[free], likelihood = old + step, trial
                break
    warnings.warn(
        "The Cox model did not converge. Raise alpha, or leave it to be chosen.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return coefficients


def _ridge_step(
    X: np.ndarray, likelihood: Likelihood, gradient: np.ndarray, l2: float, tolerance: float
) -> np.ndarray:
    """Return Newton's step by conjugate gradients, which never form the information."""
    diagonal = np.einsum("i,ij,ij->j", likelihood.expected, X, X) + l2
    step, remaining = np.zeros(len(gradient)), gradient.copy()
    direction = remaining / diagonal
    size = remaining @ direction
    for _ in range(_MOST_STEPS):
        bent = likelihood.curvature(X @ direction) @ X + l2 * direction
        length = size / (direction @ bent)
        step += length * direction
        remaining -= length * bent
        if np.abs(remaining).max() <= tolerance:
            break
        before, size = size, remaining @ (remaining / diagonal)
        direction = remaining / diagonal + size / before * direction
    return step


def _quadratic_lasso(
    information: np.ndarray, gradient: np.ndarray, start: np.ndarray, l1: float, tolerance: float
) -> np.ndarray:
    """Minimise a quadratic, given its curvature and downhill gradient, plus the LASSO's penalty.

    Coordinate descent soon finds which coefficients are zero, but crawls among correlated columns.
    So it takes turns with solving for the others outright.
    """
    coefficients = start.copy()
    for _ in range(_MOST_STEPS):
        remaining = gradient - information @ (coefficients - start)
        if _descend(information, remaining, coefficients, l1, tolerance):
            break
        used = np.flatnonzero(coefficients)
        values, block = coefficients[used], information[used][:, used]
        block.flat[:: len(used) + 1] *= 1 + 1e-10  # Columns may be copies of each other.
        _, step, has_failed = dposv(
            block.T, remaining[used] - l1 * np.sign(values), overwrite_a=True
        )
        if not has_failed:
            # The equations hold only until a coefficient changes its sign.
            coefficients[used] += step / max(np.max(-step / values), 1)
    return coefficients


@summing_kernel
def _descend(
    information: np.ndarray,
    gradient: np.ndarray,
    coefficients: np.ndarray,
    l1: float,
    tolerance: float,
) -> bool:
    """Update the coefficients one at a time, and their gradient. Tell whether they came to rest."""
    for _ in range(_SWEEPS):
        largest = 0.0
        for j in range(len(coefficients)):
            row = information[j]
            pull = gradient[j] + row[j] * coefficients[j]
            new = np.sign(pull) * (abs(pull) - l1) / row[j] if abs(pull) > l1 else 0.0
            change = new - coefficients[j]
            if change:
                coefficients[j], largest = new, max(largest, abs(change) * row[j])
                for k in range(len(coefficients)):
                    gradient[k] -= change * row[k]
        if largest <= tolerance:
            return True
    return False
