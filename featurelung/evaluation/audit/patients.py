"""What the patients, their labels and their splits allow to be measured."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from featurelung.datasets.patients import split_patients
from featurelung.evaluation.audit.context import Context, Finding
from featurelung.evaluation.cohort import is_copy_of_ids
from featurelung.inference.worklist import OK
from featurelung.io.errors import listing

_ENOUGH_PATIENTS = 10
# The usual rule of thumb for a model without a penalty (Peduzzi et al. 1996).
_EVENTS_PER_FEATURE = 10


def check_ids(context: Context) -> Iterator[Finding]:
    """Say where the patients' ids are from, and warn where something only stands in for them."""
    cohort = context.cohort
    if cohort.patient_source == "similar":
        yield Finding(
            "stand-in ids",
            f"There are no patient ids, so {len(set(cohort.patients))} groups of look-alike images"
            " from group_similar stand in for patients, which can leave the scores too high.",
            is_warning=True,
        )
    elif cohort.patient_source == "scan":
        yield Finding(
            "scans as patients",
            "No patient ids were found, so each scan counts as a patient. If anyone has several,"
            " the scores are too high: name the column of ids with patient= or --patient.",
            is_warning=True,
        )
    elif cohort.patient_source in ("header", "folder"):
        origin = "DICOM's ids" if cohort.patient_source == "header" else "the folders' names"
        yield Finding("patient ids", f"The patients were taken from {origin}.")
    sources = [image.source for image in cohort.images]
    if sources and (split := split_patients(sources, cohort.patients.tolist())):
        sentence = (
            f"{len(split)} patients whom DICOM's headers name have several ids here, and may be on"
            " both sides of a split. Unless the headers are wrong, the scores are too high."
        )
        yield Finding("split patients", sentence, is_warning=True, value=len(split))


def check_labels(context: Context) -> Iterator[Finding]:
    """Say what one prediction is about, and what was inferred of the outcome."""
    cohort, is_split = context.cohort, not context.study.is_outside
    if cohort.has_several_regions:
        yield Finding(
            "several regions",
            "Some images have several regions. Each is scored alone, and splits and intervals still"
            " keep each patient together.",
        )
    elif cohort.labels_vary:
        yield Finding(
            "labels vary",
            "Labels vary within a patient, so there are no scores by patient and no check with"
            " shuffled labels." + " Splits still keep each patient together." * is_split,
        )
    for sentence in context.study.outcome.notes():
        yield Finding("outcome", sentence)


def check_splits(context: Context) -> Iterator[Finding]:
    """Warn of a patient on both sides, and say where the splits are fewer or smaller than asked."""
    study, patients = context.study, context.cohort.patients
    for name, splits in study.protocols.items():
        if count := max(len(np.intersect1d(patients[a], patients[b])) for a, b in splits):
            sentence = (
                f"The {name} puts {count} patients on both sides, so its scores are too high."
            )
            yield Finding("shared patients", sentence, is_warning=True, value=count)
        if not study.ranks_within[name]:
            yield Finding(
                "small splits",
                f"The splits of the {name} are too small to rank within. Each model's scores were"
                " centred on its own training rows' mean, and then ranked together.",
            )
    asked, n_folds = study.settings.n_folds, len(study.protocols.get("cross-validation", ()))
    if asked and n_folds != asked:
        sentence = f"{asked} folds were asked for, but the patients allow only {n_folds}."
        yield Finding("fewer folds", sentence, is_warning=True, value=n_folds)
    count = context.trial.table()["patient"].nunique()
    if count < _ENOUGH_PATIENTS:
        yield Finding(
            "few patients", f"The scores rest on only {count} test patients.", value=count
        )


def check_table(context: Context) -> Iterator[Finding]:
    """Name a table's columns that are no features, and warn of one that looks like an id."""
    cohort, features = context.cohort, context.cohort.features
    if features is None:
        return
    unused = [str(name) for name in cohort.frame if name not in features]
    yield Finding(
        "features",
        f"The features are {features.shape[1]} columns of the table, and not {listing(unused, 12)}."
        " features= names them instead.",
    )
    for name, cells in features.items():
        if is_copy_of_ids(cells, cohort.patients) or _is_numbering(cells, cohort.patients):
            sentence = (
                f"The feature {name} numbers the rows or the patients. If they were listed by"
                " outcome, it gives that away: drop it."
            )
            yield Finding("id as feature", sentence, is_warning=True)
        elif _is_relabelling(cells, cohort.label_codes):
            sentence = f"The feature {name} is the outcome under other names: drop it."
            yield Finding("outcome as feature", sentence, is_warning=True)


def check_events(context: Context) -> Iterator[Finding]:
    """Say where the events are few for the features, and warn where they are fewer."""
    study, trial = context.study, context.trial
    n_features = getattr(trial.structure.steps[-1], "n_features_in_", None)
    if study.is_outside or not n_features:
        return
    train = study.splits[0][0]
    train = train[trial.statuses[train] == OK]
    cohort = context.cohort
    distinct = pd.DataFrame({"patient": cohort.patients[train], "label": cohort.label_codes[train]})
    n_events = study.outcome.n_events(cohort.labels[train[~distinct.duplicated()]])
    if n_events < _EVENTS_PER_FEATURE * n_features:
        yield Finding(
            "few events",
            f"In the first split, the model learns {n_features} features from {n_events}"
            f" {study.outcome.events_words}, too few to estimate each one's effect. The test scores"
            " hold, but which features it uses would change with other patients.",
            is_warning=n_events < n_features,
            value=n_events / n_features,
        )


def _is_relabelling(cells: pd.Series, labels: np.ndarray) -> bool:
    """Tell whether a column's values and a few classes stand for each other."""
    n_classes = labels.max() + 1
    if len(labels) < _ENOUGH_PATIENTS * n_classes or cells.nunique(dropna=False) != n_classes:
        return False
    return bool(cells.groupby(labels).nunique(dropna=False).max() == 1)


def _is_numbering(cells: pd.Series, patients: np.ndarray) -> bool:
    """Tell whether a column counts the rows or the patients, without gaps or repeats."""
    if not pd.api.types.is_integer_dtype(cells) or len(set(patients)) < _ENOUGH_PATIENTS:
        return False
    n_values = cells.nunique()
    is_one_a_patient = n_values == len(set(patients)) == len(set(zip(cells, patients, strict=True)))
    return np.ptp(cells) + 1 == n_values and (n_values == len(cells) or is_one_a_patient)
