"""Showing a fitted pipeline the unlabelled images of a batch that it has not seen."""

from __future__ import annotations

from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import FeatureUnion, Pipeline

from featurelung.features.wrappers.combat import ComBat
from featurelung.image.steps import ImageStep
from featurelung.inference.inspection import parts_of, wrapped_by


def adapt_to(model: Any, images: Any) -> list[str]:
    """Have each `ComBat` learn the images' new batches, and return those."""
    if not any(isinstance(part, ComBat) for part in parts_of(model)):
        return []
    if isinstance(model, ComBat):
        known = set(model.batches_)
        # A rare batch may fall into a test split with an image or two. It is scored all the same.
        return [batch for batch in model.adapt(images, fewest=1).batches_ if batch not in known]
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
