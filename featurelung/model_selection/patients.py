"""The patients of some rows: their ids, their classes, and hashes that a saved model may keep."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target

from featurelung.image.record import patients_of


def strata(y: Any, n_rows: int, stratify: bool) -> np.ndarray:
    """Return the classes that a split should balance: y's, or else one for all rows."""
    if names := getattr(getattr(y, "dtype", None), "names", None):
        return y[names[0]]  # Whether a survival time ended in the event.
    has_classes = stratify and y is not None and type_of_target(y) != "continuous"
    return np.asarray(y) if has_classes else np.zeros(n_rows)


_LONGEST_PADDED_ID = 12


def required_patients(X: Any, groups: Any = None) -> np.ndarray:
    """Return a patient id for each row, or say how to get them."""
    patients = patients_of(X, groups)
    if patients is None:
        raise ValueError(
            "Every image needs a patient id. Add a patient column to the manifest or pass groups=; "
            "without ids, groups=group_similar(images) is a rough stand-in."
        )
    if X is not None and len(patients) != (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)):
        raise ValueError(f"groups has {len(patients)} values for {n_rows} rows.")
    if any(patient is None or patient != patient for patient in patients.tolist()):
        raise ValueError("Some patient ids are missing. Fill them in, or leave those images out.")
    return patients


def class_counts(patients: np.ndarray, labels: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct ids, each one's number of rows in each class, and each row's patient."""
    ids, owner = np.unique(patients, return_inverse=True)
    classes, kind = np.unique(labels, return_inverse=True)
    counts = np.zeros((len(ids), len(classes)))
    np.add.at(counts, (owner, kind), 1)
    return ids, counts, owner


def hashed_ids(patients: Iterable[Any]) -> np.ndarray:
    """Return "salt:hash" for each distinct id. The salt is new in each call."""
    salt = secrets.token_hex(16)
    return np.array(sorted({_hashed(patient, salt) for patient in patients}), dtype=str)


def known_ids(patients: Iterable[Any], hashes: Sequence[str] | np.ndarray) -> list[str]:
    """Return the distinct ids that are among those of one call to `hashed_ids`."""
    if not len(hashes):
        return []
    salt, known = hashes[0].partition(":")[0], set(hashes)
    return sorted(
        patient
        for patient in set(map(str, patients))
        if any(_hashed(spelling, salt) in known for spelling in _spellings(patient))
    )


def _spellings(patient: str) -> set[str]:
    """A spreadsheet drops the leading zeros of an id that is a number."""
    widths = range(1, _LONGEST_PADDED_ID + 1) if patient.isdecimal() else ()
    return {patient, *(patient.lstrip("0").zfill(width) for width in widths)}


def _hashed(patient: Any, salt: str) -> str:
    digest = hashlib.blake2b(str(patient).encode(), digest_size=16, salt=bytes.fromhex(salt))
    return f"{salt}:{digest.hexdigest()}"
