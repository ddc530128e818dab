"""What our classifiers share: labels, class weights, and predictions from scores."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import Estimator, one_of, parameters

_BLOCK = 512


class RiskMixin:
    """Class weights move a classifier's threshold, and are divided out of its probabilities."""

    classes_: np.ndarray
    class_weight: Any

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the class that `predict` gives where `predict_proba` gives these rows."""
        return self.classes_[(probabilities * getattr(self, "class_weight_", 1)).argmax(axis=1)]

    def _weigh_classes(self, y: np.ndarray, sample_weight: np.ndarray | None) -> np.ndarray:
        weights = compute_class_weight(
            self.class_weight, classes=self.classes_, y=y, sample_weight=sample_weight
        )
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(
                f"class_weight must give weights of 0 or more, not all 0. Got {weights}."
            )
        self.class_weight_ = weights
        return weights

    def _as_risks(self, weighted: np.ndarray) -> np.ndarray:
        # A model of format 2 has no weights to divide out, and keeps its answers.
        weights = getattr(self, "class_weight_", np.ones(1))
        if np.ptp(weights) == 0:
            return weighted
        risks = weighted / np.where(weights > 0, weights, 1)
        return risks / risks.sum(axis=1, keepdims=True)


@parameters
class Classifier(RiskMixin, ClassifierMixin, Estimator):
    """A classifier whose `_logits` give one column for each class.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        How much each class counts. "balanced" makes up for rare classes. That moves the decisions,
        and the probabilities stay risks.

    Attributes
    ----------
    classes_ : array
        The labels, in the order of `predict_proba`'s columns.
    """

    class_weight: dict[Any, float] | str | None = None

    _parameter_constraints = {"class_weight": [dict, one_of("balanced"), None]}

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class: the most probable one, once the classes are weighted."""
        check_is_fitted(self)
        return self.classes_[self._logits(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, in the order of `classes_`."""
        check_is_fitted(self)
        return self._as_risks(softmax(self._logits(X), axis=1))

    def _logits(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def _encode(
        self, y: np.ndarray, sample_weight: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Record the classes; return each row's class number and each class's weight."""
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"{type(self).__name__} needs at least two classes, but y has one class."
            )
        return labels, self._weigh_classes(y, sample_weight)


def as_decision(scores: np.ndarray) -> np.ndarray:
    """Return scores as scikit-learn wants them: one column for two classes."""
    return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores


def sigmoid_of_negated(values: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(values)), in place. SciPy's expit is not vectorised."""
    # An overflow gives the right limit, 0.
    with np.errstate(over="ignore"):
        np.exp(values, out=values)
    values += 1
    return np.divide(1, values, out=values)


def column_scaling(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation, with 1 for a constant column."""
    mean = X.mean(axis=0)
    # In blocks, which stay in the processor's cache.
    blocks = (X[start : start + _BLOCK] - mean for start in range(0, len(X), _BLOCK))
    deviation = np.sqrt(sum(np.einsum("ij,ij->j", block, block) for block in blocks) / len(X))
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)
