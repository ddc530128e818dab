"""The base class of extractors, and the one pass over the images that fills their rows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import MEMORY, N_JOBS, SEQUENCE, integer, one_of, parameters
from featurelung.execution.cache import Memory, fingerprint, hash_text, store_for
from featurelung.execution.parallel import map_batches
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import as_images
from featurelung.image.region import Region, ValueRange
from featurelung.image.steps import ImageEstimator
from featurelung.image.units import check_units, common_units
from featurelung.io.errors import blaming


@parameters
class Extractor(TransformerMixin, ImageEstimator):
    """Turns each image into a row of named numbers.

    A subclass supplies `_names` and `_measure`.

    Parameters
    ----------
    region : str or None
        The mask to measure. `None` is the whole image.
    on_empty : {"zeros", "nan", "error"}
        What an empty mask gives.
    n_jobs : int, optional
        Images measured at once, in threads unless a joblib backend says otherwise.
    memory : bool or path
        Where rows are remembered: in this process, nowhere, or in a folder.
    verbose : bool
        Whether to show a progress bar.

    Attributes
    ----------
    units_ : str
        The units that it was fitted on. Others are refused.
    """

    region: str | None = field(default="lung", kw_only=False)
    on_empty: str = "zeros"
    n_jobs: int | None = None
    memory: Memory = True
    verbose: bool = False

    _parameter_constraints = {
        "region": [str, None],
        "on_empty": [one_of("zeros", "nan", "error")],
        "n_jobs": N_JOBS,
        "memory": MEMORY,
        "verbose": ["verbose"],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters, and record the images' units."""
        self._check_parameters()
        self.units_ = common_units(as_images(X), type(self).__name__)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return one row for each image."""
        return extract([self], X, self.n_jobs, self.verbose)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, then transform."""
        images = as_images(X)
        return self.fit(images).transform(images)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the column names, which depend on the parameters alone."""
        self._check_parameters()
        family = type(self).__name__.removesuffix("Features").lower()
        return np.array(
            [f"{self.region or 'image'}_{family}_{name}" for name in self._names()], dtype=object
        )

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
        check_units(image, self.units_)


@parameters
class LevelExtractor(Extractor):
    """An extractor that counts patterns of grey levels.

    Parameters
    ----------
    n_levels : int
        The number of equal bins.
    value_range : (low, high), optional
        What the bins span; values beyond it fall into the outer bins. By default -1000 to 400
        for HU, and each region's own range for grey images.
    """

    n_levels: int = 32
    value_range: ValueRange = None

    _parameter_constraints = {"n_levels": [integer(2, 1024)], "value_range": [*SEQUENCE, None]}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_range("value_range")

    def _levels(self, region: Region) -> np.ndarray:
        return region.levels(self.n_levels, self.value_range)


def extract(
    extractors: Sequence[Extractor], X: Any, n_jobs: int | None, verbose: bool
) -> np.ndarray:
    """Return the extractors' rows side by side, reading and segmenting each image once."""
    images = as_images(X)
    blocks = [_Columns(extractor) for extractor in extractors]
    table = np.empty((len(images), sum(block.width for block in blocks)))
    for position, row in map_batches(
        partial(_rows, blocks),
        images,
        batch_size=max(extractor._batch_size() for extractor in extractors),
        n_jobs=n_jobs,
        progress="Measuring" if verbose else None,
        shuffle=any(isinstance(extractor.memory, str | os.PathLike) for extractor in extractors),
    ):
        table[position] = row
    return table


_Regions = dict[tuple[LoadedImage, str | None], Region]


class _Columns:
    """One extractor's share of the table."""

    def __init__(self, extractor: Extractor) -> None:
        check_is_fitted(extractor, "units_")
        self.extractor = extractor
        self.step = type(extractor).__name__
        self.width = len(extractor.get_feature_names_out())
        self.fingerprint = fingerprint(extractor) if extractor.memory else None

    def rows(self, frames: list[LoadedImage], regions: _Regions) -> Sequence[np.ndarray]:
        store = store_for(self.extractor.memory, "rows")
        with blaming(frames[0].label, self.step):
            if store is None:
                return list(self._compute(frames, regions))
            packed = store.remember(
                [hash_text(frame.key, self.fingerprint) for frame in frames],
                lambda missing: [
                    row.tobytes() for row in self._compute([frames[i] for i in missing], regions)
                ],
            )
        return [np.frombuffer(row) for row in packed]

    def _compute(self, frames: list[LoadedImage], regions: _Regions) -> np.ndarray:
        extractor = self.extractor
        found = {}
        for row, frame in enumerate(frames):
            with blaming(frame.label, self.step):
                extractor._check_image(frame)
                key = frame, extractor.region
                region = regions.get(key) or regions.setdefault(key, Region(*key))
                if region.mask.size:
                    found[row] = region
                elif extractor.on_empty == "error":
                    raise ValueError(
                        f"its {extractor.region} mask is empty. on_empty='zeros' or 'nan' allows"
                        " that"
                    )
        rows = np.full((len(frames), self.width), np.nan if extractor.on_empty == "nan" else 0.0)
        for row, numbers in zip(
            found, extractor._measure_batch(list(found.values())) if found else (), strict=True
        ):
            rows[row] = np.reshape(numbers, self.width)
        return rows


def _rows(blocks: list[_Columns], frames: list[LoadedImage]) -> list[np.ndarray]:
    regions: _Regions = {}
    return [
        np.concatenate(parts)
        for parts in zip(*(block.rows(frames, regions) for block in blocks), strict=True)
    ]
