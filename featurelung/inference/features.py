"""A fitted pipeline as two halves: images to named features, and features to an answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from featurelung.features.wrappers.nuisance import NuisanceProjection
from featurelung.inference.inspection import steps_of
from featurelung.model_selection.routing import nested_estimators


@dataclass(frozen=True)
class FeatureModel:
    """The steps that measure images, and the pipeline that decides on their table."""

    measuring: list[Any]
    decider: Any

    @classmethod
    def of(cls, model: Any, X: Any) -> FeatureModel | None:
        """Cut a model where X first becomes a table; `None` if it never does."""
        if any(hasattr(part, "score_columns_") for part in nested_estimators(model)):
            return None  # Behind a SlicePooler, the rows are not those of X.
        steps, first = steps_of(model), X[:1]
        for cut, step in enumerate(steps):
            if isinstance(first, pd.DataFrame | np.ndarray) and first.ndim == 2:
                return cls(steps[:cut], make_pipeline(*steps[cut:]))
            if cut + 1 < len(steps):
                first = step.transform(first)
        return None

    @property
    def is_blinded(self) -> bool:
        """Whether the decider gets other rows than `table(as_measured=True)`."""
        return any(isinstance(step, NuisanceProjection) for step in self.measuring)

    def table(self, X: Any, *, as_measured: bool = False) -> pd.DataFrame:
        """Return the features of some images, with their names where the steps give any.

        `as_measured` keeps what a `NuisanceProjection` would hide, however much of it there is.
        """
        for step in self.measuring:
            is_blinding = as_measured and isinstance(step, NuisanceProjection)
            X = (step.extractor_ if is_blinding else step).transform(X)
        if isinstance(X, pd.DataFrame):
            return X.reset_index(drop=True)
        try:
            return pd.DataFrame(X, columns=self.measuring[-1].get_feature_names_out())
        except (AttributeError, IndexError):
            return pd.DataFrame(X).rename(columns="feature {}".format)

    def as_input(self, table: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        """Return a table in the form that the decider was fitted on."""
        return table if hasattr(self.decider[0], "feature_names_in_") else table.to_numpy()
