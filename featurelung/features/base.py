"""The base class of extractors, and the one pass over the images that fills their rows."""

from __future__ import annotations

import copy
import math
import os
import threading
import warnings
from collections.abc import Collection, Sequence
from dataclasses import field
from functools import partial
from itertools import accumulate, groupby, islice
from types import MappingProxyType
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import MEMORY, N_JOBS, one_of, parameters
from featurelung._warnings import DataWarning
from featurelung.execution.cache import Memory, hash_text, store_for
from featurelung.execution.call import shared_store
from featurelung.execution.parallel import has_spare_cores, map_batches, map_slices, threads_allowed
from featurelung.features.absent import fill_absent, optional_regions
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage, as_images, indexed_like
from featurelung.image.region import Region
from featurelung.image.responses import column_prefix, response_units
from featurelung.image.steps import ImageEstimator, ImageStep, fingerprint, state_hash
from featurelung.image.units import check_ndim, check_units, common_units
from featurelung.io.errors import blaming, listing

# Below this many voxels, threads would only wait for each other to leave Python.
_LARGE_SCAN = 2**21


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
        The units that it was fitted on. Others are refused.
    ndim_ : int
        2 if it was fitted on slices or X-rays, and 3 if on scans. The other kind is refused.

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
        return extract([self], X, self.n_jobs, self.verbose)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, then transform."""
        images = as_images(X)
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
        vars(self).pop("_is_as_saved", None)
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
        raise NotImplementedError

    def _measure_batch(self, regions: list[Region]) -> Sequence[Any]:
        return [self._measure(region) for region in regions]

    def _batch_size(self) -> int:
        return 1

    def _check_image(self, image: LoadedImage) -> None:
        """Refuse an image that cannot be measured, even where its mask is empty."""
        check_ndim(image, self.ndim_)
        check_units(image, self.units_)

    def _empty_value(self) -> float:
        is_undefined = self.on_empty == "auto" and self.ndim_ == 3 and not self._is_size
        return np.nan if is_undefined or self.on_empty == "nan" else 0.0


def extract(
    extractors: Sequence[Extractor],
    X: Any,
    n_jobs: int | None,
    verbose: bool,
    maps: Sequence[ImageStep | None] | None = None,
    learn: Collection[str] = (),
) -> np.ndarray:
    """Return the extractors' rows side by side, reading and segmenting each image once.

    `maps` holds, for each extractor, a last step of its own or `None`. For the regions in `learn`,
    the extractors also learn what to give a scan that lacks them.
    """
    images = as_images(X)
    maps = maps or [None] * len(extractors)
    blocks = [_Columns(*pair) for pair in zip(extractors, maps, strict=True)]
    table = np.empty((len(images), sum(block.width for block in blocks)))
    by_map = [list(group) for _, group in groupby(blocks, lambda block: block.response)]
    for position, row in map_batches(
        partial(_rows, by_map),
        images,
        batch_size=max(e._batch_size() if e.ndim_ == 2 else 1 for e in extractors),
        n_jobs=n_jobs,
        progress="Measuring" if verbose else None,
        shuffle=any(isinstance(extractor.memory, str | os.PathLike) for extractor in extractors),
    ):
        table[position] = row
    fill_absent(extractors, table, learn)
    _warn_of_gaps(table, blocks, images)
    return table


class _Regions:
    """The regions that the extractors of one pass have asked for."""

    def __init__(self) -> None:
        self.found: dict[tuple[LoadedImage, str | None], Region] = {}
        # Reading and segmenting happen under it, once.
        self.lock = threading.Lock()


class _Columns:
    """One extractor's share of the table."""

    def __init__(self, extractor: Extractor, response: ImageStep | None) -> None:
        if not hasattr(extractor, "units_"):
            check_is_fitted(extractor, "units_")
        self.extractor, self.response = extractor, response
        self.step = type(extractor).__name__
        self.width = len(extractor.get_feature_names_out())
        self.empty_row = np.full(self.width, extractor._empty_value())
        self.memory, self.shared = extractor.memory, shared_store("rows")
        self.fingerprint = fingerprint(extractor) if self.memory or self.shared else None
        if self.fingerprint is None and self.shared:
            self.memory, self.fingerprint = False, state_hash(extractor)

    def rows(self, images: list[LoadedImage], regions: _Regions) -> Sequence[np.ndarray]:
        store = (store_for(self.memory, "rows") or self.shared) if self.fingerprint else None
        with blaming(images[0].label, self.step):
            if store is None:
                return self._compute(images, regions)
            packed = store.get(
                [hash_text(image.key, self.fingerprint) for image in images],
                lambda missing: [
                    row.tobytes() for row in self._compute([images[i] for i in missing], regions)
                ],
            )
        return [np.frombuffer(row) for row in packed]

    def _compute(self, images: list[LoadedImage], regions: _Regions) -> list[np.ndarray]:
        found = [self._region(image, regions) for image in images]
        filled = [region for region in found if region.mask.size]
        if self.extractor.ndim_ == 3 and not self.extractor._works_in_3d:
            rows = [self._mean_over_slices(region) for region in filled]
        else:
            rows = self._measure(filled) if filled else []
        if len(rows) == len(found):
            return rows
        return [rows.pop(0) if region.mask.size else self.empty_row for region in found]

    def _region(self, image: LoadedImage, regions: _Regions) -> Region:
        extractor = self.extractor
        with blaming(image.label, self.step), regions.lock:
            extractor._check_image(image)
            key = image, extractor.region
            region = regions.found.get(key) or regions.found.setdefault(key, Region(*key))
            if extractor._measures_shape:
                region = region.untrimmed
            if not region.mask.size and extractor.on_empty == "error":
                raise ValueError(
                    f"its {extractor.region} mask is empty. on_empty='zeros' or 'nan' allows that"
                )
        return region

    def _measure(self, regions: list[Region]) -> list[np.ndarray]:
        rows = self.extractor._measure_batch(regions)
        return [np.asarray(row, float).reshape(self.width) for row in rows]

    def _mean_over_slices(self, region: Region) -> np.ndarray:
        total, slices = np.zeros(self.width), region.slices()
        while batch := list(islice(slices, self.extractor._batch_size())):
            total += np.array([part.area for part in batch]) @ np.array(self._measure(batch))
        return total / region.area


def _warn_of_gaps(table: np.ndarray, blocks: list[_Columns], images: list[LungImage]) -> None:
    """Name the scans behind the NaN that a classifier will refuse."""
    empty: dict[str | None, np.ndarray] = {}
    for block, stop in zip(blocks, accumulate(block.width for block in blocks), strict=True):
        if block.extractor.on_empty == "auto" and math.isnan(block.extractor._empty_value()):
            empty[block.extractor.region] = np.isnan(table[:, stop - block.width : stop]).all(
                axis=1
            )
    for region, is_empty in empty.items():
        if names := [images[row].name for row in np.flatnonzero(is_empty)]:
            warnings.warn(
                f"The {region} mask is empty in {listing(names)}, so its features are NaN. Check"
                " the mask, impute them, or set on_empty='zeros'.",
                DataWarning,
                stacklevel=2,
            )


def _rows(blocks_by_map: list[list[_Columns]], images: list[LoadedImage]) -> list[np.ndarray]:
    parts: list[Sequence[np.ndarray]] = []
    # One map at a time, so that a bank takes no more memory than one of its maps.
    for blocks in blocks_by_map:
        response = blocks[0].response
        mapped = [response._apply(image) for image in images] if response else images
        parts += _each_block(blocks, mapped)
    if len(parts) == 1:
        return list(parts[0])
    return [np.concatenate(row) for row in zip(*parts, strict=True)]


def _each_block(blocks: list[_Columns], images: list[LoadedImage]) -> list[Sequence[np.ndarray]]:
    regions = _Regions()
    if len(blocks) > 1 and has_spare_cores() and math.prod(images[0].shape) >= _LARGE_SCAN:
        # Whichever comes first segments and resamples for all, and so gets every core.
        rows = map_slices(
            lambda index: blocks[index].rows(images, regions),
            len(blocks),
            cores_each=threads_allowed(),
        )
        return list(rows)
    return [block.rows(images, regions) for block in blocks]
