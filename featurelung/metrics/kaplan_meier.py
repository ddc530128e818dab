"""The survival of groups of patients: curves, the log-rank test and hazard ratios."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from featurelung.metrics.classification import ratio
from featurelung.metrics.partial_likelihood import (
    Z_95,
    RiskSets,
    hazard_ratio_table,
    maximum_likelihood,
)
from featurelung.metrics.survival import LifeTable, as_survival, step_values, stratum_rows


class LogRank(NamedTuple):
    """A chi-squared test. Without two groups at risk at some event, `p` is NaN."""

    statistic: float
    degrees_of_freedom: int
    p: float


def kaplan_meier(y: Any, times: Any = None) -> pd.DataFrame:
    """Return the Kaplan-Meier curve, with its 95% band and the numbers at risk.

    The band is pointwise, from Greenwood's variance on the log-log scale.

    Parameters
    ----------
    y : structured array
        The event and the time, as from `survival_target`.
    times : sequence of numbers, optional
        Where to read the curve. By default at each time in `y`. Beyond the last one it is NaN,
        unless it has fallen to zero.

    Returns
    -------
    DataFrame
        By `time`: the share without the event (`survival`), its band (`low` and `high`), and how
        many were followed that long (`at_risk`).

    See Also
    --------
    log_rank_test, hazard_ratios

    Examples
    --------
    >>> import featurelung as fl
    >>> y = fl.survival_target(time=[100, 200, 300, 400], event=[1, 0, 1, 0])
    >>> fl.kaplan_meier(y, times=[365]).round(3)
           survival    low   high  at_risk
    time
    365.0     0.375  0.011  0.808        1
    """
    y = as_survival(y)
    steps, (at_risk,), (events,), _ = LifeTable.of(y, np.ones((1, len(y))))
    survival = np.cumprod(1 - events / at_risk)
    variance = np.cumsum(ratio(events, at_risk * (at_risk - events), 0))
    with np.errstate(divide="ignore"):
        factor = np.exp(ratio(Z_95 * np.sqrt(variance), -np.log(survival), 0))
    curves = np.array([survival, survival**factor, survival ** (1 / factor)])
    times = steps if times is None else np.atleast_1d(times).astype(float)
    values = step_values(steps, curves, times, 1)
    values[:, ~(times <= steps[-1]) & (survival[-1] > 0)] = np.nan
    table = pd.DataFrame(values.T, pd.Index(times, name="time"), ["survival", "low", "high"])
    return table.assign(at_risk=np.append(at_risk, 0)[np.searchsorted(steps, times)].astype(int))


def log_rank_test(y: Any, groups: Any, *, strata: Any = None) -> LogRank:
    """Test whether two or more groups have the same survival.

    Parameters
    ----------
    y : structured array
        The event and the time of each patient, as from `survival_target`.
    groups : sequence
        Each patient's group. It must not have been chosen by looking at `y`.
    strata : sequence, optional
        The groups are compared only within each stratum, such as a site.

    Returns
    -------
    named tuple
        The chi-squared `statistic`, its `degrees_of_freedom` and `p`, which is NaN if no two groups
        were at risk at any event.

    See Also
    --------
    kaplan_meier, hazard_ratios

    Examples
    --------
    >>> import featurelung as fl
    >>> y = fl.survival_target(time=[1, 2, 3, 5, 4, 6, 7, 8], event=[1, 1, 1, 1, 1, 1, 0, 0])
    >>> round(fl.log_rank_test(y, ["high"] * 4 + ["low"] * 4).p, 3)
    0.027
    """
    y = as_survival(y)
    members = _members(groups, len(y)).to_numpy(float).T
    excess, covariance = np.zeros(len(members)), np.zeros((len(members), len(members)))
    for rows in stratum_rows(strata, len(y)):
        table = LifeTable.of(y[rows], members[:, rows])
        at_risk, events = table.at_risk.sum(axis=0), table.events.sum(axis=0)
        shares = table.at_risk / at_risk
        variances = ratio(events * (at_risk - events), at_risk - 1, 0)
        excess += table.events.sum(axis=1) - shares @ events
        covariance += np.diag(shares @ variances) - (shares * variances) @ shares.T
    variances, axes = np.linalg.eigh(covariance)
    is_free = variances > 1e-10 * y["event"].sum()
    statistic = float(np.sum((excess @ axes[:, is_free]) ** 2 / variances[is_free]))
    n_free = int(is_free.sum())
    return LogRank(statistic, n_free, float(chdtrc(n_free, statistic)) if n_free else np.nan)


def hazard_ratios(y: Any, groups: Any, *, reference: Any, strata: Any = None) -> pd.DataFrame:
    """Return each group's hazard relative to one of them, by a Cox model with Efron's ties.

    Parameters
    ----------
    y : structured array
        The event and the time of each patient, as from `survival_target`.
    groups : sequence
        Each patient's group.
    reference : label
        The group that the others are compared with.
    strata : sequence, optional
        The groups are compared only within each stratum, such as a site.

    Returns
    -------
    DataFrame
        For each other group its `hazard_ratio`, the `low` and `high` of Wald's 95% interval, and
        `p`. Where one side has no event, the ratio is 0 or infinite and the rest is NaN.

    See Also
    --------
    CoxModel, log_rank_test

    Examples
    --------
    >>> import featurelung as fl
    >>> y = fl.survival_target(time=[1, 2, 3, 5, 4, 6, 7, 8], event=[1, 1, 1, 1, 1, 1, 0, 0])
    >>> fl.hazard_ratios(y, ["high"] * 4 + ["low"] * 4, reference="low").round(2)
          hazard_ratio   low   high     p
    high          8.64  0.92  80.68  0.06
    """
    y = as_survival(y)
    members = _members(groups, len(y))
    if reference not in members:
        raise ValueError(f"reference must be one of {list(members)}. Got {reference!r} instead.")
    others = members.drop(columns=[reference])
    logs, errors = maximum_likelihood(others.to_numpy(float), RiskSets(y, strata))
    return hazard_ratio_table(np.where(np.isnan(errors), np.nan, logs), errors, others.columns)


def calibration_at(y: np.ndarray, risk: np.ndarray, horizon: float, n_bins: int) -> pd.DataFrame:
    """Compare probabilities of the event by a horizon with Kaplan-Meier's, in equal bins of them.

    Each bin has its `n`, its mean `predicted` risk, and the `observed` one from `low` to `high`.
    """
    cuts = np.quantile(risk, np.arange(1, n_bins) / n_bins)
    bins = []
    for rows in stratum_rows(np.searchsorted(cuts, risk), len(y)):
        observed, high, low = 1 - kaplan_meier(y[rows], horizon).iloc[0, :3]
        bins.append((len(rows), risk[rows].mean(), observed, low, high))
    table = pd.DataFrame(bins, columns=["n", "predicted", "observed", "low", "high"])
    return table.sort_values("predicted", ignore_index=True)


def _members(groups: Any, n_rows: int) -> pd.DataFrame:
    """Return a column for each group, which tells who is in it."""
    groups = pd.Series(groups)
    if len(groups) != n_rows or groups.isna().any() or groups.nunique() < 2:
        raise ValueError(f"groups must put each of the {n_rows} rows in one of two or more groups.")
    members = pd.get_dummies(groups)
    return members.loc[:, members.any()]
