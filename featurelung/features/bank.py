"""Measuring one set of extractors on each of several response maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from featurelung.features.base import Extractor
from featurelung.image.steps import ImageStep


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
