"""Trivial classifiers, which find what gives the class away."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from featurelung.audit.chance import against_chance
from featurelung.audit.summary import ImageSummary
from featurelung.scoring.cohort import Cohort, Finding, Split
from featurelung.scoring.predictions import balanced_accuracy


def shortcut_findings(
    cohort: Cohort, summaries: Sequence[ImageSummary], splits: Sequence[Split], best: float
) -> Iterator[Finding]:
    """Score trivial classifiers on the splits where the best pipeline scored `best`."""
    tested = np.concatenate([test for _, test in splits])
    labels, n_patients = cohort.labels[tested], len(set(cohort.patients[tested]))
    chance = 1 / len(set(labels))

    def score(classifier: Any, rows: Sequence[Any]) -> float:
        X = np.array(rows, dtype=float)
        predicted = [
            clone(classifier).fit(X[train], cohort.labels[train]).predict(X[test])
            for train, test in splits
        ]
        return balanced_accuracy(labels, np.concatenate(predicted))

    tree = DecisionTreeClassifier(max_depth=4, class_weight="balanced", random_state=0)
    value = score(tree, [item.shape for item in summaries])
    yield against_chance("image size", "Image size alone", value, chance, n_patients)
    if all(item.outside is not None for item in summaries):
        value = score(_MarkFinder(), [item.outside for item in summaries])
        yield against_chance(
            "outside the lungs",
            "A classifier of the pixels outside the lungs",
            value,
            chance,
            n_patients,
        )
    value = score(KNeighborsClassifier(1), [item.thumbnail for item in summaries])
    wins = value > best + 0.02
    sentence = (
        f"The nearest 8x8 thumbnail scores {value:.2f} balanced accuracy,"
        f" {'which beats' if wins else 'against'} the pipeline's {best:.2f}."
    )
    yield Finding("thumbnail", sentence, wins, value)


class _MarkFinder(BaseEstimator):
    """Nearest class mean, with each pixel weighed by how little it varies within the classes.

    A mark in an otherwise steady corner then outweighs all anatomy, even among a few patients.
    """

    def fit(self, X: np.ndarray, y: np.ndarray) -> _MarkFinder:
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.means_ = np.array(
            [X[labels == label].mean(axis=0) for label in range(len(self.classes_))]
        )
        spread = (X - self.means_[labels]).std(axis=0)
        self.spread_ = spread + 1e-3 * (np.ptp(X) or 1)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        # Pixels that differ little between the classes would only add noise.
        contrast = np.ptp(self.means_, axis=0) / self.spread_
        distances = [(np.abs(X - mean) / self.spread_) @ contrast**2 for mean in self.means_]
        return self.classes_[np.argmin(distances, axis=0)]
