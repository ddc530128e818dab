"""What a saved model knows of its training data."""

from __future__ import annotations

from typing import Any


def training_record(model: Any) -> dict[str, Any]:
    """Return what `evaluate` noted on a model, or nothing for a model that it did not fit.

    `digests` are hashes of the images and `patients` salted hashes of their ids (since format 2).
    `positive` is the class that is the disease, if the labels or the user said so. With
    `has_slice_labels`, it is also the class whose slices speak for a scan. `profile` describes
    the training features, for `unfamiliar` and `explain`.
    """
    return getattr(getattr(model, "best_estimator_", model), "training_record_", {})


def keep_training_record(model: Any, record: dict[str, Any]) -> None:
    """Attach the record; of a search, to the best pipeline, which is what gets saved."""
    getattr(model, "best_estimator_", model).training_record_ = record
