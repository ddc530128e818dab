"""Fitting an estimator so that no split inside it puts a patient on both sides."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import SelectFromModel, SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import FixedThresholdClassifier, PredefinedSplit
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from featurelung._estimator import PublicName
from featurelung._warnings import SafeguardWarning
from featurelung.image.record import patients_of
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import PatientHoldout

# These fit their members on exactly the rows that they are given.
_ROW_KEEPERS = (
    *(Pipeline, FeatureUnion, ColumnTransformer, SelectFromModel),
    *(VotingClassifier, VotingRegressor, FixedThresholdClassifier),
)


class PatientPipeline(PublicName, Pipeline):
    """A `Pipeline` that hands the patients to every step that splits the data.

    `fit` takes them from `groups`, or else from the images. Each `cv` within, however deep, becomes
    `PatientFolds(cv)`, and each step whose `fit` takes `groups` gets them. `evaluate` returns its
    models as this class. Any model that is no pipeline is its only step, whose attributes it shows.

    Parameters
    ----------
    steps : list of (name, estimator)
        As in `Pipeline`.
    transform_input : list of str, optional
        As in `Pipeline`.
    memory : str or joblib.Memory, optional
        As in `Pipeline`.
    verbose : bool, default False
        As in `Pipeline`.

    Attributes
    ----------
    training_record_ : dict
        What `evaluate` noted of the training set: hashes of the files and patients, the positive
        class or horizon, a scan's threshold, and each feature's distribution. `evaluate_fitted`,
        `predict`, `unfamiliar` and `explain` read it, and another `fit` clears it.

    See Also
    --------
    PatientFolds : Makes a splitter split patients.

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.linear_model import RidgeClassifierCV
    >>> data = fl.make_phantoms(8, 2, size=64, random_state=0)
    >>> steps = [("features", fl.IntensityFeatures(None)), ("classify", RidgeClassifierCV(cv=2))]
    >>> fl.PatientPipeline(steps).fit(data.images, data.target)["classify"].cv
    PatientFolds(cv=2, stratify=True)
    """

    steps: list[tuple[str, Any]]

    @classmethod
    def of(cls, model: Any) -> PatientPipeline:
        """Return a pipeline of a plain pipeline's very steps, or else of the model alone."""
        if isinstance(model, cls):
            return model
        if type(model) is Pipeline:
            return cls(**model.get_params(deep=False))
        return cls([(type(model).__name__.lower(), model)])

    def fit(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> Self:
        """Fit the steps, with folds that keep the patients apart."""
        with self._prepared("fit", X, y, groups, params) as routed:
            return super().fit(X, y, **routed)

    @available_if(lambda self: hasattr(Pipeline(self.steps), "fit_transform"))
    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> Any:
        """Fit the steps likewise, and transform."""
        with self._prepared("fit_transform", X, y, groups, params) as routed:
            return super().fit_transform(X, y, **routed)

    @available_if(lambda self: hasattr(self.steps[-1][1], "predict_survival"))
    def predict_survival(self, X: Any, times: Any) -> np.ndarray:
        """Transform, and return the last step's probabilities of lasting beyond each time."""
        return self[-1].predict_survival(self[:-1].transform(X) if len(self) > 1 else X, times)

    @available_if(lambda self: hasattr(Pipeline(self.steps), "score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Any:
        """Transform, and return the last step's score."""
        # With routing on, a Pipeline offers even no weights, which a step may not know of.
        with sklearn.config_context(enable_metadata_routing=bool(params)):
            return super().score(X, y, sample_weight, **params)

    def get_metadata_routing(self) -> Any:
        """Ask for `groups` whatever the steps are, since a search may yet swap them."""
        request = MetadataRequest(owner=type(self).__name__)
        request.fit.add_request(param="groups", alias=True)
        return super().get_metadata_routing().add_self_request(request)

    def __getattr__(self, name: str) -> Any:
        steps = vars(self).get("steps", ())
        if len(steps) != 1 or name.startswith("_"):
            raise AttributeError(f"This {type(self).__name__} has no attribute {name!r}.")
        return getattr(steps[0][1], name)

    @contextmanager
    def _prepared(
        self, method: str, X: Any, y: Any, groups: Any, params: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """Yield the keyword arguments of one fit."""
        self.__dict__.pop("training_record_", None)
        # Arguments for single steps, such as select__groups, are the caller's own routing.
        is_routed_by_hand = any("__" in name for name in params)
        patients = None if is_routed_by_hand else patients_of(X, groups)
        with ExitStack() as undo:
            if patients is not None:
                plain = Pipeline(self.steps)
                if _Training(y, patients, is_regressor(self), undo).prepare(plain, method):
                    params = params | {"groups": patients}
                    undo.enter_context(sklearn.config_context(enable_metadata_routing=True))
                self.steps = plain.steps
            undo.enter_context(_selecting_on_codes(self, y))
            yield params


def fit_by_patient(estimator: Any, X: Any, y: np.ndarray, patients: np.ndarray) -> Any:
    """Return a fitted clone. That of a plain `Pipeline` is a `PatientPipeline`."""
    estimator = clone(estimator)
    pipeline = PatientPipeline.of(estimator).fit(X, y, patients)
    return pipeline if type(estimator) in (Pipeline, PatientPipeline) else pipeline[0]


def uses_patients(estimator: Any) -> bool:
    """Tell whether anything in an estimator cross-validates or takes groups."""
    return any(_splits(part) or _takes_groups(part) for part in given_parts(estimator))


def estimators_in(value: Any) -> Iterator[Any]:
    """Yield the estimators in a parameter's or an attribute's value."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from estimators_in(item)
    elif hasattr(value, "get_params") and hasattr(value, "fit") and not isinstance(value, type):
        yield value


def is_sampler(step: Any) -> bool:
    """Tell whether a step changes the rows in `fit` alone, as SMOTE does."""
    return hasattr(step, "fit_resample")


@dataclass
class _Training:
    """The rows that an estimator is about to be fitted on, and what to undo after that."""

    y: Any
    patients: np.ndarray
    is_regression: bool
    undo: ExitStack

    def prepare(self, estimator: Any, method: str, *, has_all_rows: bool = True) -> bool:
        """Give every step that splits folds of patients, and return whether to pass `groups`."""
        if isinstance(estimator, FrozenEstimator | PatientPipeline):
            return isinstance(estimator, PatientPipeline)
        if _takes_groups(estimator):
            if _splits(estimator):
                estimator.set_params(cv=self._by_patient(estimator.cv))
            if not _requests_groups(estimator, "fit") and hasattr(estimator, "set_fit_request"):
                _request_groups(estimator, True)
            return True
        for grid in search_grids(estimator):
            if "cv" in grid:
                grid["cv"] = list(map(self._by_patient, grid["cv"]))
        keeps_rows = has_all_rows and isinstance(estimator, _ROW_KEEPERS)
        if not (keeps_rows and isinstance(estimator, Pipeline | FeatureUnion)):
            # A pipeline that routes for itself can wait until its rows and steps are known.
            _replace_members(estimator, _as_patient_pipeline)
        waiting = [
            member
            for member in self._reachable_members(estimator)
            if self.prepare(member, _method_of(member, estimator, method), has_all_rows=keeps_rows)
        ]
        if _splits(estimator):
            self._prepare_splitter(estimator, method, has_all_rows)
        if _requests_groups(estimator, method):
            if isinstance(estimator, StackingClassifier | StackingRegressor):
                # A stack hands its last estimator every argument, whether that wants it or not.
                default = RidgeCV() if is_regressor(estimator) else LogisticRegression()
                last = default if estimator.final_estimator is None else estimator.final_estimator
                estimator.set_params(final_estimator=PatientPipeline.of(last))
            return True
        for member in waiting:
            self._report(member, f"{_name(estimator)} does not pass the patients on to")
        return False

    def _reachable_members(self, estimator: Any) -> Iterator[Any]:
        """Yield the members, up to a sampler: its new rows belong to no patient."""
        members = estimators_in(estimator.get_params(deep=False))
        for member in members:
            yield member
            if isinstance(estimator, Pipeline) and is_sampler(member):
                for part in (part for later in members for part in given_parts(later)):
                    if _takes_groups(part) and hasattr(part, "set_fit_request"):
                        _request_groups(part, False)
                    if (_takes_groups(part) or _splits(part)) and self._has_repeats():
                        _warn_unreached(f"{_name(member)} hides the patients from", part)

    def _prepare_splitter(self, estimator: Any, method: str, has_all_rows: bool) -> None:
        given = estimator.cv
        is_leave_one_out = given is None and isinstance(estimator, RidgeCV | RidgeClassifierCV)
        if is_leave_one_out and not self._has_repeats():
            return
        folds = self._by_patient(given)
        estimator.set_params(cv=folds)
        if has_all_rows:
            # Listed folds need no routing, but must not outlive these rows.
            estimator.set_params(cv=list(folds.split(self.patients, self.y, self.patients)))
            self.undo.callback(estimator.set_params, cv=folds)
        elif not (_routes_to_splitter(estimator) and _requests_groups(estimator, method)):
            self._report(estimator.set_params(cv=given), "No patients reach")

    def _report(self, unreached: Any, cause: str) -> None:
        """Refuse folds that would mix patients, and warn of a step that would like to know them."""
        if not self._has_repeats():
            return
        for part in given_parts(unreached):
            if _splits(part):
                raise ValueError(
                    f"{cause} {_name(part)}, so its folds would put a patient on both sides. Make"
                    " the step that splits a step of the pipeline itself."
                )
            if _takes_groups(part):
                _warn_unreached(cause, part)

    def _has_repeats(self) -> bool:
        return len(np.unique(self.patients)) < len(self.patients)

    def _by_patient(self, cv: Any) -> Any:
        stratify = not self.is_regression
        if isinstance(cv, PatientFolds | PatientHoldout):
            return cv
        if isinstance(cv, float):  # A tuned threshold's share of validation rows.
            return PatientHoldout(1 - cv, random_state=0, stratify=stratify)
        if cv is None:
            return PatientFolds(stratify=stratify)
        if isinstance(cv, PredefinedSplit) or not (
            isinstance(cv, Integral) or hasattr(cv, "split")
        ):
            raise ValueError(
                "A cv inside the model lists rows by position, which mean nothing in a part of the"
                " data. Give it a number of folds or a splitter."
            )
        return PatientFolds(cv, stratify=stratify)


class _OnCodes(TransformerMixin, BaseEstimator):
    """Fits a selector on 0 and 1 in place of two classes' names."""

    def __init__(self, selector: Any) -> None:
        self.selector = selector

    def fit(self, X: Any, y: Any) -> Self:
        self.selector.fit(X, np.unique(y, return_inverse=True)[1])
        return self

    def transform(self, X: Any) -> Any:
        return self.selector.transform(X)


@contextmanager
def _selecting_on_codes(pipeline: Pipeline, y: Any) -> Iterator[None]:
    """Let a selector that regresses, such as the LASSO, take labels that are text."""

    def regresses(step: Any) -> bool:
        is_plain = isinstance(step, SelectorMixin) and not _takes_groups(step)
        return is_plain and any(map(is_regressor, given_parts(step)))

    labels = np.asarray(y)
    are_no_numbers = y is not None and labels.dtype.kind in "OUV"
    places = [i for i, (_, s) in enumerate(pipeline.steps[:-1]) if are_no_numbers and regresses(s)]
    if places and (labels.dtype.names or len(np.unique(labels)) > 2):
        raise ValueError(
            f"{_name(pipeline[places[0]])} selects by regression, which suits neither survival nor"
            " over two classes. Use LassoSelector."
        )
    pipeline.steps = [
        (name, _OnCodes(step) if place in places else step)
        for place, (name, step) in enumerate(pipeline.steps)
    ]
    try:
        with ExitStack() as nested:
            for _, step in pipeline.steps:
                if isinstance(step, Pipeline) and not isinstance(step, PatientPipeline):
                    nested.enter_context(_selecting_on_codes(step, y))
            yield
    finally:
        pipeline.steps = [
            (name, step.selector if isinstance(step, _OnCodes) else step)
            for name, step in pipeline.steps
        ]


def given_parts(estimator: Any) -> Iterator[Any]:
    """Yield an estimator and those in its parameters, unless it is frozen."""
    if not isinstance(estimator, FrozenEstimator):
        yield estimator
        for member in estimators_in(estimator.get_params(deep=False)):
            yield from given_parts(member)


def _replace_members(estimator: Any, change: Callable[[Any], Any]) -> None:
    def changed(value: Any) -> Any:
        if type(value) is dict:
            return {key: changed(item) for key, item in value.items()}
        return type(value)(map(changed, value)) if type(value) in (list, tuple) else change(value)

    for name, value in estimator.get_params(deep=False).items():
        if any(change(member) is not member for member in estimators_in(value)):
            estimator.set_params(**{name: changed(value)})


def _as_patient_pipeline(member: Any) -> Any:
    return PatientPipeline.of(member) if type(member) is Pipeline else member


def _method_of(member: Any, outer: Any, outer_method: str) -> str:
    """Return the method by which an estimator fits one within it."""
    if isinstance(outer, Pipeline) and member is outer.steps[-1][1]:
        return outer_method
    is_chain = isinstance(outer, Pipeline | FeatureUnion | ColumnTransformer)
    return "fit_transform" if is_chain and hasattr(member, "fit_transform") else "fit"


def _warn_unreached(cause: str, part: Any) -> None:
    warnings.warn(
        f"{cause} {_name(part)}, which may tune itself with a patient on both sides. The test"
        " patients are not affected.",
        SafeguardWarning,
        stacklevel=2,
    )


def _name(estimator: Any) -> str:
    return type(estimator).__name__


def _splits(estimator: Any) -> bool:
    cv = estimator.get_params(deep=False).get("cv", "none")
    return not isinstance(cv, str)  # Not "prefit" either.


def _takes_groups(estimator: Any) -> bool:
    return has_fit_parameter(estimator, "groups") and not isinstance(estimator, PatientPipeline)


def _request_groups(estimator: Any, is_wanted: bool) -> None:
    with sklearn.config_context(enable_metadata_routing=True):
        estimator.set_fit_request(groups=is_wanted)


def search_grids(search: Any) -> list[dict[str, Any]]:
    """Return the grids of a search, and none for any other estimator."""
    space = getattr(search, "param_grid", None) or getattr(search, "param_distributions", [])
    return [space] if isinstance(space, dict) else list(space)


def _routing(estimator: Any) -> Any:
    try:
        with sklearn.config_context(enable_metadata_routing=True):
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
    return isinstance(routing, MetadataRouter) and "splitter" in dict(routing)
