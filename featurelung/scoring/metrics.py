"""The papers' classification metrics."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

# Words that mark the negative class, the surest first.
_NEGATIVE_WORDS = (
    "normal|healthy|clear|controls?|neg|negative|none|absent|false|not?|0",
    "benign|non.*",
)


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
    y_score : array, optional
        One column for each label, as from `predict_proba`. A single column is the score of
        `positive` if that is given, and else of the second label, as from `decision_function`.
    positive : label, optional
        Of two classes, the one that sensitivity is about. By default the one that is not called
        normal, healthy, clear, negative or the like, and failing that the second.
    labels : sequence, optional
        The classes, in the order of the score's columns. By default those seen, sorted.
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
    focus = positive_index(classes, positive)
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
    return weighted_metrics(
        encode(y_true, classes), encode(y_pred, classes), scores, len(classes), focus
    )


def positive_index(classes: Sequence[Any], positive: Any = None) -> int | None:
    """Return the position of the positive class, or `None` where classes are averaged."""
    if positive is not None:
        if positive not in classes:
            raise ValueError(f"The positive class {positive!r} is not among {list(classes)}.")
        return list(classes).index(positive)
    if len(classes) > 2:
        return None
    # In "CT_NonCOVID" and "Normal cases", a word counts wherever it stands.
    words = [re.split(r"[\W_]+", str(label).removesuffix(".0").lower()) for label in classes]
    for pattern in _NEGATIVE_WORDS:
        is_negative = [any(re.fullmatch(pattern, word) for word in label) for label in words]
        if sum(is_negative) == 1:
            return 1 - is_negative.index(True)
    return 1 if len(classes) == 2 else 0


def encode(values: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """Return each label's position among the classes."""
    position = {label: index for index, label in enumerate(classes)}
    if unknown := set(values.tolist()) - set(position):
        raise ValueError(f"The labels {sorted(unknown)} are not among the classes {list(classes)}.")
    return np.array([position[label] for label in values.tolist()], dtype=int)


def weighted_metrics(
    truth: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray | None,
    n_classes: int,
    focus: int | None,
    weights: np.ndarray | None = None,
) -> dict[str, float]:
    """Return the metrics of class numbers. Weights say how often a resample holds each row."""
    n_classes = max(n_classes, 2)
    weights = np.ones(len(truth)) if weights is None else weights
    confusion = np.bincount(truth * n_classes + predicted, weights, n_classes**2).reshape(
        n_classes, n_classes
    )
    hits, actual, called, total = (
        confusion.diagonal(),
        confusion.sum(axis=1),
        confusion.sum(axis=0),
        confusion.sum(),
    )
    rates = []
    for k in range(n_classes) if focus is None else [focus]:
        rates.append(
            binary_rates(
                hits[k],
                called[k] - hits[k],
                actual[k] - hits[k],
                total - actual[k] - called[k] + hits[k],
            )
        )
        if focus is None and actual[k] and not called[k]:
            rates[-1] |= {"precision": 0.0, "mcc": 0.0}  # Ignoring a class must not raise the mean.
        if scores is not None:
            rates[-1]["auc"] = _auc(truth == k, scores[:, k], weights)
    metrics = {
        "accuracy": float(hits.sum() / total),
        "balanced_accuracy": float(np.mean(hits[actual > 0] / actual[actual > 0])),
        **{name: defined_mean([rate[name] for rate in rates]) for name in rates[0]},
    }
    if n_classes > 2:
        metrics["pooled_accuracy"] = 1 - 2 * (1 - metrics["accuracy"]) / n_classes
    return metrics


def binary_rates(tp: float, fp: float, fn: float, tn: float) -> dict[str, float]:
    """Return sensitivity, specificity, precision, NPV, FNR, FPR, F1 and MCC."""
    return {
        "sensitivity": ratio(tp, tp + fn),
        "specificity": ratio(tn, tn + fp),
        "precision": ratio(tp, tp + fp),
        "npv": ratio(tn, tn + fn),
        "fnr": ratio(fn, tp + fn),
        "fpr": ratio(fp, tn + fp),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "mcc": ratio(tp * tn - fp * fn, ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)) ** 0.5),
    }


def ratio(numerator: float, denominator: float, otherwise: float = np.nan) -> float:
    """Divide, unless by zero."""
    return float(numerator / denominator) if denominator else otherwise


def defined_mean(values: Sequence[float]) -> float:
    """Return the mean of the values that are not NaN, or NaN if none is."""
    defined = [value for value in values if value == value]
    return ratio(sum(defined), len(defined))


def _auc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """scikit-learn's value, at a cost that thousands of resamples can bear."""
    _, rank = np.unique(scores, return_inverse=True)
    positives, negatives = (
        np.bincount(rank, weights * is_positive),
        np.bincount(rank, weights * ~is_positive),
    )
    return ratio(
        (positives * (np.cumsum(negatives) - negatives / 2)).sum(),
        positives.sum() * negatives.sum(),
    )
