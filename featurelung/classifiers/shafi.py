"""The hybrid classifier of Shafi and Chinnappan 2024."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, logsumexp
from sklearn.utils.validation import validate_data

from featurelung._estimator import integer, one_of, parameters
from featurelung.classifiers.base import column_scaling
from featurelung.classifiers.neural import NeuralClassifier
from featurelung.networks import runtime

_LOSSES = {"squeezenet": "tversky", "dcnn": "cross_entropy"}
# Three poolings need this much.
_LEAST_SIDE = 8
# A histogram bin that was almost always empty would otherwise swamp the input.
_LARGEST_Z = 10


@parameters
class HybridSqueezeNetClassifier(NeuralClassifier):
    """The mean probability of an attention SqueezeNet and a plain CNN, on rows of features.

    Each row is standardised, padded with zeros and folded into a square. The SqueezeNet learns
    by a Tversky loss. The paper's equations are unavailable, so all of this is our reading.
    Training needs the `[torch]` extra and predicting does not. Rows carry no ids, so early stopping
    needs `groups`.

    Parameters
    ----------
    network : {"hybrid", "squeezenet", "dcnn"}
        Both networks, or one alone.
    image_size : int, optional
        The side of the square. By default the least that holds a row; a smaller one folds the
        row into several channels.

    See Also
    --------
    recipes.shafi2024

    References
    ----------
    Shafi and Chinnappan 2024, PLoS ONE 19(5), doi:10.1371/journal.pone.0302507.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> X = np.random.default_rng(0).normal(size=(8, 16))
    >>> tiny = fl.HybridSqueezeNetClassifier(network="dcnn", width=0.05, epochs=1)
    >>> tiny.fit(X, [0, 1] * 4).predict_proba(X).shape
    (8, 2)
    """

    network: str = "hybrid"
    image_size: int | None = None
    epochs: int = 50
    batch_size: int = 32

    _parameter_constraints = {
        "network": [one_of("hybrid", *_LOSSES)],
        "image_size": [integer(_LEAST_SIDE), None],
    }

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train; `groups` are the patients of the rows."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64)
        self.mean_, self.scale_ = column_scaling(X)
        side = self.image_size or max(_LEAST_SIDE, math.ceil(math.sqrt(X.shape[1])))
        self.input_shape_ = (math.ceil(X.shape[1] / side**2), side, side)
        plans = {
            name: ({"name": name, "width": self.width, "input_shape": self.input_shape_}, loss)
            for name, loss in _LOSSES.items()
            if self.network in ("hybrid", name)
        }
        self._train(self._folded(X), y, None if groups is None else np.asarray(groups), plans)
        return self

    def _logits(self, X: Any) -> np.ndarray:
        X = validate_data(self, X, dtype=np.float64, reset=False)
        batches = [
            X[start : start + self.batch_size] for start in range(0, len(X), self.batch_size)
        ]
        scores = [
            [runtime.run(model, self._folded(rows)) for rows in batches]
            for model in self.weights_.values()
        ]
        return logsumexp(
            [log_softmax(np.concatenate(parts, dtype=np.float64), axis=1) for parts in scores],
            axis=0,
        )

    def _folded(self, X: np.ndarray) -> np.ndarray:
        folded = np.zeros((len(X), math.prod(self.input_shape_)), np.float32)
        scores = X - self.mean_
        scores /= self.scale_
        folded[:, : X.shape[1]] = np.clip(scores, -_LARGEST_Z, _LARGEST_Z, out=scores)
        return folded.reshape(len(X), *self.input_shape_)
