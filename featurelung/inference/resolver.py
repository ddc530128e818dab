"""The one place that looks inside a model.

A pipeline, search, calibration or ensemble is resolved by scikit-learn's conventions: its members
are the estimators among its fitted attributes, or before a fit among its parameters.
"""

from __future__ import annotations

import copy
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from featurelung.execution.cache import Memory
from featurelung.features.base import Extractor
from featurelung.features.union import ExtractorUnion
from featurelung.features.wrappers.base import ExtractorWrapper
from featurelung.features.wrappers.nuisance import NuisanceProjection
from featurelung.image.record import LungImage
from featurelung.image.steps import ImageEstimator, ImageStep
from featurelung.model_selection.routing import (
    PatientPipeline,
    estimators_in,
    given_parts,
    is_sampler,
)
from featurelung.outcomes.classes import THRESHOLDS


class Reader(NamedTuple):
    """An estimator that is given images, and the steps that they pass through first."""

    image_steps: tuple[Any, ...]
    estimator: Any
    # Whether it reads them itself, as opposed to handing them to its members.
    is_leaf: bool


class Features(NamedTuple):
    """Some images' features, and the rest of the model, which takes such a table."""

    table: pd.DataFrame
    head: Any
    # The head's steps, if they are all there is to it.
    head_steps: list[Any] | None


@dataclass(frozen=True, eq=False)
class Structure:
    """What a model is made of. Once it is fitted, these are the fitted members."""

    model: Any

    @cached_property
    def parts(self) -> list[Any]:
        """The model and every estimator within it."""
        return list(_parts(self.model))

    @cached_property
    def wrappers(self) -> list[Any]:
        """The searches, calibrations, thresholds and ensembles around the branches, inner first."""
        steps = {id(part) for branch in self.branches for step in branch for part in _parts(step)}
        others = [part for part in self.parts[::-1] if id(part) not in steps]
        return [
            part for part in others if hasattr(part, "predict") and not isinstance(part, Pipeline)
        ]

    def of_branches(self) -> list[Structure]:
        """Return each branch as a model of its own."""
        return [Structure(make_pipeline(*branch)) for branch in self.branches]

    @cached_property
    def in_order(self) -> list[Any]:
        """The parts that an input passes through, down to those that take a table."""
        return list(_in_order(self.model))

    @cached_property
    def branches(self) -> list[list[Any]]:
        """Each path from the input to an answer. Only an ensemble of pipelines has several."""
        return _branches(self.model)

    @property
    def steps(self) -> list[Any]:
        """The first branch."""
        return self.branches[0]

    @cached_property
    def readers(self) -> list[Reader]:
        """Whatever is given images and returns none, members before their wrappers."""
        return list(_readers(self.model, ())) if self.takes_images else []

    @cached_property
    def takes_images(self) -> bool:
        """Whether a step of ours starts from images."""
        return any(isinstance(part, ImageEstimator) for part in self.parts)

    @cached_property
    def takes_scans(self) -> bool:
        """Whether the fitted model is for whole scans."""
        return any(_is_pooler(part) or vars(part).get("ndim_") == 3 for part in self.parts)

    @property
    def image_steps(self) -> list[Any]:
        """The steps from images to images with which the first branch starts."""
        return _leading_image_steps(self.steps)

    @cached_property
    def measured(self) -> list[tuple[Any, str | None]]:
        """Each estimator that reads pixels, with each mask that it looks at; `None` is no mask."""
        repeated = {
            id(member): union.regions
            for union in self.of_type(ExtractorUnion)
            for _, member in union.transformer_list
            if union.regions and isinstance(member, Extractor)
        }
        return [
            (part, region)
            for _, part, is_leaf in self.readers
            if is_leaf and (hasattr(part, "region") or not isinstance(part, ImageEstimator))
            for region in repeated.get(id(part), [getattr(part, "region", None)])
        ]

    @property
    def search(self) -> Any:
        """The outermost fitted search, if there is one."""
        return next((part for part in self.parts if "best_params_" in vars(part)), None)

    @cached_property
    def final(self) -> Any:
        """The estimator that has the last word."""
        return _transformers_and_final(self.model)[1]

    def of_type(self, kind: Any) -> list[Any]:
        """Return the parts of a class."""
        return [part for part in self.parts if isinstance(part, kind)]

    def final_input(self, X: Any) -> Any:
        """Return X as `final` takes it."""
        return apply_steps(_transformers_and_final(self.model)[0], X)

    def segmented(self, images: list[LungImage]) -> list[LungImage]:
        """Return the images as `image_steps` leave them."""
        return apply_steps(self.image_steps, images)

    def after_image_steps(self) -> Any:
        """Return the model for `segmented` images; `None` if its branches segment differently."""
        leading = [_leading_image_steps(branch) for branch in self.branches]
        if len({_identity(steps) for steps in leading}) > 1:
            return None
        return self._replaced(
            {id(step): FunctionTransformer() for steps in leading for step in steps}
        )

    def features(self, X: Any, *, as_measured: bool = False) -> Features | None:
        """Cut the model where X first becomes a table; `None` if it never does.

        `as_measured` keeps what a `NuisanceProjection` would hide. The head then does not fit.
        """
        if any(map(_is_pooler, self.parts)):
            return None  # Behind it, the rows are not those of X.
        if _is_table(X):
            head_steps = self.steps if self._is_plain else None
            return Features(_named(X, []), self.model, head_steps)
        tables: list[pd.DataFrame] = []
        starts: dict[object, int] = {}
        stand_ins: dict[int, Any] = {}
        for branch in self.branches:
            cut, rows = _measure(branch, X, as_measured)
            if rows is None:
                return None
            key = _identity(branch[:cut]) if len(self.branches) > 1 else None
            if key not in starts:
                starts[key] = sum(table.shape[1] for table in tables)
                tables.append(_named(rows, branch[:cut]))
            own = partial(_own_columns, starts[key], rows[:0])
            stand_ins |= {id(step): FunctionTransformer() for step in branch[: cut - 1]}
            stand_ins[id(branch[cut - 1])] = FunctionTransformer(own)
        if len(tables) > 1:
            tables = [table.add_prefix(f"model{n}__") for n, table in enumerate(tables, 1)]
        head_steps = [stand_ins[id(branch[cut - 1])], *branch[cut:]] if self._is_plain else None
        return Features(pd.concat(tables, axis=1), self._replaced(stand_ins), head_steps)

    @property
    def _is_plain(self) -> bool:
        return len(self.branches) == 1 and self.final is self.steps[-1]

    def _replaced(self, stand_ins: dict[int, Any]) -> Any:
        """Return a copy of the wrappers around the same steps, but for those with a stand-in."""
        shared = {id(step): step for branch in self.branches for step in branch}
        return copy.deepcopy(self.model, shared | stand_ins)


def resolve(model: Any) -> Structure:
    """Return what a model is made of."""
    return Structure(model)


def apply_steps(steps: Iterable[Any], X: Any) -> Any:
    """Return X as some transformers leave it."""
    for step in steps:
        X = step.transform(X)
    return X


def is_ready(step: Any) -> bool:
    """Tell whether an image step of a fresh clone can transform, or must be fitted first."""
    has_own_fit = not type(step).fit.__module__.startswith(("featurelung.", "sklearn."))
    is_fitted = any(name.endswith("_") and not name.startswith("__") for name in vars(step))
    return is_fitted or not (has_own_fit or get_tags(step).requires_fit)


def set_resources(model: Any, n_jobs: int | None, memory: Memory = True) -> None:
    """Give every step that reads images its number of jobs and its cache."""
    settings = {"n_jobs": n_jobs, "memory": memory}
    parts = resolve(model).parts
    # A wrapper keeps the unfitted original of its member too.
    for part in (given for fitted in parts for given in given_parts(fitted)):
        if isinstance(part, ImageEstimator | ExtractorUnion):
            part.set_params(**{name: settings[name] for name in settings if hasattr(part, name)})


def _members(estimator: Any) -> list[Any]:
    state = vars(estimator)
    if isinstance(estimator, ImageStep):
        return []  # What it makes masks with is no part of the way to the answer.
    if isinstance(estimator, FrozenEstimator):
        return [estimator.estimator]
    if "best_estimator_" in state:
        return [estimator.best_estimator_]
    if "calibrated_classifiers_" in state:
        return [pair.estimator for pair in estimator.calibrated_classifiers_]
    if isinstance(estimator, ExtractorWrapper):
        return [state.get("extractor_", estimator.extractor)]
    given = {name: value for name, value in state.items() if not name.endswith("_")}
    if _is_search(estimator):
        return [estimator.estimator]  # And not the alternatives in its grid.
    if not (members := list(estimators_in(given))):
        return []  # The trees of a forest are its own business.
    fitted = estimators_in([value for name, value in state.items() if name not in given])
    # A wrapper may keep other estimators, such as an encoder of labels, and fit its own in place.
    copies = [part for part in fitted if isinstance(part, tuple(map(_family, members)))]
    return list({id(member): member for member in copies or members}.values())


def _family(estimator: Any) -> type:
    return Pipeline if isinstance(estimator, Pipeline) else type(estimator)


def _parts(estimator: Any) -> Iterator[Any]:
    yield estimator
    for member in _members(estimator):
        yield from _parts(member)


def _in_order(estimator: Any) -> Iterator[Any]:
    is_chain = isinstance(estimator, Pipeline | FeatureUnion) or _takes_images(estimator)
    for member in _members(estimator) if is_chain else []:
        yield from _in_order(member)
    yield estimator


def _takes_images(estimator: Any) -> bool:
    return any(isinstance(part, ImageEstimator) for part in _parts(estimator))


def _is_search(estimator: Any) -> bool:
    return {"estimator", "refit", "scoring", "error_score"} <= set(vars(estimator))


def _is_pooler(estimator: Any) -> bool:
    return "focal_class" in vars(estimator)  # SlicePooler, which imports this module.


def _pipeline_steps(pipeline: Pipeline) -> list[Any]:
    """Return the steps that take part in a prediction."""
    steps = [step for _, step in pipeline.steps if step not in (None, "passthrough")]
    return [step for step in steps if not is_sampler(step) or isinstance(step, Pipeline)]


def _branches(estimator: Any) -> list[list[Any]]:
    if isinstance(estimator, Pipeline):
        branches: list[list[Any]] = [[]]
        for step in _pipeline_steps(estimator):
            branches = [start + rest for start in branches for rest in _branches(step)]
        return branches
    members = _members(estimator)
    is_wrapper = isinstance(estimator, (FrozenEstimator, CalibratedClassifierCV, *THRESHOLDS))
    if not (is_wrapper or _is_search(estimator) or _is_pooler(estimator)):
        is_ensemble = hasattr(type(estimator), "predict")
        members = [member for member in members if is_ensemble and _takes_images(member)]
    return [branch for member in members for branch in _branches(member)] or [[estimator]]


def _leading_image_steps(steps: Sequence[Any]) -> list[Any]:
    """Another library's step counts if one of ours that takes images comes after it."""
    leading = []
    for place, step in enumerate(steps):
        is_foreign = not _takes_images(step) and any(map(_takes_images, steps[place + 1 :]))
        if not (isinstance(step, ImageStep) or is_foreign):
            break
        leading.append(step)
    return leading


def _readers(estimator: Any, before: tuple[Any, ...]) -> Iterator[Reader]:
    for branch in _branches(estimator):
        leading = _leading_image_steps(branch)
        for reader in branch[len(leading) :][:1]:
            steps = (*before, *leading)
            members = _members(reader) if _takes_images(reader) else []
            for member in members:
                yield from _readers(member, steps)
            yield Reader(steps, reader, is_leaf=not members)


def _transformers_and_final(estimator: Any) -> tuple[list[Any], Any]:
    """Peel off only what is known to hand a prediction on unchanged."""
    if isinstance(estimator, FrozenEstimator) or _is_search(estimator):
        return _transformers_and_final(_members(estimator)[0])
    if type(estimator) not in (Pipeline, PatientPipeline):
        return [], estimator
    *steps, last = _pipeline_steps(estimator)
    transformers, final = _transformers_and_final(last)
    return [*steps, *transformers], final


def _is_table(X: Any) -> bool:
    return isinstance(X, pd.DataFrame | np.ndarray) and X.ndim == 2


def _measure(branch: list[Any], X: Any, as_measured: bool) -> tuple[int, Any]:
    """Return how many steps make a table of X, and that table."""
    for count, step in enumerate(branch, 1):
        if not hasattr(step, "transform"):
            break
        is_blinding = as_measured and isinstance(step, NuisanceProjection)
        X = (step.extractor_ if is_blinding else step).transform(X)
        if _is_table(X):
            return count, X
    return 0, None


def _named(rows: Any, measuring: list[Any]) -> pd.DataFrame:
    if isinstance(rows, pd.DataFrame):
        return rows.reset_index(drop=True)
    try:
        return pd.DataFrame(rows, columns=measuring[-1].get_feature_names_out())
    except (AttributeError, IndexError):
        return pd.DataFrame(rows).rename(columns="feature {}".format)


def _own_columns(start: int, like: Any, table: pd.DataFrame) -> Any:
    """Return one branch's columns in the form that its next step was fitted on."""
    own = table.iloc[:, start : start + like.shape[1]]
    return own.set_axis(like.columns, axis=1) if isinstance(like, pd.DataFrame) else own.to_numpy()


def _identity(steps: Sequence[Any]) -> object:
    """Return what is equal for fitted steps that do the same."""
    try:
        return joblib.hash(list(steps))
    except (pickle.PicklingError, AttributeError, TypeError):
        return tuple(map(id, steps))
