"""A new grid for an image and everything on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from featurelung._estimator import POSITIVE, SEQUENCE, integer, one_of, parameters
from featurelung.image.arrays import (
    bounding_box,
    grow_box,
    is_empty,
    resize,
    resize_mask,
    stack_slices,
    whole_box,
)
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import as_spacing
from featurelung.image.resampling import SPLINE_REACH, Regridding
from featurelung.image.steps import ImageStep
from featurelung.io.grid import Box, Grid
from featurelung.io.header import MAX_SIDE, MAX_VOXELS, Spacing

_ORDERS = {"linear": 1, "cubic": 3}
# So many voxels are asked of the step before at once, which may have to compute them.
_SLAB_VOXELS = 2**24


@parameters
class Resampler(ImageStep):
    """Resample to a spacing or to a size. Masks and annotations follow.

    Texture depends on the voxel size, so resample scans that differ in it.

    A scan is brought to a spacing as IBSI prescribes. The new grid has ceil(size * old / new)
    voxels and the old one's centre, edges repeat, measured HU are rounded, and masks are
    interpolated linearly and kept from one half up. Unevenly spaced slices and a tilted gantry
    come out even and upright. A region that would vanish keeps the voxels nearest to it.

    A 2D image, and each slice of a scan that is brought to a size, keeps its extent. Where it
    shrinks linearly, pixels are averaged by area.

    Parameters
    ----------
    spacing : float or sequence of float, optional
        Millimetres: one number for every axis, two for rows and columns alone, or (z, y, x).
    size : int or (int, int), optional
        Height and width; one number gives a square.
    interpolation : {"linear", "cubic"}
        How the pixels are interpolated. "cubic" is a spline.
    trim_margin : bool
        Whether a 2D picture first loses the margin that saving it as a figure added, so that
        `size` is that of the picture itself.
    region : str, optional
        Keep only the rows and columns that this mask spans, so that `size` is that of its box.

    See Also
    --------
    ResegmentMask, recipes.radiomics

    References
    ----------
    Zwanenburg et al., Image biomarker standardisation initiative, arXiv:1612.07003.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> scan = fl.LungImage(np.zeros((10, 64, 64)), spacing=(2.5, 0.7, 0.7))
    >>> fl.Resampler(spacing=1).transform([scan])[0].shape
    (25, 45, 45)
    """

    spacing: float | Sequence[float] | None = None
    size: int | Sequence[int] | None = None
    interpolation: str = "linear"
    trim_margin: bool = False
    region: str | None = None

    _parameter_constraints = {
        "spacing": [POSITIVE, *SEQUENCE, None],
        "size": [integer(1, MAX_SIDE), *SEQUENCE, None],
        "interpolation": [one_of(*_ORDERS)],
        "trim_margin": ["boolean"],
        "region": [str, None],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if (self.spacing is None) == (self.size is None):
            raise ValueError("Resampler needs exactly one of spacing and size.")
        if self.region is not None and self.size is None:
            raise ValueError("Resampler's region goes with size, not with spacing.")
        if self.spacing is not None:
            as_spacing(self.spacing)
        elif isinstance(self.size, Sequence):
            self._check_each("size", integer(1, MAX_SIDE), length=2)

    def _keeps_extent(self, image: LoadedImage) -> bool:
        return image.ndim == 2 or self.spacing is None

    def _kept(self, image: LoadedImage) -> Box:
        box = image.picture if self.trim_margin else whole_box(image.shape)
        if self.region is None:
            return box
        spanned = image.cached((self, "box"), lambda: bounding_box(image.mask(self.region)))
        return box if is_empty(spanned) else (*box[:-2], *spanned[-2:])

    def _kept_shape(self, image: LoadedImage) -> list[int]:
        return [span.stop - span.start for span in self._kept(image)]

    def _picture(self, image: LoadedImage) -> Box:
        shape = self._shape(image)
        if self.trim_margin or self.region or image.ndim == 3:
            return whole_box(shape)
        return tuple(
            slice(span.start * new // old, -(-span.stop * new // old))
            for span, old, new in zip(image.picture, image.shape, shape, strict=True)
        )

    def _shape(self, image: LoadedImage) -> tuple[int, ...]:
        if not self._keeps_extent(image):
            return self._grid(image).shape
        sides: Any
        if self.size is not None:
            sides = (self.size,) * 2 if isinstance(self.size, Integral) else self.size
        else:
            extent = np.multiply(self._kept_shape(image), image.required_spacing())
            sides = extent / as_spacing(self.spacing)[-2:]
        shape = (*image.shape[:-2], *(max(1, round(side)) for side in sides))
        self._check_size(shape)
        return shape

    def _check_size(self, shape: tuple[int, ...]) -> None:
        if max(shape[-2:]) > MAX_SIDE or math.prod(shape) > MAX_VOXELS:
            raise ValueError(
                f"would have the shape {shape} after {self!r}, and the limits are {MAX_SIDE} a side"
                f" and {MAX_VOXELS:,} voxels. Check that its spacing and the new one are in mm"
            )

    def _grid(self, image: LoadedImage) -> Grid:
        return self._regridding(image).target

    def _regridding(self, image: LoadedImage) -> Regridding:
        return image.cached((self, "grid"), lambda: Regridding(image.grid, self._new_grid(image)))

    def _new_grid(self, image: LoadedImage) -> Grid:
        old = image.grid
        if self._keeps_extent(image):
            old = old.crop((slice(None), *self._kept(image))[-3:])
            shape = (old.shape[0], *self._shape(image)[-2:])
            return _centred(old, shape, old.steps * np.divide(old.shape, shape)[:, None])
        spacing = as_spacing(self.spacing)
        is_in_plane = len(spacing) == 2
        # Uneven slices have positions, and need no one spacing.
        if image.spacing is None or (old.offsets is None and not is_in_plane):
            image.required_spacing()
        (depth, height, width), (_, down, across) = old.shape, old.spacing
        sides: list[float]
        if is_in_plane:
            scales = [1, spacing[0] / down, spacing[1] / across]
            sides, steps = [depth, height, width], old.steps
        else:
            gap, (rows, columns) = old.gap, old.drift
            wanted = spacing * 3 if len(spacing) == 1 else spacing
            scales = [new / length for new, length in zip(wanted, (gap, down, across), strict=True)]
            sides = [old.extent[0] + 1, height + abs(rows), width + abs(columns)]
            steps = old.steps.copy()
            steps[0] = old.normal * gap
        # Less a hair, or the rounding of a header's spacing would add a voxel.
        shape = tuple(
            max(1, math.ceil(side / scale - 1e-3))
            for side, scale in zip(sides, scales, strict=True)
        )
        self._check_size(shape)
        return _centred(old, shape, steps * np.array(scales)[:, None], keep_slices=is_in_plane)

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        if self._keeps_extent(image) and self.interpolation == "linear":
            return self._resized(image, box)
        order = _ORDERS[self.interpolation]
        regridding, target = self._regridding(image), (slice(0, 1), *box)[-3:]
        margin = 1 + SPLINE_REACH * (order == 3)
        read = grow_box(regridding.read_for(target), [margin] * 3, image.grid.shape)
        first, stop = box[0].start, box[0].stop
        is_large = math.prod(span.stop - span.start for span in read) > _SLAB_VOXELS
        if is_large and order == 1 and image.ndim == 3 and stop - first > 1:
            middle = (first + stop) // 2
            halves = slice(first, middle), slice(middle, stop)
            return np.concatenate([self._crop(image, (half, *box[1:])) for half in halves])
        values = image.crop(read) if image.ndim == 3 else image.crop(read[1:])[None]
        pixels = regridding.values(values, read, target, order)
        if not self._keeps_extent(image) and image.units == "hu" and not image.is_estimated:
            np.rint(pixels, out=pixels)
        return pixels if image.ndim == 3 else pixels[0]

    def _resized(self, image: LoadedImage, box: Box) -> np.ndarray:
        kept, shape = self._kept(image)[-2:], self._shape(image)[-2:]

        def plane(source: LoadedImage) -> np.ndarray:
            return resize(np.asarray(source.crop(kept), np.float32), shape)[box[-2:]]

        if image.ndim == 2:
            return plane(image)
        indices = range(image.shape[0])[box[0]]
        return stack_slices(len(indices), lambda index: plane(image.slice(indices[index])))

    def _masks(self, image: LoadedImage) -> Masks:
        return self._follow(image.masks, image)

    def _annotations(self, image: LoadedImage) -> Masks:
        return self._follow(image.annotations, image)

    def _follow(self, masks: Masks, image: LoadedImage) -> Masks:
        if self._keeps_extent(image):
            box, shape = self._kept(image), self._shape(image)
            return {name: resize_mask(mask[box], shape) for name, mask in masks.items()}
        return {name: _moved(mask, self._regridding(image)) for name, mask in masks.items()}

    def _rgb(self, image: LoadedImage) -> np.ndarray | None:
        if (rgb := image.rgb) is None:
            return None
        kept, shape = rgb[self._kept(image)], self._shape(image)
        if image.ndim == 2:
            return resize(kept, shape)
        if self._keeps_extent(image):
            return stack_slices(len(rgb), lambda index: resize(kept[index], shape[1:]))
        boxes = whole_box(image.shape), whole_box(shape)
        colours = [self._regridding(image).values(rgb[..., i], *boxes) for i in range(3)]
        return np.rint(np.stack(colours, axis=-1)).astype(np.uint8)

    def _spacing(self, image: LoadedImage) -> Spacing | None:
        if not self._keeps_extent(image):
            self._grid(image)
            spacing = as_spacing(self.spacing)
            return spacing * 3 if len(spacing) == 1 else (*(image.spacing or ())[:1], *spacing)[-3:]
        if image.spacing is None:
            return None
        extent = np.multiply(image.spacing, self._kept_shape(image))
        return tuple((extent / self._shape(image)).tolist())


def _moved(mask: np.ndarray, regridding: Regridding) -> np.ndarray:
    """Resample a mask. One too thin to fill half of any new voxel marks the nearest ones."""
    moved = regridding.mask(mask)
    if not moved.any():
        old, new = regridding.source, regridding.target
        voxels = np.argwhere(mask)
        places = np.column_stack([old.places(axis)[voxels[:, axis]] for axis in range(3)])
        nearest = np.rint(new.indices(old.origin + places @ old.steps)).astype(int)
        moved[tuple(nearest.clip(0, np.subtract(new.shape, 1)).T)] = True
    return moved


def _centred(
    old: Grid, shape: tuple[int, ...], steps: np.ndarray, keep_slices: bool = True
) -> Grid:
    """Return a grid with the centre of another."""
    offsets = old.offsets if keep_slices else None
    return Grid(shape, old.centre - Grid(shape, np.zeros(3), steps, offsets).centre, steps, offsets)
