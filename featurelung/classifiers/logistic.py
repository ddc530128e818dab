"""Logistic regression whose class weights leave its probabilities alone."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.linear_model import LogisticRegression

from featurelung._estimator import PublicName
from featurelung.classifiers.base import RiskMixin


class LogisticClassifier(PublicName, RiskMixin, LogisticRegression):
    """scikit-learn's `LogisticRegression`, whose probabilities are risks under class weights too.

    Weights make a model behave as if the rare class were common. That is right for its decisions,
    which stay as they are, and wrong for its probabilities, from which the weights are divided out
    again (King and Zeng 2001). So `predict` may name a class whose probability is under a half.

    Parameters
    ----------
    C : float, default 1.0
        The inverse of the penalty's strength.
    class_weight : dict, "balanced" or None, default None
        How much each class counts in the decisions.
    penalty, l1_ratio, dual, tol, fit_intercept, intercept_scaling, random_state : optional
        As in `LogisticRegression`.
    solver, max_iter, verbose, warm_start, n_jobs : optional
        As in `LogisticRegression`.

    Attributes
    ----------
    class_weight_ : array
        The weight of each class.

    See Also
    --------
    LogitBoostClassifier, Formula

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> X, y = np.zeros((100, 1)), np.arange(100) < 10
    >>> fl.LogisticClassifier(class_weight="balanced").fit(X, y).predict_proba(X[:1]).round(2)
    array([[0.9, 0.1]])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit with the class weights, and remember them."""
        super().fit(X, y, sample_weight)
        self._weigh_classes(np.ravel(y), sample_weight)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the risk of each class, in the order of `classes_`."""
        return self._as_risks(super().predict_proba(X))
