"""The extreme learning machine (Huang et al. 2006)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.utils.validation import check_is_fitted, validate_data

from featurelung._estimator import draw_seed, integer, one_of, parameters, real, require
from featurelung.classifiers.base import Classifier, as_decision, column_scaling

_BLOCK = 1024
# The least error variance, so that a perfect fit does not claim certainty.
_LEAST_VARIANCE = 0.1


@parameters
class ELMClassifier(Classifier):
    """Ridge regression to one-hot targets on a random, fixed layer of sigmoid units.

    The input is standardised here, and the hidden weights are drawn as in hpelm. Probabilities
    are the softmax of the outputs over their error variance, which generalised cross-validation
    estimates.

    Parameters
    ----------
    n_hidden : int
        The number of sigmoid units.
    alpha : float
        The ridge penalty. 0 gives the pseudo-inverse of the original method.
    pruning : {None, "op"}
        Keep only the units that hpelm's optimal pruning picks. It needs the `[hpelm]` extra.
    random_state : int, optional
        Seeds the hidden weights.

    Attributes
    ----------
    mean_, scale_ : arrays of shape (n_features,)
    hidden_weights_ : array of shape (n_features, n_units)
    hidden_bias_ : array of shape (n_units,)
    output_weights_ : array of shape (n_units, n_classes)
    error_variance_ : float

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
    alpha: float = 1.0
    pruning: str | None = None
    random_state: Any = None

    _parameter_constraints = {
        "n_hidden": [integer(1)],
        "alpha": [real(0)],
        "pruning": [one_of("op"), None],
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any) -> Self:
        """Draw the hidden layer, and solve for the output weights."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64)
        labels, class_weights = self._encode(y)
        targets = np.eye(len(self.classes_))[labels]
        rng = np.random.default_rng(draw_seed(self.random_state))
        self.mean_, self.scale_ = column_scaling(X)
        self.hidden_weights_ = (
            rng.standard_normal((X.shape[1], self.n_hidden)) * 3 / np.sqrt(X.shape[1])
        )
        self.hidden_bias_ = rng.standard_normal(self.n_hidden)
        if self.pruning:
            self._prune(X, targets)
        self._solve(X, targets, class_weights[labels])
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
            # SciPy's expit is not vectorised. An overflow gives the right limit, 0.
            with np.errstate(over="ignore"):
                np.exp(hidden, out=hidden)
            hidden += 1
            yield rows, np.divide(1, hidden, out=hidden)

    def _solve(self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        n_units = len(self.hidden_bias_)
        # Single precision is twice as fast, where the penalty dwarfs its rounding error.
        is_large = len(X) > 4 * _BLOCK and self.alpha > 1e-5 * weights.sum()
        dtype = np.float32 if is_large else np.float64
        roots = np.sqrt(weights)[:, None].astype(dtype)
        targets = targets.astype(dtype) * roots
        gram, moments = np.zeros((n_units, n_units)), np.zeros((n_units, targets.shape[1]))
        for rows, hidden in self._hidden(X, dtype):
            if self.class_weight is not None:
                hidden *= roots[rows]
            gram += hidden.T @ hidden
            moments += hidden.T @ targets[rows]
        penalised = gram + self.alpha * np.eye(n_units)
        inverse = (
            np.linalg.inv(penalised)
            if self.alpha > 1e-12 * gram.trace()
            else linalg.pinvh(penalised)
        )
        self.output_weights_ = inverse @ moments
        residual = weights.sum() - np.sum(
            self.output_weights_ * (2 * moments - gram @ self.output_weights_)
        )
        unspent = max(1 - np.sum(inverse * gram) / len(X), 1 / len(X))
        self.error_variance_ = float(
            np.clip(residual / weights.sum() / unspent**2, _LEAST_VARIANCE, 1)
        )

    def _prune(self, X: np.ndarray, targets: np.ndarray) -> None:
        """Keep only arrays of hpelm's model, which does not pickle."""
        hpelm = require("hpelm", "hpelm", "ELMClassifier(pruning='op')")
        model = hpelm.ELM(X.shape[1], targets.shape[1], norm=max(self.alpha, 1e-9))
        # hpelm's sigmoid is 1 / (1 + exp(x)), the mirror image of ours.
        model.add_neurons(self.n_hidden, "sigm", -self.hidden_weights_, -self.hidden_bias_)
        model.train((X - self.mean_) / self.scale_, targets, "LOO", "OP", "r")
        ((_, _, weights, bias),) = model.nnet.neurons
        self.hidden_weights_, self.hidden_bias_ = -np.array(weights), -np.array(bias)
