"""Cox's proportional hazards model: plain, ridge or LASSO."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import field

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import SHARE, parameters, real
from featurelung.classifiers.base import column_scaling
from featurelung.io.errors import listing
from featurelung.metrics.partial_likelihood import RiskSets, hazard_ratio_table, maximum_likelihood
from featurelung.survival.base import HazardModel, TooFewEventsError, Training
from featurelung.survival.path import cox_path, penalties

# Choosing among penalties takes less precision than the coefficients that are reported.
_FINAL_TOLERANCE = 1e-6


@parameters
class CoxModel(HazardModel):
    """Cox's proportional hazards model, with Efron's ties and a penalty that it chooses itself.

    The penalty acts on standardised columns, so X needs no scaling.

    Parameters
    ----------
    alpha : float, optional
        The penalty. By default the one under which held-out patients are likeliest in five folds.
        0 is the plain model, which needs more events than features, and better ten times as many.
    l1_ratio : float
        0, the default, is ridge, which keeps every feature. 1 is the LASSO, which keeps few, and
        between them is the elastic net.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
        The log hazard ratio of one unit of each feature. It is 0 for a column that is constant or
        holds strata, and in the plain model for one that earlier columns determine, such as the
        last category of a variable.
    intercept_ : float
        `predict` is `X @ coef_ + intercept_`, which is 0 for the mean training row.
    alpha_ : float
        The penalty that was used.
    standard_errors_ : array of shape (n_features,)
        Those of the plain model's `coef_`. With a penalty, or several rows of a patient, the usual
        ones would be too small, and these are NaN.

    See Also
    --------
    BoostedCoxModel, concordance_index, survival_target

    References
    ----------
    Cox 1972, Journal of the Royal Statistical Society B 34(2). Efron 1977, Journal of the American
    Statistical Association 72(359).

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(400, 3))
    >>> days = rng.exponential(500 * np.exp(-X[:, 0]))
    >>> y = fl.survival_target(time=np.minimum(days, 900), event=days < 900)
    >>> model = fl.CoxModel().fit(X, y)
    >>> round(model.score(X, y), 1), model.predict_survival(X[:5], [365, 730]).shape
    (0.7, (5, 2))
    """

    alpha: float | None = field(default=None, kw_only=False)
    l1_ratio: float = 0.0

    _parameter_constraints = {"alpha": [real(0), None], "l1_ratio": [SHARE]}

    def hazard_ratios(self) -> pd.DataFrame:
        """Return the `hazard_ratio` of one unit of each feature.

        Where there are `standard_errors_`, it has a 95% interval from `low` to `high`, and a `p`.
        """
        check_is_fitted(self)
        return hazard_ratio_table(self.coef_, self.standard_errors_, self._names())

    def _fit(self, training: Training) -> None:
        mean, deviation = column_scaling(training.X)
        is_varying = np.ptp(training.X, axis=0) > 1e-12 * np.abs(mean)
        training = training._replace(X=(training.X - mean) / deviation * is_varying)
        if self.alpha == 0:
            self.alpha_, (coefficients, errors) = 0.0, self._plain(training)
        else:
            self.alpha_, coefficients = self._penalised(training)
            errors = np.full(len(mean), np.nan)
        self.coef_, self.standard_errors_ = (
            coefficients * is_varying / deviation,
            errors / deviation,
        )
        self.intercept_ = -float(mean @ self.coef_)

    def _risk(self, X: np.ndarray) -> np.ndarray:
        # Not by BLAS, whose rounding depends on a row's position and would break ties.
        return (X * self.coef_).sum(axis=1) + self.intercept_

    def _plain(self, training: Training) -> tuple[np.ndarray, np.ndarray]:
        n_features = np.count_nonzero(training.X.any(axis=0))
        if training.n_events <= n_features:
            raise TooFewEventsError(
                f"{training.n_events} events are too few for {n_features} features without a"
                " penalty. Leave alpha to be chosen, or use fewer features."
            )
        coefficients, errors = maximum_likelihood(training.X, training.risk_sets())
        is_infinite = np.isinf(errors)
        if is_infinite.any():
            warnings.warn(
                f"The coefficients of {listing(self._names()[is_infinite].tolist())} grow without"
                " end, as when a category has no event. Leave alpha to be chosen, or join"
                " categories.",
                ConvergenceWarning,
                stacklevel=4,
            )
        if training.patients.max() + 1 < len(training.X):
            errors[~is_infinite] = np.nan
        return coefficients, errors

    def _penalised(self, training: Training) -> tuple[float, np.ndarray]:
        risk_sets = training.risk_sets()
        alphas = penalties(training.X, risk_sets, self.l1_ratio)

        def stages(X: np.ndarray, trained: RiskSets, other: np.ndarray) -> Iterator[np.ndarray]:
            return (other @ step for step in cox_path(X, trained, alphas, self.l1_ratio))

        alpha = self.alpha or alphas[training.best_stage(stages, "alpha")]
        path = np.append(alphas[alphas > alpha], alpha)
        *_, coefficients = cox_path(training.X, risk_sets, path, self.l1_ratio, _FINAL_TOLERANCE)
        return float(alpha), coefficients

    def _names(self) -> np.ndarray:
        numbered = [f"x{column}" for column in range(self.n_features_in_)]
        return np.asarray(getattr(self, "feature_names_in_", numbered))
