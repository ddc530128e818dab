"""Which features a fitted pipeline selects, and which it leans on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.feature_selection import SelectorMixin

from featurelung.image.steps import ImageStep
from featurelung.inference.decisions import predictions_of
from featurelung.inference.features import FeatureModel
from featurelung.inference.inspection import steps_of
from featurelung.inference.pooling import take
from featurelung.metrics.classification import encode

_MOST_ROWS, _MOST_COLUMNS = 400, 250


def selected_features(model: Any, names: Any = None) -> pd.Series | None:
    """Return, for each feature by name, whether the pipeline's first selector kept it."""
    for step in steps_of(model):
        if isinstance(step, SelectorMixin):
            return pd.Series(step.get_support(), index=getattr(step, "feature_names_in_", names))
        try:
            names = None if isinstance(step, ImageStep) else step.get_feature_names_out(names)
        except AttributeError:
            names = None  # scikit-learn's way to say that a step, or one inside it, has no names.
    return None


def permutation_importances(model: Any, X: Any, labels: np.ndarray, seed: int) -> pd.Series:
    """Return how much worse the answers get when a feature is shuffled among test rows.

    That is the fall in the true class's lead, or the rise in a regressor's mean absolute error.
    Wide tables are shuffled a family of features at a time.
    """
    rng = np.random.default_rng(seed)
    is_known = np.isin(labels, getattr(model, "classes_", labels))
    rows = rng.permutation(np.flatnonzero(is_known))[:_MOST_ROWS]
    if not len(rows) or (parts := FeatureModel.of(model, X)) is None:
        return pd.Series(dtype=float)
    table, labels = parts.table(take(X, rows)), labels[rows]
    names = table.columns.to_numpy(str)
    if len(names) > _MOST_COLUMNS:
        names = np.array(["_".join(name.rpartition("__")[2].split("_")[:2]) for name in names])

    def merit(values: pd.DataFrame) -> float:
        predicted, scores = predictions_of(parts.decider, parts.as_input(values))
        if is_regressor(model):
            return -float(np.mean(np.abs(predicted - labels)))
        truth = encode(labels, model.classes_.tolist())
        return float(np.mean(scores[np.arange(len(truth)), truth] - scores.mean(axis=1)))

    intact = merit(table)
    shuffled = table.iloc[rng.permutation(len(table))].set_axis(table.index)
    falls = {
        name: intact - merit(table.mask(np.broadcast_to(names == name, table.shape), shuffled))
        for name in pd.unique(names)[:_MOST_COLUMNS].tolist()
    }
    return pd.Series(falls).sort_values(ascending=False)
