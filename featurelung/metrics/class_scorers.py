"""The metrics of classes under resampling, each with the places that an unseen patient can take."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit
from scipy.stats import rankdata

from featurelung.metrics.classification import (
    auc,
    class_totals,
    decision_metrics,
    defined_mean,
    ratio,
)
from featurelung.metrics.intervals import Metrics, Scorer, unseen_rows

# To rank below every other patient is more than to be misjudged, so less than a whole patient
# keeps the coverage. benchmarks/honesty.py measures it.
_MOST_IN_RANKING = 0.6
# A risk of 0 or 1 has no log-odds.
_LEAST_RISK = 1e-6
_NEWTON_STEPS = 12


def decision_scorer(
    truth: np.ndarray,
    predicted: np.ndarray,
    patients: np.ndarray,
    n_classes: int,
    focus: int | None,
) -> Scorer:
    """Score rates. The unseen patient is of one class or of all, and judged rightly or wrongly."""
    is_right, shares = truth == predicted, np.bincount(truth, minlength=n_classes) / len(truth)
    classes, of_all = np.arange(n_classes), unseen_rows(patients, is_right)
    places = []
    for true in classes:
        own = truth == true
        size = unseen_rows(patients[own], is_right[own]) if own.any() else of_all
        for called in {true, (true + 1) % n_classes, true if focus is None else focus}:
            cell = np.array([true]), np.array([called])
            places.append(class_totals(*cell, n_classes, np.array([[size]])))
    for called_all in (classes, np.roll(classes, -1)):
        places.append(class_totals(classes, called_all, n_classes, shares[None] * of_all))

    def scorer(weights: np.ndarray, unseen: np.ndarray) -> Iterator[Metrics]:
        seen = class_totals(truth, predicted, n_classes, weights)
        for place in places:
            yield decision_metrics(seen + unseen[:, None] * place, focus, shares > 0)

    return scorer


def auc_scorer(
    contrasts: list[tuple[np.ndarray, np.ndarray]], patients: np.ndarray, strata: np.ndarray
) -> Scorer:
    """Score the mean AUC of some classes' members and scores, over the pairs within each stratum.

    The unseen patient is on either side, and outranks all others or none.
    """
    share = min(1, 2 / len(contrasts))  # One patient in all, not one for each class.
    sizes = [
        (
            share * _unseen_in_ranking(is_positive, scores, patients),
            share * _unseen_in_ranking(~is_positive, -scores, patients),
        )
        for is_positive, scores in contrasts
    ]

    def scorer(weights: np.ndarray, unseen: np.ndarray) -> Iterator[Metrics]:
        worst, best = [], []
        for (is_positive, scores), size in zip(contrasts, sizes, strict=True):
            as_positive = ratio(unseen * size[0], weights @ is_positive)
            as_negative = ratio(unseen * size[1], weights @ ~is_positive)
            # The share of the pairs that the unseen patient has no part in.
            kept = 1 / (1 + np.maximum(as_positive, as_negative))
            seen = auc(is_positive, scores, weights, strata)
            worst.append(seen * kept)
            best.append(seen * kept + 1 - kept)
        yield {"auc": defined_mean(worst)}
        yield {"auc": defined_mean(best)}

    return scorer


def risk_scorer(is_positive: np.ndarray, risks: np.ndarray, patients: np.ndarray) -> Scorer:
    """Score the Brier score, and the calibration's slope and intercept (Van Calster et al. 2016).

    The intercept is fitted with the slope held at 1. The unseen patient adds an error of 0 or 1.
    """
    errors, log_odds = (risks - is_positive) ** 2, logit(risks.clip(_LEAST_RISK, 1 - _LEAST_RISK))
    size = unseen_rows(patients, errors)
    ill, well = log_odds[is_positive], log_odds[~is_positive]
    has_both = len(ill) > 0 and len(well) > 0
    # Where a cut separates the classes, the slope is infinite.
    has_slope = has_both and ill.min() < well.max() and well.min() < ill.max()
    ones = np.ones((len(risks), 1))

    def scorer(weights: np.ndarray, unseen: np.ndarray) -> Iterator[Metrics]:
        total, summed = weights.sum(axis=1) + size * unseen, weights @ errors
        slopes = intercepts = np.full(len(weights), np.nan)
        if has_slope:
            slopes = _logistic_fits(np.c_[ones, log_odds], 0, is_positive, weights)[:, 1]
        if has_both:
            intercepts = _logistic_fits(ones, log_odds, is_positive, weights)[:, 0]
        yield {
            "brier": summed / total,
            "calibration_slope": slopes,
            "calibration_intercept": intercepts,
        }
        yield {"brier": (summed + size * unseen) / total}

    return scorer


def net_benefit(is_positive: np.ndarray, risks: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return Vickers and Elkin's (2006) net benefit of acting on the risks from each cut on."""
    is_treated = risks >= cuts[:, None]
    right, wrong = (np.mean(is_treated & side, axis=1) for side in (is_positive, ~is_positive))
    return right - wrong * cuts / (1 - cuts)


def _logistic_fits(
    design: np.ndarray, offset: np.ndarray | float, is_positive: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return a logistic regression's coefficients for each row of weights, by Newton's method."""
    width = design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    coefficients = np.zeros((len(weights), width))
    for _ in range(_NEWTON_STEPS):
        risks = expit(coefficients @ design.T + offset)
        gradient = (weights * (is_positive - risks)) @ design
        curvature = ((weights * risks * (1 - risks)) @ products).reshape(-1, width, width)
        step = np.linalg.solve(curvature + 1e-12 * np.eye(width), gradient[..., None])[..., 0]
        # Far from the optimum the likelihood is flat, and a whole step would overshoot.
        longest = np.abs(step).max(axis=1, keepdims=True)
        coefficients += step / np.maximum(longest / 2, 1)
        if longest.max() < 1e-5:
            break
    return coefficients


def _unseen_in_ranking(is_side: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> float:
    if is_side.all() or not is_side.any():
        return 0.0
    n_beaten = rankdata(scores)[is_side] - rankdata(scores[is_side])
    size = unseen_rows(patients[is_side], n_beaten / np.count_nonzero(~is_side))
    return min(size, _MOST_IN_RANKING * unseen_rows(patients[is_side]))
