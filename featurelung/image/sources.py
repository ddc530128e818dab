"""Where a record's pixels and masks come from: a file, or an array of its own."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from featurelung.image.hounsfield import infer_units
from featurelung.io import files
from featurelung.io.errors import ImageError
from featurelung.io.header import Header, check_size
from featurelung.io.pictures import has_colour_axis, to_grey

_USE_READ_IMAGES = "One input gives one row: read_images(path) makes a list of a volume's slices"


@dataclass(frozen=True)
class Series:
    """The DICOM series that a file was found in."""

    name: str
    uid: str
    n_slices: int
    slice_spacing: float | None


@dataclass(frozen=True)
class FileSource:
    """A file, or the slice `index` of a volume."""

    path: Path
    index: int | None = None
    series: Series | None = None

    @property
    def label(self) -> str:
        """What errors call it."""
        return str(self.path) if self.index is None else f"{self.path}[{self.index}]"

    @property
    def is_slice(self) -> bool:
        """Whether it is one of several slices of a volume or series."""
        return self.index is not None or (self.series is not None and self.series.n_slices > 1)

    @property
    def header(self) -> Header:
        """The file's header."""
        header = files.read_header(self.path)
        if self.index is None and header.shape[0] > 1:
            raise ImageError(
                self.label, f"is a volume of {header.shape[0]} slices. {_USE_READ_IMAGES}"
            )
        return header

    @property
    def units(self) -> str:
        """The header's units, or those that the whole file's values suggest."""
        return self.header.units or _file_units(self.path, files.content_digest(self.path))

    @property
    def digest(self) -> str:
        """A hash of the content."""
        return f"{files.content_digest(self.path)}[{self.index}]"

    def read(self) -> np.ndarray:
        """Return the pixels."""
        if (self.index or 0) >= self.header.shape[0]:
            raise ImageError(self.label, "the file no longer has this slice. Read it again")
        pixels = files.read_slices(self.path)[self.index or 0]
        # A view would keep the whole volume alive.
        return _checked(pixels if self.index is None else pixels.copy(), self.label)


class ArraySource:
    """A private copy of an array, which later edits cannot reach."""

    path = index = series = None
    is_slice = False

    def __init__(self, array: Any, label: str = "array") -> None:
        array = np.asarray(array)
        if has_colour_axis(array.shape):
            array = to_grey(array)
        if array.ndim != 2:
            raise ImageError(
                label, f"has the shape {array.shape}, not (height, width). {_USE_READ_IMAGES}"
            )
        try:
            check_size((1, *array.shape))
        except ValueError as error:
            raise ImageError(label, str(error)) from None
        self.label = label
        self.header = Header((1, array.shape[0], array.shape[1]))
        self._array = _checked(np.array(array, order="C"), label)

    @cached_property
    def units(self) -> str:
        """The units that the values suggest."""
        return infer_units(self._array)

    @cached_property
    def digest(self) -> str:
        """A hash of the content."""
        return (
            f"{xxhash.xxh3_128_hexdigest(self._array.data)}{self._array.dtype}{self._array.shape}"
        )

    def read(self) -> np.ndarray:
        """Return the pixels."""
        return self._array


Source = FileSource | ArraySource


def as_source(given: Any, label: str = "array") -> Source:
    """Return the source for a path or an array."""
    if isinstance(given, Source):
        return given
    if isinstance(given, str | os.PathLike):
        return FileSource(Path(given).expanduser().absolute())
    return ArraySource(given, label)


@lru_cache(maxsize=2**16)
def _file_units(path: Path, digest: str) -> str:
    return infer_units(files.read_slices(path))


def _checked(pixels: np.ndarray, label: str) -> np.ndarray:
    if pixels.dtype.kind not in "buif":
        raise ImageError(label, f"holds {pixels.dtype} values, not real numbers")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ImageError(
            label, "has NaN or infinite pixels. Replace them, for example with numpy.nan_to_num"
        )
    return np.ascontiguousarray(pixels, dtype=pixels.dtype.newbyteorder("="))
