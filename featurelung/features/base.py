"""The base class of extractors."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import field
from types import MappingProxyType
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import MEMORY, N_JOBS, one_of, parameters
from featurelung.execution.cache import Memory
from featurelung.features.absent import optional_regions, sharing_if_learning
from featurelung.features.batch import Regions
from featurelung.features.table import extract
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import as_images, indexed_like
from featurelung.image.region import Region
from featurelung.image.responses import column_prefix, response_units
from featurelung.image.steps import ImageEstimator
from featurelung.image.units import check_ndim, check_units, common_units


@parameters
class Extractor(TransformerMixin, ImageEstimator):
    """Turns each image into a row of named numbers.

    A subclass supplies `_names()`, and `_measure(region)` for a `Region` that is not empty. On a
    scan, it gets each slice that holds the region, and the rows are averaged, weighted by area.
    If the class sets `_works_in_3d = True`, it gets the 3D region instead.

    Parameters
    ----------
    region : str or None
        The mask to measure. `None` is the whole image.
    on_empty : {"auto", "zeros", "nan", "error"}
        What an empty mask gives. "auto" is zeros on a slice, and for sizes. On a scan it is NaN,
        since a mean of 0 HU would pass for a measurement; for one of the `Habitats`, it is the
        training scans' median.
    n_jobs : int, optional
        Images measured at once, in threads unless a joblib backend says otherwise.
    memory : bool or path
        Where rows are cached: in this process, nowhere, or in a folder.
    verbose : bool
        Whether to show a progress bar.

    Attributes
    ----------
    units_ : str
        The units of most of the images that it was fitted on. Others are refused.
    ndim_ : int
        2 if it was fitted on slices or X-rays, and 3 if on scans. The other kind is refused.

    See Also
    --------
    Region, Filter, Segmenter

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> class PeakFeatures(fl.Extractor):
    ...     _works_in_3d = True
    ...
    ...     def _names(self):
    ...         return ["highest"]
    ...
    ...     def _measure(self, region):
    ...         return [region.values.max()]
    >>> PeakFeatures(None).fit_transform([np.arange(8).reshape(2, 2, 2)])
    array([[7.]])
    """

    region: str | None = field(default="lung", kw_only=False)
    on_empty: str = "auto"
    n_jobs: int | None = None
    memory: Memory = True
    verbose: bool = False

    _works_in_3d: ClassVar[bool] = False
    # Whether zeros are the true measures of an empty region.
    _is_size: ClassVar[bool] = False
    # Whether it measures the region as it was before `ResegmentMask`, and no response map.
    _measures_shape: ClassVar[bool] = False
    # By column, what a scan gets that lacks a habitat. A fit gives an extractor its own dict.
    _stand_ins = cast(dict[str, float], MappingProxyType({}))
    _parameter_constraints = {
        "region": [str, None],
        "on_empty": [one_of("auto", "zeros", "nan", "error")],
        "n_jobs": N_JOBS,
        "memory": MEMORY,
        "verbose": ["verbose"],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters, and record the images' units and dimension."""
        self._check_parameters()
        images = as_images(X)
        self._fit_like(common_units(images, type(self).__name__), images[0].ndim)
        if optional := optional_regions([self], images):
            extract([self], images, self.n_jobs, self.verbose, learn=optional)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return one row for each image."""
        check_is_fitted(self, "units_")
        return extract([self], X, self.n_jobs, self.verbose)[0]

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, then transform."""
        images = as_images(X)
        with sharing_if_learning(images):
            return self.fit(images, y).transform(indexed_like(X, images))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the column names. Once fitted on a response map, they start with its name."""
        self._check_parameters()
        family = type(self).__name__.removesuffix("Features").lower()
        prefix = f"{column_prefix(getattr(self, 'units_', ''))}{self.region or 'image'}_{family}_"
        return np.array([prefix + name for name in self._names()], dtype=object)

    def _fit_like(self, units: str, ndim: int) -> Self:
        self._stand_ins = {}
        self.units_, self.ndim_ = units, ndim
        self.__dict__.pop("_is_as_saved", None)
        return self

    def _upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super()._upgrade(state, version)
        # Up to format 2, a training record outlived its fit. This mark tells whether it has.
        return state | {"_is_as_saved": True} if version == 2 and "units_" in state else state

    def _for_response(self, name: str) -> Self | None:
        """Return a copy that measures a response map, or `None` if it would add nothing."""
        if self._measures_shape:
            return None
        twin = copy.copy(self)
        twin.units_ = response_units(name, getattr(self, "units_", ""))
        return twin

    def _names(self) -> Sequence[str]:
        """Return a short name for each number."""
        raise NotImplementedError

    def _measure(self, region: Region) -> np.ndarray | Sequence[float]:
        """Return the numbers for a region that is not empty."""
        return self._measure_batch(Regions([region]))[0]

    def _measure_batch(self, regions: Regions, /) -> np.ndarray:
        """Return a row for each region. A class supplies either this or `_measure`."""
        raise NotImplementedError

    def _measures_batches(self) -> bool:
        """Tell whether `_measure_batch` gives its rows. A subclass's `_measure` comes first."""
        return type(self)._measure is Extractor._measure

    def _batch_size(self) -> int:
        """Return how many 2D images it is to get at once, even if they are large."""
        return 1

    def _reach_mm(self) -> float:
        """Return how far beyond a 3D region it reads, so that this is resampled along with it."""
        return 0

    def _check_image(self, image: LoadedImage) -> None:
        """Refuse an image that cannot be measured, even where its mask is empty."""
        check_ndim(image, self.ndim_)
        check_units(image, self.units_)

    def _empty_value(self) -> float:
        is_undefined = self.on_empty == "auto" and self.ndim_ == 3 and not self._is_size
        return np.nan if is_undefined or self.on_empty == "nan" else 0.0
