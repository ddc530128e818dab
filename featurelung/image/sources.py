"""Where a record's pixels come from: a file, a series of files, an array, or a slice of these."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from featurelung.execution.cache import RecentVolumes, hash_array, hash_text
from featurelung.image.hounsfield import infer_units
from featurelung.io import files, folders, npy
from featurelung.io.errors import ImageError, OnError, reading
from featurelung.io.grid import Box, Layout
from featurelung.io.header import Header, check_size
from featurelung.io.reuse import reused
from featurelung.io.series import Series, stack_pictures

# Returns the pixels in a box, and decodes each of them once at most.
Reader = Callable[[Box], np.ndarray]

_N_SLICES_SAMPLED = 12
# Saved models list the digests of their training images, so these keep their form.
_WHOLE = "[None]"
_volumes = RecentVolumes()


class Source:
    """The pixels of one image.

    Attributes
    ----------
    label : str
        What errors call it.
    path : Path, optional
        Its file, or a series' folder.
    scan, index : Source and int, optional
        For a slice of a scan, the scan and the slice's number from the feet.
    """

    label: Any
    path: Any = None
    scan: Any = None
    index: Any = None

    @property
    def header(self) -> Header:
        """The size, scale and place of the pixels."""
        raise NotImplementedError

    @property
    def digest(self) -> str:
        """A hash of the content."""
        raise NotImplementedError

    def open(self) -> Reader:
        """Return a reader, which keeps what it decodes for as long as it lives."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width), or for a scan (slices, height, width)."""
        return self.header.shape

    @property
    def is_slice(self) -> bool:
        """Whether it is one of several slices of a scan."""
        return self.scan is not None

    def slices(self) -> list[Source]:
        """Return a scan's slices; a 2D image is its own."""
        if len(self.shape) == 2:
            return [self]
        return [SliceSource(self, index) for index in range(self.shape[0])]

    def units(self, read: Reader) -> str:
        """Return the header's units, or those that the values prove."""
        header = self.header
        if header.units:
            return header.units
        known = _known_of(self._version())
        if "units" not in known:
            known["units"] = infer_units(self._sample(read), has_geometry=header.grid is not None)
        if known["units"] is None:
            raise ImageError(
                self.label,
                "has no air or lung to tell its scale by: its values may be soft tissue in HU, or"
                " grey levels. State units='hu' or units='grey' (--units in a command)",
            )
        return known["units"]

    def _version(self) -> Hashable:
        """Return something that differs after any change to the pixels."""
        return self.digest

    def _sample(self, read: Reader) -> np.ndarray:
        return read(())


@dataclass(frozen=True)
class FileSource(Source):
    """A picture or a volume. With `is_scan`, a volume of one slice stays 3D."""

    path: Path = field()
    is_scan: bool = False

    @property
    def label(self) -> str:
        return str(self.path)

    @property
    def header(self) -> Header:
        return files.read_header(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.header.shape
        return shape if self.is_scan or shape[0] > 1 else shape[1:]

    @property
    def digest(self) -> str:
        return files.content_digest(self.path) + _WHOLE

    def open(self) -> Reader:
        return reused("pixels", [self.path], lambda: _DecodedOnce(self.decode), self)

    def slices(self) -> list[Source]:
        # A picture's header is not worth reading yet.
        if files.is_picture(self.path) or self.header.shape[0] == 1:
            return [FileSource(self.path)]
        return super().slices()

    def decode(self) -> np.ndarray:
        """Return all the pixels."""
        return _checked(files.decode(self.path).reshape(self.shape), self.label)

    def _version(self) -> Hashable:
        return self.path, files.stamp_of(self.path)


@dataclass(frozen=True, eq=False)
class SeriesSource(Source):
    """A scan with a file for each slice. Only the slices that are asked for are decoded."""

    series: Series

    @property
    def label(self) -> str:
        return self.series.name

    @property
    def path(self) -> Path:
        return self.series.folder

    @property
    def header(self) -> Header:
        return self.series.header

    @property
    def digest(self) -> str:
        return hash_text(*map(files.content_digest, self.series.paths))

    def open(self) -> Reader:
        if self.series.unreadable:
            raise ImageError(
                self.label,
                f"may lack a slice, since {self.series.unreadable[0]} cannot be read. Export that"
                " file again, or remove it",
            )
        paths = tuple(self.series.paths)
        plane = reused("pixels", paths, lambda: cache(lambda k: FileSource(paths[k]).decode()))

        def read(box: Box) -> np.ndarray:
            indices = range(self.shape[0])[box[0] if box else slice(None)]
            return np.stack([plane(index)[box[1:]] for index in indices])

        return read

    def _sample(self, read: Reader) -> np.ndarray:
        return read((slice(None, None, max(1, self.shape[0] // _N_SLICES_SAMPLED)),))


class ArraySource(Source):
    """A private copy of an array, which later edits cannot reach."""

    def __init__(self, array: Any, label: str = "array") -> None:
        array = np.asarray(array)
        with reading(label):
            check_size(npy.image_shape(array.shape))
        self.label = label
        self.array = _checked(np.array(npy.as_grey(array), order="C"), label)

    @cached_property
    def header(self) -> Header:
        return Header((1, *self.array.shape)[-3:], infer_units(self.array))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @cached_property
    def digest(self) -> str:
        return hash_array(self.array)

    def open(self) -> Reader:
        return self.array.__getitem__


@dataclass(frozen=True)
class SliceSource(Source):
    """One slice of a scan. A volume is decoded once for all its slices."""

    scan: Source = field()
    index: int = field()

    @cached_property
    def file(self) -> FileSource | None:
        """The slice's own file, if it has one."""
        is_series = isinstance(self.scan, SeriesSource)
        return FileSource(self.scan.series.paths[self.index]) if is_series else None  # type: ignore[attr-defined]

    @property
    def label(self) -> str:
        return self.file.label if self.file else f"{self.scan.label}[{self.index}]"

    @property
    def path(self) -> Path | None:
        return (self.file or self.scan).path

    @property
    def header(self) -> Header:
        if self.file:
            return self.file.header
        whole = self.scan.header
        shape = (1, *self.shape)
        grid = whole.grid and whole.grid.plane(self.index)
        return replace(whole, shape=shape, grid=grid, layout=Layout())

    @property
    def shape(self) -> tuple[int, ...]:
        shape = (self.file or self.scan).shape
        if not self.file and (len(shape) < 3 or self.index >= shape[0]):
            raise ImageError(self.label, "the file no longer has this slice. Read it again")
        return shape[-2:]

    @property
    def digest(self) -> str:
        if self.file:
            return self.file.digest
        return f"{self.scan.digest.removesuffix(_WHOLE)}[{self.index}]"

    def open(self) -> Reader:
        return self.file.open() if self.file else _DecodedOnce(self._copy)

    def units(self, read: Reader) -> str:
        if self.file:
            return self.file.units(read)
        return self.scan.units(lambda box: self._volume()[box])

    def _volume(self) -> np.ndarray:
        if isinstance(self.scan, ArraySource):
            return self.scan.array
        return _volumes.get(self.scan.digest, lambda: self.scan.open()(()))

    def _copy(self) -> np.ndarray:
        """Copy the slice, since a view would keep the whole volume alive."""
        return self._volume()[self.index].copy()


def as_source(given: Any, label: str = "array") -> Source:
    """Return the source for a path or an array. A folder is one scan."""
    if isinstance(given, Source):
        return given
    if not isinstance(given, str | os.PathLike):
        return ArraySource(given, label)
    path = Path(given).expanduser().absolute()
    return as_one(read_sources(path)) if path.is_dir() else FileSource(path)


def sources_of(found: Sequence[folders.Found]) -> list[Source]:
    """Return a source for each file and series. A series of one file is that file."""
    sources: list[Source] = []
    for item in found:
        if isinstance(item, Path):
            sources.append(FileSource(item))
        elif len(item.paths) == 1 and not item.unreadable:
            sources.append(FileSource(item.paths[0]))
        else:
            sources.append(SeriesSource(item))
    return sources


def read_sources(
    path: Path, series: str | None = None, on_error: OnError | None = None
) -> list[Source]:
    """Return a file, or a folder's one DICOM scan, or failing that all the images in it."""
    contents = folders.search(path, on_error, series)
    contents.keep_one_scan(series)
    contents.warn()
    return sources_of(contents.found)


def as_one(sources: Sequence[Source]) -> Source:
    """Return the only source, or else the scan whose slices they are."""
    if len(sources) == 1:
        return sources[0]
    return SeriesSource(stack_pictures([source.path for source in sources]))


def as_scan(source: Source) -> Source:
    """Keep a volume 3D even if it has one slice. A picture stays 2D."""
    is_flat = isinstance(source, FileSource) and not files.is_picture(source.path)
    return FileSource(source.path, is_scan=True) if is_flat and source.header.grid else source


@files.file_cache
def _known_of(version: Hashable) -> dict[str, str | None]:
    """Return the notes on what some pixels have proved, which spare decoding them again."""
    return {}


class _DecodedOnce:
    """The reader of pixels that can only be decoded all at once."""

    def __init__(self, decode: Callable[[], np.ndarray]) -> None:
        self.decode = decode
        self.pixels: np.ndarray | None = None

    def __call__(self, box: Box) -> np.ndarray:
        if self.pixels is None:
            self.pixels = self.decode()
        return self.pixels[box]


def _checked(pixels: np.ndarray, label: str) -> np.ndarray:
    if pixels.dtype.kind not in "buif":
        raise ImageError(label, f"holds {pixels.dtype} values, not real numbers")
    if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
        raise ImageError(
            label, "has NaN or infinite pixels. Replace them, for example with numpy.nan_to_num"
        )
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
