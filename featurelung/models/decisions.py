"""A fitted model's decisions, and the scores behind them."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline

from featurelung.image.steps import ImageEstimator


def predictions_of(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the labels, a score for each class, and whether the scores are probabilities."""
    model = getattr(model, "best_estimator_", model)
    head, last = X, model
    if isinstance(model, Pipeline) and len(model) > 1:
        head, last = model[:-1].transform(X), model[-1]
    if hasattr(last, "predict_proba"):
        probabilities = np.asarray(last.predict_proba(head))
        # Predicting from images again would repeat all the work.
        is_costly = isinstance(last, ImageEstimator | CalibratedClassifierCV)
        return (
            model.classes_[probabilities.argmax(axis=1)] if is_costly else last.predict(head),
            probabilities,
            True,
        )
    labels = last.predict(head)
    if not hasattr(last, "decision_function"):
        return labels, (labels[:, None] == model.classes_).astype(float), False
    scores = last.decision_function(head)
    return labels, np.column_stack([-scores, scores]) if scores.ndim == 1 else scores, False
