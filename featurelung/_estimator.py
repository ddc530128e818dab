"""What all our estimators share: checked parameters and a stable saved form.

Saved models refer to `restore` in this module, so neither may move.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field
from functools import lru_cache
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import (
    Interval,
    StrOptions,
    make_constraint,
    validate_parameter_constraints,
)

from featurelung._docstrings import inherit_docs

FORMAT_VERSION = 3
_FORMAT_KEY = "_format_version"

PATH = [str, os.PathLike]
MEMORY = ["boolean", *PATH]


_Class = TypeVar("_Class", bound=type)


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def parameters(cls: _Class) -> _Class:
    """Give an estimator the constructor and the docs of its annotated and inherited parameters."""
    dataclass(eq=False, repr=False, kw_only=True)(cls)
    bases = [base for base in cls.__mro__[1:] if base.__module__.startswith("featurelung.")]
    return inherit_docs(cls, bases)


def integer(low: int, high: int | None = None) -> Interval:
    """Constrain a parameter to whole numbers from `low` to `high`."""
    return Interval(Integral, low, high, closed="left" if high is None else "both")


def real(low: float | None, high: float | None = None, closed: str = "left") -> Interval:
    """Constrain a parameter to an interval."""
    return Interval(Real, low, high, closed=closed)


def one_of(*options: str) -> StrOptions:
    """Constrain a parameter to some words."""
    return StrOptions(set(options))


POSITIVE = real(0, closed="neither")
SHARE = real(0, 1, closed="both")
SEQUENCE = [tuple, list]
N_JOBS = [integer(1), integer(-1024, -1), None]


def draw_seed(random_state: Any) -> int:
    """Return a seed for a `random_state` parameter, without touching the global generator."""
    source = np.random.RandomState() if random_state is None else check_random_state(random_state)
    return int(source.randint(2**31))


class PublicName:
    """Saves under its public name, with a format version, so that our files can move."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        kind = type(self)
        is_ours = kind.__module__.startswith("featurelung.")
        if is_ours and kind.__name__ in import_module("featurelung").__all__:
            return restore, (kind.__name__, FORMAT_VERSION), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        # In the state too, where it also reaches the subclasses that users write.
        state: Any = super().__getstate__() or {}
        return {**state, _FORMAT_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        for version in range(state.pop(_FORMAT_KEY, 1), FORMAT_VERSION):
            state = self._upgrade(state, version)
        vars(self).update(state)

    def _upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Return a state that was saved in format `version` as the next format holds it."""
        return state


class Estimator(PublicName, BaseEstimator):
    """The base of all our estimators."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Like its parameters, a class's constraints add to those of its bases.
        inherited = [vars(base).get("_parameter_constraints", {}) for base in reversed(cls.__mro__)]
        cls._parameter_constraints = {
            name: rule for rules in inherited for name, rule in rules.items()
        }

    def _validate_params(self) -> None:
        # scikit-learn builds every rule anew, as slowly as a nodule is measured.
        kind: Any = type(self)
        rules = _built_rules(kind)
        refused = {
            name: value
            for name, value in vars(self).items()
            if name in rules
            and value is not getattr(kind, name, MISSING)
            and not any(rule.is_satisfied_by(value) for rule in rules[name])
        }
        validate_parameter_constraints(self._parameter_constraints, refused, kind.__name__)

    def _check_each(
        self, name: str, rule: Interval | StrOptions, length: int | None = None
    ) -> None:
        """Check the items of a parameter that is a sequence."""
        values = getattr(self, name)
        if values is None:
            return
        has_length = len(values) == length if length else len(set(values)) == len(values) > 0
        if not (has_length and all(rule.is_satisfied_by(value) for value in values)):
            raise ValueError(
                f"The {name!r} parameter of {type(self).__name__} must hold "
                f"{length or 'one or more distinct'} values, each {rule}. Got {values!r} instead."
            )

    def _check_range(self, name: str) -> None:
        """Check a parameter that is `(low, high)`."""
        self._check_each(name, real(None, closed="neither"), length=2)
        bounds: Sequence[float] | None = getattr(self, name)
        if bounds is not None and bounds[0] >= bounds[1]:
            raise ValueError(
                f"The {name!r} parameter of {type(self).__name__} must be (low, high) with "
                f"low < high. Got {bounds!r} instead."
            )


@lru_cache(256)
def _built_rules(kind: Any) -> dict[str, list[Any]]:
    constraints = kind._parameter_constraints.items()
    return {
        name: [*map(make_constraint, own)] for name, own in constraints if own != "no_validation"
    }


def restore(name: str, format_version: int) -> Any:
    """Return the blank estimator that a saved state is loaded into."""
    if format_version > FORMAT_VERSION:
        raise ValueError(
            f"This {name} was saved in format {format_version}, and this featurelung reads up to "
            f"format {FORMAT_VERSION}. Upgrade featurelung."
        )
    return object.__new__(getattr(import_module("featurelung"), name))


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that needs an optional extra."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs featurelung[{extra}] ({error}). "
            f'Install it from the featurelung folder: pip install ".[{extra}]"'
        ) from error
