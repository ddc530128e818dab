"""One image being computed. Each part is worked out when first asked for, and then kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from featurelung._version import __version__
from featurelung.execution.cache import hash_text
from featurelung.image.sources import Source
from featurelung.io.errors import ImageError, blaming
from featurelung.io.header import Spacing

if TYPE_CHECKING:
    from featurelung.image.steps import ImageStep

Masks = Mapping[str, np.ndarray]
_Value = TypeVar("_Value")

_MASK_MAKERS = {
    "lung": "WatershedLungMask or DeepLabSegmenter (UNetSegmenter for X-rays)",
    "lesion": "DeepLabSegmenter or SegNetSegmenter",
}


# glibc hands freed image-sized blocks back to the system, and faulting them in again costs as much
# as measuring them. It stops doing so for any size of block that it has once seen freed.
np.empty(2**24, np.uint8)


class once(Generic[_Value]):
    """`cached_property` without the lock that, on Python 3.11, all instances share."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


@dataclass(frozen=True)
class ImageInput:
    """An image as it was given. `None` leaves a fact to the file."""

    source: Source
    masks: dict[str, Source] = field(default_factory=dict)
    annotations: dict[str, Source] = field(default_factory=dict)
    units: str | None = None
    spacing: Spacing | None = None
    patient: str | None = None


class LoadedImage:
    """The image before any step. Its arrays are read-only."""

    def __init__(self, given: ImageInput) -> None:
        self.given = given
        self.label = given.source.label

    @once
    def pixels(self) -> np.ndarray:
        return _read_only(self.given.source.read())

    @once
    def masks(self) -> Masks:
        return _clip_lesions(self._read_masks(self.given.masks))

    @once
    def annotations(self) -> Masks:
        return _frozen(self._read_masks(self.given.annotations))

    @once
    def units(self) -> str:
        return self.given.units or self.given.source.units

    @once
    def is_estimated(self) -> bool:
        return False

    @once
    def spacing(self) -> Spacing | None:
        return self.given.spacing or self.given.source.header.spacing

    @once
    def rgb(self) -> np.ndarray | None:
        return None

    @once
    def key(self) -> str:
        """A hash of all that the pixels and masks depend on."""
        given = self.given
        return hash_text(
            __version__, given.source.digest, given.units, given.spacing, _digests(given.masks)
        )

    def mask(self, region: str | None) -> np.ndarray:
        """Return a region's mask, the whole image for `None`, or say how to get one."""
        if region is None:
            return np.ones(self.pixels.shape, dtype=bool)
        if region not in self.masks:
            maker = _MASK_MAKERS.get(region, "a segmenter that was trained for it")
            fix = f"Put {maker} earlier in the pipeline, or pass masks= to LungImage"
            if region in self.given.annotations:
                fix += (
                    f"; AnnotatedMask({region!r}) uses the data set's own, which can give the label"
                    " away"
                )
            raise ImageError(self.label, f"has no {region!r} mask. {fix}")
        return self.masks[region]

    def _read_masks(self, sources: dict[str, Source]) -> dict[str, np.ndarray]:
        masks = {}
        for region, source in sources.items():
            header, mask = self.given.source.header, source.read()
            if source.path and source.header.grid is None and header.is_one_picture:
                # A picture of a mask was drawn on the pixels as the file stores them.
                mask = header.layout.to_standard(mask[None])[0]
            if mask.shape != header.shape[1:]:
                raise ImageError(
                    self.label,
                    f"has the shape {header.shape[1:]}, but its {region} mask ({source.label}) has "
                    f"{mask.shape}. Export both on one grid",
                )
            masks[region] = np.ascontiguousarray(mask, dtype=bool)
        return masks


class ProcessedImage(LoadedImage):
    """The image after a step, which derives each part from the image before."""

    def __init__(self, before: LoadedImage, step: ImageStep) -> None:
        super().__init__(before.given)
        self.before, self.step = before, step

    @once
    def pixels(self) -> np.ndarray:
        return _read_only(self._derive(self.step._pixels))

    @once
    def masks(self) -> Masks:
        masks = self._derive(self.step._masks)
        return masks if isinstance(masks, MappingProxyType) else _clip_lesions(masks)

    @once
    def annotations(self) -> Masks:
        return _frozen(self._derive(self.step._annotations))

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
    def rgb(self) -> np.ndarray | None:
        return self._derive(self.step._rgb)

    @once
    def key(self) -> str:
        annotations = _digests(self.given.annotations) if self.step._reads_annotations else None
        return hash_text(self.before.key, self.step._applied_as, annotations)

    def _derive(self, hook: Callable[[LoadedImage], _Value]) -> _Value:
        with blaming(self.label, type(self.step).__name__):
            return hook(self.before)


def _digests(sources: dict[str, Source]) -> list[tuple[str, str]]:
    return sorted((region, source.digest) for region, source in sources.items())


def _clip_lesions(masks: Masks) -> Masks:
    if "lesion" in masks and "lung" in masks:
        masks = {**masks, "lesion": masks["lesion"] & masks["lung"]}
    return _frozen(masks)


def _frozen(masks: Masks) -> Masks:
    return MappingProxyType({region: _read_only(mask) for region, mask in masks.items()})


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
