"""What is predicted: classes, ordered grades or a number. Each has its own strata and metrics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression, Ridge

from featurelung.metrics.agreement import agreement_scorer
from featurelung.metrics.classification import (
    auc,
    confusion_metrics,
    confusions,
    defined_mean,
    encode,
    ratio,
)
from featurelung.metrics.intervals import Metrics, Scorer, unseen_rows
from featurelung.metrics.positive import reported_positive, stated_positive

_MOST_GRADES = 11
# To rank below every other patient is more than to be misjudged, so less than a whole patient
# keeps the coverage. benchmarks/honesty.py measures it.
_MOST_IN_RANKING = 0.6


@dataclass(frozen=True)
class Classes:
    """The labels in the order of the score columns, and the position of the positive one.

    Three or more labels that are all numbers are also scored as ordered grades.
    """

    labels: list[Any]
    focus: int | None
    is_guessed: bool = False

    headline_metrics: ClassVar = {"balanced_accuracy": "a balanced accuracy", "auc": "an AUC"}
    ranking_metric: ClassVar = "auc"

    @classmethod
    def of(cls, labels: Any, positive: Any = None) -> Classes:
        """Return the classes of some labels."""
        names = np.unique(labels).tolist()
        if len(names) < 2:
            raise ValueError(f"At least two classes are needed, but every label is {names[0]!r}.")
        focus = reported_positive(names, positive)
        return cls(names, focus, focus != stated_positive(names, positive))

    @property
    def columns(self) -> list[str]:
        """The names of the score columns in a table of predictions."""
        return [f"score_{label}" for label in self.labels]

    @property
    def positive(self) -> Any:
        """The class that sensitivity is about, or `None` where classes are averaged."""
        return None if self.focus is None else self.labels[self.focus]

    @property
    def stated_positive(self) -> Any:
        """The positive class if it is no guess. Only then may it steer a prediction."""
        return None if self.is_guessed else self.positive

    def strata(self, labels: Any) -> np.ndarray:
        """Return the classes that splits balance and the audit's trivial classifiers learn."""
        return np.asarray(labels)

    def baseline(self) -> Any:
        """Return the plain model that a few columns are given to."""
        return LogisticRegression(class_weight="balanced")

    def scorer(self, table: pd.DataFrame) -> Scorer:
        """Return the function that scores a table of predictions under resampling."""
        truth, predicted = (
            encode(table[name].to_numpy(), self.labels) for name in ("label", "predicted")
        )
        patients, n_classes = pd.factorize(table["patient"])[0], len(self.labels)
        reported = range(n_classes) if self.focus is None else [self.focus]
        scores = table[self.columns].to_numpy(float)
        scorers = [
            _rate_scorer(truth, predicted, patients, n_classes, self.focus),
            _auc_scorer([(truth == k, scores[:, k]) for k in reported], patients),
        ]
        grades = pd.to_numeric(pd.Series(self.labels), errors="coerce").to_numpy(float)
        if n_classes > 2 and np.isfinite(grades).all():
            scale = np.sort(grades)
            scorers.append(agreement_scorer(grades[truth], grades[predicted], patients, scale))
        return lambda *weights: (metrics for scorer in scorers for metrics in scorer(*weights))


@dataclass(frozen=True)
class Numbers:
    """What a regressor predicts. A few whole numbers are `grades`."""

    median: float
    grades: tuple[float, ...] | None

    headline_metrics: ClassVar = {
        "rank_correlation": "a rank correlation",
        "mae": "a mean absolute error",
    }
    ranking_metric: ClassVar = "rank_correlation"
    columns: ClassVar[list[str]] = []
    positive: ClassVar = None
    stated_positive: ClassVar = None

    @classmethod
    def of(cls, values: np.ndarray) -> Numbers:
        """Return the scale of some values."""
        distinct = np.unique(values)
        if len(distinct) < 2:
            raise ValueError(f"There is nothing to predict: every label is {distinct[0]:g}.")
        is_scale = np.ptp(distinct) < _MOST_GRADES and (distinct % 1 == 0).all()
        return cls(
            min(float(np.median(values)), distinct[-2:].mean()),
            tuple(np.arange(distinct[0], distinct[-1] + 1)) if is_scale else None,
        )

    def strata(self, labels: Any) -> np.ndarray:
        """Return which half each value is in."""
        return np.where(np.asarray(labels, dtype=float) > self.median, "high", "low")

    def baseline(self) -> Any:
        """Return the plain model that a few columns are given to."""
        return Ridge()

    def scorer(self, table: pd.DataFrame) -> Scorer:
        """Return the function that scores a table of predictions under resampling."""
        truth, predicted = (table[name].to_numpy(float) for name in ("label", "predicted"))
        grades = None if self.grades is None else np.array(self.grades)
        return agreement_scorer(truth, predicted, table["patient"].to_numpy(), grades)


Outcome = Classes | Numbers


def _rate_scorer(
    truth: np.ndarray,
    predicted: np.ndarray,
    patients: np.ndarray,
    n_classes: int,
    focus: int | None,
) -> Scorer:
    """The unseen patient is in one cell of the confusion matrix, or has rows of all classes."""
    is_right, shares = truth == predicted, np.bincount(truth, minlength=n_classes) / len(truth)
    of_all = unseen_rows(patients, is_right)
    sizes = [
        unseen_rows(patients[truth == k], is_right[truth == k]) if shares[k] else of_all
        for k in range(n_classes)
    ]
    cells = np.eye(n_classes**2).reshape(-1, n_classes, n_classes) * np.array(sizes)[:, None]
    all_right = np.diag(shares * of_all)
    places = [*cells, all_right, np.roll(all_right, 1, axis=1)]

    def scorer(weights: np.ndarray, unseen: np.ndarray) -> Iterator[Metrics]:
        seen = confusions(truth, predicted, n_classes, weights)
        for place in places:
            yield confusion_metrics(seen + unseen[:, None, None] * place, focus, shares > 0)

    return scorer


def _auc_scorer(contrasts: list[tuple[np.ndarray, np.ndarray]], patients: np.ndarray) -> Scorer:
    """The unseen patient is on either side, and outranks all others or none."""
    share = min(1, 2 / len(contrasts))  # One patient in all, not one for each class.
    sizes = [
        [share * _unseen_in_ranking(is_side, sign * scores, patients) for is_side, sign in sides]
        for is_positive, scores in contrasts
        for sides in [((is_positive, 1), (~is_positive, -1))]
    ]

    def scorer(weights: np.ndarray, unseen: np.ndarray) -> Iterator[Metrics]:
        worst, best = [], []
        for (is_positive, scores), (positive_size, negative_size) in zip(
            contrasts, sizes, strict=True
        ):
            a = ratio(unseen * positive_size, weights @ is_positive)
            b = ratio(unseen * negative_size, weights @ ~is_positive)
            # The share of the pairs that the unseen patient has no part in.
            kept = 1 / (1 + np.maximum(a, b))
            seen = auc(is_positive, scores, weights)
            worst.append(seen * kept)
            best.append(seen * kept + 1 - kept)
        yield {"auc": defined_mean(worst)}
        yield {"auc": defined_mean(best)}

    return scorer


def _unseen_in_ranking(is_side: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> float:
    if is_side.all() or not is_side.any():
        return 0.0
    n_beaten = rankdata(scores)[is_side] - rankdata(scores[is_side])
    size = unseen_rows(patients[is_side], n_beaten / np.count_nonzero(~is_side))
    return min(size, _MOST_IN_RANKING * unseen_rows(patients[is_side]))
