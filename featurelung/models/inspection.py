"""Looking inside a user's pipeline."""

from __future__ import annotations

from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.image.steps import ImageStep

_WRAPPERS = (BaseSearchCV, CalibratedClassifierCV)


def steps_of(estimator: Any) -> list[Any]:
    """Return the steps in order, looking through searches, calibration and nested pipelines."""
    if hasattr(estimator, "calibrated_classifiers_"):
        return steps_of(estimator.calibrated_classifiers_[0].estimator)
    if isinstance(estimator, _WRAPPERS):
        return steps_of(getattr(estimator, "best_estimator_", estimator.estimator))
    if isinstance(estimator, Pipeline):
        return [
            inner
            for _, step in estimator.steps
            if step not in (None, "passthrough")
            for inner in steps_of(step)
        ]
    return [estimator]


def parts_of(estimator: Any) -> list[Any]:
    """Return the steps, and every estimator inside them, such as the members of a union."""
    steps = steps_of(estimator)
    inner = [value for step in steps for value in step.get_params().values()]
    return steps + [value for value in inner if hasattr(value, "get_params")]


def segmented(estimator: Any, images: list[LungImage]) -> list[LungImage]:
    """Return the images after the estimator's image steps, as far as those need no training."""
    for step in steps_of(estimator):
        if not isinstance(step, ImageStep) or (
            get_tags(step).requires_fit and not hasattr(step, "weights_")
        ):
            break
        images = step.transform(images)
    return images


def shows_lung(image: LoadedImage) -> bool:
    """Tell whether the lung mask has any pixel. Without a mask, we assume so."""
    return "lung" not in image.masks or bool(image.masks["lung"].any())
