"""Cross-validated scores of feature subsets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.preprocessing import StandardScaler

from featurelung.model_selection.routing import fit_by_patient, uses_patients

Folds = Sequence[tuple[np.ndarray, np.ndarray]]

RIDGE_PENALTY = 1.0
# Past this, a Gram matrix for each fold costs more than multiplying the few chosen columns.
_MOST_COLUMNS_FOR_GRAMS = 1024


class EstimatorFitness:
    """Fits any estimator on each fold."""

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        folds: Folds,
        estimator: Any,
        scoring: Any,
        patients: Any = None,
    ) -> None:
        self.X, self.y, self.folds, self.estimator = X, y, folds, estimator
        is_needed = patients is not None and uses_patients(estimator)
        self.patients = np.asarray(patients) if is_needed else None
        self.scorer = scorer_for(estimator, scoring)
        self._is_checked = False

    def __call__(self, columns: np.ndarray) -> float:
        X, y = self.X[:, columns], self.y
        # The first subset has shown that the parameters are valid.
        with sklearn.config_context(
            skip_parameter_validation=self._is_checked, transform_output="default"
        ):
            scores = [
                self.scorer(self._fitted(X, train), X[test], y[test]) for train, test in self.folds
            ]
        self._is_checked = True
        return float(np.mean(scores))

    def _fitted(self, X: np.ndarray, rows: np.ndarray) -> Any:
        if self.patients is None:
            return clone(self.estimator).fit(X[rows], self.y[rows])
        return fit_by_patient(self.estimator, X[rows], self.y[rows], self.patients[rows])


class RidgeFitness:
    """The accuracy of a ridge classifier, or R² of a regressor, on standardised columns.

    A subset's normal equations are a block of the full ones, so those are formed once a fold.
    With `balanced`, each class has the same weight in the fit and in the score.
    """

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        folds: Folds,
        *,
        balanced: bool = False,
        classifies: bool = True,
    ) -> None:
        self.columns = np.ascontiguousarray(standardised(X).T)
        self.classifies = classifies
        self.labels: np.ndarray
        if classifies:
            classes, self.labels = np.unique(y, return_inverse=True)
            targets = np.eye(len(classes))[self.labels]
        else:
            self.labels = standardised(y[:, None])[:, 0]
            targets = self.labels[:, None]
        self.folds = folds
        self.weights = [self._weights(train, balanced) for train, _ in folds]
        self.test_weights = [self._weights(test, balanced) / len(test) for _, test in folds]
        means, priors, moments = [], [], []
        for (train, _), weights in zip(folds, self.weights, strict=True):
            means.append(self.columns[:, train] @ weights / len(train))
            priors.append(weights @ targets[train] / len(train))
            moments.append(
                self.columns[:, train] @ (weights[:, None] * (targets[train] - priors[-1]))
            )
        self.means, self.priors, self.moments = np.array(means), np.array(priors), np.array(moments)
        self.grams = (
            self._grams(np.arange(X.shape[1])) if X.shape[1] <= _MOST_COLUMNS_FOR_GRAMS else None
        )

    def __call__(self, columns: np.ndarray) -> float:
        grams = (
            self._grams(columns) if self.grams is None else self.grams[:, columns[:, None], columns]
        )
        coefficients = np.linalg.solve(grams, self.moments[:, columns])
        intercepts = self.priors - np.einsum("fc,fck->fk", self.means[:, columns], coefficients)
        chosen = self.columns[columns].T
        scores = [
            weights @ self._merits(chosen[test] @ slopes + intercept, self.labels[test])
            for (_, test), weights, slopes, intercept in zip(
                self.folds, self.test_weights, coefficients, intercepts, strict=True
            )
        ]
        return float(sum(scores) / len(scores))

    def _merits(self, outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """R² is relative to the variance of all rows, which one patient's fold would not have."""
        if self.classifies:
            return outputs.argmax(axis=1) == truth
        return 1 - (outputs[:, 0] - truth) ** 2

    def _weights(self, rows: np.ndarray, balanced: bool) -> np.ndarray:
        """Return weights that sum to the number of rows."""
        weights = (
            1 / np.bincount(self.labels[rows])[self.labels[rows]]
            if balanced
            else np.ones(len(rows))
        )
        return weights * len(rows) / weights.sum()

    def _grams(self, columns: np.ndarray) -> np.ndarray:
        chosen, grams = self.columns[columns], []
        for (train, _), weights, mean in zip(self.folds, self.weights, self.means, strict=True):
            centred = (chosen[:, train] - mean[columns, None]) * np.sqrt(weights)
            grams.append(centred @ centred.T + RIDGE_PENALTY * np.eye(len(columns)))
        return np.array(grams)


def standardised(X: np.ndarray) -> np.ndarray:
    """Return columns of zero mean and unit variance."""
    return (
        StandardScaler()
        .set_output(transform="default")
        .fit_transform(np.asarray(X, dtype=np.float64))
    )


def scorer_for(estimator: Any, scoring: Any) -> Any:
    """Return scikit-learn's scorer, or for accuracy a faster one."""
    scores_accuracy = getattr(type(estimator), "score", None) is ClassifierMixin.score
    is_accuracy = scoring == "accuracy" or (scoring is None and scores_accuracy)
    if is_accuracy and is_classifier(estimator):
        return _accuracy
    return check_scoring(estimator, scoring)


def _accuracy(estimator: Any, X: np.ndarray, y: np.ndarray) -> float:
    """scikit-learn's scorer spends longer checking the labels than a small model predicts."""
    return float(np.mean(estimator.predict(X) == y))
