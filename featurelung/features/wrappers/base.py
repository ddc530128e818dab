"""The base class of transformers that correct an extractor's rows."""

from __future__ import annotations

from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin, clone
from sklearn.utils._param_validation import HasMethods

from featurelung._estimator import parameters
from featurelung.image.record import LungImage
from featurelung.image.steps import ImageEstimator


@parameters
class ExtractorWrapper(TransformerMixin, ImageEstimator):
    """A subclass supplies `fit_transform` and `transform`.

    Parameters
    ----------
    extractor : transformer
        An extractor or a union of them.

    Attributes
    ----------
    extractor_ : transformer
        Its fitted copy.
    """

    extractor: Any = field(kw_only=False)

    _parameter_constraints = {"extractor": [HasMethods(["fit", "transform"])]}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Measure the images, and learn the correction."""
        self.fit_transform(X, y)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the extractor's column names."""
        return getattr(self, "extractor_", self.extractor).get_feature_names_out()

    def _fit_rows(self, images: list[LungImage], y: Any) -> np.ndarray:
        self.extractor_ = clone(self.extractor)
        return np.asarray(self.extractor_.fit_transform(images, y), dtype=float)

    def _rows(self, images: list[LungImage]) -> np.ndarray:
        return np.asarray(self.extractor_.transform(images), dtype=float)
