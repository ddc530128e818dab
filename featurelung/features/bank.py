"""Measuring one set of extractors on each of several response maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from featurelung.features.base import Extractor
from featurelung.image.arrays import box_within, grow_box
from featurelung.image.loaded import LoadedImage
from featurelung.image.steps import ImageStep
from featurelung.io.grid import Box


def on_maps(
    extractors: Sequence[tuple[str, Extractor]], maps: Sequence[Any] | None
) -> list[tuple[ImageStep, str, Extractor]]:
    """Return each map, ready to apply, with the name and a copy of each extractor to repeat."""
    if maps is None:
        return []
    if not isinstance(maps, list | tuple) or not all(hasattr(step, "_prefix") for step in maps):
        raise ValueError(
            "The 'maps' parameter of ExtractorUnion must be a list of response maps, such as"
            f" [LoGFilter(2), LawsFilter()]. Got {maps!r} instead."
        )
    frozen: list[Any] = [step._frozen() for step in maps]
    prefixes = [step._prefix() for step in frozen]
    if len(set(prefixes)) < len(prefixes):
        raise ValueError(f"ExtractorUnion got a map twice, in {prefixes}. Leave one out.")
    return [
        (step, name, twin)
        for step, prefix in zip(frozen, prefixes, strict=True)
        for name, extractor in extractors
        if (twin := extractor._for_response(prefix)) is not None
    ]


class SharedCrop(ImageStep):
    """Computes a scan's box once, with the widest margin that the maps after it will read."""

    def __init__(self, maps: Sequence[Any]) -> None:
        self.maps = maps

    def _check_parameters(self) -> None:
        pass

    def _cache_key(self) -> Any:
        return {}

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        if image.ndim == 2:
            return image.crop(box)
        kept: dict[str, Any] = image.cached(self, dict)
        if not kept or not all(
            held.start <= span.start and span.stop <= held.stop
            for held, span in zip(kept["box"], box, strict=True)
        ):
            kept.clear()
            margins = np.max([step._margins_in(image) for step in self.maps], axis=0).tolist()
            wide = grow_box(box, margins, image.shape)
            kept.update(box=wide, pixels=image.crop(wide))
        return kept["pixels"][box_within(box, kept["box"])]
