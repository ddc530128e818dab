"""What the response maps share: padding, slices, names, and computing only a box."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from featurelung._estimator import one_of, parameters
from featurelung.image.loaded import LoadedImage
from featurelung.image.responses import response_units
from featurelung.image.steps import ImageStep
from featurelung.io.grid import Box
from featurelung.io.header import Spacing, check_reach

_Item = TypeVar("_Item")

PADDINGS = {"mirror": "symmetric", "nearest": "edge", "periodic": "wrap", "zero": "constant"}
_SLAB_VOXELS = 2**23


@parameters
class ResponseMap(ImageStep):
    """Replaces the pixels by a filter's response, and prefixes the columns measured on it.

    A subclass supplies `_name`, `_margins` and `_respond`.

    Parameters
    ----------
    padding : {"mirror", "nearest", "periodic", "zero"}
        What lies beyond the image's edge. "mirror" repeats the edge's voxel, as IBSI's does.
    by_slice : bool
        Filter each slice of a scan in 2D, as suits thick slices.
    """

    padding: str = "mirror"
    by_slice: bool = False

    _parameter_constraints = {"padding": [one_of(*PADDINGS)], "by_slice": ["boolean"]}

    def _name(self) -> str:
        """Return the columns' prefix, from the filter's own parameters."""
        raise NotImplementedError

    def _margins(self, spacing: Spacing) -> Sequence[int]:
        """Return how many voxels the filter reads each way along each of its 2 or 3 axes."""
        raise NotImplementedError

    def _respond(self, padded: np.ndarray, spacing: Spacing) -> np.ndarray:
        """Filter the last `len(spacing)` axes of float32 voxels, and drop their margins."""
        raise NotImplementedError

    def _is_in_millimetres(self) -> bool:
        return True

    def _prefix(self) -> str:
        padding = "" if self.padding == "mirror" else f"_{self.padding}"
        return self._name() + ("_2d" if self.by_slice else "") + padding

    def _units(self, image: LoadedImage) -> str:
        return response_units(self._prefix(), image.units)

    def _rgb(self, image: LoadedImage) -> None:
        return None

    def _filter_spacing(self, image: LoadedImage) -> Spacing:
        ndim = 2 if self.by_slice else image.ndim
        if not self._is_in_millimetres():
            return (1.0,) * ndim
        # Slices that lie unevenly still have their spacing in plane.
        spacing = image.spacing if ndim == 2 and image.spacing else image.required_spacing()
        return tuple(spacing[-ndim:])

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        response = np.empty([span.stop - span.start for span in box], np.float32)
        if image.ndim == 2 or response.size <= _SLAB_VOXELS:
            return self._respond_in(image, box) if response.size else response
        # In slabs, so that the intermediates of a whole lung stay small.
        depth = math.ceil(_SLAB_VOXELS / response[0].size)
        for start in range(0, len(response), depth):
            slab, first = response[start : start + depth], box[0].start + start
            slab[...] = self._respond_in(image, (slice(first, first + len(slab)), *box[1:]))
        return response

    def _respond_in(self, image: LoadedImage, box: Box) -> np.ndarray:
        padded = image.padded(box, self._margins_in(image), PADDINGS[self.padding])
        padded = np.ascontiguousarray(padded, np.float32)
        return self._respond(padded, self._filter_spacing(image))

    def _margins_in(self, image: LoadedImage) -> list[int]:
        spacing = self._filter_spacing(image)
        margins = self._margins(spacing)
        check_reach(margins, repr(self), spacing)
        return [0, *margins][-image.ndim :]


def for_axes(parameter: str, items: Sequence[_Item], ndim: int) -> Sequence[_Item]:
    """Return items that are given for x, y and z, as IBSI lists them, in the array's order."""
    if len(items) != ndim:
        fix = "Give three, or set by_slice=True" if ndim == 3 else "Give two"
        raise ValueError(f"is filtered in {ndim}D, but {parameter} names {len(items)} axes. {fix}")
    return items[::-1]
