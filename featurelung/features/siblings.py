"""Giving scikit-learn's own `FeatureUnion` one pass over the images, as `ExtractorUnion` has.

That union runs its members one after another and tells them nothing of each other, and keeping
images for the next member would take memory without bound. So the first extractor looks up its
caller, and measures for the later ones too.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import FeatureUnion


class _Waiting(NamedTuple):
    """The tables that one call of a union has yet to ask for, by their extractor's `id`."""

    call: FrameType
    fitted_on: tuple[str, int]
    tables: dict[int, np.ndarray]


_waiting: ContextVar[_Waiting | None] = ContextVar("waiting", default=None)


def measure_with_siblings(
    extractor: Any,
    can_join: Callable[[Any], bool],
    measure: Callable[[list[Any]], list[np.ndarray]],
) -> np.ndarray:
    """Return an extractor's table. `measure` gives it, followed by those of some siblings."""
    call = _calling_union(extractor)
    if call is None:
        return measure([])[0]
    fitted_on = extractor.units_, extractor.ndim_
    waiting = _waiting.get()
    if not (waiting and waiting[:2] == (call, fitted_on) and id(extractor) in waiting.tables):
        members = [member for _, member in call.f_locals["self"].transformer_list]
        later = members[members.index(extractor) + 1 :]
        joining = [member for member in later if can_join(member)]
        tables = dict(zip(map(id, [extractor, *joining]), measure(joining), strict=True))
        waiting = _Waiting(call, fitted_on, tables)
    table = waiting.tables.pop(id(extractor))
    _waiting.set(waiting if waiting.tables else None)
    return table


def _calling_union(extractor: Any) -> FrameType | None:
    """Return the call of the union that runs this extractor as a member, in this thread."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        owner = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if isinstance(owner, BaseEstimator) and owner is not extractor:
            is_union = type(owner) is FeatureUnion
            return (
                frame if is_union and extractor in dict(owner.transformer_list).values() else None
            )
    return None
