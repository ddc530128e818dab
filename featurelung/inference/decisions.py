"""A fitted model's decisions, and the scores behind them."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from featurelung.classifiers.base import Classifier
from featurelung.inference.inspection import THRESHOLDS

# These pick the most probable class, so asking them would only repeat all the work.
_MOST_PROBABLE = (Classifier.predict, CalibratedClassifierCV.predict)


def predictions_of(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the model's own answers, and a column of scores for each class."""
    heads, last = _heads_and_last(model)
    for head in heads:
        X = head.transform(X)
    if is_regressor(last):
        labels = np.ravel(last.predict(X))
        return labels, np.zeros((len(labels), 0))
    if gives_probabilities(last):
        scores = np.asarray(last.predict_proba(X))
        if type(last).predict in _MOST_PROBABLE:
            return last.classes_[scores.argmax(axis=1)], scores
        return np.asarray(last.predict(X)), scores
    labels = np.asarray(last.predict(X))
    is_by_pair = getattr(last, "decision_function_shape", "") == "ovo" and len(last.classes_) > 2
    if is_by_pair or not hasattr(last, "decision_function"):
        return labels, (labels[:, None] == last.classes_).astype(float)
    scores = np.asarray(last.decision_function(X))
    return labels, np.column_stack([-scores, scores]) if scores.ndim == 1 else scores


def gives_probabilities(model: Any) -> bool:
    """Tell whether the scores that the model decides on are probabilities."""
    last = _heads_and_last(model)[1]
    method = last.response_method if isinstance(last, THRESHOLDS) else "auto"
    return hasattr(last, "predict_proba") and method != "decision_function"


def decide(model: Any, scores: np.ndarray) -> np.ndarray:
    """Return the classes for any scores: by the model's threshold, or else the highest."""
    last = _heads_and_last(model)[1]
    if not isinstance(last, THRESHOLDS):
        return last.classes_[scores.argmax(axis=1)]
    threshold = copy.copy(last)
    kind = _GivenProbabilities if gives_probabilities(last) else _GivenMargins
    threshold.estimator_ = kind().fit(None, last.classes_)
    return threshold.predict(scores)


def _heads_and_last(model: Any) -> tuple[list[Any], Any]:
    """Return what transforms the input, in order, and the estimator that has the last word."""
    if isinstance(model, FrozenEstimator):
        return _heads_and_last(model.estimator)
    if hasattr(model, "best_estimator_"):
        return _heads_and_last(model.best_estimator_)
    if not isinstance(model, Pipeline):
        return [], model
    heads, last = _heads_and_last(model[-1])
    steps = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
    return [*steps, *heads], last


class _GivenScores(ClassifierMixin, BaseEstimator):
    """Stands in for the classifier under a threshold, and takes X for its scores."""

    def fit(self, X: Any, y: np.ndarray) -> Self:
        self.classes_ = y
        return self


class _GivenProbabilities(_GivenScores):
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X


class _GivenMargins(_GivenScores):
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X[:, 1]
