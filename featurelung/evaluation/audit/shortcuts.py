"""Trivial classifiers, which find what gives the class away."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from featurelung.evaluation.audit.context import Context, Finding, against_chance, beats_chance
from featurelung.evaluation.audit.images import mask_summaries, summarise_image
from featurelung.evaluation.study import Study
from featurelung.image.arrays import bounding_box
from featurelung.image.loaded import LoadedImage
from featurelung.io.errors import ImageError
from featurelung.metrics.classification import balanced_accuracy
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import Split, TooFewPatientsError

_TREE = DecisionTreeClassifier(max_depth=4, class_weight="balanced", random_state=0)
_NOTABLE_LEAD, _MARGINS_LEAD = 0.02, 0.1


def check_image_size(context: Context) -> Iterator[Finding]:
    """Try to tell the class from the image's shape; for crops, beyond their regions' own."""
    study = context.study
    if not context.cohort.images or study.is_outside:
        return
    sizes = np.array([summary.shape for summary in context.of_each_image(summarise_image)])
    if not np.ptp(sizes, axis=0).any():
        yield Finding("image size", "All images have the same number of rows and columns.")
        return
    extents = np.array(context.of_each_image(_drawn_extent))
    if not _are_crops(sizes, extents):
        yield from _in_folds("image size", "Image size alone", _TREE, sizes, study)
        return
    subject = "The crops' margin with their regions' size"
    with_margins = _in_folds("image size", subject, _TREE, np.c_[extents, sizes - extents], study)
    for both, alone in zip(with_margins, _in_folds("", "", _TREE, extents, study), strict=True):
        is_telling = both.is_warning and both.value > alone.value + _MARGINS_LEAD
        sentence = "The images are crops, whose size says no more than that of their regions."
        yield both if is_telling else Finding(both.check, sentence, value=both.value)


def _are_crops(sizes: np.ndarray, extents: np.ndarray) -> bool:
    """A crop's size is its region's, which "volume alone" stands for."""
    sides = [sizes.sum(axis=1), extents.sum(axis=1)]
    return bool(np.ptp(sides, axis=1).all() and np.corrcoef(sides)[0, 1] > 0.5)


def check_site(context: Context) -> Iterator[Finding]:
    """Try to tell the class from the `site` column."""
    cohort = context.cohort
    if cohort.has_column("site") and len(set(cohort.column("site"))) > 1:
        sites = pd.get_dummies(cohort.column("site"))
        yield from _in_folds("site alone", "The site alone", _TREE, sites, context.study)


def check_outside_the_lungs(context: Context) -> Iterator[Finding]:
    """Try to tell the class from what the lung masks leave out."""
    masks = mask_summaries(context)
    if masks and all(masks):
        rows = [mask.outside for mask in masks if mask]
        subject = "A classifier of the pixels outside the lungs"
        yield from _in_folds("outside the lungs", subject, _MarkFinder(), rows, context.study)


def check_thumbnails(context: Context) -> Iterator[Finding]:
    """Let the nearest thumbnail compete with a pipeline on the same splits."""
    study, table = context.study, context.trial.table()
    if not context.cohort.images or study.is_outside:
        return
    thumbnails = [summary.thumbnail for summary in context.of_each_image(summarise_image)]
    held_out = _held_out(KNeighborsClassifier(1), thumbnails, study, study.splits)
    value = balanced_accuracy(*held_out[:2])
    rival = balanced_accuracy(study.strata[table["row"]], study.outcome.called_strata(table))
    wins = value > rival + _NOTABLE_LEAD and beats_chance(*held_out)
    sentence = (
        f"The nearest 8x8 thumbnail scores {value:.2f} balanced accuracy,"
        f" {'which beats' if wins else 'against'} the pipeline's {rival:.2f}."
    )
    yield Finding("thumbnail", sentence, wins, value)


def _drawn_extent(image: LoadedImage) -> list[int]:
    """Return the sides of the box around the drawn regions, other than the lung."""
    try:
        masks = [mask for name, mask in image.annotations.items() if name != "lung"]
    except ImageError:  # A mask that the model does not use must not stop the study.
        masks = []
    box = bounding_box(np.logical_or.reduce(masks)) if masks else ()
    return [0, 0, 0, *(span.stop - span.start for span in box)][-3:]


def _in_folds(check: str, subject: str, classifier: Any, X: Any, study: Study) -> Iterator[Finding]:
    """Test every patient once, which finds a shortcut sooner than a few holdouts do."""
    if study.is_outside:
        return
    rows = np.flatnonzero(~study.cohort.is_test)
    try:
        folds = list(PatientFolds().split(rows, study.strata[rows], study.cohort.patients[rows]))
    except TooFewPatientsError:
        return
    splits = [(rows[train], rows[test]) for train, test in folds]
    yield against_chance(check, subject, *_held_out(classifier, X, study, splits))


def _held_out(
    classifier: Any, rows: Any, study: Study, splits: Sequence[Split]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the test rows' classes, predictions and patients."""
    X, y = np.array(rows, dtype=float), study.strata
    predicted = [
        clone(classifier).fit(X[train], y[train]).predict(X[test]) for train, test in splits
    ]
    tested = np.concatenate([test for _, test in splits])
    return y[tested], np.concatenate(predicted), study.cohort.patients[tested]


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
