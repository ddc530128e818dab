"""Finding the patient of each image, and noticing where one patient would become several."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence

import pandas as pd

from featurelung._warnings import SafeguardWarning
from featurelung.datasets.samples import Sample
from featurelung.image.sources import SeriesSource, Source
from featurelung.io import files
from featurelung.io.errors import listing
from featurelung.io.header import Header

# Where an id may come from, the surest first.
PATIENT_SOURCES = ("column", "pattern", "header", "folder", "scan")


def found_patients(samples: Sequence[Sample]) -> list[tuple[str, str]] | None:
    """Return each sample's id and its source, if headers and folders give every sample one."""
    headers = [_dicom_header(sample.source) for sample in samples]
    in_layout = [sample.patient_folder or _scan_name(sample) for sample in samples]
    owners = {
        (sample.cells.get("label"), name or sample.cells["image"])
        for sample, name in zip(samples, in_layout, strict=True)
    }
    ids = [header.patient if header else None for header in headers]
    if len(owners) > 1:
        ids = _unless_constant(ids)
    found = []
    for sample, patient, study, name in zip(
        samples, ids, _studies(headers), in_layout, strict=True
    ):
        if patient:
            found.append((patient, "header"))
        elif sample.patient_folder:
            found.append((sample.patient_folder, "folder"))
        elif name:
            # The series of one study, such as two kernels, are one patient even without an id.
            found.append((study or name, "scan"))
        else:
            return None
    return found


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


def split_patients(sources: Sequence[Source], patients: Sequence[str]) -> dict[str, list[str]]:
    """Return each patient whom DICOM names and who has several of these ids, with those ids."""
    headers = [_dicom_header(source.scan or source) for source in sources]
    ids = _unless_constant([header.patient if header else None for header in headers])
    given: dict[str, dict[str, None]] = {}
    for named, study, patient in zip(ids, _studies(headers), patients, strict=True):
        if name := named or study:
            given.setdefault(name, {})[patient] = None
    return {name: list(own) for name, own in given.items() if len(own) > 1}


def check_not_split(split: dict[str, list[str]], origin: str, is_chosen: bool) -> None:
    """Refuse ids that contradict DICOM's, or warn if the user has chosen them by name."""
    if not split:
        return
    name, ids = next(iter(split.items()))
    fault = (
        f"{origin} gives several ids to {len(split)} patient(s) whom the DICOM headers name:"
        f" {name!r} is {listing(ids)}. One person could then be both trained and tested on."
    )
    if not is_chosen:
        raise ValueError(
            f"{fault} Remove the column to use DICOM's ids. If those are an anonymiser's and"
            " name nobody, confirm the column with patient='patient'."
        )
    warnings.warn(
        f"{fault} That is right only if DICOM's ids are an anonymiser's and name nobody.",
        SafeguardWarning,
        stacklevel=4,
    )


def warn_of_unstated_ids(others: pd.DataFrame, found: pd.DataFrame) -> None:
    """Name the manifest's other columns that would join what was taken for different patients.

    `found` has each row's `patient`, `source` and `label`.
    """
    are_scans = (found["source"] == "scan").any()
    names = []
    for name, cells in others.items():
        rows = found.groupby(cells)
        if cells.eq("").any() or cells.nunique() < 2 or rows["patient"].nunique().max() < 2:
            continue
        # Beside ids from headers, a site or an age is no cause for doubt: it mixes the outcomes.
        follows_labels = rows["label"].nunique().max() == 1 and (
            cells.nunique() > found["label"].nunique() > 1
        )
        if are_scans or follows_labels:
            names.append(repr(name))
    if names:
        taken = "each scan counts as a patient" if are_scans else "the ids are DICOM's"
        warnings.warn(
            f"The manifest has no 'patient' column, so {taken}. If the patients are named in"
            f" {' or '.join(names)}, pass that column as patient=, or one person may be both"
            " trained and tested on.",
            SafeguardWarning,
            stacklevel=4,
        )


def _dicom_header(source: Source) -> Header | None:
    if source.path is None or files.is_picture(source.path):
        return None
    return source.header if source.header.dicom else None


def _studies(headers: Sequence[Header | None]) -> list[str | None]:
    return _unless_constant([h.dicom.study if h and h.dicom else None for h in headers])


def _unless_constant(ids: list[str | None]) -> list[str | None]:
    """Anonymisers often give everyone one id."""
    return ids if len(set(filter(None, ids))) > 1 else [None] * len(ids)


def _scan_name(sample: Sample) -> str | None:
    source = sample.source
    if files.is_picture(source.path) or len(source.shape) == 2:
        return None
    # Two acquisitions of one series are one patient.
    role = source.header.dicom if isinstance(source, SeriesSource) else None
    return role.series if role and role.series else sample.cells["image"]
