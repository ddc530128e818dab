"""Patient ids in a form that a saved model may keep."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def hashed_ids(patients: Iterable[Any]) -> np.ndarray:
    """Return "salt:hash" for each distinct id. The salt is new in each call."""
    salt = secrets.token_hex(16)
    return np.array(sorted({_hashed(patient, salt) for patient in patients}), dtype=str)


def known_ids(patients: Iterable[Any], hashes: Sequence[str] | np.ndarray) -> list[str]:
    """Return the distinct ids that are among those of one call to `hashed_ids`."""
    if not len(hashes):
        return []
    salt, known = hashes[0].partition(":")[0], set(hashes)
    return sorted({str(patient) for patient in patients if _hashed(patient, salt) in known})


def _hashed(patient: Any, salt: str) -> str:
    digest = hashlib.blake2b(str(patient).encode(), digest_size=16, salt=bytes.fromhex(salt))
    return f"{salt}:{digest.hexdigest()}"
