"""The default fitness: how probable a subset is, given the data, in a Bayesian linear model.

Columns and targets are normalised as by `Rows`, so a ridge penalty is divided by the number of
patients. Any outcome that can be put as such targets can be selected for.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit, ndtri
from scipy.stats import rankdata

from featurelung.metrics.survival import is_survival
from featurelung.selection.base import Rows
from featurelung.selection.pairs import best_contrast, best_product

# A coefficient's prior variance is the noise's over the penalty. One feature's effect on a class
# is about a tenth of the noise; a number may be all but determined by its features.
_CLASS_PENALTIES = (100.0,)
_NUMBER_PENALTIES = (100.0, 10.0, 1.0)
# Only a large effect can be told from the luckiest of so many pairs.
_PAIR_PENALTY = 1.0
# Where most columns bear on the outcome, they repeat each other, and few are wanted still.
_LEAST_COST = 0.3
_N_SCREENED = 200
_MOST_COLUMNS_FOR_PAIRS = 4000
_MOST_PAIRS = 10


class EvidenceFitness:
    """A subset's log posterior odds against a model without features.

    That is the log evidence of ridge regression, less `cost` for each feature, plus a bonus for
    each pair that helps only together. Subsets are drawn from `candidates`, and number their
    features by their place in it.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray, rows: Rows, classifies: bool) -> None:
        self.rows = rows
        self.penalties = np.divide(
            _CLASS_PENALTIES if classifies else _NUMBER_PENALTIES, rows.n_patients
        )
        # As normal scores, so that an outlier of y cannot vouch for an outlier of a feature.
        outcome = y if classifies or is_survival(y) else ndtri((rankdata(y) - 0.5) / len(y))
        columns, targets = rows.normalised(X), rows.targets(outcome, classifies)
        empty = Regression(targets, rows.n_patients)
        alone = _log_mean_exp([empty.gains(columns, penalty) for penalty in self.penalties])
        varying = np.flatnonzero(columns.any(axis=0)) if columns.any() else np.zeros(1, int)
        ranked = varying[np.argsort(-alone[varying], kind="stable")]
        columns = columns[:, ranked]
        n_independent = n_effective_columns(columns, rows.n_patients)
        self.cost = max(-logit(signal_share(alone[ranked], n_independent)), _LEAST_COST)

        paths, models = zip(
            *(self._forward(empty, columns, p) for p in self.penalties), strict=True
        )
        bonuses = self._pairs(models[-1], columns[:, :_MOST_COLUMNS_FOR_PAIRS])
        places = sorted(set(range(min(len(ranked), _N_SCREENED))).union(*paths, *bonuses))
        self.candidates = ranked[places]
        self.paths = [[places.index(column) for column in path] for path in paths]
        self.bonuses = {frozenset(map(places.index, pair)): bonuses[pair] for pair in bonuses}
        table = np.hstack([columns[:, places], targets])
        self._targets = np.arange(len(places), table.shape[1])
        is_feature = np.diag(np.arange(table.shape[1]) < len(places))
        self._grams = table.T @ table + self.penalties[:, None, None] * is_feature

    def __call__(self, subset: np.ndarray) -> float:
        kept, members = np.concatenate([subset, self._targets]), set(subset.tolist())
        # The factor's diagonal holds both determinants: the features', then the residuals'.
        factor = np.linalg.cholesky(self._grams[:, kept[:, None], kept])
        logs, size = np.log(factor.diagonal(axis1=1, axis2=2)), len(subset)
        complexity = logs[:, :size].sum(axis=1) - size / 2 * np.log(self.penalties)
        fit = (1 - self.rows.n_patients) * logs[:, size:].sum(axis=1)
        bonus = sum(bonus for pair, bonus in self.bonuses.items() if pair <= members)
        evidence = _log_mean_exp(fit - len(self._targets) * complexity)
        return float(evidence - self.cost * size + bonus)

    def promising(self, max_features: int) -> list[list[int]]:
        """Return subsets to start from, fittest first: forward selection's, with the pairs."""
        paired = [member for pair in self.bonuses for member in pair]
        starts = [path[:size] for path in self.paths for size in range(len(path) + 1)]
        subsets = {
            tuple(dict.fromkeys(features))[:max_features]
            for start in starts
            for features in (start, paired + start)
            if features
        }
        return [list(s) for s in sorted(subsets, key=lambda s: (-self(np.array(s)), s))]

    def _forward(
        self, model: Regression, columns: np.ndarray, penalty: float
    ) -> tuple[list[int], Regression]:
        """Add the best of the ranked columns for as long as it pays its cost.

        The first columns may all measure one thing, such as size, so the others can enter too. They
        pay for being the best of so many more.
        """
        path: list[int] = []
        surcharge = np.log(columns.shape[1] / _N_SCREENED)
        while True:
            gains = model.gains(columns, penalty)
            gains[_N_SCREENED:] -= surcharge
            gains[path] = -np.inf
            if path and gains.max() <= self.cost:
                return path, model
            path.append(int(gains.argmax()))
            model = model.plus(columns[:, path[-1]], penalty)

    def _pairs(self, model: Regression, columns: np.ndarray) -> dict[frozenset[int], float]:
        """Return the pairs that add more than either member does, by more than luck would."""
        bonuses: dict[frozenset[int], float] = {}
        n_columns, penalty = columns.shape[1], _PAIR_PENALTY / self.rows.n_patients
        if n_columns < 2:
            return bonuses
        # Half of the terms are contrasts, and half products.
        log_n_terms = np.log(n_columns * (n_columns - 1))
        for search in (best_contrast, best_product):
            for _ in range(_MOST_PAIRS):
                pair, term = search(columns, model.residuals, self.rows)
                together, *alone = model.gains(np.column_stack([term, columns[:, pair]]), penalty)
                margin = together - max(0, *alone) - log_n_terms
                if margin <= 0:
                    break
                # The pair has paid for its members, so they are not charged again.
                price = self.cost + model.complexity(1 + self.penalties[0], self.penalties[0])
                bonuses[frozenset(pair)] = margin + 2 * price
                model = model.plus(term, penalty)
        return bonuses


class Regression:
    """A Bayesian ridge regression that grows one column at a time."""

    def __init__(
        self, targets: np.ndarray, n_patients: int, basis: np.ndarray | None = None
    ) -> None:
        self.targets, self.n_patients = targets, n_patients
        # The hat matrix is this times its transpose.
        self.basis = np.empty((len(targets), 0)) if basis is None else basis
        self.residuals = targets - self.basis @ (self.basis.T @ targets)

    def gains(self, columns: np.ndarray, penalty: float) -> np.ndarray:
        """Return how much each column would raise the log evidence."""
        unspent = penalty + _squares(columns) - _squares(self.basis.T @ columns)
        moments = self.residuals.T @ columns
        explained = np.sum(moments * np.linalg.solve(self.targets.T @ self.residuals, moments), 0)
        fit = (1 - self.n_patients) / 2 * np.log1p(-explained / unspent)
        return fit - self.complexity(unspent, penalty)

    def complexity(self, unspent: np.ndarray, penalty: float) -> np.ndarray:
        """Return what a coefficient costs for being free: the log of Occam's factor, negated."""
        return self.targets.shape[1] / 2 * np.log(unspent / penalty)

    def plus(self, column: np.ndarray, penalty: float) -> Regression:
        """Return the regression with one more column."""
        new = column - self.basis @ (self.basis.T @ column)
        basis = np.column_stack([self.basis, new / np.sqrt(penalty + column @ new)])
        return Regression(self.targets, self.n_patients, basis)


def n_effective_columns(columns: np.ndarray, n_patients: int) -> float:
    """Return how many independent columns these are worth: from one, for copies, to all."""
    n_rows, n_columns = columns.shape
    gram = columns.T @ columns if n_columns < n_rows else columns @ columns.T
    by_chance = n_columns * (n_columns - 1) / max(n_patients - 1, 1)
    return n_columns**2 / max(np.sum(gram**2) - by_chance, n_columns)


def signal_share(log_evidence: np.ndarray, n_independent: float) -> float:
    """Estimate the share of columns that bear on the outcome, from each one's own evidence.

    It is Laplace's rule of succession over the independent columns, each counted by its
    probability of being one that does. The steps start from none, and stop early where the
    evidence is too weak to move them.
    """
    share = 1 / (n_independent + 2)
    for _ in range(50):
        n_signals = n_independent * expit(log_evidence + logit(share)).mean()
        share = (n_signals + 1) / (n_independent + 2)
    return share


def _squares(columns: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", columns, columns)


def _log_mean_exp(logs: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(logs) - np.log(len(logs))
