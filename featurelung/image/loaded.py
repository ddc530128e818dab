"""One image being computed. Each part is worked out when first asked for, and then kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Generic, TypeVar

import numpy as np

from featurelung._version import __version__
from featurelung.execution.cache import hash_text
from featurelung.image.arrays import grow_box, whole_box
from featurelung.image.margins import picture_box
from featurelung.image.mask_file import MaskSource
from featurelung.image.placement import place
from featurelung.image.sources import Reader, Source
from featurelung.io.errors import ImageError, reading
from featurelung.io.grid import Box, Grid
from featurelung.io.header import Header, Spacing
from featurelung.io.reuse import reusing_reads

Masks = Mapping[str, np.ndarray]
_Value = TypeVar("_Value")
_whole_box = lru_cache(whole_box)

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
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self.compute(instance)
        setattr(instance, self.name, value)
        return value


@dataclass(frozen=True)
class ImageInput:
    """An image as it was given. `None` leaves a fact to the file."""

    source: Source
    masks: Mapping[str, MaskSource] = field(default_factory=dict)
    annotations: Mapping[str, MaskSource] = field(default_factory=dict)
    units: str | None = None
    spacing: Spacing | None = None
    patient: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    patient_source: str = "column"


class LoadedImage:
    """An image whose parts are computed once, as `LungImage.load` returns it and steps get it.

    It has the attributes of `LungImage`, and its arrays are read-only. On a scan, prefer `crop`
    to `pixels`: it computes a box without keeping any step's result.

    See Also
    --------
    LungImage, Region

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> scan = fl.LungImage(np.zeros((5, 8, 8)), spacing=(2.5, 0.7, 0.7)).load()
    >>> scan.crop(np.s_[1:3, 0:4, 0:4]).shape
    (2, 4, 4)
    >>> scan.slice(2).spacing
    (0.7, 0.7)
    """

    def __init__(self, given: ImageInput) -> None:
        self.given = given
        self.label: str = given.source.label
        self._values: dict[Hashable, Any] = {}

    @once
    def shape(self) -> tuple[int, ...]:
        """(height, width), or for a scan (slices, height, width)."""
        return self.given.source.shape

    @once
    def ndim(self) -> int:
        """2 for a slice or an X-ray, and 3 for a scan."""
        return len(self.shape)

    @once
    def pixels(self) -> np.ndarray:
        """All the pixels."""
        return read_only(np.ascontiguousarray(self._compute(_whole_box(self.shape))))

    @once
    def masks(self) -> Masks:
        """The regions that extractors may measure."""
        return self._place(self.given.masks)

    @once
    def annotations(self) -> Masks:
        """The true masks that came with the image."""
        return self._place(self.given.annotations)

    @once
    def own_regions(self) -> frozenset[str]:
        """The masks that a user drew, which no step may clip."""
        return frozenset(self.given.masks)

    @once
    def kept_ranges(self) -> Mapping[str, tuple[float, float]]:
        """The range of values to which a region has been limited, by its name."""
        return {}

    @once
    def units(self) -> str:
        """The scale of the pixels: "hu", "grey", or the name of a filter's response."""
        return self.given.units or self.given.source.units(self._reader)

    @once
    def is_estimated(self) -> bool:
        """Whether the HU were estimated from grey levels rather than measured."""
        return False

    @once
    def spacing(self) -> Spacing | None:
        """Millimetres along each axis, if known. NaN stands for an unknown or uneven one."""
        header, given = self._header, self.given.spacing
        if given is not None and len(given) == 1:
            return given * self.ndim
        if given is None:
            self._check_spacing()
        gap = header.grid.spacing[0] if header.grid else math.nan
        spacing = given or header.spacing
        return spacing and (gap, *spacing)[-self.ndim :]

    @once
    def grid(self) -> Grid:
        """Where the voxels lie. An image without geometry lies upright at the origin."""
        stated = self._header.grid
        if stated is not None and self.given.spacing is None:
            self._check_spacing()
            return stated
        spacing = np.nan_to_num((1, 1, 1, *(self.spacing or ()))[-3:], nan=1)
        return Grid.plain((1, *self.shape)[-3:], spacing.tolist())

    @once
    def picture(self) -> Box:
        """The box inside a figure's margin. A scan, or an image in HU, has no margin."""
        is_figure = self.ndim == 2 and self.units == "grey"
        return picture_box(self.pixels) if is_figure else whole_box(self.shape)

    @once
    def rgb(self) -> np.ndarray | None:
        """The colours that an enhancer made, if any."""
        return None

    @once
    def metadata(self) -> Mapping[str, Any]:
        """What the manifest and the header say of the image."""
        stated = self._header.metadata
        given = {k: v for k, v in self.given.metadata.items() if not (k in stated and v == "")}
        return MappingProxyType({**stated, **given})

    @once
    def key(self) -> str:
        """A hash of all that the pixels and masks depend on."""
        given, source = self.given, self.given.source
        # A mask is placed by the scan's geometry, and a folder's pictures by its file names.
        place = (source.scan or source).label if given.masks or given.annotations else None
        facts = self.ndim, given.units, given.spacing, digests(given.masks), place
        return hash_text(__version__, source.digest, *facts)

    def mask(self, region: str | None) -> np.ndarray:
        """Return a region's mask, the whole image for `None`, or say how to get one."""
        if region is None:
            return np.ones(self.shape, dtype=bool)
        if region not in self.masks:
            maker = _MASK_MAKERS.get(region, "a segmenter that was trained for it")
            fix = f"Put {maker} earlier in the pipeline, or pass masks= to LungImage"
            if region in self.given.annotations:
                fix += f"; AnnotatedMask({region!r}) uses the data set's own"
            raise ImageError(
                self.label, f"has no {region!r} mask. {fix}. region=None is the whole image"
            )
        return self.masks[region]

    def crop(self, box: Box) -> np.ndarray:
        """Return the pixels in a box, which has a start and a stop for each axis."""
        if self.ndim == 2 or "pixels" in vars(self):
            return self.pixels[box]
        return read_only(self._compute(box))

    def padded(self, box: Box, margins: int | Sequence[int], mode: Any = "symmetric") -> np.ndarray:
        """Return a box and a margin. Beyond the image's edge, it is filled as by `numpy.pad`."""
        margins = np.broadcast_to(margins, self.ndim).tolist()
        wanted = [
            (s.start - margin, s.stop + margin) for s, margin in zip(box, margins, strict=True)
        ]
        held = list(grow_box(box, margins, self.shape))
        for axis, (start, stop) in enumerate(wanted):
            if mode == "wrap" and (start < 0 or stop > self.shape[axis]):
                held[axis] = slice(0, self.shape[axis])
        beyond = [
            (max(span.start - start, 0), max(stop - span.stop, 0))
            for span, (start, stop) in zip(held, wanted, strict=True)
        ]
        pixels = self.crop(tuple(held))
        if not any(map(any, beyond)):
            return pixels
        starts = [span.start - before for span, (before, _) in zip(held, beyond, strict=True)]
        inner = [slice(a - first, b - first) for (a, b), first in zip(wanted, starts, strict=True)]
        return np.pad(pixels, beyond, mode)[tuple(inner)]

    def slice(self, index: int) -> LoadedImage:
        """Return one slice of a scan, as a 2D image."""
        return LoadedSlice(self, index)

    def required_spacing(self) -> Spacing:
        """Return the spacing, or say why there is none and how to give it."""
        if self.spacing is not None and not math.isnan(self.spacing[0]):
            return self.spacing
        if self.grid.offsets is None:
            raise ImageError(
                self.label,
                "has no pixel spacing. Pass spacing= to LungImage or read_scan, or save it in a"
                " format with geometry, such as NIfTI",
            )
        gaps = np.diff(self.grid.heights)
        raise ImageError(
            self.label,
            f"has slices {gaps.min():.3g} to {gaps.max():.3g} mm apart, so its voxels have no one"
            " size. Look for missing slices, or interpolate them with Resampler(spacing=...)",
        )

    def cached(self, name: Hashable, compute: Callable[[], _Value]) -> _Value:
        """Return a value that is computed once for this image, such as a statistic of a scan."""
        if name not in self._values:
            self._values[name] = compute()
        return self._values[name]

    def _check_spacing(self) -> None:
        scan = self.given.source.scan
        with reading(self.label):
            (scan.header if scan else self._header).check_spacing()

    @once
    def _header(self) -> Header:
        return self.given.source.header

    @once
    def _reader(self) -> Reader:
        return self.given.source.open()

    def _compute(self, box: Box) -> np.ndarray:
        return self._reader(box)

    def _place(self, masks: Mapping[str, MaskSource]) -> Masks:
        source = self.given.source
        with reusing_reads():
            return frozen({region: place(mask, source, region) for region, mask in masks.items()})


class LoadedSlice(LoadedImage):
    """A 2D view of a loaded scan."""

    def __init__(self, scan: LoadedImage, index: int) -> None:
        super().__init__(scan.given)
        self.scan, self.index = scan, index
        self.label = f"{scan.label}[{index}]"

    @once
    def shape(self) -> tuple[int, ...]:
        return self.scan.shape[1:]

    @once
    def masks(self) -> Masks:
        return frozen({region: mask[self.index] for region, mask in self.scan.masks.items()})

    @once
    def annotations(self) -> Masks:
        return frozen({region: mask[self.index] for region, mask in self.scan.annotations.items()})

    @once
    def own_regions(self) -> frozenset[str]:
        return self.scan.own_regions

    @once
    def kept_ranges(self) -> Mapping[str, tuple[float, float]]:
        return self.scan.kept_ranges

    @once
    def units(self) -> str:
        return self.scan.units

    @once
    def is_estimated(self) -> bool:
        return self.scan.is_estimated

    @once
    def spacing(self) -> Spacing | None:
        return self.scan.spacing and self.scan.spacing[1:]

    @once
    def grid(self) -> Grid:
        return self.scan.grid.plane(self.index)

    @once
    def picture(self) -> Box:
        return whole_box(self.shape)

    @once
    def rgb(self) -> np.ndarray | None:
        return None if self.scan.rgb is None else self.scan.rgb[self.index]

    @once
    def key(self) -> str:
        return hash_text(self.scan.key, self.index)

    def _compute(self, box: Box) -> np.ndarray:
        return self.scan.crop((slice(self.index, self.index + 1), *box))[0]


def digests(masks: Mapping[str, MaskSource]) -> list[tuple[str, str]]:
    """Return each region's name and the hash of its mask."""
    return sorted((region, mask.digest) for region, mask in masks.items())


def frozen(masks: Masks) -> Masks:
    """Return masks that can be neither replaced nor written to."""
    return MappingProxyType({region: read_only(mask) for region, mask in masks.items()})


def read_only(array: np.ndarray) -> np.ndarray:
    """Forbid writing to an array, and return it."""
    array.setflags(write=False)
    return array
