"""Fitting an estimator so that no split inside it puts a patient on both sides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from featurelung.image.record import LungImage
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import PatientHoldout

# These fit their members on exactly the rows that they are given.
_ROW_KEEPERS = (Pipeline, FeatureUnion, ColumnTransformer)


def fit_by_patient(estimator: Any, X: Any, y: np.ndarray, patients: np.ndarray) -> Any:
    """Return a fitted clone. scikit-learn's metadata routing takes the patients to every step."""
    estimator = clone(estimator)
    if isinstance(X, list) and all(isinstance(item, LungImage) for item in X):
        X = [image.with_patient(str(patient)) for image, patient in zip(X, patients, strict=True)]
    with sklearn.config_context(enable_metadata_routing=True):
        estimator.fit(X, y, **_routed(estimator, "fit", y, patients))
    for part in nested_estimators(estimator):
        if isinstance(part, _LateRoutingPipeline):
            part.__class__ = Pipeline
    return estimator


def uses_patients(estimator: Any) -> bool:
    """Tell whether anything in an estimator cross-validates or takes groups."""
    return any(
        _splits_inside(part) or has_fit_parameter(part, "groups")
        for part in nested_estimators(estimator)
    )


def nested_estimators(estimator: Any) -> Iterator[Any]:
    """Yield an estimator and all those within it: members, fitted copies, a search's options."""
    yield estimator
    for inner in _estimators_in(list(vars(estimator).values())):
        yield from nested_estimators(inner)


def _estimators_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _estimators_in(item)
    elif hasattr(value, "get_params") and hasattr(value, "fit") and not isinstance(value, type):
        yield value
    elif hasattr(value, "calibrators"):  # One of CalibratedClassifierCV's fitted pairs.
        yield value.estimator


def _routed(estimator: Any, method: str, y: np.ndarray, patients: Any) -> dict[str, Any]:
    """Prepare an estimator for one call of `method`, and return that call's extra arguments."""
    if patients is None:
        return {}
    training = _Training(y, patients, stratify=not is_regressor(estimator))
    return {"groups": patients} if training.prepare(estimator, method, has_all_rows=True) else {}


@dataclass
class _Training:
    """The rows that an estimator is about to be fitted on."""

    y: np.ndarray
    patients: np.ndarray
    stratify: bool

    def prepare(self, estimator: Any, method: str, *, has_all_rows: bool) -> bool:
        """Give every step that splits folds of patients, and return whether to pass `groups`."""
        if isinstance(estimator, FrozenEstimator):
            return False
        if type(estimator) is Pipeline and not has_all_rows:
            estimator.__class__ = _LateRoutingPipeline
            return True
        if has_fit_parameter(estimator, "groups"):
            return self._prepare_consumer(estimator)
        for grid in _grids(estimator):
            if "cv" in grid:
                grid["cv"] = [_by_patient(cv, self.stratify) for cv in grid["cv"]]
        keeps_rows = has_all_rows and isinstance(estimator, _ROW_KEEPERS)
        for inner in _estimators_in(estimator.get_params(deep=False)):
            needs_groups = uses_patients(inner)
            takes_groups = self.prepare(
                inner, _method_of(inner, estimator, method), has_all_rows=keeps_rows
            )
            if takes_groups and needs_groups and not _requests_groups(estimator, method):
                self._refuse(estimator, f"does not pass the patients on to its {_name(inner)}")
        if _splits_inside(estimator):
            self._prepare_splitter(estimator, method, has_all_rows)
        return _requests_groups(estimator, method)

    def _prepare_consumer(self, estimator: Any) -> bool:
        if _splits_inside(estimator):
            estimator.set_params(cv=_by_patient(estimator.cv, self.stratify))
        if not _requests_groups(estimator, "fit") and hasattr(estimator, "set_fit_request"):
            estimator.set_fit_request(groups=True)
        return True

    def _prepare_splitter(self, estimator: Any, method: str, has_all_rows: bool) -> None:
        given, folds = estimator.cv, _by_patient(estimator.cv, self.stratify)
        estimator.set_params(cv=folds)
        if _routes_to_splitter(estimator) and _requests_groups(estimator, method):
            return
        if has_all_rows:
            estimator.set_params(cv=list(folds.split(self.y, self.y, self.patients)))
        else:
            self._refuse(estimator.set_params(cv=given), "cannot be told the patients there")

    def _refuse(self, estimator: Any, reason: str) -> None:
        if len(np.unique(self.patients)) < len(self.patients):  # Else no fold can mix them.
            raise ValueError(
                f"{_name(estimator)} {reason}, so its folds would put a patient on both sides. Make"
                " the step that splits a step of the pipeline itself."
            )


class _LateRoutingPipeline(Pipeline):
    """What a pipeline inside a search or another wrapper is for the length of one fit.

    It routes only once its rows and steps are known. scikit-learn routes beforehand, alike for all
    of a search's candidates, and not at all to the folds of `RFECV` or of stacking.
    """

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        self.__class__ = Pipeline
        return self.fit(X, y, **_routed(self, "fit", y, groups))

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        self.__class__ = Pipeline
        return self.fit_transform(X, y, **_routed(self, "fit_transform", y, groups))

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner="Pipeline")
        request.fit.add_request(param="groups", alias=True)
        return request


def _method_of(inner: Any, outer: Any, outer_method: str) -> str:
    """Return the method by which an estimator fits one within it."""
    if isinstance(outer, Pipeline) and inner is outer.steps[-1][1]:
        return outer_method
    return "fit_transform" if isinstance(outer, _ROW_KEEPERS) else "fit"


def _name(estimator: Any) -> str:
    return "Pipeline" if isinstance(estimator, Pipeline) else type(estimator).__name__


def _splits_inside(estimator: Any) -> bool:
    return hasattr(estimator, "cv") and not isinstance(estimator.cv, str)  # Not "prefit".


def _by_patient(cv: Any, stratify: bool) -> Any:
    if isinstance(cv, PatientFolds | PatientHoldout):
        return cv
    if isinstance(cv, float):  # A tuned threshold's share of validation rows.
        return PatientHoldout(1 - cv, random_state=0, stratify=stratify)
    # Rows listed by position mean nothing in a subset of the data.
    is_usable = isinstance(cv, Integral) or (
        hasattr(cv, "split") and not isinstance(cv, PredefinedSplit)
    )
    return PatientFolds(cv, stratify=stratify) if is_usable else PatientFolds(stratify=stratify)


def _grids(search: Any) -> list[dict[str, Any]]:
    space = getattr(search, "param_grid", None) or getattr(search, "param_distributions", [])
    return [space] if isinstance(space, dict) else list(space)


def _routing(estimator: Any) -> Any:
    try:
        return get_routing_for_object(estimator)
    except NotImplementedError:  # scikit-learn's way to say that a wrapper routes nothing.
        return get_routing_for_object(None)


def _requests_groups(estimator: Any, method: str) -> bool:
    return bool(_routing(estimator).consumes(method, ["groups"]))


def _routes_to_splitter(estimator: Any) -> bool:
    if getattr(estimator, "ensemble", True) is False:
        # Such a calibration's splitter gets only what the estimator within it asks for.
        return _requests_groups(estimator.estimator, "fit")
    routing = _routing(estimator)
    is_router = isinstance(routing, MetadataRouter)
    return is_router and "splitter" in dict(routing)
