"""The mean of all sparse linear models of a table, each weighted by its posterior probability.

Any one subset fits partly by luck, and the mean does so far less. The model is Bayesian regression
with a spike-and-slab prior (George and McCulloch 1997, Statistica Sinica 7), which learns from the
data how many columns bear on the outcome and how much they explain.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from featurelung._jit import summing_kernel

_N_WARM_UP, _N_SWEEPS = 40, 360
# The number of columns that are expected to bear on the outcome is log-uniform between these.
_N_EFFECTS = (3, 100)
# But at most these shares of the columns, so that a narrow table may well hold none.
_SHARE_OF_EFFECTS = (0.01, 0.9)
# The signal's variance over the noise's is inverse gamma, with quartiles of 0.03 and 0.4.
_SIGNAL_SHAPE, _SIGNAL_SCALE = 0.5, 0.02
# Of the outcome's variance, so that an exact fit leaves nothing to divide by zero.
_LEAST_NOISE = 1e-6


class Posterior(NamedTuple):
    """The posterior means of a model's parts."""

    coefficients: np.ndarray  # By column and target.
    noise: float  # As a share of the outcome's variance.
    n_effects: float


def average_models(
    columns: np.ndarray, targets: np.ndarray, sample_size: int, rng: np.random.Generator
) -> Posterior:
    """Sample the posterior, for columns and targets that are normalised as by `Rows`."""
    n_columns = columns.shape[1]
    least, most = np.minimum(np.divide(_N_EFFECTS, n_columns), _SHARE_OF_EFFECTS)
    shares = np.geomspace(least, most, 32)
    features, residuals = (np.array(part.T, np.float32, order="C") for part in (columns, targets))
    coefficients, means = np.zeros((2, n_columns, len(residuals)))
    n_values = (sample_size - 1) * len(residuals)
    log_kept, log_dropped, counts = np.log(shares), np.log1p(-shares), shares * n_columns
    state, noise, draws = len(shares) // 2, 1.0, []
    penalty = counts[state] * _SIGNAL_SHAPE / _SIGNAL_SCALE / sample_size
    for sweep, gumbels in enumerate(rng.gumbel(size=(_N_WARM_UP + _N_SWEEPS, len(shares)))):
        if sweep == _N_WARM_UP:
            means[:] = 0
        log_odds = log_kept[state] - log_dropped[state]
        n_kept, size, error = _sweep(
            features, residuals, coefficients, means, log_odds, penalty, noise / sample_size, rng
        )
        n_free = n_kept * len(residuals)
        noise = sample_size * (error + penalty * size + _LEAST_NOISE)
        noise /= rng.chisquare(n_values + n_free)
        draws.append((noise, n_kept))
        # The share is drawn with the signal's variance integrated out, and then that variance.
        shape, scales = _SIGNAL_SHAPE + n_free / 2, _SIGNAL_SCALE + counts * (size / noise / 2)
        logs = (n_kept + n_free / 2) * log_kept + (n_columns - n_kept) * log_dropped
        state = (logs - shape * np.log(scales) + gumbels).argmax()
        penalty = counts[state] * rng.gamma(shape) / scales[state] / sample_size
    return Posterior(means / _N_SWEEPS, *np.mean(draws[_N_WARM_UP:], axis=0))


@summing_kernel
def _sweep(
    features: np.ndarray,
    residuals: np.ndarray,
    coefficients: np.ndarray,
    means: np.ndarray,
    log_odds: float,
    penalty: float,
    variance: float,
    rng: np.random.Generator,
) -> tuple[int, float, float]:
    """Draw each column's coefficients given all others', and add their expectation to `means`.

    Returns how many columns have any, and the sums of the squared coefficients and residuals.
    """
    n_targets, n_rows = residuals.shape
    shrinkage, estimates = 1 / (1 + penalty), np.empty(n_targets)
    log_odds += n_targets / 2 * np.log(penalty * shrinkage)
    n_kept, size, precision = 0, 0.0, shrinkage / variance / 2
    for column in range(len(features)):
        explained = 0.0
        for target in range(n_targets):
            moment = np.float32(0)
            for row in range(n_rows):
                moment += features[column, row] * residuals[target, row]
            estimates[target] = moment + coefficients[column, target]
            explained += estimates[target] * estimates[target]
        chance = 1 / (1 + np.exp(-log_odds - explained * precision))
        is_kept = rng.random() < chance
        n_kept += is_kept
        for target in range(n_targets):
            mean, drawn = shrinkage * estimates[target], 0.0
            means[column, target] += chance * mean
            if is_kept:
                drawn = mean + np.sqrt(shrinkage * variance) * rng.standard_normal()
                size += drawn * drawn
            change = np.float32(drawn - coefficients[column, target])
            if change:
                coefficients[column, target] = drawn
                for row in range(n_rows):
                    residuals[target, row] -= change * features[column, row]
    error = 0.0
    for residual in residuals.flat:
        error += residual * residual
    return n_kept, size, error
