"""Fitting a pipeline with the patients passed to every step."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from featurelung.image.record import LungImage
from featurelung.selection.genetic import GeneticSelector


def fit_by_patient(
    estimator: Any, images: list[LungImage], y: np.ndarray, patients: np.ndarray
) -> Any:
    """Return a fitted clone, none of whose inner splits puts a patient on both sides."""
    estimator = clone(estimator)
    for step in _direct_steps(estimator):
        if _splits_inside(step):
            step.set_params(cv=_patient_folds(step.cv, y, patients))
    images = [
        image.with_patient(str(patient)) for image, patient in zip(images, patients, strict=True)
    ]
    with sklearn.config_context(enable_metadata_routing=False):
        return estimator.fit(images, y, **dict.fromkeys(_group_parameters(estimator), patients))


def _direct_steps(estimator: Any) -> Iterator[Any]:
    """Yield the estimators that are fitted on exactly the rows that `estimator` is."""
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from _direct_steps(step)
    else:
        yield estimator


def _splits_inside(step: Any) -> bool:
    return (
        hasattr(step, "cv")
        and not isinstance(step, GeneticSelector)
        and not isinstance(step.cv, str)
    )


def _patient_folds(
    cv: Any, y: np.ndarray, patients: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Use a splitter that knows about groups; replace any other by as many folds of patients."""
    if not (
        hasattr(cv, "get_metadata_routing")
        and cv.get_metadata_routing().consumes("split", ["groups"])
    ):
        asked = int(cv) if isinstance(cv, Integral) else getattr(cv, "n_splits", 5)
        fewest = min(len(np.unique(patients[y == label])) for label in np.unique(y))
        cv = StratifiedGroupKFold(max(2, min(asked, fewest)))
    return list(cv.split(np.zeros((len(y), 1)), y, patients))


def _group_parameters(estimator: Any) -> list[str]:
    """Return the names under which `fit` takes the patients."""
    if isinstance(estimator, Pipeline):
        return [
            f"{name}__{key}" for name, step in estimator.steps for key in _group_parameters(step)
        ]
    if isinstance(estimator, BaseSearchCV):
        return [*_searched_group_parameters(estimator), "groups"]
    if isinstance(estimator, CalibratedClassifierCV):
        return [key for key in _group_parameters(estimator.estimator) if key != "groups"]
    return ["groups"] if has_fit_parameter(estimator, "groups") else []


def _searched_group_parameters(search: Any) -> list[str]:
    """A search gives all its candidates the same arguments, also those that swap a step."""
    keys = _group_parameters(search.estimator)
    space = getattr(search, "param_grid", None) or getattr(search, "param_distributions", {})
    rivals: dict[str, set[tuple[str, ...]]] = {}
    for grid in space if isinstance(space, list) else [space]:
        for name, options in grid.items():
            for option in options if isinstance(options, list | tuple) else ():
                if hasattr(option, "fit"):
                    rivals.setdefault(name, set()).add(tuple(_group_parameters(option)))
    for name, needs in rivals.items():
        if len(needs) > 1:
            raise ValueError(
                f"The search tries steps for {name!r} of which only some take groups. Evaluate them"
                " as separate pipelines."
            )
        keys = [key for key in keys if not key.startswith(f"{name}__")]
        keys += [f"{name}__{key}" for key in needs.pop()]
    return [key for key in keys if key != "groups"]
