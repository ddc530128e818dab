"""Copies and near copies under another patient or class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from featurelung.evaluation.audit.summary import ImageSummary
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.similarity import similar_pairs
from featurelung.io.errors import listing

_LOOK_ALIKE = 0.98


def duplicate_findings(cohort: Cohort, summaries: Sequence[ImageSummary]) -> Iterator[Finding]:
    """Count the images that have a copy or a near copy under another patient or class."""
    digests = pd.factorize(np.array([item.digest for item in summaries]))[0]
    patients, labels = pd.factorize(cohort.patients)[0], pd.factorize(cohort.labels)[0]
    is_copy = (
        pd.DataFrame({"patients": patients, "labels": labels})
        .groupby(digests)
        .transform("nunique")
        .max(axis=1)
        .to_numpy()
        > 1
    )
    is_alike = np.zeros(len(summaries), dtype=bool)
    for first, second in similar_pairs(
        np.array([item.signature for item in summaries]), _LOOK_ALIKE
    ):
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
