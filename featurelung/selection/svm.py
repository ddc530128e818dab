"""Scoring feature subsets with a support vector machine, the papers' own use, at speed."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_class_weight

from featurelung._jit import kernel
from featurelung.selection.fitness import Folds, scorer_for

# A kernel matrix for more rows than this is larger than libsvm's own cache.
_MOST_ROWS = 5000
# libsvm's, for equal rows and for a problem that will not converge.
_LEAST_CURVATURE, _MOST_STEPS = 1e-12, 10**7


class KernelFitness:
    """Gives `EstimatorFitness`'s scores for an `SVC` with the RBF kernel, scaled first or not.

    libsvm works out a kernel value by value. Here one matrix product gives all squared distances.
    """

    def __init__(
        self, X: np.ndarray, y: np.ndarray, folds: Folds, estimator: Any, scoring: Any
    ) -> None:
        *scalers, svc = _steps(estimator)
        self.X, self.y, self.folds = np.asarray(X, np.float64), y, folds
        self.gamma, self.is_centred = svc.gamma, bool(scalers)
        self.scorer = scorer_for(svc, scoring)
        self.scales = [
            clone(scalers[0]).fit(self.X[train]).scale_ if scalers else np.ones(X.shape[1])
            for train, _ in folds
        ]
        svc._validate_params()
        has_two_classes = all(len(np.unique(y[train])) == 2 for train, _ in folds)
        if has_two_classes and svc.max_iter == -1 and not hasattr(svc, "predict_proba"):
            self.model = TwoClassSVC(svc.C, svc.class_weight, svc.tol)
        else:
            self.model = clone(svc).set_params(kernel="precomputed")

    @staticmethod
    def suits(estimator: Any, scoring: Any, X: np.ndarray) -> bool:
        """Tell whether this can stand in. A user's own scorer may want to see the features."""
        *before, last = _steps(estimator)
        is_scaler = [type(s) is StandardScaler and s.with_mean and s.with_std for s in before]
        return (
            type(last) is SVC
            and last.kernel == "rbf"
            and is_scaler in ([], [True])
            and not callable(scoring)
            and len(X) <= _MOST_ROWS
        )

    def __call__(self, columns: np.ndarray) -> float:
        X, scores = self.X[:, columns], []
        for (train, test), scale in zip(self.folds, self.scales, strict=True):
            matrix = self._kernel(X[train] / scale[columns], X[test] / scale[columns])
            model = copy.copy(self.model).fit(matrix[: len(train)], self.y[train])
            scores.append(self.scorer(model, matrix[len(train) :], self.y[test]))
        return float(np.mean(scores))

    def _kernel(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Return the kernel of the training rows and then the test rows, against the former."""
        rows = np.vstack([train, test]) - train.mean(axis=0)
        gamma = 1 / train.shape[1] if self.gamma == "auto" else self.gamma
        if gamma == "scale":
            variance = (rows[: len(train)] if self.is_centred else train).var()
            gamma = 1 / (train.shape[1] * variance) if variance else 1.0
        squares, ones = np.einsum("ij,ij->i", rows, rows), np.ones(len(rows))
        left = np.column_stack([2 * rows, -squares, -ones]) * gamma
        exponents = left @ np.column_stack([rows, ones, squares])[: len(train)].T
        # libsvm keeps its kernel in single precision too.
        return np.exp(exponents, dtype=np.float32)


@dataclass(eq=False, repr=False)
class TwoClassSVC(ClassifierMixin, BaseEstimator):
    """`SVC(kernel="precomputed")` for an RBF kernel, without the checks that take half its time."""

    C: float
    class_weight: Any
    tol: float

    def fit(self, matrix: np.ndarray, y: np.ndarray) -> Self:
        """Solve for the training rows' kernel matrix."""
        self.classes_, labels = np.unique(y, return_inverse=True)
        costs = np.full(2, float(self.C))
        if self.class_weight is not None:
            costs *= compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        self.coef_, self.intercept_ = _solve(matrix, 2.0 * labels - 1, costs[labels], self.tol)
        return self

    def decision_function(self, matrix: np.ndarray) -> np.ndarray:
        """Return scores that are positive for the second class."""
        return matrix @ self.coef_ + self.intercept_

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        """Return each row's class."""
        return self.classes_[(self.decision_function(matrix) >= 0).astype(int)]


@kernel
def _solve(
    matrix: np.ndarray, signs: np.ndarray, costs: np.ndarray, tolerance: float
) -> tuple[np.ndarray, float]:
    """Return the signed dual coefficients and the intercept, by sequential minimal optimisation.

    Each step raises the coefficient with the largest residual, and lowers the one that then gains
    the most (Fan, Chen and Lin 2005, JMLR 6).
    """
    lowest, highest = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
    coefficients, residuals = np.zeros(len(signs)), signs.copy()
    for _ in range(_MOST_STEPS):
        raised, top = 0, -np.inf
        for row in range(len(signs)):
            residual = residuals[row] if coefficients[row] < highest[row] else -np.inf
            if residual > top:
                raised, top = row, residual
        lowered, widest, best, similarities = 0, -np.inf, 0.0, matrix[raised]
        for row in range(len(signs)):
            gap = top - residuals[row] if coefficients[row] > lowest[row] else -np.inf
            widest = max(widest, gap)
            curvature = max(2.0 - 2.0 * similarities[row], _LEAST_CURVATURE)
            if gap * abs(gap) > best * curvature:
                lowered, best = row, gap * gap / curvature
        if widest < tolerance:
            break
        step = min(
            best / (top - residuals[lowered]),
            highest[raised] - coefficients[raised],
            coefficients[lowered] - lowest[lowered],
        )
        coefficients[raised] += step
        coefficients[lowered] -= step
        others = matrix[lowered]
        for row in range(len(signs)):
            residuals[row] -= step * (np.float64(similarities[row]) - others[row])
    # Rows on the margin have the intercept for a residual, and the last two bracket it.
    return coefficients, top - widest / 2


def _steps(estimator: Any) -> list[Any]:
    return [step for _, step in estimator.steps] if type(estimator) is Pipeline else [estimator]
