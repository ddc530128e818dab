"""Test data that a model, or a part of it, has seen."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.inference.inspection import parts_of
from featurelung.inference.training_record import training_record
from featurelung.io.errors import listing
from featurelung.model_selection.hashes import known_ids
from featurelung.segmentation.network import SHIPPED
from featurelung.segmentation.provenance import is_training_image


def training_data_findings(model: Any, cohort: Cohort) -> Iterator[Finding]:
    """Count the images and the patients that a saved model was trained on."""
    record = training_record(model)
    known = set(record.get("digests", ()))
    if count := sum(image.source.digest in known for image in cohort.images):
        sentence = (
            f"The model was trained on {count} of these {len(cohort)} images, so this is no"
            " outside test."
        )
        yield Finding("training images", sentence, is_warning=True, value=count)
    if shared := known_ids(set(cohort.patients), record.get("patients", ())):
        sentence = (
            f"The model was trained on patients with the ids {listing(shared)}. Unless the ids only"
            " happen to be the same, this is no outside test."
        )
        yield Finding("shared patients", sentence, is_warning=True, value=len(shared))
    if "patients" not in record:
        yield Finding(
            "unknown training patients",
            "The model does not record its training patients, so it cannot be checked that these"
            " are others.",
        )


def segmenter_findings(model: Any, cohort: Cohort) -> Iterator[Finding]:
    """Count the images that the shipped weights in a pipeline were trained on."""
    weights = [getattr(part, "weights", None) for part in parts_of(model)]
    is_shipped = any(isinstance(name, str) and name == SHIPPED for name in weights)
    if is_shipped and (count := sum(map(is_training_image, cohort.images))):
        yield Finding(
            "seen by the segmenter",
            f"The shipped segmenter weights were trained on {count} of these images, whose masks"
            " are therefore better than new patients' will be.",
            is_warning=True,
            value=count,
        )


def adaptation_findings(batches: Collection[str]) -> Iterator[Finding]:
    """Say which batches were harmonised from their test images."""
    if batches:
        yield Finding(
            "adapted",
            f"ComBat was adapted to {listing(sorted(batches))} on the test images, without their"
            " labels. In use, a new batch needs the same: call adapt on its images, whose"
            " classes should be in similar shares.",
            value=len(batches),
        )
