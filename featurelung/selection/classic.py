"""The selectors that radiomics papers use most: the LASSO, mRMR, and dropping correlated pairs."""

from __future__ import annotations

from dataclasses import field
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import lasso_path
from sklearn.utils.validation import validate_data

from featurelung._estimator import POSITIVE, integer, one_of, parameters, real
from featurelung.metrics.survival import is_survival
from featurelung.model_selection.folds import PatientFolds
from featurelung.selection.base import Rows, Selector, SupervisedSelector
from featurelung.survival.cox import CoxModel

# The penalties that are tried, as shares of the least one that keeps no feature.
_LASSO_PATH = np.geomspace(1, 0.03, 20)
# Without a floor, any column that happens to be uncorrelated with the chosen ones would win.
_LEAST_REDUNDANCY = 1e-3
_BLOCK = 256


@parameters
class LassoSelector(SupervisedSelector):
    """Keep the features to which the LASSO gives a coefficient.

    It is least squares on standardised columns, in which each patient counts once. Three or more
    classes share one set of features. If no feature has a coefficient, the first to get one stays.
    For survival it is `CoxModel(alpha, l1_ratio=1)`, in which each row counts once.

    Parameters
    ----------
    alpha : float, optional
        The penalty, as the correlation with the residuals that a feature needs to enter. By default
        the one with the least error in five folds of patients.

    Attributes
    ----------
    alpha_ : float
        The penalty that was used.

    See Also
    --------
    GeneticSelector, MRMRSelector

    References
    ----------
    Tibshirani 1996, Journal of the Royal Statistical Society B 58(1).

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> X = np.random.default_rng(0).normal(size=(80, 6))
    >>> fl.LassoSelector(0.2).fit(X, X[:, 1] - X[:, 4]).get_support(True)
    array([1, 4])
    """

    alpha: float | None = field(default=None, kw_only=False)

    _parameter_constraints = {"alpha": [POSITIVE, None]}

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose the features; `groups` are the patients of the rows."""
        X, y, classifies = self._checked(X, y)
        rows = Rows.of(X, groups)
        columns, targets = (
            part * np.sqrt(len(X)) for part in (rows.normalised(X), rows.targets(y, classifies))
        )
        relevance = np.linalg.norm(targets.T @ columns, axis=0) / len(X)
        if is_survival(y):
            cox = CoxModel(self.alpha, l1_ratio=1).fit(X, y, groups)
            self.alpha_ = cox.alpha_
            self._keep(np.flatnonzero(cox.coef_) if cox.coef_.any() else relevance.argmax())
            return self
        alphas = _LASSO_PATH * (relevance.max() or 1.0)
        if self.alpha is None:
            patients = np.arange(len(X)) if groups is None else groups
            errors = np.zeros(len(alphas))
            for train, test in PatientFolds(stratify=classifies).split(X, y, patients):
                predicted = columns[test] @ _lasso(columns[train], targets[train], alphas)
                errors += np.sum((predicted - targets[test].T[:, :, None]) ** 2, axis=(0, 1))
        self.alpha_ = float(self.alpha or alphas[errors.argmin()])
        path = np.append(alphas[alphas > self.alpha_], self.alpha_)
        is_used = _lasso(columns, targets, path)[:, :, -1].any(axis=0)
        self._keep(np.flatnonzero(is_used) if is_used.any() else relevance.argmax())
        return self


@parameters
class MRMRSelector(SupervisedSelector):
    """Keep the features of minimum redundancy and maximum relevance.

    Each next feature has the highest quotient of its F statistic and its mean absolute correlation
    with those already chosen. Each patient counts once.

    Parameters
    ----------
    n_features : int
        How many to keep, if so many columns vary.

    Attributes
    ----------
    order_ : array of int
        The kept columns, in the order in which they were chosen.

    See Also
    --------
    GeneticSelector, LassoSelector, RedundancySelector

    References
    ----------
    Ding and Peng 2005, Journal of Bioinformatics and Computational Biology 3(2).

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
    >>> fl.MRMRSelector(2).fit(np.column_stack([a, a, noise, b]), 2 * a + b).order_
    array([0, 3])
    """

    n_features: int = field(default=10, kw_only=False)

    _parameter_constraints = {"n_features": [integer(1)]}

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose the features; `groups` are the patients of the rows."""
        X, y, classifies = self._checked(X, y)
        rows = Rows.of(X, groups)
        columns = rows.normalised(X)
        explained = np.sum((rows.targets(y, classifies).T @ columns) ** 2, axis=0)
        is_varying = columns.any(axis=0)
        # The F statistic, but for a factor that all columns share.
        relevance = np.where(is_varying, explained / np.maximum(1 - explained, 1e-12), -np.inf)
        order, redundancy = [relevance.argmax()], np.zeros(X.shape[1])
        while len(order) < min(self.n_features, is_varying.sum()):
            relevance[order[-1]] = -np.inf
            redundancy += np.maximum(np.abs(columns[:, order[-1]] @ columns), _LEAST_REDUNDANCY)
            order.append((relevance / redundancy).argmax())
        self.order_ = np.array(order)
        self._keep(order)
        return self


@parameters
class RedundancySelector(Selector):
    """Drop constant features, and each that is highly correlated with an earlier one that stays.

    Earlier columns win, so the image's own features outlast those of its response maps. No label
    is used, and each patient counts once.

    Parameters
    ----------
    max_correlation : float
        No two kept features have a higher absolute correlation.
    method : {"spearman", "pearson"}
        Whether to correlate ranks or values.

    See Also
    --------
    MRMRSelector, StableFeatures

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> radius, density = np.random.default_rng(0).uniform(size=(2, 50))
    >>> fl.RedundancySelector().fit(np.column_stack([radius, radius**3, density])).get_support()
    array([ True, False,  True])
    """

    max_correlation: float = field(default=0.9, kw_only=False)
    method: str = "spearman"

    _parameter_constraints = {
        "max_correlation": [real(0, 1, "neither")],
        "method": [one_of("spearman", "pearson")],
    }

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Choose the features; `groups` are the patients of the rows."""
        self._validate_params()
        X = validate_data(self, X, ensure_min_samples=2)
        values = rankdata(X, axis=0) if self.method == "spearman" else X
        columns = Rows.of(X, groups).normalised(values)
        is_kept = np.asarray(columns.any(axis=0))
        for start in range(0, X.shape[1], _BLOCK):
            block = start + np.flatnonzero(is_kept[start : start + _BLOCK])
            are_alike = np.abs(columns[:, block].T @ columns) > self.max_correlation
            for column, is_alike in zip(block, are_alike, strict=True):
                if is_kept[column]:
                    is_kept[column + 1 :] &= ~is_alike[column + 1 :]
        self._keep(np.flatnonzero(is_kept) if is_kept.any() else 0)
        return self


def _lasso(columns: np.ndarray, targets: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """Return the coefficients by target, column and penalty."""
    outcome = targets[:, 0] if targets.shape[1] == 1 else targets
    coefficients = lasso_path(columns, outcome, alphas=alphas, tol=1e-3, max_iter=10_000)[1]
    return coefficients.reshape(targets.shape[1], columns.shape[1], len(alphas))
