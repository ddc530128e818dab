"""Several extractors in one pass over the images."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.pipeline import FeatureUnion

from featurelung._estimator import Estimator
from featurelung.features.base import Extractor, extract
from featurelung.image.record import as_images, indexed_like
from featurelung.image.steps import ImageStep


class ExtractorUnion(Estimator, FeatureUnion):
    """A `FeatureUnion` of extractors that reads and filters each image once for all of them.

    scikit-learn's own union gives the same numbers, with one pass for each extractor. Any other
    transformer of images may be a member too, and makes its own pass.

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
        for member in self._members():
            member.fit(images, y)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the extractors' rows side by side."""
        members, images = self._members(), as_images(X)
        extractors = [member for member in members if isinstance(member, Extractor)]
        if len(extractors) == len(members):
            return extract(extractors, images, self.n_jobs, self.verbose)
        table = (
            extract(extractors, images, self.n_jobs, self.verbose) if extractors else np.empty(0)
        )
        widths = [len(extractor.get_feature_names_out()) for extractor in extractors]
        blocks = iter(np.split(table, np.cumsum(widths[:-1], dtype=int), axis=-1))
        return np.hstack(
            [
                next(blocks) if isinstance(member, Extractor) else member.transform(images)
                for member in members
            ]
        )

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, then transform."""
        images = as_images(X)
        return self.fit(images, y).transform(indexed_like(X, images))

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

    def _members(self) -> list[Any]:
        kept = [step for _, step in self.transformer_list if step != "drop"]
        if not kept or any(isinstance(s, ImageStep) or not hasattr(s, "transform") for s in kept):
            raise ValueError(
                "ExtractorUnion takes one or more extractors, or other transformers from images to"
                " rows. Put filters and segmenters before it in the pipeline."
            )
        return kept
