"""Test data that the model has seen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from featurelung.models.training_record import training_record
from featurelung.scoring.cohort import Cohort, Finding


def reuse_findings(model: Any, cohort: Cohort) -> Iterator[Finding]:
    """Count the images that a saved model was trained on."""
    known = set(training_record(model).get("digests", ()))
    if count := sum(image.source.digest in known for image in cohort.images):
        sentence = (
            f"The model was trained on {count} of these {len(cohort.images)} images, so this is no"
            " outside test."
        )
        yield Finding("training images", sentence, is_warning=True, value=count)
