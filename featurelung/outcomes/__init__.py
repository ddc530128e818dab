"""What a model predicts. Each kind is one file that follows `Outcome`, and is listed here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from featurelung.outcomes.base import Outcome, Stated
from featurelung.outcomes.classes import Classes
from featurelung.outcomes.numbers import Numbers
from featurelung.outcomes.survival import Survival

# The first kind that suits is taken.
KINDS: tuple[type[Outcome], ...] = (Survival, Numbers, Classes)


def kind_of(model: Any, stated: Stated) -> type[Outcome]:
    """Return the kind of outcome of a study, for a model that need not be fitted."""
    return next(kind for kind in KINDS if kind.suits_study(model, stated))


def outcome_of(model: Any, record: Mapping[str, Any]) -> Outcome:
    """Return the outcome of a fitted model, with the settings in its training record."""
    for kind in KINDS:
        if kind.suits_model(model):
            return kind.of_model(model, record)
    raise ValueError(f"{type(model).__name__} is not fitted, or predicts no outcome that we know.")
