"""Refits that show what a leak between patients would be worth. No test row is used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import StratifiedShuffleSplit

from featurelung.evaluation.audit.chance import against_chance
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.outcomes import Outcome
from featurelung.evaluation.trial import Trial
from featurelung.inference.adaptation import adapt_to
from featurelung.metrics.classification import balanced_accuracy
from featurelung.model_selection.holdout import PatientHoldout, Split, TooFewPatientsError

_REPEATS = 3
_NOTABLE_GAP = 0.05


def leakage_findings(
    trial: Trial,
    protocol: str,
    protocols: dict[str, list[Split]],
    cohort: Cohort,
    outcome: Outcome,
    seed: int,
) -> Iterator[Finding]:
    """Refit on splits by slice, and on labels shuffled between patients."""
    share = fmean(len(train) / (len(train) + len(test)) for train, test in protocols[protocol])
    cohort = cohort.subset(np.flatnonzero(~cohort.is_test))
    classes, patients = outcome.strata(cohort.labels), cohort.patients

    def held_out(runs: list[tuple[np.ndarray, Split]]) -> list[np.ndarray]:
        """Return the classes, predictions and patients; a patient is a new one in each run."""
        found = []
        for run, (y, (train, test)) in enumerate(runs):
            pooler = (
                clone(trial.pooler)
                .set_params(guard=False)
                .fit(cohort.rows(train)[0], y[train], patients[train])
            )
            adapt_to(pooler.estimator_, cohort.rows(test)[0])
            answers = pooler.answer(cohort.rows(test)[0]).query("status == 'ok'")
            rows, predicted = test[answers.index], np.array(answers["label"].tolist(), y.dtype)
            units = np.char.add(f"{run} ", patients[rows])
            found.append((outcome.strata(y[rows]), outcome.strata(predicted), units))
        return [np.concatenate(column) for column in zip(*found, strict=True)]

    counts = np.unique(classes, return_counts=True)[1]
    # Beside a left-out site, the gap would be the sites' as much as the patients'.
    is_comparable = not protocol.startswith("leave ") and len(set(patients)) < len(cohort)
    if is_comparable and counts.min() * min(share, 1 - share) >= 1:
        splitter = StratifiedShuffleSplit(_REPEATS, train_size=share, random_state=seed)
        runs = [(cohort.labels, split) for split in splitter.split(classes, classes)]
        table = trial.by_image(protocol)
        by_patient = balanced_accuracy(*(outcome.strata(table[c]) for c in ("label", "predicted")))
        yield _slice_split_finding(balanced_accuracy(*held_out(runs)[:2]), by_patient, cohort)
    if not cohort.labels_vary and len(set(patients)) > len(counts) + 1:
        rng, holdout = np.random.default_rng(seed), PatientHoldout(share, random_state=seed)
        _, first, owner = np.unique(patients, return_index=True, return_inverse=True)
        shuffles = [rng.permutation(cohort.labels[first])[owner] for _ in range(_REPEATS)]
        with suppress(TooFewPatientsError):
            runs = [(y, next(holdout.split(y, outcome.strata(y), patients))) for y in shuffles]
            subject = "With labels shuffled between patients, the pipeline"
            yield against_chance("shuffled labels", subject, *held_out(runs))


def _slice_split_finding(by_image: float, by_patient: float, cohort: Cohort) -> Finding:
    unit = cohort.sample if cohort.images else "row"
    sentence = (
        f"Splitting by {unit} gives {by_image:.2f} balanced accuracy and splitting by patient"
        f" {by_patient:.2f}"
    )
    if (gap := by_image - by_patient) > _NOTABLE_GAP:
        sentence += f", so a {unit}-level score would be inflated by {gap:.2f}"
    return Finding("slice-level split", f"{sentence}.", value=by_image)
