"""The base class of the steps that find masks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import ClassVar, Self

import numpy as np

from featurelung._estimator import MEMORY, parameters
from featurelung.execution.cache import (
    BUDGETS,
    Memory,
    ProcessStore,
    hash_text,
    pack_masks,
    store_for,
    unpack_masks,
)
from featurelung.execution.call import shared_store
from featurelung.execution.parallel import map_slices
from featurelung.image.calibration import CalibratedSlice
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.steps import ImageStep, state_hash


@parameters
class Segmenter(ImageStep):
    """A step that attaches masks. A subclass supplies `_segment`.

    `_segment(image)` gets a `LoadedImage`, and returns a dict of region names and boolean arrays
    of its shape. It gets a scan one slice at a time, or whole if the class sets
    `_works_in_3d = True`. `_tidy_scan(masks, scan)` can then clean the stacked masks up in 3D.

    A new mask replaces an earlier one of the same name. A "lesion" is clipped to the "lung",
    unless a user drew it.

    Parameters
    ----------
    memory : bool or path
        Where masks are cached: in this process, nowhere, or in a folder.

    See Also
    --------
    PixelSegmenter, ImageStep

    Examples
    --------
    >>> import featurelung as fl
    >>> class BoneMask(fl.Segmenter):
    ...     def _segment(self, image):
    ...         return {"bone": image.pixels > 250}
    >>> scans = fl.make_phantoms(1, 8, size=64, sample="scan", random_state=0).images
    >>> BoneMask().transform(scans)[0].masks["bone"].shape
    (8, 64, 64)
    """

    memory: Memory = True

    _works_in_3d: ClassVar[bool] = False
    # A "ct" segmenter gets the slices of a grey scan calibrated, all alike.
    _modality: ClassVar[str | None] = None
    _parameter_constraints = {"memory": MEMORY}

    def _segment(self, image: LoadedImage) -> Masks:
        raise NotImplementedError

    def _tidy_scan(self, masks: dict[str, np.ndarray], scan: LoadedImage) -> Masks:
        """Return a scan's masks, which may be changed in place."""
        return masks

    def _snapshot(self) -> Self:
        step = super()._snapshot()
        step._share_masks()
        return step

    def _share_masks(self) -> None:
        """Even with memory=False, one call's masks are shared, and within a fit every call's."""
        shared = shared_store("masks")
        has_key = shared is None or self._cache_key() is not None
        self._state_hash = None if has_key else state_hash(self)
        can_share = has_key or self._state_hash is not None
        self._call_store = shared if shared and can_share else ProcessStore(BUDGETS["masks"])

    def _masks(self, image: LoadedImage) -> Masks:
        store = (self._fingerprint and store_for(self.memory, "masks")) or self._call_store
        key = hash_text(image.key, self._fingerprint or self._state_hash)
        found: Masks = {}

        def find(_: object) -> list[bytes]:
            nonlocal found
            found = {
                name: np.asarray(mask, bool).view() for name, mask in self._find(image).items()
            }
            return [pack_masks(found)]

        (packed,) = store.get([key], find)
        found = found or unpack_masks(packed)
        return clip_lesion({**image.masks, **found}, image.own_regions - set(found))

    def _find(self, image: LoadedImage) -> Masks:
        if image.ndim == 2:
            return self._checked_masks(image)
        if self._works_in_3d:
            return self._tidy_scan(self._checked_masks(image), image)
        needs_hu = self._modality == "ct" and image.units != "hu"
        masks: dict[str, np.ndarray] = {}
        plane = partial(CalibratedSlice, image) if needs_hu else image.slice
        # What all slices share is computed once here, and not by each thread.
        _ = plane(0).pixels, image.masks
        for index, in_slice in self._slice_masks(image, plane):
            for region, mask in in_slice.items():
                if region not in masks:
                    masks[region] = np.zeros(image.shape, dtype=bool)
                # Zeros that are never written to take no memory.
                if mask.any():
                    masks[region][index] = mask
        return self._tidy_scan(masks, image)

    def _slice_masks(
        self, scan: LoadedImage, plane: Callable[[int], LoadedImage]
    ) -> Iterable[tuple[int, Masks]]:
        """Yield slice numbers and masks; `plane` gives a slice as `_segment` takes it."""
        return enumerate(map_slices(lambda index: self._checked_masks(plane(index)), scan.shape[0]))

    def _checked_masks(self, image: LoadedImage) -> dict[str, np.ndarray]:
        found = self._segment(image).items()
        # A segmenter may use its arrays again for the next slice. Volumes are too large to copy.
        copy = image.ndim == 2 or None
        masks = {name: np.array(mask, bool, copy=copy, order="C") for name, mask in found}
        if {mask.shape for mask in masks.values()} != {image.shape}:
            raise ValueError(f"_segment must return one or more masks of the shape {image.shape}")
        return masks


def clip_lesion(masks: Masks, own_regions: frozenset[str]) -> Masks:
    """Keep a segmenter's lesions inside the lung."""
    if "lesion" not in masks or "lung" not in masks or "lesion" in own_regions:
        return masks
    lesion, lung = masks["lesion"], masks["lung"]
    # A scan's mask is large, so it is copied only if it changes.
    if lesion.ndim == 3 and not any(map(np.any, map(np.greater, lesion, lung))):
        return masks
    return {**masks, "lesion": lesion & lung}
