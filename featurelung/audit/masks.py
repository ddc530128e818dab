"""Lung masks that cannot be right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from featurelung.audit.summary import ImageSummary
from featurelung.io.errors import listing
from featurelung.scoring.cohort import Cohort, Finding


def mask_findings(cohort: Cohort, summaries: Sequence[ImageSummary]) -> Iterator[Finding]:
    """Count the lung masks that are empty, fill the image or fall into many parts."""
    if summaries[0].outside is None:
        return
    faults = Counter(item.mask_fault for item in summaries if item.mask_fault)
    names = [
        image.name for image, item in zip(cohort.images, summaries, strict=True) if item.mask_fault
    ]
    sentence = f"All {len(summaries)} lung masks are plausible."
    if faults:
        kinds = " and ".join(f"{count} {kind}" for kind, count in faults.most_common())
        sentence = (
            f"Of {len(summaries)} lung masks, {kinds} ones are implausible if the image shows lung:"
            f" {listing(names, 3)}."
        )
    # A CT scan has some slices without lung.
    is_warning = faults["empty"] > 0.3 * len(summaries) or len(names) - faults[
        "empty"
    ] > 0.02 * len(summaries)
    yield Finding("masks", sentence, is_warning, len(names))
