"""The one pass over the images that fills the extractors' rows.

Small images go through it in batches, each stage for all of them at once. An image that fails
leaves its batch, and the others go on.
"""

from __future__ import annotations

import math
import os
import threading
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from featurelung._warnings import DataWarning
from featurelung.execution.cache import Entry, Store, hash_text, store_for
from featurelung.execution.call import shared_store
from featurelung.execution.parallel import has_spare_cores, map_batches, side_by_side
from featurelung.features.absent import fill_absent
from featurelung.features.batch import Regions, in_batches
from featurelung.features.shared_crop import SharedCrop
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage, as_images
from featurelung.image.region import Region
from featurelung.image.steps import ImageStep, fingerprint, state_hash
from featurelung.io.errors import ImageError, blaming, listing

# Below this many voxels, threads would only wait for each other to leave Python.
_LARGE_SCAN = 2**21

# Frozen steps that only some of the extractors follow: a response map, or those of a pipeline.
Branch = tuple[ImageStep, ...]
_Value = TypeVar("_Value")
# Some of a batch's images, or a thing for each of them, by their positions.
_Some = Mapping[int, _Value]


def extract(
    extractors: Sequence[Any],
    X: Any,
    n_jobs: int | None,
    verbose: bool,
    branches: Sequence[Branch] | None = None,
    learn: Collection[str] = (),
) -> list[np.ndarray]:
    """Return each extractor's rows, reading and segmenting each image once.

    `branches` holds each extractor's own last steps. For the regions in `learn`, the extractors
    also learn what to give a scan that lacks them.
    """
    images, blocks = as_images(X), list[_Columns]()
    for extractor, branch in zip(extractors, branches or [()] * len(extractors), strict=True):
        blocks.append(_Columns(extractor, branch, blocks[-1].place.stop if blocks else 0))
    table = np.empty((len(images), blocks[-1].place.stop))
    for position, row in map_batches(
        partial(_rows, blocks, _shared_crop(blocks)),
        images,
        least=max(e._batch_size() if e.ndim_ == 2 else 1 for e in extractors),
        n_jobs=n_jobs,
        progress="Measuring" if verbose else None,
        shuffle=any(isinstance(block.memory, str) for block in blocks),
    ):
        table[position] = row
    fill_absent(extractors, table, images, learn)
    _warn_of_gaps(table, blocks, images)
    return [table[:, block.place] for block in blocks]


class _Columns:
    """One extractor's share of the table.

    Attributes
    ----------
    place : slice
    name : str or None
        What its rows are cached under, if they are.
    memory : bool or str
        Where they are cached. For False, that is among the results which one call shares.
    """

    def __init__(self, extractor: Any, branch: Branch, start: int) -> None:
        if not hasattr(extractor, "units_"):
            check_is_fitted(extractor, "units_")
        self.extractor, self.branch = extractor, branch
        self.step = type(extractor).__name__
        self.width = len(extractor.get_feature_names_out())
        self.place = slice(start, start + self.width)
        self.memory, self.shared, self.name = extractor.memory, shared_store("rows"), None
        if isinstance(self.memory, str | os.PathLike):
            # Under two spellings of one folder, a pass would wait for its own lock.
            self.memory = os.path.realpath(os.path.expanduser(self.memory))
        if self.memory or self.shared:
            hashes = [fingerprint(extractor), *(step._fingerprint for step in branch)]
            if None in hashes and self.shared:
                self.memory = False
                hashes = [state_hash(extractor), *(s._fingerprint or state_hash(s) for s in branch)]
            self.name = None if None in hashes else hash_text(*hashes)

    def store(self) -> Store:
        store = store_for(self.memory, "rows") or self.shared
        assert store is not None
        return store

    def measure(self, regions: Regions) -> np.ndarray:
        """Return the rows of 2D regions, or of those in 3D for an extractor that takes them."""
        if self.extractor._measures_batches():
            return self.extractor._measure_batch(regions)
        rows = map(self.extractor._measure, regions)
        return np.array([np.asarray(row, float).reshape(self.width) for row in rows])

    def measure_one(self, region: Region) -> np.ndarray:
        """Return the row of any region."""
        if self.takes_whole_regions():
            return self.measure(Regions([region]))[0]
        total, slices = np.zeros(self.width), region.slices()
        while batch := list(islice(slices, self.extractor._batch_size())):
            total += np.array([part.area for part in batch]) @ self.measure(Regions(batch))
        return total / region.area

    def takes_whole_regions(self) -> bool:
        return bool(self.extractor.ndim_ == 2 or self.extractor._works_in_3d)


class _Work:
    """The rows of one batch of images, and the errors of those that failed."""

    def __init__(self, images: list[LoadedImage], width: int) -> None:
        self.images = images
        self.table = np.empty((len(images), width))
        self.errors: dict[int, ImageError] = {}
        # By `_Columns.memory`.
        self.entries: dict[bool | str, _Some[Entry]] = {}

    def each(
        self, function: Callable[[Any], _Value], things: _Some[Any], step: str
    ) -> _Some[_Value]:
        """Return `function` of each thing, but for the images that fail here or have failed."""
        results = {}
        for position, thing in things.items():
            if position in self.errors:
                continue
            try:
                results[position] = function(thing)
            except Exception:
                self._note_error(position, step)
        return results

    def claim(self, blocks: list[_Columns], claims: ExitStack) -> None:
        """Look the rows up. Other workers wait for those that are missing, until `claims` ends."""
        cached = sorted((block for block in blocks if block.name), key=lambda b: str(b.memory))
        for memory, group in groupby(cached, lambda block: block.memory):
            first, *others = group
            keys = self.each(lambda image: image.key, dict(enumerate(self.images)), first.step)
            names = {str(block.name) for block in (first, *others)}
            entries = claims.enter_context(first.store().entries(list(keys.values()), names))
            self.entries[memory] = dict(zip(keys, entries, strict=True))

    def fill(self, block: _Columns, view: _View) -> None:
        """Put an extractor's rows into the table, from the cache or by measuring."""
        columns, missing = self.table[:, block.place], dict(enumerate(view.images))
        entries = self.entries[block.memory] if block.name else {}
        for position, entry in entries.items():
            if block.name in entry:
                columns[position] = np.frombuffer(entry[block.name])
                del missing[position]
        if not missing:
            return
        with view.lock:
            self.each(block.extractor._check_image, missing, block.step)
            regions = self.each(partial(view.region, block.extractor), missing, block.step)
        filled = {position: region for position, region in regions.items() if region.mask.size}
        if len(filled) < len(regions):
            columns[list(regions)] = block.extractor._empty_value()
        for position, row in self._measure(block, filled, view).items():
            columns[position] = row
        if block.name:
            for position in regions.keys() - self.errors.keys():
                entries[position][block.name] = columns[position].tobytes()

    def _measure(self, block: _Columns, regions: _Some[Region], view: _View) -> _Some[np.ndarray]:
        if regions and block.extractor._measures_batches() and block.takes_whole_regions():
            try:
                rows = [block.measure(batch) for batch in view.batches(*regions.values())]
                return dict(zip(regions, chain(*rows), strict=True))
            except Exception:
                if len(regions) == 1:
                    self._note_error(next(iter(regions)), block.step)
                # Of several, only measuring them apart tells which is at fault.
        return self.each(block.measure_one, regions, block.step)

    def _note_error(self, position: int, step: str) -> None:
        """Keep the error that is being handled, or raise it again if it is not the image's."""
        try:
            with blaming(self.images[position].label, step):
                raise
        except ImageError as error:
            self.errors[position] = error


class _View:
    """A batch of images, after the steps of one branch, with the regions that extractors share."""

    def __init__(self, images: list[LoadedImage]) -> None:
        self.images = images
        # Reading and segmenting happen under it, once.
        self.lock = threading.Lock()
        self._regions: dict[tuple[LoadedImage, str | None], Region] = {}
        self._batches: dict[tuple[Region, ...], list[Regions]] = {}

    def region(self, extractor: Any, image: LoadedImage) -> Region:
        key = image, extractor.region
        region = self._regions.get(key) or self._regions.setdefault(key, Region(*key))
        if extractor._measures_shape:
            region = region.untrimmed
        if extractor.on_empty == "error" and not region.mask.size:
            raise ValueError(
                f"its {extractor.region} mask is empty. on_empty='zeros' or 'nan' allows that"
            )
        return region

    def batches(self, *regions: Region) -> list[Regions]:
        return self._batches.get(regions) or self._batches.setdefault(regions, in_batches(regions))


def _shared_crop(blocks: list[_Columns]) -> SharedCrop | None:
    """Return the step that keeps a scan's voxels, if they would be computed several times."""
    readers = [
        block
        for block in blocks
        if block.extractor.ndim_ == 3 and not block.extractor._is_size and _is_local(block.branch)
    ]
    regions = {block.extractor.region for block in readers}
    maps = {step for block in readers for step in block.branch}
    reach_mm = max((block.extractor._reach_mm() for block in readers), default=0)
    return SharedCrop(regions, maps, reach_mm) if len(regions) > 1 or maps or reach_mm else None


def _is_local(branch: Branch) -> bool:
    """Tell whether a branch reads no more than a known margin around a region."""
    return not branch or (len(branch) == 1 and hasattr(branch[0], "_margins_in"))


def _rows(
    blocks: list[_Columns], crop: SharedCrop | None, images: list[LoadedImage]
) -> list[np.ndarray | ImageError]:
    work = _Work(images, blocks[-1].place.stop)
    kept = [crop._apply(image) for image in images] if crop else images
    with ExitStack() as claims:
        work.claim(blocks, claims)
        # One branch at a time, so that a bank takes no more memory than one of its maps.
        for branch, group in groupby(blocks, lambda block: block.branch):
            branched = kept if _is_local(branch) else images
            for step in branch:
                branched = [step._apply(image) for image in branched]
            _fill_all(work, list(group), _View(branched))
    return [work.errors.get(position, row) for position, row in enumerate(work.table)]


def _fill_all(work: _Work, blocks: list[_Columns], view: _View) -> None:
    if len(blocks) > 1 and has_spare_cores():
        shapes = work.each(lambda image: image.shape, dict(enumerate(view.images)), blocks[0].step)
        if any(math.prod(shape) >= _LARGE_SCAN for shape in shapes.values()):
            # Whichever comes first segments and resamples for all, and so gets every core.
            side_by_side([partial(work.fill, block, view) for block in blocks])
            return
    for block in blocks:
        work.fill(block, view)


def _warn_of_gaps(table: np.ndarray, blocks: list[_Columns], images: list[LungImage]) -> None:
    """Name the scans behind the NaN that a classifier will refuse."""
    place_of = {
        block.extractor.region: block.place
        for block in blocks
        if block.extractor.on_empty == "auto" and math.isnan(block.extractor._empty_value())
    }
    for region, place in place_of.items():
        is_empty = np.isnan(table[:, place]).all(axis=1)
        if names := [images[row].name for row in np.flatnonzero(is_empty)]:
            warnings.warn(
                f"The {region} mask is empty in {listing(names)}, so its features are NaN. Check"
                " the mask, impute them, or set on_empty='zeros'.",
                DataWarning,
                stacklevel=2,
            )
