"""The default fitness: how well a model of a subset is expected to predict new patients.

The subset that fits the labels best owes much to luck. So subsets are judged against the mean of
all models instead, as in projection predictive selection (Piironen, Paasiniemi and Vehtari 2020,
Electronic Journal of Statistics 14).

Columns and targets are normalised as by `Rows`, so a ridge penalty is divided by the sample
size. Any outcome that can be put as such targets can be selected for.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from featurelung.metrics.survival import is_survival
from featurelung.selection.base import Rows
from featurelung.selection.pairs import Regression, helpful_pairs
from featurelung.selection.posterior import average_models

# What a feature must add, in percent of the outcome's variance. The second part is times the root
# of its rank by correlation with the outcome, so that of like features the plainest is kept.
_COST, _COST_BY_RANK = 0.02, 0.003
# In standard deviations. Beyond it, one odd patient of a rare class would look like an effect.
_FARTHEST = 3.0
# Of a subset's ridge regression, which so expects a feature's effect to be a tenth of the outcome's
# spread. Features may all but determine a number, whose penalty falls with its noise.
_PENALTY = 100.0
_LEAST_SCREENED = 40
_MOST_COLUMNS_FOR_PAIRS = 4000


class PredictiveFitness:
    """The percentage of the outcome's variance that a subset should explain, less its cost.

    The subset's model is ridge regression, and the posterior mean stands for the truth. A pair that
    helps only together adds what it explains. Subsets are drawn from `candidates`, and number their
    features by their place in it.
    """

    candidates: np.ndarray
    path: list[int]

    def __init__(
        self, X: np.ndarray, y: np.ndarray, rows: Rows, classifies: bool, seed: int
    ) -> None:
        self.classifies, self.seed = classifies, seed
        # As normal scores, so that an outlier of y cannot vouch for an outlier of a feature.
        outcome = y if classifies or is_survival(y) else ndtri((rankdata(y) - 0.5) / len(y))
        plain, targets = rows.normalised(X), rows.targets(outcome, classifies)
        varying = np.flatnonzero(plain.any(axis=0)) if plain.any() else np.zeros(1, int)
        plain = plain[:, varying]
        columns = _clipped(plain, rows)
        self.sample_size = rows.sample_size(columns, targets)
        self.by_chance = chance_share(columns, self.sample_size)
        self._prepare(columns, targets, {})
        # Unclipped, or the difference of two like columns would be lost in their tails.
        searched = _largest_first(columns.T @ targets)[:_MOST_COLUMNS_FOR_PAIRS]
        bonuses, rest = {}, targets
        model = Regression(targets, self.sample_size)
        for column in plain[:, self.candidates[self.path]].T:
            model = model.plus(column, self.penalty)
        for pair, fit in helpful_pairs(plain[:, searched], model, rows):
            bonuses[tuple(searched[pair])] = 100 * np.sum(fit**2) / targets.shape[1]
            rest = rest - fit
        if bonuses:
            # What the pairs explain had passed for noise, which other columns fitted by luck.
            self._prepare(columns, rest, bonuses)
        self.candidates = varying[self.candidates]

    def __call__(self, subsets: Sequence[Sequence[int] | np.ndarray]) -> np.ndarray:
        """Score many subsets at once, each filled up to the largest with a column of zeros."""
        kept = np.full((len(subsets), max(map(len, subsets), default=0)), -1)
        for row, subset in zip(kept, subsets, strict=True):
            row[: len(subset)] = subset
        grams, identity = self._gram[kept[:, :, None], kept[:, None]], np.eye(kept.shape[1])
        slopes = np.linalg.solve(grams + self.penalty * identity, self._moments[kept])
        covariances = (1 - self.by_chance) * grams + self.by_chance * identity
        variance = np.sum(slopes * (covariances @ slopes), axis=(1, 2))
        agreement = np.sum(slopes * self._expected[kept], axis=(1, 2))
        explained = agreement * np.abs(agreement) / np.where(variance > 0, variance, 1)
        fitness = 100 * explained / slopes.shape[2] - self._costs[kept].sum(axis=1)
        for (first, second), bonus in self.bonuses.items():
            fitness += bonus * ((kept == first).any(axis=1) & (kept == second).any(axis=1))
        return fitness

    def promising(self, max_features: int) -> list[list[int]]:
        """Return subsets to start from, fittest first.

        They are forward selection's and those of the largest effects, with and without the pairs.
        """
        paired = [member for pair in self.bonuses for member in pair]
        by_effect = list(range(min(_LEAST_SCREENED // 2, len(self.candidates))))
        starts = [path[:size] for path in (self.path, by_effect) for size in range(len(path) + 1)]
        subsets = sorted(
            {
                tuple(sorted(_without_repeats(features)[:max_features]))
                for start in starts
                for features in (start, paired + start)
                if features
            }
        )
        return [list(subsets[index]) for index in np.argsort(-self(subsets), kind="stable")]

    def _prepare(
        self, columns: np.ndarray, targets: np.ndarray, bonuses: dict[tuple[int, ...], float]
    ) -> None:
        """Estimate the truth, screen the columns, and keep what scoring their subsets takes."""
        rng = np.random.default_rng(self.seed)
        effects, noise, n_effects = average_models(columns, targets, self.sample_size, rng)
        self.penalty = _PENALTY * (1 if self.classifies else noise) / self.sample_size
        moments = columns.T @ targets
        # Each column's covariance with the truth, in new patients.
        observed = columns.T @ (columns @ effects)
        expected = (1 - self.by_chance) * observed + self.by_chance * effects
        by_correlation = _largest_first(moments)
        costs = _COST + _COST_BY_RANK * np.sqrt(1 + np.argsort(by_correlation))
        # Those that follow the outcome best may all measure one thing, such as size.
        by_effect = _largest_first(effects)[: max(_LEAST_SCREENED, 2 * round(n_effects))]
        places = _without_repeats([*by_effect, *by_correlation[:_LEAST_SCREENED], *chain(*bonuses)])
        self.candidates = np.array(places)
        self.bonuses = {tuple(map(places.index, pair)): bonuses[pair] for pair in bonuses}
        self._gram = np.pad(columns[:, places].T @ columns[:, places], (0, 1))
        self._moments, self._expected, self._costs = (
            np.insert(part[places], len(places), 0, axis=0) for part in (moments, expected, costs)
        )
        self.path = self._forward()

    def _forward(self) -> list[int]:
        """Add the best candidates for as long as they pay; to a long path, several at a time."""
        path: list[int] = []
        best = -np.inf
        while len(path) < len(self.candidates):
            others = np.setdiff1d(np.arange(len(self.candidates)), path)
            fitness = self([[*path, other] for other in others])
            leaders = np.argsort(-fitness, kind="stable")[: 1 + len(path) // 20]
            if fitness.max() <= best:
                break
            path += others[leaders[fitness[leaders] > best]].tolist()
            best = self([path])[0]
        return path


def chance_share(columns: np.ndarray, sample_size: int) -> float:
    """Return the share of the columns' squared correlations that chance alone would give.

    New patients will not repeat that share, so correlations are shrunk by it.
    """
    n_rows, n_columns = columns.shape
    gram = columns.T @ columns if n_columns < n_rows else columns @ columns.T
    by_chance = n_columns * (n_columns - 1) / max(sample_size - 1, 1)
    return by_chance / max(np.sum(gram**2) - n_columns, by_chance, 1e-12)


def _clipped(columns: np.ndarray, rows: Rows) -> np.ndarray:
    """Draw in the outliers of normalised columns. Each pass shows those that the farthest hid."""
    roots = np.sqrt(rows.weights)[:, None]
    for _ in range(3):
        columns = rows.normalised(np.clip(columns / roots, -_FARTHEST, _FARTHEST))
    return columns


def _largest_first(rows: np.ndarray) -> np.ndarray:
    return np.argsort(-np.sum(rows**2, axis=1), kind="stable")


def _without_repeats(places: list[int]) -> list[int]:
    return list(dict.fromkeys(places))
