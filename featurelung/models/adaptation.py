"""Showing a fitted pipeline the unlabelled images of a batch that it has not seen."""

from __future__ import annotations

from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import FeatureUnion, Pipeline

from featurelung.image.steps import ImageStep
from featurelung.models.inspection import parts_of, wrapped_by


def adapt_to(model: Any, images: Any) -> list[str]:
    """Have each step that can `adapt` learn the images' new batches, and return those."""
    if not any(hasattr(part, "adapt") for part in parts_of(model)):
        return []
    if hasattr(model, "adapt"):
        known = set(model.batches_)
        return [batch for batch in model.adapt(images).batches_ if batch not in known]
    if isinstance(model, Pipeline):
        adapted = []
        for _, step in model.steps:
            if isinstance(step, ImageStep):
                images = step.transform(images)
            elif step not in (None, "passthrough"):
                adapted += adapt_to(step, images)
        return adapted
    if isinstance(model, FeatureUnion):
        members = [member for _, member in model.transformer_list if not isinstance(member, str)]
    elif isinstance(model, CalibratedClassifierCV):
        members = [pair.estimator for pair in model.calibrated_classifiers_]
    else:
        inner = wrapped_by(model)
        members = getattr(model, "estimators_", []) if inner is None else [inner]
    return [batch for member in members for batch in adapt_to(member, images)]
