"""Exact Shapley values of LogitBoost's trees, against one reference row at a time."""

from __future__ import annotations

from math import comb
from typing import Any

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler

from featurelung.classifiers.logitboost import LogitBoostClassifier
from featurelung.classifiers.splits import LEAF

# Steps after which each column still depends on one feature alone.
_BY_COLUMN = (StandardScaler, RobustScaler, SelectorMixin)


def has_exact_values(decider: Pipeline) -> bool:
    """Tell whether a pipeline is LogitBoost, after nothing but scaling and selection."""
    *first, last = (step for _, step in decider.steps)
    return type(last) is LogitBoostClassifier and all(isinstance(s, _BY_COLUMN) for s in first)


def tree_shapley_values(decider: Pipeline, label: Any, rows: Any) -> np.ndarray:
    """Return each feature's share of the first row's score, less the other rows' mean score."""
    *first, model = (step for _, step in decider.steps)
    values, kept = np.zeros(rows.shape[1]), np.arange(rows.shape[1])
    for step in first:
        rows = step.transform(rows)
        kept = kept[step.get_support()] if isinstance(step, SelectorMixin) else kept
    row, *references = np.asarray(rows, float).tolist()
    column, n_classes = model.classes_.tolist().index(label), len(model.classes_)
    # How much the trees of each output count in `decision_function`.
    weights = [column - 0.5] if n_classes == 2 else np.eye(n_classes)[column] - 1 / n_classes
    trees = {name: array.tolist() for name, array in model.trees_.items()}
    for roots, weight in zip(model.roots_.T.tolist(), weights, strict=True):
        for root in roots:
            for reference in references:
                for feature, credit in _credits(trees, root, row, reference):
                    values[kept[feature]] += weight * credit
    return values / len(references)


def _credits(
    trees: dict[str, list[Any]], root: int, row: list[float], reference: list[float]
) -> list[tuple[int, float]]:
    """Visit each leaf that some mix of the two rows reaches, and share out its value.

    A leaf needs some features from the row and others from the reference. In a random order, a
    feature earns it by coming last of the former and before all the latter, or loses it likewise.
    """
    credits: list[tuple[int, float]] = []
    pending: list[tuple[int, dict[int, bool]]] = [(root, {})]
    while pending:
        node, is_from_row = pending.pop()
        feature = trees["feature"][node]
        if feature == LEAF:
            n_all, n_from_row = len(is_from_row), sum(is_from_row.values())
            share = trees["value"][node] / comb(n_all, n_from_row)
            credits += [
                (name, share / n_from_row if is_own else -share / (n_all - n_from_row))
                for name, is_own in is_from_row.items()
            ]
            continue
        left, threshold = root + trees["left"][node], trees["threshold"][node]
        own, other = (left + (values[feature] > threshold) for values in (row, reference))
        if own == other or feature in is_from_row:
            pending.append((own if is_from_row.get(feature) else other, is_from_row))
        else:
            pending.append((own, is_from_row | {feature: True}))
            pending.append((other, is_from_row | {feature: False}))
    return credits
