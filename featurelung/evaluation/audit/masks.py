"""Lung masks that cannot be right, and images that got no answer for want of one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from featurelung.evaluation.audit.summary import MaskSummary
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.io.errors import listing

_MOST_EMPTY_SLICES, _MOST_FAULTS = 0.3, 0.02


def mask_findings(cohort: Cohort, masks: Sequence[MaskSummary | None]) -> Iterator[Finding]:
    """Count the lung masks that are empty, fill the image or fall into many parts."""
    # A whole scan has slices without lung, and those are no faults.
    faults = {
        row: mask.fault
        for row, (image, mask) in enumerate(zip(cohort.images, masks, strict=True))
        if mask and not (mask.fault == "empty" and image.source.is_slice)
    }
    if not faults:
        return
    counts = Counter(filter(None, faults.values()))
    names = [str(cohort.names[row]) for row, fault in faults.items() if fault]
    sentence = f"All {len(faults)} lung masks are plausible."
    if counts:
        kinds = " and ".join(f"{count} {kind}" for kind, count in counts.most_common())
        sentence = (
            f"Of {len(faults)} lung masks, {kinds} ones are implausible if the image shows lung:"
            f" {listing(names, 3)}."
        )
    most_empty = _MOST_FAULTS if cohort.sample == "scan" else _MOST_EMPTY_SLICES
    is_warning = counts["empty"] > most_empty * len(faults) or (
        len(names) - counts["empty"] > _MOST_FAULTS * len(faults)
    )
    yield Finding("masks", sentence, is_warning, len(names))


def lung_free_findings(cohort: Cohort, has_lung: np.ndarray) -> Iterator[Finding]:
    """Count the images that get no answer, and warn if that is all there is of a patient."""
    if count := int(np.count_nonzero(~has_lung)):
        lost = np.setdiff1d(cohort.patients, cohort.patients[has_lung]).tolist()
        sentence = f"{count} {cohort.sample}s without lung were left out of training and scoring"
        sentence += f", and with them all of {listing(lost)}." if lost else "."
        yield Finding("lung-free slices", sentence, bool(lost), count)
