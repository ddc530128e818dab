"""The extreme learning machine (Huang et al. 2006)."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from featurelung._estimator import draw_seed, integer, one_of, parameters, real, require
from featurelung._warnings import SafeguardWarning
from featurelung.classifiers.base import Classifier, as_decision, column_scaling, sigmoid_of_negated
from featurelung.classifiers.ridge import NormalEquations, RidgePath
from featurelung.model_selection.patients import required_patients

_BLOCK = 1024
# The least error variance, so that a perfect fit does not claim certainty.
_LEAST_VARIANCE = 0.1
_ALPHAS = np.logspace(-2, 5, 29)
# For each row: a smaller penalty would not dwarf the rounding error of single precision.
_LEAST_ALPHA_IN_SINGLE = 1e-5
_MOST_FOLDS = 10
# With so many rows for each unit, every row has nearly the mean leverage.
_ROWS_FOR_MEAN_LEVERAGE = 10


@parameters
class ELMClassifier(Classifier):
    """Ridge regression to one-hot targets on a random, fixed layer of sigmoid units.

    The input is standardised here, and the hidden weights are drawn as in hpelm. Probabilities
    are the softmax of the outputs over their error variance, which is estimated on the rows
    that are left out to choose `alpha`, or else by generalised cross-validation.

    Parameters
    ----------
    n_hidden : int
        The number of sigmoid units.
    alpha : float or "auto"
        The ridge penalty. 0 gives the pseudo-inverse of the original method. "auto" takes the one
        with the least leave-one-out error. Where `groups` gives a patient several rows, whole
        patients are left out instead, in up to ten folds.
    pruning : {None, "op"}
        Keep only the units that hpelm's optimal pruning picks. It needs the `[hpelm]` extra.
    random_state : int, optional
        Seeds the hidden weights.

    Attributes
    ----------
    alpha_ : float
        The penalty that was used.
    mean_, scale_ : arrays of shape (n_features,)
    hidden_weights_ : array of shape (n_features, n_units)
    hidden_bias_ : array of shape (n_units,)
    output_weights_ : array of shape (n_units, n_classes)
    error_variance_ : float

    See Also
    --------
    LogitBoostClassifier, LogisticClassifier

    Notes
    -----
    With ten or more rows for each hidden unit, and no patient with several rows, `alpha="auto"`
    uses generalised cross-validation in place of the leave-one-out error.

    References
    ----------
    Huang, Zhu and Siew 2006, Neurocomputing 70.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> X, y = np.arange(40.0)[:, None], ["low"] * 20 + ["high"] * 20
    >>> fl.ELMClassifier(random_state=0).fit(X, y).predict([[3], [35]]).tolist()
    ['low', 'high']
    """

    n_hidden: int = field(default=200, kw_only=False)
    alpha: float | str = "auto"
    pruning: str | None = None
    random_state: Any = None

    __metadata_request__fit = {"groups": True}
    _parameter_constraints = {
        "n_hidden": [integer(1)],
        "alpha": [real(0), one_of("auto")],
        "pruning": [one_of("op"), None],
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Draw the hidden layer, and solve for the output weights; `groups` are the patients."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64)
        groups = None if groups is None else required_patients(X, groups)
        labels, class_weights = self._encode(y)
        targets = np.eye(len(self.classes_))[labels]
        rng = np.random.default_rng(draw_seed(self.random_state))
        self.mean_, self.scale_ = column_scaling(X)
        self.hidden_weights_ = (
            rng.standard_normal((X.shape[1], self.n_hidden)) * 3 / np.sqrt(X.shape[1])
        )
        self.hidden_bias_ = rng.standard_normal(self.n_hidden)
        folds = _patient_folds(groups, labels) if self.alpha == "auto" else None
        self._solve(X, targets, class_weights[labels], folds)
        if self.pruning:
            self._prune(X, targets)
            self._solve(X, targets, class_weights[labels], folds)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the outputs; for two classes, half their difference."""
        return as_decision(self._outputs(X))

    def _logits(self, X: Any) -> np.ndarray:
        return self._outputs(X) / self.error_variance_

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return np.concatenate(
            [hidden @ self.output_weights_ for _, hidden in self._hidden(X, np.float64)]
        )

    def _hidden(
        self, X: np.ndarray, dtype: type[np.floating]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the hidden layer in blocks that stay in the processor's cache."""
        weights, bias = -self.hidden_weights_.astype(dtype), self.hidden_bias_.astype(dtype)
        for start in range(0, len(X), _BLOCK):
            rows = slice(start, start + _BLOCK)
            scaled = X[rows] - self.mean_
            scaled *= 1 / self.scale_
            hidden = scaled.astype(dtype, copy=False) @ weights
            hidden -= bias
            yield rows, sigmoid_of_negated(hidden)

    def _solve(
        self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray, folds: np.ndarray | None
    ) -> None:
        least = _LEAST_ALPHA_IN_SINGLE * weights.sum()
        is_auto = self.alpha == "auto"
        alphas = np.maximum(_ALPHAS, least) if is_auto else np.array([self.alpha], float)
        # Single precision is twice as fast.
        dtype = np.float32 if len(X) > 4 * _BLOCK and alphas[0] >= least else np.float64
        parts = [
            NormalEquations.of(self._weighted(X[rows], targets[rows], weights[rows], dtype))
            for rows in ([slice(None)] if folds is None else folds)
        ]
        whole = sum(parts[1:], parts[0])
        path = RidgePath(whole, alphas)
        if folds is not None:
            errors = np.sum([RidgePath(whole - part, alphas).errors(part) for part in parts], 0)
        elif is_auto and len(X) < _ROWS_FOR_MEAN_LEVERAGE * self.n_hidden:
            errors = path.leave_one_out_errors(self._weighted(X, targets, weights, dtype))
        else:
            errors = path.generalised_errors(len(X))
        best = int(np.argmin(errors))
        self.alpha_, self.output_weights_ = float(alphas[best]), path.coefficients[best]
        self.error_variance_ = float(np.clip(errors[best] / weights.sum(), _LEAST_VARIANCE, 1))

    def _weighted(
        self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray, dtype: type[np.floating]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of the hidden layer and of the targets, each row times its weight's root."""
        roots = np.sqrt(weights)[:, None].astype(dtype)
        for rows, hidden in self._hidden(X, dtype):
            if self.class_weight is not None:
                hidden *= roots[rows]
            yield hidden, targets[rows].astype(dtype) * roots[rows]

    def _upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        is_fitted = "output_weights_" in state
        return state | {"alpha_": state["alpha"]} if version == 2 and is_fitted else state

    def _prune(self, X: np.ndarray, targets: np.ndarray) -> None:
        """Keep only arrays of hpelm's model, which does not pickle."""
        hpelm = require("hpelm", "hpelm", "ELMClassifier(pruning='op')")
        model = hpelm.ELM(X.shape[1], targets.shape[1], norm=max(self.alpha_, 1e-9))
        # hpelm's sigmoid is 1 / (1 + exp(x)), the mirror image of ours.
        model.add_neurons(self.n_hidden, "sigm", -self.hidden_weights_, -self.hidden_bias_)
        model.train((X - self.mean_) / self.scale_, targets, "LOO", "OP", "r")
        ((_, _, weights, bias),) = model.nnet.neurons
        self.hidden_weights_, self.hidden_bias_ = -np.array(weights), -np.array(bias)


def _patient_folds(groups: Any, labels: np.ndarray) -> np.ndarray | None:
    """Return which rows each fold holds, or `None` if there are no patients to keep together."""
    if groups is None:
        return None
    _, first_rows, owner = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_rows) == len(owner):
        return None
    if len(first_rows) == 1:
        warnings.warn(
            "One training patient is too few to leave out, so ELMClassifier chooses alpha by"
            " leaving out slices.",
            SafeguardWarning,
            stacklevel=3,
        )
        return None
    # Dealt out in the order of their classes, so that the folds have like shares of each.
    places = np.argsort(np.argsort(labels[first_rows], kind="stable"))
    n_folds = min(len(places), _MOST_FOLDS)
    return places[owner] % n_folds == np.arange(n_folds)[:, None]
