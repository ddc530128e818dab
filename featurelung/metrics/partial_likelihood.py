"""Cox's partial likelihood with Efron's ties, and the coefficients that maximise it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from featurelung._jit import kernel
from featurelung.metrics.survival import stratum_numbers

Z_95 = float(ndtri(0.975))

# So far below the highest risk, a hazard still has a finite reciprocal.
_LEAST_LOG_HAZARD = -600.0
_MOST_STEPS = 50
_MOST_HALVINGS = 30
_ROUNDING = 1e-13
# A column that earlier ones leave less than this share of its information is redundant.
_LEAST_NEW_SHARE = 1e-10


class RiskSets:
    """Who was still at risk at each event, within its stratum."""

    def __init__(self, y: np.ndarray, strata: Any = None) -> None:
        strata = stratum_numbers(strata, len(y))
        self.event = np.ascontiguousarray(y["event"])
        # Latest first, so that a risk set is the start of a stratum. A block's rows share a time,
        # and its events come last.
        order = np.lexsort((self.event, -y["time"], strata))
        opens_stratum = np.diff(strata[order], prepend=-1) != 0
        starts = np.flatnonzero(opens_stratum | (np.diff(y["time"][order], prepend=-1) != 0))
        n_events = np.add.reduceat(self.event[order].astype(np.intp), starts)
        self._blocks = (order, np.append(starts, len(y)), n_events, opens_stratum[starts])

    def likelihood(self, risk: np.ndarray) -> Likelihood:
        """Return the likelihood of some log hazards."""
        shifted = np.maximum(risk - risk.max(), _LEAST_LOG_HAZARD)
        hazards = np.exp(shifted)
        totals = self.sums(hazards, np.ones((len(risk), 1)))[:, 0]
        return Likelihood(self, hazards, totals, shifted @ self.event - np.log(totals).sum())

    def sums(self, weights: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Return, for each event, the weighted sum of the rows at risk."""
        return _risk_set_sums(weights, np.ascontiguousarray(X), *self._blocks)

    def exposures(self, values: np.ndarray) -> np.ndarray:
        """Return, for each row, the sum of the values of the events at which it was at risk."""
        return _exposures(values, *self._blocks)


@dataclass(frozen=True)
class Likelihood:
    """The `log` of the partial likelihood at some risks, and its derivatives."""

    risk_sets: RiskSets
    hazards: np.ndarray
    totals: np.ndarray
    log: float

    @cached_property
    def expected(self) -> np.ndarray:
        """How many events the risks lead one to expect of each row."""
        return self.hazards * self.risk_sets.exposures(1 / self.totals)

    @property
    def residuals(self) -> np.ndarray:
        """The martingale residuals, which are the gradient by each row's risk."""
        return self.risk_sets.event - self.expected

    def information(self, X: np.ndarray) -> np.ndarray:
        """Return the negated second derivatives by the coefficients of X."""
        weighted = X * np.sqrt(self.expected)[:, None]
        means = self.risk_sets.sums(self.hazards, X) / self.totals[:, None]
        return weighted.T @ weighted - means.T @ means

    def curvature(self, change: np.ndarray) -> np.ndarray:
        """Return by how much the residuals fall, to first order, if the risks change so."""
        means = self.risk_sets.sums(self.hazards, change[:, None])[:, 0] / self.totals
        return self.expected * change - self.hazards * self.risk_sets.exposures(means / self.totals)

    def not_below(self, other: float, penalty: float = 0.0) -> bool:
        """Tell whether the log likelihood less a penalty reaches another, but for rounding."""
        return self.log - penalty >= other - _ROUNDING * abs(other)


def shortened(step: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a Newton step, and then ever shorter ones for as long as it overshoots."""
    return (step / 2**halvings for halvings in range(_MOST_HALVINGS))


def maximum_likelihood(X: np.ndarray, risk_sets: RiskSets) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of columns of about unit size, and their standard errors.

    A column that earlier ones determine, such as a variable's last category, gets 0 and an error
    of NaN. Where the likelihood rises without end, the coefficient is large and its error infinite.
    """
    coefficients, errors = np.zeros(X.shape[1]), np.full(X.shape[1], np.nan)
    likelihood = risk_sets.likelihood(np.zeros(len(X)))
    used = _independent_columns(likelihood.information(X), likelihood.expected @ X**2)
    X = X[:, used]
    for _ in range(_MOST_STEPS):
        gradient = likelihood.residuals @ X
        curvatures, axes = np.linalg.eigh(likelihood.information(X))
        covariance = axes / np.maximum(curvatures, _ROUNDING) @ axes.T
        newton = covariance @ gradient
        for step in shortened(newton):
            trial = risk_sets.likelihood(X @ (coefficients[used] + step))
            if trial.not_below(likelihood.log):
                coefficients[used] += step
                likelihood = trial
                break
        if gradient @ newton < 1e-11:
            break
    # Towards a maximum the steps shrink quadratically. Towards infinity they keep their length.
    errors[used] = np.where(np.abs(newton) > 1e-3, np.inf, np.sqrt(covariance.diagonal()))
    return coefficients, errors


def hazard_ratio_table(coefficients: np.ndarray, errors: np.ndarray, index: Any) -> pd.DataFrame:
    """Return each `hazard_ratio`, with the `low` and `high` of Wald's 95% interval and his `p`."""
    is_infinite = np.isinf(errors)
    logs = np.where(is_infinite, np.copysign(np.inf, coefficients), coefficients)
    errors = np.where(is_infinite, np.nan, errors)
    with np.errstate(over="ignore"):
        ratio, low, high = np.exp([logs, logs - Z_95 * errors, logs + Z_95 * errors])
    p = 2 * ndtr(-np.abs(logs / errors))
    return pd.DataFrame({"hazard_ratio": ratio, "low": low, "high": high, "p": p}, index=index)


def _independent_columns(information: np.ndarray, sizes: np.ndarray) -> list[int]:
    """Eliminate the columns in their order, passing over those with nothing left."""
    used = []
    for column, size in enumerate(sizes):
        pivot = information[column, column]
        if pivot > _LEAST_NEW_SHARE * size:
            used.append(column)
            information = information - np.outer(information[column], information[column] / pivot)
    return used


@kernel
def _risk_set_sums(
    weights: np.ndarray,
    X: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    n_events: np.ndarray,
    opens_stratum: np.ndarray,
) -> np.ndarray:
    """After Efron, the risk sets of d tied events hold 1/d, 2/d, ... of each of the d."""
    sums = np.empty((n_events.sum(), X.shape[1]))
    total, tied, event = np.zeros(X.shape[1]), np.zeros(X.shape[1]), 0
    for block, n_tied in enumerate(n_events):
        if opens_stratum[block]:
            total[:] = 0
        tied[:] = 0
        for i in range(bounds[block], bounds[block + 1]):
            part = total if i < bounds[block + 1] - n_tied else tied
            for column in range(X.shape[1]):
                part[column] += weights[order[i]] * X[order[i], column]
        for _ in range(n_tied):
            for column in range(X.shape[1]):
                total[column] += tied[column] / n_tied
                sums[event, column] = total[column]
            event += 1
    return sums


@kernel
def _exposures(
    values: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    n_events: np.ndarray,
    opens_stratum: np.ndarray,
) -> np.ndarray:
    """The transpose of `_risk_set_sums`, which goes forward in time."""
    exposures, earlier, event = np.empty(len(order)), 0.0, len(values)
    for block in range(len(n_events) - 1, -1, -1):
        n_tied, of_tied = n_events[block], earlier
        for share in range(n_tied, 0, -1):
            event -= 1
            earlier += values[event]
            of_tied += values[event] * share / n_tied
        for i in range(bounds[block], bounds[block + 1]):
            exposures[order[i]] = earlier if i < bounds[block + 1] - n_tied else of_tied
        if opens_stratum[block]:
            earlier = 0.0
    return exposures
