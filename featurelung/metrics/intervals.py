"""95% intervals from reweighting patients, with one more patient than was seen.

A bootstrap of six patients who were all found can only say "1.00 to 1.00". So each resample (a
Bayesian bootstrap: exponential weights) also holds one unseen patient, who is placed once where
they lower the metric the most and once where they raise it the most. The interval runs from a
low quantile of the former to a high quantile of the latter. For a share of patients this is
Clopper and Pearson's exact interval.

Where the model is refitted in each split, the splits share training patients, and the figure varies
more than its test patients show. Nadeau and Bengio's correction (2003) says by how much.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

# With up to this many patients, their rows cannot show how alike a patient's rows are.
_FEW_PATIENTS = 10
# Under 2.5%, since resamples of patients with unequal numbers of rows vary a little too little.
_TAIL = 0.02
_MOST_WEIGHTS_AT_ONCE = 2**21

Metrics = dict[str, np.ndarray]
# From each row's weight (resamples, rows) and the unseen patient's (resamples,), the metrics
# for each place that the unseen patient can take.
Scorer = Callable[[np.ndarray, np.ndarray], Iterable[Metrics]]


@dataclass(frozen=True)
class Resampled:
    """Each metric's value, and its least and its most in each resample."""

    value: pd.Series
    least: pd.DataFrame
    most: pd.DataFrame

    @classmethod
    def of(
        cls, scorer: Scorer, patients: Any, n_resamples: int, seed: int, inflation: float = 1
    ) -> Resampled:
        """Resample the patients of some rows. One seed gives the same patients the same weights.

        `inflation` multiplies the weights' variance, and so that of every metric.
        """
        owner, ids = pd.factorize(np.asarray(patients), sort=True)
        value = _extremes(scorer(np.ones((1, len(owner))), np.zeros(1)))[0].iloc[0]
        rng, size = np.random.default_rng(seed), max(1, _MOST_WEIGHTS_AT_ONCE // len(owner))
        blocks = [(pd.DataFrame(columns=value.index, dtype=float),) * 2]
        for start in range(0, n_resamples, size):
            count = min(size, n_resamples - start)
            weights = rng.gamma(1 / inflation, inflation, size=(count, len(ids)))
            blocks.append(_extremes(scorer(weights[:, owner], rng.exponential(size=count))))
        least, most = (pd.concat(side, ignore_index=True) for side in zip(*blocks, strict=True))
        return cls(value, least, most)

    def __sub__(self, other: Resampled) -> Resampled:
        return Resampled(self.value - other.value, self.least - other.most, self.most - other.least)

    def table(self) -> pd.DataFrame:
        """Return each `metric`'s `value`, `low` and `high`."""
        low = np.minimum(self.least.quantile(_TAIL, interpolation="lower"), self.value)
        high = np.maximum(self.most.quantile(1 - _TAIL, interpolation="higher"), self.value)
        table = pd.DataFrame({"value": self.value, "low": low, "high": high})
        return table.rename_axis("metric").reset_index()

    def p_values(self) -> pd.Series:
        """Return for each metric the two-sided level at which its interval would just reach 0."""
        n_resamples = len(self.least)
        beyond = np.minimum((self.least <= 0).sum(), (self.most >= 0).sum())
        levels = ((beyond + 1) / (n_resamples + 1) * 0.025 / _TAIL * 2).clip(upper=1)
        return levels.where(self.value.notna() & self.least.notna().any())


def refitting_inflation(n_tests: np.ndarray, n_trained: float) -> float:
    """Return a figure's variance under refitting, as a multiple of the bootstrap's.

    `n_tests` is how many splits test each patient, and `n_trained` how many patients a split trains
    on. Nadeau and Bengio add one patient's variance divided by that number.
    """
    effective_patients = np.sum(n_tests) ** 2 / np.sum(n_tests**2)
    return float(1 + effective_patients / n_trained)


def unseen_rows(patients: np.ndarray, successes: np.ndarray | None = None) -> float:
    """Return how many rows the unseen patient counts for, given how well each row did, 0 to 1.

    The design effect is a whole patient's rows where those succeed or fail together, and one row
    where they do so independently. It is only estimated, so we take twice that. Few patients, or
    no failure at all, cannot show independence.
    """
    owner, ids = pd.factorize(patients)
    whole = float(np.sum(np.bincount(owner) ** 2) / len(owner))
    if successes is None or not 0 < (mean := successes.mean()) < 1:
        return whole
    design_effect = np.sum(np.bincount(owner, successes - mean) ** 2) / len(owner)
    design_effect /= mean * (1 - mean)
    least = whole * min(1, _FEW_PATIENTS / len(ids)) ** 2
    return float(np.clip(2 * design_effect, least, whole))


def _extremes(placements: Iterable[Metrics]) -> tuple[pd.DataFrame, pd.DataFrame]:
    values: dict[str, list[np.ndarray]] = {}
    for metrics in placements:
        for name, resamples in metrics.items():
            values.setdefault(name, []).append(resamples)
    least, most = (
        pd.DataFrame({name: reduce(extreme, options) for name, options in values.items()})
        for extreme in (np.fmin, np.fmax)
    )
    return least, most
