"""Refits that show what a leak between patients would be worth. No test row is used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit

from featurelung.evaluation.audit.context import Context, Finding, against_chance
from featurelung.evaluation.trial import Trial
from featurelung.metrics.classification import balanced_accuracy
from featurelung.model_selection.holdout import PatientHoldout, Split, TooFewPatientsError

_REPEATS = 3
_NOTABLE_GAP = 0.05


def check_split_by_image(context: Context) -> Iterator[Finding]:
    """Say what a split that ignores the patients would have claimed."""
    study, cohort = context.study, context.cohort
    protocol, rows = _inner_protocol(context), np.flatnonzero(~cohort.is_test)
    # Beside a left-out site, the gap would be the sites' as much as the patients'.
    if (
        not protocol
        or protocol.startswith("leave ")
        or len(set(cohort.patients[rows])) == len(rows)
    ):
        return
    share, classes = _train_share(context, protocol), study.strata[rows]
    if np.unique(classes, return_counts=True)[1].min() * min(share, 1 - share) < 1:
        return
    splitter = StratifiedShuffleSplit(_REPEATS, train_size=share, random_state=study.settings.seed)
    runs = [(cohort.labels, (rows[a], rows[b])) for a, b in splitter.split(classes, classes)]
    by_image = balanced_accuracy(*_held_out(context, runs)[:2])
    table = context.trial.table(protocol=protocol)
    by_patient = balanced_accuracy(study.strata[table["row"]], study.outcome.called_strata(table))
    unit = cohort.sample if cohort.images else "row"
    sentence = (
        f"Splitting by {unit} gives {by_image:.2f} balanced accuracy and splitting by patient"
        f" {by_patient:.2f}"
    )
    if by_image - by_patient > _NOTABLE_GAP:
        sentence += f", so a {unit}-level score would be inflated by {by_image - by_patient:.2f}"
    yield Finding("slice-level split", f"{sentence}.", value=by_image)


def check_shuffled_labels(context: Context) -> Iterator[Finding]:
    """Refit on labels shuffled between patients, which nothing can predict without a leak."""
    study, cohort = context.study, context.cohort
    protocol, rows = _inner_protocol(context), np.flatnonzero(~cohort.is_test)
    _, first, owner = np.unique(cohort.patients[rows], return_index=True, return_inverse=True)
    if not protocol or cohort.labels_vary or len(first) <= len(set(study.strata)) + 1:
        return
    rng, runs = np.random.default_rng(study.settings.seed), []
    holdout = PatientHoldout(_train_share(context, protocol), random_state=study.settings.seed)
    with suppress(TooFewPatientsError):
        for _ in range(_REPEATS):
            labels = cohort.labels.copy()
            labels[rows] = rng.permutation(labels[rows][first])[owner]
            train, test = next(holdout.split(rows, study.outcome.strata(labels[rows]), owner))
            runs.append((labels, (rows[train], rows[test])))
        subject = "With labels shuffled between patients, the pipeline"
        yield against_chance("shuffled labels", subject, *_held_out(context, runs))


def _inner_protocol(context: Context) -> str | None:
    """Return the last protocol that trains, and leaves the test split alone."""
    study = context.study
    names = [n for n, s in study.protocols.items() if not context.cohort.is_test[s[0][1]].any()]
    return names[-1] if names and not study.is_outside else None


def _train_share(context: Context, protocol: str) -> float:
    splits = context.study.protocols[protocol]
    return fmean(len(train) / (len(train) + len(test)) for train, test in splits)


def _held_out(context: Context, runs: list[tuple[np.ndarray, Split]]) -> list[np.ndarray]:
    """Return the classes, predictions and patients; a patient is a new one in each run."""
    found = []
    for run, (labels, split) in enumerate(runs):
        study = replace(context.study, cohort=replace(context.cohort, labels=labels))
        trial = Trial("refit", context.trial.estimator, study)
        trial.run("refit", run, split)
        table = trial.table(protocol="refit")
        patients = np.char.add(f"{run} ", table["patient"].to_numpy(str))
        found.append((study.strata[table["row"]], study.outcome.called_strata(table), patients))
    return [np.concatenate(column) for column in zip(*found, strict=True)]
