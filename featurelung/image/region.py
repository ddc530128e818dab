"""The part of an image that a mask covers, in the forms that measurements need."""

from __future__ import annotations

import math
from collections.abc import Iterator

import cv2
import numpy as np

from featurelung.execution.cache import Memo
from featurelung.image.arrays import bounding_box, resize, to_unit_range
from featurelung.image.bins import Bins, ValueRange, levels_of
from featurelung.image.loaded import LoadedImage, once

HU_RANGE = (-1000.0, 400.0)
_MOST_VOXELS_SHARED = 2**24


def untrimmed_name(region: str) -> str:
    """Return the name of the mask that keeps a region's shape once `ResegmentMask` trims it."""
    return f"{region}_untrimmed"


class Region(Memo):
    """A mask and the pixels under it, both cropped to the mask's bounding box.

    It is what an `Extractor` measures, in 2D or 3D. On a scan, only the box is ever computed.

    Parameters
    ----------
    image : LoadedImage
        The whole image.
    name : str or None
        One of its masks. `None` is all of it.

    Attributes
    ----------
    box : tuple of slice
    mask : boolean array

    See Also
    --------
    Extractor

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = fl.LungImage(np.arange(9).reshape(3, 3), masks={"line": np.eye(3)})
    >>> fl.Region(image.load(), "line").values
    array([0., 4., 8.])
    """

    def __init__(self, image: LoadedImage, name: str | None) -> None:
        super().__init__()
        self.image, self.name = image, name
        whole = image.mask(name)
        self.box = bounding_box(whole)
        self.mask = whole[self.box].copy()
        self._slices: dict[int, Region] = {}

    @once
    def _crop(self) -> np.ndarray:
        return self.cached("crop", lambda: self.image.crop(self.box))

    @once
    def pixels(self) -> np.ndarray:
        """The float32 pixels of the bounding box."""
        return self._crop.astype(np.float32, order="C")

    @once
    def area(self) -> int:
        """The number of pixels or voxels inside the mask."""
        return int(np.count_nonzero(self.mask))

    @once
    def voxels(self) -> np.ndarray:
        """The values inside the mask, as float32 unless the image has more precision."""
        kind = np.result_type(self._crop, np.float32)
        return self.cached("voxels", lambda: self._crop[self.mask].astype(kind, copy=False))

    @once
    def values(self) -> np.ndarray:
        """The float64 values inside the mask."""
        return self.voxels.astype(np.float64)

    @once
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest value, rounded as `pixels` are."""
        return float(np.float32(self.voxels.min())), float(np.float32(self.voxels.max()))

    @property
    def untrimmed(self) -> Region:
        """The region as it was before any `ResegmentMask`, which is the one that has a shape."""
        name = self.name and untrimmed_name(self.name)
        if name is None or name not in self.image.masks:
            return self
        # A later step may have put another region in the trimmed one's place.
        if np.any(self.mask > self.image.masks[name][self.box]):
            return self
        return self.cached("untrimmed", lambda: Region(self.image, name))

    def slices(self) -> Iterator[Region]:
        """Yield the 2D regions on the slices of a scan that hold any of it."""
        # The extractors of a union share the slices, unless those would fill the memory.
        is_small = len(self.mask) * math.prod(self.image.shape[1:]) <= _MOST_VOXELS_SHARED
        for index in self.box[0].start + np.flatnonzero(self.mask.any(axis=(1, 2))):
            region = self._slices.get(index) or Region(self.image.slice(int(index)), self.name)
            if is_small:
                self._slices[index] = region
            yield region

    def padded(self, margin: int) -> np.ndarray:
        """Return float32 pixels of the box and a margin, mirrored beyond the image's edge."""
        if self.image.ndim == 3:
            return np.require(self.image.padded(self.box, margin), np.float32, ["C", "W"])
        (rows, columns), (height, width) = self.box, self.image.shape
        top, left = rows.start - margin, columns.start - margin
        bottom, right = rows.stop + margin, columns.stop + margin
        crop = self.image.pixels[max(top, 0) : bottom, max(left, 0) : right].astype(np.float32)
        beyond = [max(side, 0) for side in (-top, bottom - height, -left, right - width)]
        return cv2.copyMakeBorder(crop, *beyond, cv2.BORDER_REFLECT) if any(beyond) else crop  # type: ignore[call-overload]

    def kept_range(self, low: float, high: float) -> tuple[float, float]:
        """Return the range of HU that `ResegmentMask` kept, with these ends where it has none."""
        if self.name not in self.image.kept_ranges or self.image.units != "hu":
            return low, high
        first, last = self.image.kept_ranges[str(self.name)]
        return first if math.isfinite(first) else low, last if math.isfinite(last) else high

    def value_range(self, given: ValueRange | str) -> tuple[float, float]:
        """Return the given range; else a fixed one for HU, and otherwise the region's own."""
        if given is not None and not isinstance(given, str):
            return float(given[0]), float(given[1])
        if given is not None or self.image.units != "hu":
            return self.extremes
        if self.name in self.image.kept_ranges:
            return self.kept_range(HU_RANGE[0], self.extremes[1])
        return HU_RANGE

    def bins(
        self, n_levels: int, value_range: ValueRange | str = None, bin_width: float | None = None
    ) -> Bins:
        """Return the bins that these parameters of `LevelExtractor` give this region."""
        low, high = self.value_range(value_range)
        if bin_width is None:
            return Bins.of_number(n_levels, low, high)
        if value_range == "aligned":
            low -= low % bin_width
        highest = self.extremes[1]
        return Bins.of_width(bin_width, low, highest if value_range is None else min(high, highest))

    def levels(
        self, n_levels: int, value_range: ValueRange | str = None, bin_width: float | None = None
    ) -> np.ndarray:
        """Return bins from 1 inside the mask, and 0 outside it and in a one-pixel rim."""
        bins = self.bins(n_levels, value_range, bin_width)
        return self.cached(bins, lambda: np.pad(self.binned(bins), 1))

    def binned(self, bins: Bins) -> np.ndarray:
        """Return the box with the levels of these bins inside the mask, and 0 outside it."""
        levels, starts = np.zeros(self.mask.shape, np.uint16), np.array([0, self.area])
        levels[self.mask] = levels_of(self.voxels, starts, np.array([bins], float))
        return levels

    def picture(self, side: int, value_range: ValueRange, *, crop: bool = True) -> np.ndarray:
        """Return the box or the whole image as (3, side, side) bytes, black outside the mask."""
        if not self.mask.size:
            return np.zeros((3, side, side), np.uint8)
        if self.image.rgb is None:
            planes = [
                np.rint(255 * to_unit_range(self.pixels, *self.value_range(value_range))).astype(
                    np.uint8
                )
            ]
        else:
            planes = list(np.moveaxis(self.image.rgb[self.box], 2, 0))
        spans = zip(self.box, self.image.pixels.shape, strict=True)
        margins = [(0, 0) if crop else (span.start, length - span.stop) for span, length in spans]
        resized = np.stack(
            [resize(np.pad(plane * self.mask, margins), (side, side)) for plane in planes]
        )
        return np.repeat(resized, 3 // len(planes), axis=0)
