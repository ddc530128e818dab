"""The papers' classification metrics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from featurelung.metrics.positive import reported_positive


def classification_metrics(
    y_true: Any,
    y_pred: Any,
    y_score: Any = None,
    *,
    positive: Any = None,
    labels: Sequence[Any] | None = None,
) -> dict[str, float]:
    """Return accuracy, balanced accuracy, the rates of `binary_rates`, and with scores the AUC.

    With more than two classes the rates and the AUC are means of one class against the rest,
    and `pooled_accuracy` is the higher figure that pooling those counts gives. A rate whose
    denominator is zero is NaN.

    Parameters
    ----------
    y_true, y_pred : sequence of labels
        The truth and the predictions, one for each sample.
    y_score : array, optional
        One column for each label, as from `predict_proba`. A single column is the score of
        `positive` if that is given, and else of the second label, as from `decision_function`.
    positive : label, optional
        Of two classes, the one that sensitivity is about. By default the rival of a class whose
        whole name says that it is healthy, such as "normal", else X beside "non-X", else the
        second.
    labels : sequence, optional
        The classes, in the order of the score's columns. By default those seen, sorted.

    Returns
    -------
    dict of float
        `accuracy`, `balanced_accuracy`, `sensitivity`, `specificity`, `precision`, `npv`, `fnr`,
        `fpr`, `f1`, `mcc`, and with scores `auc`.

    See Also
    --------
    evaluate, segmentation_metrics

    Examples
    --------
    >>> import featurelung as fl
    >>> truth, predicted = ["covid", "covid", "normal"], ["covid", "normal", "normal"]
    >>> scores = fl.classification_metrics(truth, predicted)
    >>> scores["sensitivity"], scores["specificity"]
    (0.5, 1.0)
    """
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    if y_true.shape != y_pred.shape or y_true.ndim != 1 or not len(y_true):
        raise ValueError(
            f"y_true and y_pred must be two lists of one length. Got {y_true.shape} and"
            f" {y_pred.shape}."
        )
    if isinstance(y_true[0], str) != isinstance(y_pred[0], str):
        raise ValueError(
            "One of y_true and y_pred holds text and the other numbers. Give both the same labels."
        )
    classes = list(labels) if labels is not None else np.union1d(y_true, y_pred).tolist()
    if len(classes) == 1 and positive is not None and positive not in classes:
        classes.append(positive)
    scores = None if y_score is None else np.asarray(y_score, dtype=float)
    focus = reported_positive(classes, positive)
    if scores is not None and scores.ndim == 1 and len(classes) <= 2:
        scores = np.outer(
            scores, np.where(np.arange(2) == (1 if positive is None else focus), 1, -1)
        )
    if scores is not None and (
        len(scores) != len(y_true) or scores.ndim != 2 or max(len(classes), 2) != scores.shape[1]
    ):
        raise ValueError(
            f"y_score must have a row for each label, and a column for each of {classes}. Pass"
            " labels=."
        )
    truth, weights = encode(y_true, classes), np.ones((1, len(y_true)))
    totals = class_totals(truth, encode(y_pred, classes), max(len(classes), 2), weights)
    metrics = decision_metrics(totals, focus)
    if scores is not None:
        reported = range(len(classes)) if focus is None else [focus]
        metrics["auc"] = defined_mean([auc(truth == k, scores[:, k], weights) for k in reported])
    return {name: float(values[0]) for name, values in metrics.items()}


def encode(values: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """Return each label's position among the classes."""
    position = {label: index for index, label in enumerate(classes)}
    if unknown := set(values.tolist()) - set(position):
        raise ValueError(f"The labels {sorted(unknown)} are not among the classes {list(classes)}.")
    return np.array([position[label] for label in values.tolist()], dtype=int)


def class_totals(
    truth: np.ndarray, predicted: np.ndarray, n_classes: int, weights: np.ndarray
) -> np.ndarray:
    """Return each class's hits, members and calls, as (3, rows of weights, classes)."""
    hits = weighted_counts(weights * (truth == predicted), truth, n_classes)
    return np.array([hits, *(weighted_counts(weights, c, n_classes) for c in (truth, predicted))])


def decision_metrics(
    totals: np.ndarray, focus: int | None, is_tested: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return the metrics of `class_totals`. Means are over the classes that are tested."""
    hits, actual, called = totals
    total = actual.sum(axis=1, keepdims=True)
    is_tested = actual.any(axis=0) if is_tested is None else is_tested
    rates = binary_rates(hits, called - hits, actual - hits, total - actual - called + hits)
    metrics = {
        "accuracy": hits.sum(axis=1) / total[:, 0],
        "balanced_accuracy": rates["sensitivity"][:, is_tested].mean(axis=1),
    }
    if focus is not None:
        metrics |= {name: values[:, focus] for name, values in rates.items()}
    else:
        for name in ("precision", "mcc"):  # Ignoring a class must not raise the mean.
            rates[name][is_tested & (called == 0)] = 0
        for name in ("sensitivity", "fnr", "mcc"):
            rates[name][:, ~is_tested] = np.nan
        metrics |= {name: defined_mean(values.T) for name, values in rates.items()}
    if (n_classes := hits.shape[1]) > 2:
        metrics["pooled_accuracy"] = 1 - 2 * (1 - metrics["accuracy"]) / n_classes
    return metrics


def binary_rates(tp: Any, fp: Any, fn: Any, tn: Any) -> dict[str, Any]:
    """Return sensitivity, specificity, precision, NPV, FNR, FPR, F1 and MCC."""
    return {
        "sensitivity": ratio(tp, tp + fn),
        "specificity": ratio(tn, tn + fp),
        "precision": ratio(tp, tp + fp),
        "npv": ratio(tn, tn + fn),
        "fnr": ratio(fn, tp + fn),
        "fpr": ratio(fp, tn + fp),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "mcc": ratio(tp * tn - fp * fn, abs((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)) ** 0.5),
    }


def auc(
    is_positive: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    strata: np.ndarray | None = None,
) -> np.ndarray:
    """Return scikit-learn's AUC for each row of weights, over the pairs within each stratum."""
    strata = np.zeros(len(scores), int) if strata is None else pd.factorize(strata)[0]
    distinct, rank = np.unique(np.column_stack([strata, scores]), axis=0, return_inverse=True)
    stratum, n_strata = distinct[:, 0].astype(int), strata.max() + 1
    positives, negatives = (
        weighted_counts(weights * is_member, rank.ravel(), len(distinct))
        for is_member in (is_positive, ~is_positive)
    )
    rivals = weighted_counts(negatives, stratum, n_strata)
    in_earlier_strata = (np.cumsum(rivals, axis=1) - rivals)[:, stratum]
    beaten = np.cumsum(negatives, axis=1) - negatives / 2 - in_earlier_strata
    n_pairs = (positives * rivals[:, stratum]).sum(axis=1)
    return np.clip(ratio((positives * beaten).sum(axis=1), n_pairs), 0, 1)


def balanced_accuracy(labels: Any, predicted: Any) -> float:
    """Return the mean recall of the classes that occur."""
    is_right = pd.Series(np.asarray(labels) == np.asarray(predicted))
    return float(is_right.groupby(np.asarray(labels)).mean().mean())


def ratio(numerator: Any, denominator: Any, otherwise: float = np.nan) -> Any:
    """Divide numbers or arrays, unless by zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient = np.where(denominator == 0, otherwise, np.divide(numerator, denominator))
    return quotient if quotient.ndim else float(quotient)


def defined_mean(values: Any) -> Any:
    """Return the mean along the first axis of the values that are not NaN, or NaN if none is."""
    return ratio(np.nansum(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0))


def weighted_counts(weights: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
    """Do `numpy.bincount` for each row of weights."""
    members = csr_array((np.ones(len(bins)), (np.arange(len(bins)), bins)), (len(bins), n_bins))
    return weights @ members
