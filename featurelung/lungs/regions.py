"""The masks that a scan is measured by: the user's own where there are any, and a segmenter's."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.mask_file import MaskFile
from featurelung.image.processed import ProcessedImage
from featurelung.image.record import LungImage
from featurelung.image.resampling import Regridding
from featurelung.image.steps import ImageStep
from featurelung.io.errors import ImageError
from featurelung.lungs.label_map import CORRECTED, read_label_map
from featurelung.segmentation.cleanup import ERASED
from featurelung.segmentation.density import consolidation_in
from featurelung.segmentation.network import NetworkSegmenter
from featurelung.segmentation.sides import left_lung

SIDES = ("right_lung", "left_lung")
FINDINGS = ("lesion", "consolidation", "tumour")
STANDARD = ("lung", *SIDES, *FINDINGS)


@dataclass(frozen=True)
class Segmented:
    """An image with its final masks, the names of the user's own, and what the clean-up erased."""

    image: LoadedImage
    own: tuple[str, ...]
    n_erased: int


class _Attach(ImageStep):
    def __init__(self, masks: Masks, own: Collection[str]) -> None:
        self.masks, self.own = masks, own

    def _promoted_annotations(self) -> Collection[str]:
        return self.own

    def _masks(self, image: LoadedImage) -> Masks:
        return self.masks


def segmented(record: LungImage, segmenter: Any) -> Segmented:
    """Return an image with its own pixels, whatever filters the segmenter sees them through."""
    given = {**record._given.annotations, **record._given.masks}
    label_map = given.pop(CORRECTED, None)
    record = record._with(_given=replace(record._given, masks={}, annotations=given))
    (after,) = segmenter.transform([record])
    chain = [after.load()]
    while isinstance(chain[-1], ProcessedImage):
        chain.append(chain[-1].before)
    image = chain[-1 - len(record._steps)]

    own, covered = dict(image.annotations), set(given)
    if label_map is not None:
        own = {**_corrections(label_map, image, covered), **own}
        covered |= set(STANDARD)
    if "lesion" in covered:
        covered.add("consolidation")
    if isinstance(segmenter, NetworkSegmenter) and {*segmenter.regions} <= {*covered, ERASED}:
        found = {region: np.zeros(image.shape, bool) for region in segmenter.regions}
    else:
        found = _on_grid_of(image, chain[0])
    if label_map is not None:
        # A segment that was deleted is empty, and not left to the segmenter.
        found |= {name: np.zeros(image.shape, bool) for name in found.keys() & set(FINDINGS)}
    erased = found.pop(ERASED, None)
    masks = _merged(own, found, image)
    n_erased = 0 if erased is None or "lung" in own else int(np.count_nonzero(erased))
    names = (*given, CORRECTED) if label_map is not None else tuple(given)
    return Segmented(_Attach(masks, tuple(own))._apply(image), names, n_erased)


def _corrections(label_map: Any, image: LoadedImage, others: set[str]) -> Masks:
    if not (isinstance(label_map, MaskFile) and image.grid.matches(LoadedImage(image.given).grid)):
        raise ImageError(image.label, "its corrected mask must be a file, for the scan as it is")
    masks = read_label_map(label_map.path, image)
    if twice := sorted(others & {*masks, *STANDARD}):
        raise ImageError(
            image.label,
            f"its corrected_mask holds the {twice[0]} too. Leave {twice[0]}_mask or that one blank",
        )
    return masks


def _on_grid_of(image: LoadedImage, other: LoadedImage) -> dict[str, np.ndarray]:
    if other.grid.matches(image.grid):
        return dict(other.masks)
    regridding = Regridding(other.grid, image.grid)
    return {
        name: regridding.mask(mask.reshape(other.grid.shape)).reshape(image.shape)
        for name, mask in other.masks.items()
    }


def _merged(own: Masks, found: Masks, image: LoadedImage) -> Masks:
    """Never change a mask of the user's, and make the segmenter's agree with them."""
    masks = {**found, **own}
    is_corrected = not own.keys().isdisjoint(STANDARD)
    if "lung" not in masks and not own.keys() >= set(SIDES):
        raise ImageError(
            image.label,
            f"got no lung mask, only {sorted(masks)}. Put DeepLabSegmenter first in segmenter=",
        )
    if is_corrected or not found.keys() >= set(SIDES):
        masks |= _lung_and_sides(own, found, image)
    if is_corrected:
        masks |= _findings(own, found, masks["lung"], image)
    return {name: masks[name] for name in (*STANDARD, *masks) if name in masks}


def _lung_and_sides(own: Masks, found: Masks, image: LoadedImage) -> Masks:
    drawn = {side: own[side] for side in SIDES if side in own}
    if len(drawn) == len(SIDES):
        return {"lung": own["lung"] if "lung" in own else np.logical_or(*drawn.values()), **drawn}
    if "lung" in own:
        lung = own["lung"]
    else:
        lung = found["lung"]
        for name in own.keys() & set(FINDINGS):
            lung = lung | own[name]
    left = left_lung(image, lung)
    sides = {"right_lung": lung ^ left, "left_lung": left}
    for side, other in (SIDES, SIDES[::-1]):
        if side in drawn:
            rest = np.greater(lung if "lung" in own else sides[other], drawn[side])
            return {"lung": own.get("lung", rest | drawn[side]), side: drawn[side], other: rest}
    return {"lung": lung, **sides}


def _findings(own: Masks, found: Masks, lung: np.ndarray, image: LoadedImage) -> Masks:
    """Keep the segmenter's findings in the lung, and out of the user's other findings."""
    masks = {name: found[name] & lung for name in FINDINGS if name in found}
    if "tumour" in own and "lesion" in masks:
        masks["lesion"] = np.greater(masks["lesion"], own["tumour"])
    if "consolidation" in own and "lesion" in masks:
        masks["lesion"] |= own["consolidation"]
    masks |= {name: own[name] for name in FINDINGS if name in own}
    if "tumour" in masks and "tumour" not in own and own.keys() & {"lesion", "consolidation"}:
        masks["tumour"] = np.greater(
            masks["tumour"], own.get("lesion", own.get("consolidation", 0))
        )
    if "consolidation" in masks and "consolidation" not in own and "lesion" in masks:
        is_new = "lesion" in own
        dense = consolidation_in(masks["lesion"], image) if is_new else masks["consolidation"]
        masks["consolidation"] = dense & masks["lesion"]
    return masks
