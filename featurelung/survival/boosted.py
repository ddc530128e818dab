"""Boosted trees on Cox's partial likelihood."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from itertools import islice

import numpy as np

from featurelung._estimator import POSITIVE, integer, parameters
from featurelung.classifiers.trees import Tree, TreeGrower, join_trees, predict_trees
from featurelung.metrics.partial_likelihood import RiskSets
from featurelung.survival.base import HazardModel, Training

_MOST_TREES = 1000
_LARGEST_RESPONSE = 4.0
_LEAST_WEIGHT = 1e-10


@parameters
class BoostedCoxModel(HazardModel):
    """A Cox model whose risk is a sum of trees, for effects that bend or depend on each other.

    Each tree is a Newton step on the partial likelihood with Efron's ties, grown as LogitBoost's
    are. Nothing is random.

    Parameters
    ----------
    n_estimators : int, optional
        The number of trees. By default the one, up to 1,000, under which held-out patients are
        likeliest in five folds.
    learning_rate : float
        The share of each tree's step that is taken.
    max_leaf_nodes : int
        The most leaves of a tree. With 2, the risk is a sum over single features.
    min_samples_leaf : int
        The fewest rows in a leaf.
    max_bins : int
        Columns with more distinct values than this are binned by quantiles.

    Attributes
    ----------
    n_estimators_ : int
        The number of trees that were grown.
    feature_importances_ : array of shape (n_features,)
        Each feature's share of the trees' gain.
    trees_ : dict of arrays
        The `feature`, `threshold`, `left` and `value` of all nodes, tree after tree.
    roots_ : array of shape (n_trees, 1)
        Where each tree starts.

    See Also
    --------
    CoxModel, LogitBoostClassifier

    References
    ----------
    Ridgeway 1999, Computing Science and Statistics 31.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-2, 2, size=(300, 1))
    >>> days = rng.exponential(1000 * np.exp(-X[:, 0] ** 2))
    >>> y = fl.survival_target(time=np.minimum(days, 900), event=days < 900)
    >>> low, middle, high = fl.BoostedCoxModel().fit(X, y).predict([[-1.8], [0], [1.8]])
    >>> bool(middle < min(low, high))
    True
    """

    n_estimators: int | None = field(default=None, kw_only=False)
    learning_rate: float = 0.05
    max_leaf_nodes: int = 3
    min_samples_leaf: int = 10
    max_bins: int = 64

    _parameter_constraints = {
        "n_estimators": [integer(1), None],
        "learning_rate": [POSITIVE],
        "max_leaf_nodes": [integer(2)],
        "min_samples_leaf": [integer(1)],
        "max_bins": [integer(2, 256)],
    }

    def _fit(self, training: Training) -> None:
        self.n_estimators_ = self.n_estimators or 1 + training.best_stage(
            self._stages, "n_estimators"
        )
        trees = list(islice(self._trees(training.X, training.risk_sets()), self.n_estimators_))
        self.roots_, self.trees_, self.feature_importances_ = join_trees(
            trees, self.n_estimators_, self.n_features_in_
        )

    def _risk(self, X: np.ndarray) -> np.ndarray:
        return predict_trees(X, self.roots_, **self.trees_)[:, 0]

    def _stages(self, X: np.ndarray, trained: RiskSets, other: np.ndarray) -> Iterator[np.ndarray]:
        risk, root = np.zeros(len(other)), np.zeros((1, 1), dtype=np.int64)
        for tree in islice(self._trees(X, trained), _MOST_TREES):
            step = predict_trees(other, root, tree.feature, tree.threshold, tree.left, tree.value)
            risk = risk + step[:, 0]
            yield risk

    def _trees(self, X: np.ndarray, risk_sets: RiskSets) -> Iterator[Tree]:
        grower = TreeGrower(
            X, np.ones(len(X)), self.max_bins, self.max_leaf_nodes, self.min_samples_leaf, 0.0
        )
        risk = np.zeros(len(X))
        while True:
            likelihood = risk_sets.likelihood(risk)
            # An early event was hardly expected, so its Newton step is huge. More weight shortens
            # it, and unlike clipping leaves the gradient as it is.
            floor = np.maximum(likelihood.residuals / _LARGEST_RESPONSE, _LEAST_WEIGHT)
            weights = np.maximum(likelihood.expected, floor)
            yield grower.boost(
                np.column_stack([weights, likelihood.residuals]), float(self.learning_rate), risk
            )
