"""Checks for the ways in which a score can be high for the wrong reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from featurelung.datasets.scans import listing
from featurelung.evaluation.cohort import Cohort, Finding, Split
from featurelung.evaluation.holdout import PatientHoldout
from featurelung.evaluation.pipelines import fit_by_patient, parts_of, training_record
from featurelung.evaluation.scoring import balanced_accuracy
from featurelung.evaluation.similarity import similar_pairs
from featurelung.evaluation.survey import Survey
from featurelung.segmentation.annotated import AnnotatedMask
from featurelung.segmentation.network import SHIPPED
from featurelung.segmentation.provenance import is_training_image

_REPEATS = 3
_NOTABLE_GAP = 0.05
_LOOK_ALIKE = 0.98
_ENOUGH_PATIENTS = 10


def cohort_findings(cohort: Cohort, tested: np.ndarray) -> Iterator[Finding]:
    """Say what the patients allow to be measured."""
    yield from cohort.findings
    if cohort.labels_vary:
        yield Finding(
            "labels vary",
            "Labels vary within a patient, so a patient has no one label to predict or to swap, and"
            " the by-patient figures and the label shuffle are left out.",
        )
    if (count := len(set(cohort.patients[tested]))) < _ENOUGH_PATIENTS:
        yield Finding(
            "few patients",
            f"The scores rest on only {count} test patients, so even their intervals are rough.",
            value=count,
        )


def duplicate_findings(cohort: Cohort, surveys: Sequence[Survey]) -> Iterator[Finding]:
    """Count the images that have a copy or a near copy under another patient or class."""
    digests = pd.factorize(np.array([item.digest for item in surveys]))[0]
    patients, labels = pd.factorize(cohort.patients)[0], pd.factorize(cohort.labels)[0]
    is_copy = (
        pd.DataFrame({"patients": patients, "labels": labels})
        .groupby(digests)
        .transform("nunique")
        .max(axis=1)
        .to_numpy()
        > 1
    )
    is_alike = np.zeros(len(surveys), dtype=bool)
    for first, second in similar_pairs(np.array([item.signature for item in surveys]), _LOOK_ALIKE):
        # Neighbouring slices of one patient may rightly differ in their label.
        differs = (patients[first] != patients[second]) | (
            (labels[first] != labels[second]) & (not cohort.has_real_ids)
        )
        differs &= digests[first] != digests[second]
        is_alike[first[differs]] = is_alike[second[differs]] = True
    for check, kind, found in (
        ("duplicates", "an exact copy", is_copy),
        ("look-alikes", "a near copy", is_alike),
    ):
        names = [cohort.images[row].name for row in np.flatnonzero(found)]
        sentence = f"No image has {kind} under another patient or class."
        if names:
            sentence = (
                f"{len(names)} images have {kind} under another patient or class:"
                f" {listing(names, 4)}."
            )
        yield Finding(check, sentence, bool(names), len(names))


def mask_findings(cohort: Cohort, surveys: Sequence[Survey]) -> Iterator[Finding]:
    """Count the lung masks that are empty, fill the image or fall into many parts."""
    if surveys[0].outside is None:
        return
    faults = Counter(item.mask_fault for item in surveys if item.mask_fault)
    names = [
        image.name for image, item in zip(cohort.images, surveys, strict=True) if item.mask_fault
    ]
    sentence = f"All {len(surveys)} lung masks are plausible."
    if faults:
        kinds = " and ".join(f"{count} {kind}" for kind, count in faults.most_common())
        sentence = (
            f"Of {len(surveys)} lung masks, {kinds} ones are implausible if the image shows lung:"
            f" {listing(names, 3)}."
        )
    # A CT scan has some slices without lung.
    is_warning = faults["empty"] > 0.3 * len(surveys) or len(names) - faults["empty"] > 0.02 * len(
        surveys
    )
    yield Finding("masks", sentence, is_warning, len(names))


def pipeline_findings(model: Any, cohort: Cohort) -> Iterator[Finding]:
    """Look for masks that know the answer."""
    steps = parts_of(model)
    if regions := [step.region for step in steps if isinstance(step, AnnotatedMask)]:
        yield Finding(
            "annotations",
            f"The pipeline uses the data set's own {' and '.join(regions)} annotations as masks,"
            " which new images lack and which can give the label away.",
            is_warning=True,
        )
    if any(getattr(step, "weights", None) == SHIPPED for step in steps) and (
        count := sum(map(is_training_image, cohort.images))
    ):
        yield Finding(
            "seen by the segmenter",
            f"The shipped segmenter weights were trained on {count} of these images, whose masks"
            " are therefore better than new patients' will be.",
            is_warning=True,
            value=count,
        )


def reuse_findings(model: Any, cohort: Cohort) -> Iterator[Finding]:
    """Count the images that a saved model was trained on."""
    known = set(training_record(model).get("digests", ()))
    if count := sum(image.source.digest in known for image in cohort.images):
        sentence = (
            f"The model was trained on {count} of these {len(cohort.images)} images, so this is no"
            " outside test."
        )
        yield Finding("training images", sentence, is_warning=True, value=count)


def shortcut_findings(
    cohort: Cohort, surveys: Sequence[Survey], splits: Sequence[Split], best: float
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
    value = score(tree, [item.shape for item in surveys])
    yield _against_chance("image size", "Image size alone", value, chance, n_patients)
    if all(item.outside is not None for item in surveys):
        value = score(_MarkFinder(), [item.outside for item in surveys])
        yield _against_chance(
            "outside the lungs",
            "A classifier of the pixels outside the lungs",
            value,
            chance,
            n_patients,
        )
    value = score(KNeighborsClassifier(1), [item.thumbnail for item in surveys])
    wins = value > best + 0.02
    sentence = (
        f"The nearest 8x8 thumbnail scores {value:.2f} balanced accuracy,"
        f" {'which beats' if wins else 'against'} the pipeline's {best:.2f}."
    )
    yield Finding("thumbnail", sentence, wins, value)


def leakage_findings(
    estimator: Any, cohort: Cohort, train_size: float, score: float, seed: int
) -> Iterator[Finding]:
    """Refit on splits by slice, and on labels shuffled between patients. No test row is used."""
    rows = np.flatnonzero(~cohort.is_test)
    images, labels, patients = cohort.rows(rows)

    def predictions(y: np.ndarray, split: Split) -> pd.DataFrame:
        train, test = split
        model = fit_by_patient(estimator, [images[i] for i in train], y[train], patients[train])
        return pd.DataFrame(
            {
                "label": y[test],
                "predicted": model.predict([images[i] for i in test]),
                "patient": patients[test],
            }
        )

    counts = np.unique(labels, return_counts=True)[1]
    if len(set(patients)) < len(rows) and counts.min() * min(train_size, 1 - train_size) >= 1:
        splits = StratifiedShuffleSplit(_REPEATS, train_size=train_size, random_state=seed).split(
            rows, labels
        )
        table = pd.concat([predictions(labels, split) for split in splits])
        value = balanced_accuracy(table["label"], table["predicted"])
        sentence = (
            f"Splitting by slice gives {value:.2f} balanced accuracy and splitting by patient"
            f" {score:.2f}"
        )
        sentence += (
            f", so a slice-level score would be inflated by {value - score:.2f}."
            if value - score > _NOTABLE_GAP
            else "."
        )
        yield Finding("slice-level split", sentence, value=value)
    if not cohort.labels_vary and len(set(patients)) > len(counts) + 1:
        rng = np.random.default_rng(seed)
        _, first, owner = np.unique(patients, return_index=True, return_inverse=True)
        shuffles = [rng.permutation(labels[first])[owner] for _ in range(_REPEATS)]
        holdout = PatientHoldout(train_size, random_state=seed)
        table = pd.concat(
            [predictions(y, next(holdout.split(rows, y, patients))) for y in shuffles]
        )
        value = balanced_accuracy(table["label"], table["predicted"])
        subject = "With labels shuffled between patients, the pipeline"
        yield _against_chance(
            "shuffled labels",
            subject,
            value,
            1 / table["label"].nunique(),
            table["patient"].nunique(),
        )


def selection_findings(shares: pd.Series) -> Iterator[Finding]:
    """Say how stable the selected features are."""
    ever, always = (shares > 0).sum(), (shares == 1).sum()
    yield Finding(
        "selection",
        f"Of {len(shares)} features, {ever} were selected in some split and {always} in all.",
        value=always,
    )


def _against_chance(
    check: str, subject: str, value: float, chance: float, n_patients: int
) -> Finding:
    # One guess for each patient gets this far above chance in one study out of a hundred.
    is_warning = value - chance > max(0.1, 2.33 * (chance * (1 - chance) / n_patients) ** 0.5)
    sentence = f"{subject} scores {value:.2f} balanced accuracy where chance is {chance:.2f}"
    return Finding(
        check,
        sentence
        + (", so something other than the lungs gives the class away." if is_warning else "."),
        is_warning,
        value,
    )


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
