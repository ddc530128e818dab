"""Which features a fitted pipeline selects, and which it leans on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import make_pipeline

from featurelung.image.record import LungImage
from featurelung.image.steps import ImageEstimator, ImageStep
from featurelung.models.decisions import predictions_of
from featurelung.models.inspection import steps_of
from featurelung.scoring.metrics import encode

_MOST_ROWS, _MOST_COLUMNS = 400, 250


def selected_features(model: Any) -> pd.Series | None:
    """Return, for each feature by name, whether the pipeline's first selector kept it."""
    names = None
    for step in steps_of(model):
        if isinstance(step, SelectorMixin):
            return pd.Series(step.get_support(), index=names)
        names = _names_after(step, names)
    return None


def permutation_importances(
    model: Any, images: list[LungImage], labels: np.ndarray, seed: int
) -> pd.Series | None:
    """Return how much the true class's lead falls when a feature is shuffled among test images.

    Wide tables are shuffled a family of features at a time.
    """
    steps = steps_of(model)
    cut = next(index for index, step in enumerate(steps) if not isinstance(step, ImageStep)) + 1
    if cut == len(steps) or isinstance(steps[cut], ImageEstimator):
        return None
    rng = np.random.default_rng(seed)
    rows = rng.permutation(np.flatnonzero(np.isin(labels, model.classes_)))[:_MOST_ROWS]
    table = make_pipeline(*steps[:cut]).transform([images[row] for row in rows])
    X, rest, truth = (
        np.asarray(table),
        make_pipeline(*steps[cut:]),
        encode(labels[rows], model.classes_.tolist()),
    )
    names = _names_after(steps[cut - 1], None)
    names = np.arange(X.shape[1]).astype(str) if names is None else names
    if len(names) > _MOST_COLUMNS:
        names = np.array(["_".join(name.rpartition("__")[2].split("_")[:2]) for name in names])

    def lead(values: np.ndarray) -> float:
        scores = predictions_of(
            rest,
            pd.DataFrame(values, columns=table.columns) if hasattr(table, "columns") else values,
        )[1]
        return float(np.mean(scores[np.arange(len(truth)), truth] - scores.mean(axis=1)))

    intact, shuffled = lead(X), X[rng.permutation(len(X))]
    falls = {
        name: intact - lead(np.where(names == name, shuffled, X))
        for name in pd.unique(names)[:_MOST_COLUMNS]
    }
    return pd.Series(falls).sort_values(ascending=False)


def _names_after(step: Any, names: np.ndarray | None) -> np.ndarray | None:
    if isinstance(step, ImageStep):
        return None
    try:
        return np.asarray(step.get_feature_names_out(names))
    except AttributeError:
        return None  # scikit-learn's way to say that a step, or one inside it, has no names.
