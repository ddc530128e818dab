"""What a saved model knows of its training data.

A record is a dict of plain values, and a key that is missing is not known.

digests, patients
    Hashes of the images, and salted hashes of their patients' ids.
positive, horizon
    The outcome's settings.
has_slice_labels
    Whether labels varied within a scan. The positive class's slices then speak for a scan.
scan_threshold
    For such a model, the score from which a scan has the disease; NaN if none could be learnt.
profile
    The training features' distribution, for `unfamiliar` and `explain`.
"""

from __future__ import annotations

from typing import Any

from featurelung.features.base import Extractor
from featurelung.inference.resolver import resolve
from featurelung.model_selection.routing import PatientPipeline


def training_record(model: Any) -> dict[str, Any]:
    """Return the record of a model's last fit, or nothing if that was not made by `evaluate`."""
    for holder in (model, getattr(model, "best_estimator_", None)):
        if record := getattr(holder, "training_record_", None):
            return {} if _has_outlived_its_fit(holder) else record
    return {}


def with_training_record(model: Any, record: dict[str, Any]) -> Any:
    """Return the model with the record on a pipeline of ours, which another fit clears.

    Of a search, that is the best pipeline, which is what gets saved.
    """
    holder = getattr(model, "best_estimator_", model)
    if not isinstance(holder, PatientPipeline):
        model = holder = PatientPipeline.of(model)
    holder.training_record_ = record
    return model


def _has_outlived_its_fit(holder: Any) -> bool:
    """Up to format 2, the record lay on scikit-learn's own objects, which no fit clears."""
    if "training_record_" not in vars(holder) or type(holder).__module__.startswith("featurelung."):
        return False
    return not all("_is_as_saved" in vars(part) for part in resolve(holder).of_type(Extractor))
