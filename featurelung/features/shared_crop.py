"""Resampling and filtering a scan once, for all the regions and maps of a pass."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from featurelung.execution.cache import Memo
from featurelung.image.arrays import bounding_box, box_within, grow_box, is_empty, whole_box
from featurelung.image.loaded import LoadedImage
from featurelung.image.steps import ImageStep
from featurelung.io.grid import Box


class SharedCrop(ImageStep):
    """Keeps the boxes of a scan that hold some regions, with the margin that will be read.

    That is the widest margin of the `maps`, and `reach_mm` around it.
    """

    _fingerprint = "shared crop"

    def __init__(
        self, regions: Collection[str | None], maps: Collection[Any], reach_mm: float
    ) -> None:
        self.regions, self.maps, self.reach_mm = regions, maps, reach_mm

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        kept: _Kept = image.cached(self, _Kept)
        margins = kept.cached("margins", lambda: self._margins(image))
        for planned in kept.cached("boxes", lambda: self._boxes(image, margins)):
            if _holds(planned, box):
                name = tuple((span.start, span.stop) for span in planned)
                return kept.cached(name, lambda: image.crop(planned))[box_within(box, planned)]  # noqa: B023
        # Whole slices, or the whole scan, of which only the latest is kept.
        latest = kept.latest
        if latest is None or not _holds(latest[0], box):
            latest = kept.latest = None
            wide = grow_box(box, margins, image.shape)
            latest = kept.latest = wide, image.crop(wide)
        return latest[1][box_within(box, latest[0])]

    def _margins(self, image: LoadedImage) -> list[int]:
        margins = np.max([[0, 0, 0], *(step._margins_in(image) for step in self.maps)], axis=0)
        if self.reach_mm and image.spacing:
            margins += np.nan_to_num(self.reach_mm / np.array(image.spacing)).astype(int)
        return list(margins.tolist())

    def _boxes(self, image: LoadedImage, margins: list[int]) -> list[Box]:
        """Return each region's box, or one around them all if that has no more voxels."""
        own = [
            whole_box(image.shape) if name is None else bounding_box(image.masks[name])
            for name in self.regions
            if name is None or name in image.masks
        ]
        boxes = [grow_box(box, margins, image.shape) for box in own if not is_empty(box)]
        around = tuple(
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*boxes, strict=True)
        )
        if boxes and _size(around) <= sum(map(_size, boxes)):
            return [around]
        return sorted(boxes, key=_size, reverse=True)


class _Kept(Memo):
    latest: tuple[Box, np.ndarray] | None = None


def _holds(outer: Box, box: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, box, strict=True))


def _size(box: Box) -> int:
    return math.prod(span.stop - span.start for span in box)
