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
from featurelung.metrics.partial_likelihood import RiskSets, shortened

_MOST_STEPS = 100
# So many sweeps of coordinate descent cost about as much as solving the equations.
_SWEEPS = 20
# A Newton step is solved until this share of the gradient is left.
_FORCING = 0.03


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
        # uncorrelated, which suits coordinate descent.
        axes = np.linalg.svd(X, full_matrices=False)[2].T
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


def _minimum(
    X: np.ndarray, risk_sets: RiskSets, start: np.ndarray, l1: float, l2: float, tolerance: float
) -> np.ndarray:
    def penalty(values: np.ndarray) -> float:
        return l1 * np.abs(values).sum() + l2 / 2 * values @ values

    coefficients, is_used = start.copy(), start != 0
    likelihood = risk_sets.likelihood(X[:, is_used] @ start[is_used])
    for _ in range(_MOST_STEPS):
        gradient = likelihood.residuals @ X - l2 * coefficients
        is_used = coefficients != 0
        unmet = np.abs(gradient - l1 * np.sign(coefficients)) - l1 * ~is_used
        if unmet.max() <= tolerance:
            return coefficients
        free = np.flatnonzero(is_used | (unmet > 0))
        columns, old = np.ascontiguousarray(X[:, free]), coefficients[free]
        information = likelihood.information(columns)
        information.flat[:: len(free) + 1] += l2
        enough = max(_FORCING * unmet.max(), tolerance / 2)
        new = _quadratic_lasso(information, gradient[free], old, l1, enough)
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
            overshoot = np.max(-step / values) if l1 else 1
            coefficients[used] += step / max(overshoot, 1)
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
