"""Steps that reshape a region: trimming it by value, growing it, and combining it with another."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import field

import cv2
import numpy as np

from featurelung._estimator import POSITIVE, SEQUENCE, one_of, parameters, real
from featurelung._warnings import DataWarning
from featurelung.image.arrays import bounding_box
from featurelung.image.distances import near_border
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.region import Region, untrimmed_name
from featurelung.image.steps import ImageStep

_COMBINATIONS = {"intersection": np.logical_and, "union": np.logical_or, "difference": np.greater}


@parameters
class ResegmentMask(ImageStep):
    """Leave the voxels with unwanted values, such as air or bone, out of a region.

    As in IBSI, this trims the mask for intensity and texture only. Shape is still measured on the
    region as it was, which is kept as the mask `<region>_untrimmed`. On HU, the range also becomes
    the default `value_range` of the extractors. Put it after `Resampler` and before response maps.

    Parameters
    ----------
    region : str
        The mask to trim.
    value_range : (low, high), optional
        The values to keep, both ends included. Either end may be `None`.
    max_deviations : float, optional
        Then keep only the values within so many standard deviations of the mean.
    name : str, optional
        Leave the region as it is, and add what is kept as a new one, with a shape of its own.

    See Also
    --------
    GrowMask, CombineMasks

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> image = fl.LungImage(np.array([[-900, -500, 20]]), masks={"nodule": np.ones((1, 3))})
    >>> solid = fl.ResegmentMask("nodule", value_range=(-300, None), name="solid")
    >>> solid.transform([image])[0].masks["solid"].tolist()
    [[False, False, True]]
    """

    region: str = field(default="lung", kw_only=False)
    value_range: Sequence[float | None] | None = field(default=None, kw_only=False)
    max_deviations: float | None = None
    name: str | None = None

    _parameter_constraints = {
        "region": [str],
        "value_range": [*SEQUENCE, None],
        "max_deviations": [POSITIVE, None],
        "name": [str, None],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.value_range is None and self.max_deviations is None:
            raise ValueError("ResegmentMask needs a value_range, max_deviations, or both.")
        try:
            low, high = self._bounds()
        except (TypeError, ValueError):
            low = high = math.nan
        if not low < high:
            raise ValueError(
                "The 'value_range' parameter of ResegmentMask must be (low, high) with low < high;"
                f" either may be None. Got {self.value_range!r} instead."
            )

    def _bounds(self) -> tuple[float, float]:
        low, high = (None, None) if self.value_range is None else self.value_range
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)

    def _masks(self, image: LoadedImage) -> Masks:
        region, trimmed = Region(image, self.region), np.zeros(image.shape, bool)
        if region.area:
            trimmed[region.box][region.mask] = self._is_kept(region.voxels)
        if self.name not in (None, self.region):
            return with_region(image.masks, str(self.name), trimmed)
        untrimmed = image.mask(region.untrimmed.name)
        return {**image.masks, self.region: trimmed, untrimmed_name(self.region): untrimmed}

    def _is_kept(self, values: np.ndarray) -> np.ndarray:
        low, high = self._bounds()
        is_kept = (values >= low) & (values <= high)
        if self.max_deviations and is_kept.any():
            mean, deviation = (part.item() for part in cv2.meanStdDev(values[is_kept]))
            reach = self.max_deviations * deviation
            is_kept &= (values >= mean - reach) & (values <= mean + reach) if reach else True
        return is_kept

    def _kept_ranges(self, image: LoadedImage) -> Mapping[str, tuple[float, float]]:
        if self.value_range is None or image.units != "hu":
            return image.kept_ranges
        low, high = self._bounds()
        old_low, old_high = image.kept_ranges.get(self.region, (low, high))
        kept = max(low, old_low), min(high, old_high)
        return {**image.kept_ranges, self.name or self.region: kept}


@parameters
class GrowMask(ImageStep):
    """Grow or shrink a region by a distance in millimetres, or take the ring around it.

    Distances run between the voxels' centres, so one below the spacing changes nothing along that
    axis. It starts from the region as it was before any `ResegmentMask`. A `DataWarning` names each
    image whose edge cuts the result off.

    Parameters
    ----------
    region : str
        The mask to grow.
    distance : float
        In millimetres. A negative one shrinks the region, though not from the image's edge.
    ring : bool
        Keep only what is added, or for a negative distance what is taken away.
    within : str, optional
        A mask, such as "lung", beyond which nothing is added.
    name : str, optional
        What to call the result. By default a ring is `<region>_ring`, and otherwise the result
        replaces the region.

    See Also
    --------
    CombineMasks, ResegmentMask

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> dot = np.pad([[True]], 2)
    >>> image = fl.LungImage(np.zeros((5, 5)), masks={"nodule": dot}, spacing=(2, 1))
    >>> fl.GrowMask("nodule", 2, ring=True).transform([image])[0].masks["nodule_ring"][1:4] * 1
    array([[0, 0, 1, 0, 0],
           [1, 1, 0, 1, 1],
           [0, 0, 1, 0, 0]])
    """

    region: str = field(default="lung", kw_only=False)
    distance: float = field(default=5.0, kw_only=False)
    ring: bool = False
    within: str | None = None
    name: str | None = None

    _parameter_constraints = {
        "region": [str],
        "distance": [real(None, closed="neither")],
        "ring": ["boolean"],
        "within": [str, None],
        "name": [str, None],
    }

    def _result(self) -> str:
        return self.name or self.region + ("_ring" if self.ring else "")

    def _is_cut_off(self, mask: np.ndarray, added: np.ndarray, spacing: Sequence[float]) -> bool:
        for axis, span in enumerate(bounding_box(mask)):
            reach = int(self.distance / spacing[axis])
            for end, room in ((0, span.start), (-1, mask.shape[axis] - span.stop)):
                if room < reach and (added.take(end, axis) | mask.take(end, axis)).any():
                    return True
        return False

    def _masks(self, image: LoadedImage) -> Masks:
        mask = image.mask(Region(image, self.region).untrimmed.name)
        changed = near_border(mask, self.distance, image.required_spacing())
        if self.within is not None and self.distance > 0:
            changed &= image.mask(self.within)
        if self.distance > 0 and self._is_cut_off(mask, changed, image.required_spacing()):
            warnings.warn(
                f"The edge of {image.label} cuts off its {self._result()}, so only a part is"
                " measured. Use the whole scan and not a crop, or a smaller distance.",
                DataWarning,
                stacklevel=2,
            )
        if not self.ring:
            changed ^= mask
        return with_region(image.masks, self._result(), changed)

    def _kept_ranges(self, image: LoadedImage) -> Mapping[str, tuple[float, float]]:
        return {name: kept for name, kept in image.kept_ranges.items() if name != self._result()}


@parameters
class CombineMasks(ImageStep):
    """Add a region that is the intersection, union or difference of two others.

    Parameters
    ----------
    name : str
        What to call the result. It may replace one of the two.
    a, b : str
        The masks to combine, as they are after any `ResegmentMask`.
    how : {"intersection", "union", "difference"}
        The difference is what lies in `a` and not in `b`.

    See Also
    --------
    LungSides, LungZones : Parts of the lung to combine.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> image = fl.LungImage(np.zeros((1, 3)), masks={"lung": [[1, 1, 0]], "lesion": [[0, 1, 0]]})
    >>> spared = fl.CombineMasks("spared", "lung", "lesion", how="difference")
    >>> spared.transform([image])[0].masks["spared"].tolist()
    [[True, False, False]]
    """

    name: str = field(default="combined", kw_only=False)
    a: str = field(default="lung", kw_only=False)
    b: str = field(default="lesion", kw_only=False)
    how: str = field(default="intersection", kw_only=False)

    _parameter_constraints = {
        "name": [str],
        "a": [str],
        "b": [str],
        "how": [one_of(*_COMBINATIONS)],
    }

    def _masks(self, image: LoadedImage) -> Masks:
        combined = _COMBINATIONS[self.how](image.mask(self.a), image.mask(self.b))
        return with_region(image.masks, self.name, combined)

    def _kept_ranges(self, image: LoadedImage) -> Mapping[str, tuple[float, float]]:
        return {name: kept for name, kept in image.kept_ranges.items() if name != self.name}


def with_region(masks: Masks, name: str, mask: np.ndarray) -> Masks:
    """Return the masks with a new region, of which nothing has been trimmed."""
    return {key: old for key, old in masks.items() if key != untrimmed_name(name)} | {name: mask}
