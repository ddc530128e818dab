"""What only the whole scan shows: gas that is no lung, specks, and partial volume."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.segmenter import Segmenter
from featurelung.segmentation.density import hounsfield_of
from featurelung.segmentation.parts import Patches

# On request, a network's segmenter also attaches what the clean-up took from its lung.
ERASED = "erased_lung"
CLEANED_REGIONS = ("lung", "lesion", "consolidation", "tumour", ERASED)

# Gas has no vessels or septa. Most of a pocket lies below this, and little of a healthy lung.
_GAS_HU = -940
# From one slice to the next, the share of such voxels changes by less than this within a lung.
_GAS_STEP = 0.4
_SPECK_SHARE = 0.01
# A ball of 5 mm.
_LEAST_FINDING_MM3, _LEAST_FINDING_MM = 65, 4
_PARTIAL_VOLUME_MM = 3


class LungSegmenter(Segmenter):
    """A segmenter whose lung and findings are cleaned up on CT scans. Other regions are not."""

    _modality: ClassVar[str] = "ct"

    def _tidy_scan(self, masks: dict[str, np.ndarray], scan: LoadedImage) -> Masks:
        if self._modality != "ct":
            return masks
        if "lung" in masks:
            clean_lung(masks["lung"], hounsfield_of(scan), masks.get(ERASED))
            _keep_within(masks, "lung", ("lesion", "consolidation", "tumour"))
        if "lesion" in masks:
            clean_finding(masks["lesion"], masks.get("lung"), scan.spacing)
            _keep_within(masks, "lesion", ("consolidation",))
        if "tumour" in masks:
            clean_finding(masks["tumour"], None, scan.spacing)
        return masks


def clean_lung(
    lung: np.ndarray, hounsfield: Callable[[int], np.ndarray], erased: np.ndarray | None = None
) -> None:
    """Erase specks, and the pockets of gas under or over the lungs.

    Each part is judged against one that is surely lung, so their number does not matter.
    `hounsfield` gives the slice at a level; levels rise towards the head. What goes is marked
    in `erased`.
    """
    patches = Patches(lung)
    if not len(patches.level):
        return
    gas = patches.count(lambda level: hounsfield(level) < _GAS_HU)
    gas_share = gas / patches.area
    # Thick slices hide the diaphragm, and the stomach then touches the lung.
    part = patches.parts(is_cut=gas_share[patches.lower] - gas_share[patches.upper] > _GAS_STEP)
    volume = np.bincount(part, patches.area)
    bottom, top = patches.extents(part)
    centre = np.bincount(part, patches.area * patches.level) / volume

    large = np.flatnonzero(volume >= 0.25 * volume.max())
    surest = large[np.lexsort((volume[large], top[large]))[-1]]
    base, middle = np.quantile(
        patches.level[part == surest],
        (0.1, 0.5),
        weights=patches.area[part == surest],
        method="inverted_cdf",
    )
    is_speck = volume < _SPECK_SHARE * volume[surest]
    is_gas = (np.bincount(part, gas) > 0.5 * volume) & (top < middle)
    is_astray = (volume < 0.1 * volume[surest]) & ((centre < base) | (bottom > top[surest]))
    patches.erase((is_speck | is_gas | is_astray)[part], erased)


def clean_finding(
    finding: np.ndarray, lung: np.ndarray | None, spacing: tuple[float, ...] | None
) -> None:
    """Erase the parts of a lesion or tumour mask that are specks or partial volume.

    Where the lung ends within a slice, lung and tissue average to the density of a lesion. A part
    goes if nearly all of it lies at such an end; pass no lung to keep those. Sizes are judged only
    with a known spacing.
    """
    patches = Patches(finding)
    if not len(patches.level):
        return
    part = patches.parts()
    volume = np.bincount(part, patches.area)
    is_dropped = np.zeros(len(volume), bool)
    reach = 1
    if spacing is not None and np.isfinite(spacing).all():
        reach = max(1, round(_PARTIAL_VOLUME_MM / spacing[0]))
        bottom, top = patches.extents(part)
        is_flat = (top - bottom + 1) * spacing[0] < _LEAST_FINDING_MM
        # A part that the scan cuts off may be any size.
        is_whole = (bottom > 0) & (top < len(finding) - 1)
        is_dropped |= is_whole & (is_flat | (volume * np.prod(spacing) < _LEAST_FINDING_MM3))
    if lung is not None:
        inner = patches.count(lambda level: lung[max(level - reach, 0) : level + reach + 1].min(0))
        is_dropped |= np.bincount(part, inner) < 0.1 * volume
    patches.erase(is_dropped[part])


def _keep_within(masks: dict[str, np.ndarray], outer: str, inner: tuple[str, ...]) -> None:
    for region in set(inner) & set(masks):
        for plane, bounds in zip(masks[region], masks[outer], strict=True):
            # Zeros that are never written to take no memory.
            if plane.any():
                plane &= bounds
