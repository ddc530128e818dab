"""What the patients allow to be measured."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from featurelung.scoring.cohort import Cohort, Finding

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
