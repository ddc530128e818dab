"""What a saved model knows of its training data."""

from __future__ import annotations

from typing import Any


def training_record(model: Any) -> dict[str, Any]:
    """Return what `evaluate(refit=True)` noted: image `digests`, `has_slice_labels`, `positive`."""
    return getattr(getattr(model, "best_estimator_", model), "training_record_", {})
