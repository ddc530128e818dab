"""A loaded image after a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from featurelung.execution.cache import hash_array, hash_text
from featurelung.image.loaded import LoadedImage, Masks, digests, frozen, once
from featurelung.io.errors import blaming
from featurelung.io.grid import Box, Grid
from featurelung.io.header import Spacing

_Value = TypeVar("_Value")


class ProcessedImage(LoadedImage):
    """Derives each part from the image before, through the hooks of an `ImageStep`."""

    def __init__(self, before: LoadedImage, step: Any) -> None:
        super().__init__(before.given)
        self.before, self.step, self.label = before, step, before.label

    @once
    def shape(self) -> tuple[int, ...]:
        return self._derive(self.step._shape)

    @once
    def masks(self) -> Masks:
        masks = self._derive(self.step._masks)
        return masks if isinstance(masks, MappingProxyType) else frozen(masks)

    @once
    def annotations(self) -> Masks:
        return frozen(self._derive(self.step._annotations))

    @once
    def own_regions(self) -> frozenset[str]:
        return self.before.own_regions.union(self.step._promoted_annotations())

    @once
    def kept_ranges(self) -> Mapping[str, tuple[float, float]]:
        return self._derive(self.step._kept_ranges)

    @once
    def units(self) -> str:
        return self._derive(self.step._units)

    @once
    def is_estimated(self) -> bool:
        return self.units == "hu" and self._derive(self.step._is_estimated)

    @once
    def spacing(self) -> Spacing | None:
        return self._derive(self.step._spacing)

    @once
    def grid(self) -> Grid:
        return self._derive(self.step._grid)

    @once
    def picture(self) -> Box:
        return self._derive(self.step._picture)

    @once
    def rgb(self) -> np.ndarray | None:
        return self._derive(self.step._rgb)

    @once
    def key(self) -> str:
        if self.step._fingerprint is None:
            return self._content_key()
        promoted = self.step._promoted_annotations()
        annotations = {name: m for name, m in self.given.annotations.items() if name in promoted}
        return hash_text(self.before.key, self.step._fingerprint, digests(annotations))

    def crop(self, box: Box) -> np.ndarray:
        return self.pixels[box] if self.step._reads_whole_scan() else super().crop(box)

    def _content_key(self) -> str:
        """Hash what a step made, where nothing else says what that depends on."""
        arrays = {"pixels": self.pixels, "rgb": self.rgb} | {
            f"{region} mask": mask for region, mask in self.masks.items()
        }
        hashes = {name: hash_array(array) for name, array in arrays.items() if array is not None}
        facts = self.units, self.is_estimated, self.spacing, dict(self.kept_ranges)
        return hash_text(self.before.key, hashes, facts)

    def _compute(self, box: Box) -> np.ndarray:
        pixels: np.ndarray = self._derive(self.step._crop, box)
        if [*pixels.shape] != [span.stop - span.start for span in box]:
            with blaming(self.label, type(self.step).__name__):
                raise ValueError("a step must keep the shape, or override _shape and _grid")
        return pixels

    def _derive(self, hook: Callable[..., _Value], *arguments: Any) -> _Value:
        try:
            return hook(self.before, *arguments)
        except Exception:
            with blaming(self.label, type(self.step).__name__):
                raise
