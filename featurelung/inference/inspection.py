"""Looking inside a user's pipeline."""

from __future__ import annotations

from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.image.steps import ImageEstimator, ImageStep
from featurelung.model_selection.routing import nested_estimators

THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
_WRAPPERS = (BaseSearchCV, CalibratedClassifierCV, FrozenEstimator, *THRESHOLDS)


def steps_of(estimator: Any) -> list[Any]:
    """Return the steps in order, looking through nested pipelines and through wrappers of them."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        return [inner for step in steps for inner in steps_of(step)]
    inner = wrapped_by(estimator)
    return [estimator] if inner is None else steps_of(inner)


def wrapped_by(estimator: Any) -> Any:
    """Return the estimator that a search, a calibration or a threshold stands around, if any."""
    if isinstance(estimator, CalibratedClassifierCV) and hasattr(estimator, "classes_"):
        return estimator.calibrated_classifiers_[0].estimator
    # SlicePooler, which imports this module, is known by its parameter.
    if not isinstance(estimator, _WRAPPERS) and "focal_class" not in vars(estimator):
        return None
    found = [vars(estimator).get(name) for name in ("best_estimator_", "estimator_", "estimator")]
    return next(inner for inner in found if inner is not None)


def search_in(model: Any) -> Any:
    """Return the outermost fitted search of a model, if it has one."""
    return next(
        (
            part
            for part in nested_estimators(model)
            if hasattr(part, "cv_results_") and hasattr(part, "best_params_")
        ),
        None,
    )


def parts_of(estimator: Any) -> list[Any]:
    """Return the steps, and every estimator inside them, such as the members of a union."""
    return [part for step in steps_of(estimator) for part in nested_estimators(step)]


def takes_images(estimator: Any) -> bool:
    """Tell whether a model has a step of ours that starts from images."""
    return any(isinstance(part, ImageEstimator) for part in parts_of(estimator))


def measured_regions(model: Any) -> set[str]:
    """Return the masks that a fitted model's extractors and networks look at."""
    # A step that makes a mask has a region too, but only one that measures has units.
    measuring = [part for part in parts_of(model) if hasattr(part, "units_")]
    return {part.region for part in measuring if getattr(part, "region", None)}


def image_steps(estimator: Any) -> list[ImageStep]:
    """Return the first steps that turn images into images, as far as those need no training."""
    steps = []
    for step in steps_of(estimator):
        if not isinstance(step, ImageStep) or (
            get_tags(step).requires_fit and not hasattr(step, "weights_")
        ):
            break
        steps.append(step)
    return steps


def segmented(estimator: Any, images: list[LungImage]) -> list[LungImage]:
    """Return the images as the estimator's `image_steps` leave them."""
    return through(image_steps(estimator), images)


def through(steps: list[ImageStep], images: list[LungImage]) -> list[LungImage]:
    """Return the images as these steps leave them."""
    for step in steps:
        images = step.transform(images)
    return images


def shows_lung(image: LoadedImage) -> bool:
    """Tell whether the lung mask has any pixel. Without a mask, we assume so."""
    return "lung" not in image.masks or bool(image.masks["lung"].any())
