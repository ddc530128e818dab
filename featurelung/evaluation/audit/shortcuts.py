"""Trivial classifiers, which find what gives the class away."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from featurelung.evaluation.audit.chance import against_chance, beats_chance
from featurelung.evaluation.audit.summary import ImageSummary, MaskSummary
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.outcomes import Outcome
from featurelung.metrics.classification import balanced_accuracy
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import Split, TooFewPatientsError

_TREE = DecisionTreeClassifier(max_depth=4, class_weight="balanced", random_state=0)
_NOTABLE_LEAD = 0.02


def size_findings(
    cohort: Cohort, outcome: Outcome, summaries: Sequence[ImageSummary]
) -> Iterator[Finding]:
    """Try to tell the class from the height and width."""
    if summaries:
        sizes = [summary.shape for summary in summaries]
        yield from _in_folds("image size", "Image size alone", _TREE, sizes, cohort, outcome)


def site_findings(cohort: Cohort, outcome: Outcome) -> Iterator[Finding]:
    """Try to tell the class from the `site` column."""
    if "site" in cohort.frame and cohort.frame["site"].nunique() > 1:
        sites = pd.get_dummies(cohort.column("site"))
        yield from _in_folds("site alone", "The site alone", _TREE, sites, cohort, outcome)


def outside_findings(
    cohort: Cohort, outcome: Outcome, masks: Sequence[MaskSummary | None]
) -> Iterator[Finding]:
    """Try to tell the class from what the lung masks leave out."""
    if all(masks):
        rows = [mask.outside for mask in masks if mask]
        subject = "A classifier of the pixels outside the lungs"
        yield from _in_folds("outside the lungs", subject, _MarkFinder(), rows, cohort, outcome)


def thumbnail_findings(
    cohort: Cohort,
    outcome: Outcome,
    summaries: Sequence[ImageSummary],
    splits: Sequence[Split],
    predictions: pd.DataFrame,
) -> Iterator[Finding]:
    """Let the nearest thumbnail compete with a pipeline on the same splits."""
    thumbnails = [summary.thumbnail for summary in summaries]
    held_out = _held_out(KNeighborsClassifier(1), thumbnails, cohort, outcome, splits)
    value = balanced_accuracy(*held_out[:2])
    rival = balanced_accuracy(*(outcome.strata(predictions[c]) for c in ("label", "predicted")))
    wins = value > rival + _NOTABLE_LEAD and beats_chance(*held_out)
    sentence = (
        f"The nearest 8x8 thumbnail scores {value:.2f} balanced accuracy,"
        f" {'which beats' if wins else 'against'} the pipeline's {rival:.2f}."
    )
    yield Finding("thumbnail", sentence, wins, value)


def _in_folds(
    check: str, subject: str, classifier: Any, X: Any, cohort: Cohort, outcome: Outcome
) -> Iterator[Finding]:
    """Test every patient once, which finds a shortcut sooner than a few holdouts do."""
    rows = np.flatnonzero(~cohort.is_test)
    try:
        folds = list(
            PatientFolds().split(rows, outcome.strata(cohort.labels[rows]), cohort.patients[rows])
        )
    except TooFewPatientsError:
        return
    splits = [(rows[train], rows[test]) for train, test in folds]
    yield against_chance(check, subject, *_held_out(classifier, X, cohort, outcome, splits))


def _held_out(
    classifier: Any, rows: Any, cohort: Cohort, outcome: Outcome, splits: Sequence[Split]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the test rows' classes, predictions and patients."""
    X, y = np.array(rows, dtype=float), outcome.strata(cohort.labels)
    predicted = [
        clone(classifier).fit(X[train], y[train]).predict(X[test]) for train, test in splits
    ]
    tested = np.concatenate([test for _, test in splits])
    return y[tested], np.concatenate(predicted), cohort.patients[tested]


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
