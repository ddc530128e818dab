"""LogitBoost (Friedman, Hastie and Tibshirani 2000)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from featurelung._estimator import POSITIVE, integer, parameters, real
from featurelung._jit import kernel
from featurelung.classifiers.base import Classifier, as_decision, sigmoid_of_negated
from featurelung.classifiers.splits import SUM, WEIGHT
from featurelung.classifiers.trees import TreeGrower, join_trees, predict_trees

_LARGEST_RESPONSE = 4.0
_LEAST_WEIGHT = 1e-10


@parameters
class LogitBoostClassifier(Classifier):
    """Additive logistic regression by Newton steps, each a weighted regression tree.

    Working responses are clipped to ±4. Two classes take one tree a round, and more take one
    for each class. Nothing is random.

    Parameters
    ----------
    n_estimators : int
        The number of rounds.
    learning_rate : float
        The share of each tree's step that is taken.
    max_leaf_nodes : int
        The most leaves of a tree. With 2, the score is a sum over single features.
    min_samples_leaf : int
        The fewest rows in a leaf.
    min_weight_fraction_leaf : float
        The least share of a round's working weights in a leaf.
    max_bins : int
        Columns with more distinct values than this are binned by quantiles.

    Attributes
    ----------
    feature_importances_ : array of shape (n_features,)
        Each feature's share of the fall in squared error.
    mean_ : array of shape (n_features,)
        The training rows' mean, which `explain` compares with unless it is given a background.
    trees_ : dict of arrays
        The `feature`, `threshold`, `left` and `value` of all nodes, tree after tree.
    roots_ : array of shape (n_estimators, n_trees_per_round)
        Where each tree starts.

    See Also
    --------
    BoostedCoxModel, ELMClassifier

    References
    ----------
    Friedman, Hastie and Tibshirani 2000, Annals of Statistics 28(2).

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> X, y = np.arange(40.0)[:, None], ["low"] * 20 + ["high"] * 20
    >>> fl.LogitBoostClassifier().fit(X, y).predict([[3], [35]]).tolist()
    ['low', 'high']
    """

    n_estimators: int = field(default=100, kw_only=False)
    learning_rate: float = field(default=0.1, kw_only=False)
    max_leaf_nodes: int = field(default=8, kw_only=False)
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    max_bins: int = 256

    _parameter_constraints = {
        "n_estimators": [integer(1)],
        "learning_rate": [POSITIVE],
        "max_leaf_nodes": [integer(2)],
        "min_samples_leaf": [integer(1)],
        "min_weight_fraction_leaf": [real(0, 0.5, "both")],
        "max_bins": [integer(2, 256)],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64)
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        labels, class_weights = self._encode(y, weights)
        weights = weights * class_weights[labels]
        if not weights.any():
            raise ValueError("Every sample has a weight of zero.")
        X, labels, weights = X[weights > 0], labels[weights > 0], weights[weights > 0]
        self.mean_ = X.mean(axis=0)
        grower = TreeGrower(
            X,
            weights,
            self.max_bins,
            self.max_leaf_nodes,
            self.min_samples_leaf,
            self.min_weight_fraction_leaf,
        )
        is_member = labels == np.arange(len(self.classes_))[:, None]
        is_member = is_member[1:] if len(is_member) == 2 else is_member
        sums = np.zeros(is_member.shape)
        step = self.learning_rate * (1.0 if len(sums) == 1 else 1 - 1 / len(sums))
        trees = []
        for _ in range(self.n_estimators):
            for p, truth, scores in zip(_probabilities(sums), is_member, sums, strict=True):
                trees.append(grower.boost(_working_pairs(p, truth, weights), step, scores))
        self.roots_, self.trees_, self.feature_importances_ = join_trees(
            trees, self.n_estimators, self.n_features_in_
        )
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return Friedman's F: half the log-odds for two classes, else scores that sum to zero."""
        check_is_fitted(self)
        return as_decision(self._logits(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `decision_function` after each round."""
        return map(as_decision, self._staged_logits(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `predict_proba` after each round."""
        return (self._as_risks(softmax(logits, axis=1)) for logits in self._staged_logits(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield `predict` after each round."""
        return (self.classes_[logits.argmax(axis=1)] for logits in self._staged_logits(X))

    def _logits(self, X: Any) -> np.ndarray:
        # Rounded, so that classes that tie do so whatever the order of the training rows.
        return self._sum_trees(self._checked(X), self.roots_).round(12)

    def _staged_logits(self, X: Any) -> Iterator[np.ndarray]:
        check_is_fitted(self)
        X, logits = self._checked(X), np.zeros(1)
        for roots in self.roots_:
            logits = logits + self._sum_trees(X, roots[None])
            yield logits

    def _checked(self, X: Any) -> np.ndarray:
        return validate_data(self, X, dtype=np.float64, order="C", reset=False)

    def _sum_trees(self, X: np.ndarray, roots: np.ndarray) -> np.ndarray:
        sums = predict_trees(X, roots, **self.trees_)
        return sums * [-0.5, 0.5] if sums.shape[1] == 1 else sums - sums.mean(axis=1, keepdims=True)


def _probabilities(sums: np.ndarray) -> np.ndarray:
    """One output is the second class's log-odds; several are centred by the softmax."""
    return sigmoid_of_negated(-sums) if len(sums) == 1 else softmax(sums, axis=0)


@kernel
def _working_pairs(p: np.ndarray, is_member: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each row's working weight, and that times its working response."""
    pairs = np.empty((len(p), 2))
    for row in range(len(p)):
        sign, p_true = (1.0, p[row]) if is_member[row] else (-1.0, 1 - p[row])
        weight = weights[row] * max(p[row] * (1 - p[row]), _LEAST_WEIGHT)
        pairs[row, WEIGHT] = weight
        pairs[row, SUM] = weight * sign / max(p_true, 1 / _LARGEST_RESPONSE)
    return pairs
