"""The part of an image that a mask covers, in the forms that measurements need."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from featurelung._jit import kernel
from featurelung.image.arrays import bounding_box, resize, to_unit_range
from featurelung.image.loaded import LoadedImage, once

HU_RANGE = (-1000.0, 400.0)

ValueRange = Sequence[float] | None


class Region:
    """A mask and the pixels under it, both cropped to the mask's bounding box.

    Attributes
    ----------
    image : LoadedImage
        The whole image.
    box : (slice, slice)
    mask : boolean array
    """

    def __init__(self, image: LoadedImage, name: str | None) -> None:
        self.image = image
        whole = image.mask(name)
        self.box = bounding_box(whole)
        self.mask = whole[self.box].copy()
        self._levels: dict[object, np.ndarray] = {}

    @once
    def pixels(self) -> np.ndarray:
        """The float32 pixels of the bounding box."""
        return self.image.pixels[self.box].astype(np.float32)

    @once
    def area(self) -> int:
        """The number of pixels inside the mask."""
        return int(np.count_nonzero(self.mask))

    @once
    def values(self) -> np.ndarray:
        """The float64 values inside the mask."""
        return self.image.pixels[self.box][self.mask].astype(np.float64)

    def padded(self, margin: int) -> np.ndarray:
        """Return float32 pixels of the box and a margin, mirrored beyond the image's edge."""
        (rows, columns), (height, width) = self.box, self.image.pixels.shape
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
        return cv2.minMaxLoc(self.pixels, self.mask.view(np.uint8))[:2]

    def levels(self, n_levels: int, value_range: ValueRange) -> np.ndarray:
        """Return bins 1 to `n_levels` inside the mask, and 0 outside it and in a one-pixel rim."""
        key = n_levels, None if value_range is None else tuple(value_range)
        if key not in self._levels:
            self._levels[key] = _quantise(
                self.pixels, self.mask, n_levels, *self.value_range(value_range)
            )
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
