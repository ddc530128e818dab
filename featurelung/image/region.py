"""The part of an image that a mask covers, in the forms that measurements need."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from featurelung._jit import kernel
from featurelung.image.arrays import bounding_box, resize, to_unit_range
from featurelung.image.loaded import LoadedImage, once

HU_RANGE = (-1000.0, 400.0)
_MOST_VOXELS_SHARED = 2**24

ValueRange = Sequence[float] | None


class Region:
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

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = fl.LungImage(np.arange(9).reshape(3, 3), masks={"line": np.eye(3)})
    >>> fl.Region(image.load(), "line").values
    array([0., 4., 8.])
    """

    def __init__(self, image: LoadedImage, name: str | None) -> None:
        self.image, self.name = image, name
        whole = image.mask(name)
        self.box = bounding_box(whole)
        self.mask = whole[self.box].copy()
        self._levels: dict[object, np.ndarray] = {}
        self._slices: dict[int, Region] = {}

    @once
    def pixels(self) -> np.ndarray:
        """The float32 pixels of the bounding box."""
        return np.require(self.image.crop(self.box), np.float32, ["C", "W"])

    @once
    def area(self) -> int:
        """The number of pixels or voxels inside the mask."""
        return int(np.count_nonzero(self.mask))

    @once
    def values(self) -> np.ndarray:
        """The float64 values inside the mask."""
        pixels = self.image.crop(self.box) if self.image.ndim == 2 else self.pixels
        return pixels[self.mask].astype(np.float64)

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

    def value_range(self, given: ValueRange) -> tuple[float, float]:
        """Return the given range; else a fixed one for HU, and the region's own for grey levels."""
        if given is not None:
            return float(given[0]), float(given[1])
        if self.image.units == "hu":
            return HU_RANGE
        width = self.mask.shape[-1]
        rows, inside = self.pixels.reshape(-1, width), self.mask.reshape(-1, width)
        return cv2.minMaxLoc(rows, inside.view(np.uint8))[:2]

    def levels(self, n_levels: int, value_range: ValueRange) -> np.ndarray:
        """Return bins 1 to `n_levels` inside the mask, and 0 outside it and in a one-pixel rim."""
        key = n_levels, None if value_range is None else tuple(value_range)
        if key not in self._levels:
            bins = n_levels, *self.value_range(value_range)
            if self.image.ndim == 2:
                self._levels[key] = _quantise(self.pixels, self.mask, *bins)
            else:
                levels = np.zeros(np.add(self.mask.shape, 2), np.uint16)
                for plane, pixels, mask in zip(levels[1:-1], self.pixels, self.mask, strict=True):
                    plane[:] = _quantise(pixels, mask, *bins)
                self._levels[key] = levels
        return self._levels[key]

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


@kernel
def _quantise(
    pixels: np.ndarray, mask: np.ndarray, n_levels: int, low: float, high: float
) -> np.ndarray:
    height, width = pixels.shape
    levels = np.zeros((height + 2, width + 2), np.uint16)
    scale = n_levels / (high - low) if high > low else 0.0
    top = n_levels - 1.0
    for row in range(height):
        values, inside, line = pixels[row], mask[row], levels[row + 1, 1:]
        for column in range(width):
            # The nudge keeps a value on a bin's edge from rounding into the bin below.
            position = min(max((values[column] - low) * scale + 1e-9, 0.0), top)
            line[column] = (np.int32(position) + 1) * inside[column]
    return levels
