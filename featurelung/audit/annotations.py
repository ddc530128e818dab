"""Masks that know the answer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from featurelung.models.inspection import parts_of
from featurelung.scoring.cohort import Cohort, Finding
from featurelung.segmentation.annotated import AnnotatedMask
from featurelung.segmentation.network import SHIPPED
from featurelung.segmentation.provenance import is_training_image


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
