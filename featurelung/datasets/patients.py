"""Finding the patient of each image."""

from __future__ import annotations

import re
from collections.abc import Sequence

from featurelung.datasets.samples import Sample
from featurelung.image.sources import SeriesSource, Source
from featurelung.io import files


def patient_ids(samples: Sequence[Sample]) -> list[str] | None:
    """Take the ids from the most trustworthy place that has one for every sample."""
    if "patient" in samples[0].cells:
        return [sample.cells["patient"] for sample in samples]
    in_headers = [
        None if files.is_picture(sample.source.path) else sample.source.header.patient
        for sample in samples
    ]
    in_layout = [sample.patient_folder or _scan_name(sample) for sample in samples]
    owners = {
        (sample.cells.get("label"), name or sample.cells["image"])
        for sample, name in zip(samples, in_layout, strict=True)
    }
    if len(set(in_headers) - {None}) == 1 < len(owners):
        in_headers = [None] * len(samples)  # Anonymisers often give everyone one id.
    ids = [first or second for first, second in zip(in_headers, in_layout, strict=True)]
    return [str(patient) for patient in ids] if all(ids) else None


def id_in_name(source: Source, pattern: str) -> str:
    """Return what a pattern's first group finds in the name of a file or a series' folder."""
    name = source.path.name
    try:
        match = re.search(pattern, name)
    except re.error as error:
        raise ValueError(
            f"The patient pattern {pattern!r} is no regular expression: {error}."
        ) from None
    if not match or not match[min(1, match.re.groups)]:
        raise ValueError(f"The patient pattern {pattern!r} finds no id in {name!r}.")
    return match[min(1, match.re.groups)]


def _scan_name(sample: Sample) -> str | None:
    source = sample.source
    if files.is_picture(source.path) or len(source.shape) == 2:
        return None
    # Two acquisitions of one series are one patient.
    role = source.header.dicom if isinstance(source, SeriesSource) else None
    return role.series if role and role.series else sample.cells["image"]
