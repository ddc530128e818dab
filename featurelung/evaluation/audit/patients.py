"""What the patients allow to be measured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.outcomes import Numbers, Outcome
from featurelung.model_selection.holdout import Split

_ENOUGH_PATIENTS = 10


def cohort_findings(cohort: Cohort, outcome: Outcome, splits: Sequence[Split]) -> Iterator[Finding]:
    """Say what stands in for patients and labels, and whether there are enough."""
    if not cohort.has_real_ids:
        yield Finding(
            "stand-in ids",
            f"There are no patient ids, so {len(set(cohort.patients))} groups of look-alike images"
            " from group_similar stand in for patients, which can leave the scores too high.",
            is_warning=True,
        )
    if cohort.has_scans_for_patients:
        yield Finding(
            "scans as patients",
            "No patient ids were found, so each scan counts as a patient. If anyone has several,"
            " the scores are too high: name the manifest's column of ids 'patient'.",
            is_warning=True,
        )
    if cohort.labels_vary:
        yield Finding(
            "labels vary",
            "Labels vary within a patient, so there are no scores by patient and no check with"
            " shuffled labels. Splits still keep each patient together.",
        )
    if isinstance(outcome, Numbers):
        yield Finding(
            "halves",
            f"Where the audit gives a balanced accuracy, it tells values above {outcome.median:g}"
            " from the rest.",
        )
    tested = np.concatenate([test for _, test in splits])
    if (count := len(set(cohort.patients[tested]))) < _ENOUGH_PATIENTS:
        yield Finding(
            "few patients", f"The scores rest on only {count} test patients.", value=count
        )


def shared_patient_findings(cohort: Cohort, protocols: dict[str, list[Split]]) -> Iterator[Finding]:
    """Warn of a splitter that puts a patient on both sides."""
    for name, splits in protocols.items():
        sides = [(cohort.patients[train], cohort.patients[test]) for train, test in splits]
        if count := max(len(np.intersect1d(*pair)) for pair in sides):
            sentence = (
                f"The {name} puts {count} patients on both sides, so its scores are too high."
            )
            yield Finding("shared patients", sentence, is_warning=True, value=count)
