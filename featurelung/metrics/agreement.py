"""How well predicted numbers or grades agree with the true ones."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from featurelung.metrics.classification import ratio
from featurelung.metrics.intervals import Metrics, Scorer, unseen_rows


def agreement_scorer(
    truth: np.ndarray,
    predicted: np.ndarray,
    patients: np.ndarray,
    grades: np.ndarray | None,
    ranked: np.ndarray,
    strata: np.ndarray,
) -> Scorer:
    """Score MAE, RMSE, R² and Spearman's correlation, and on a scale of `grades` also kappa.

    The correlation is between the ranks of the truth and of `ranked`, each within its stratum.
    Kappa has quadratic weights, and takes each prediction for the nearest grade. The unseen
    patient lies at an end of the scale, and is predicted rightly or at the middle. Where the scale
    has no end, their error may also exceed all that were seen.
    """
    ranks = _centred_ranks(truth, strata), _centred_ranks(ranked, strata)
    pairs = {"values": (truth, predicted), "ranks": ranks}
    if grades is not None:
        true_step, step = (np.abs(v[:, None] - grades).argmin(axis=1) for v in (truth, predicted))
        pairs["grades"] = true_step, step
    # Centred, so that variances of large numbers keep their digits.
    pairs = {kind: (a - a.mean(), b - a.mean()) for kind, (a, b) in pairs.items()}
    size = unseen_rows(patients)

    def scorer(weights: np.ndarray, unseen: np.ndarray) -> Iterator[Metrics]:
        sums = {kind: weights @ _moments(*pair) for kind, pair in pairs.items()}
        for end in (np.min, np.max):
            for is_right in (True, False):
                agreements = {}
                for kind, (true, _) in pairs.items():
                    added = _moments(end(true), end(true) if is_right else 0.0)
                    agreements[kind] = _agreement(sums[kind] + size * unseen[:, None] * added)
                metrics = {name: agreements["values"][name] for name in ("mae", "rmse", "r2")}
                metrics["rank_correlation"] = agreements["ranks"]["correlation"]
                if grades is not None:
                    metrics["weighted_kappa"] = agreements["grades"]["kappa"]
                yield metrics
        if grades is None:
            errors = _errors_beyond(np.abs(truth - predicted), len(unseen))
            added = size * unseen[:, None] * _moments(0 * errors, errors)
            agreement = _agreement(sums["values"] + added)
            yield {name: agreement[name] for name in ("mae", "rmse")}

    return scorer


def intraclass_correlation(tables: np.ndarray) -> np.ndarray:
    """Return ICC(1,1) for values by reader, image and feature, over the images that have all."""
    values = np.ma.masked_invalid(tables)
    values[:, np.isnan(tables).any(axis=0)] = np.ma.masked
    is_constant = values.max(axis=(0, 1)) == values.min(axis=(0, 1))
    with np.errstate(invalid="ignore", divide="ignore"):
        between = len(values) * values.mean(axis=0).var(axis=0, ddof=1)
        within = values.var(axis=0, ddof=1).mean(axis=0)
        icc = (between - within) / (between + (len(values) - 1) * within)
    return np.ma.masked_where(is_constant, icc).filled(np.nan)


def _errors_beyond(errors: np.ndarray, count: int) -> np.ndarray:
    """Draw errors above the largest, from a Pareto tail with Hill's (1975) estimate of its index.

    Skewed errors owe much of their mean to a few that a small study has not met.
    """
    ordered = np.sort(errors[errors > 0])
    n_largest = int(np.sqrt(len(ordered)))
    if n_largest < 2:
        return np.full(count, errors.max())
    index = np.mean(np.log(ordered[-n_largest:] / ordered[-n_largest - 1]))
    return ordered[-1] * np.exp(index * np.random.default_rng(0).exponential(size=count))


def _centred_ranks(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    groups = pd.Series(values).groupby(strata)
    return ((groups.rank() - 0.5) / groups.transform("size") - 0.5).to_numpy()


def _moments(a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
    return np.stack([np.ones_like(a), a, b, a * a, b * b, a * b, np.abs(a - b)], axis=-1)


def _agreement(sums: np.ndarray) -> Metrics:
    _, a, b, aa, bb, ab, absolute_error = (sums / sums[:, :1]).T
    variance_a, variance_b = (
        np.where(square - mean**2 > 1e-12 * square, square - mean**2, 0)
        for square, mean in ((aa, a), (bb, b))
    )
    squared_error = np.maximum(aa + bb - 2 * ab, 0)
    return {
        "mae": absolute_error,
        "rmse": np.sqrt(squared_error),
        "r2": 1 - ratio(squared_error, variance_a),
        "correlation": ratio(ab - a * b, np.sqrt(variance_a * variance_b)),
        "kappa": 1 - ratio(squared_error, variance_a + variance_b + (a - b) ** 2),
    }
