"""Several extractors in one pass over the images."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.pipeline import FeatureUnion

from featurelung._estimator import Estimator
from featurelung.features.base import Extractor, extract
from featurelung.image.record import as_images


class ExtractorUnion(Estimator, FeatureUnion):
    """A `FeatureUnion` of extractors that reads and filters each image once for all of them.

    scikit-learn's own union gives the same numbers, with one pass for each extractor.

    Parameters
    ----------
    transformer_list : list of (name, extractor or "drop")
    n_jobs : int, optional
        Images measured at once. The extractors' own `n_jobs` and `verbose` are not used.
    verbose : bool
        Whether to show a progress bar.
    """

    transformer_weights = None

    def __init__(
        self,
        transformer_list: list[tuple[str, Any]],
        *,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.transformer_list = transformer_list
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit each extractor."""
        images = as_images(X)
        for extractor in self._extractors():
            extractor.fit(images)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the extractors' rows side by side."""
        return extract(self._extractors(), X, self.n_jobs, self.verbose)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, then transform."""
        images = as_images(X)
        return self.fit(images).transform(images)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the extractors' own names; if two are equal, each after its name in the list."""
        pairs = [
            (name, column)
            for name, step in self.transformer_list
            if step != "drop"
            for column in step.get_feature_names_out()
        ]
        is_unique = len({column for _, column in pairs}) == len(pairs)
        return np.array(
            [column if is_unique else f"{name}__{column}" for name, column in pairs], dtype=object
        )

    def _extractors(self) -> list[Extractor]:
        kept = [step for _, step in self.transformer_list if step != "drop"]
        if not kept or not all(isinstance(step, Extractor) for step in kept):
            raise ValueError(
                "ExtractorUnion takes one or more featurelung extractors; use FeatureUnion for"
                " others."
            )
        return kept
