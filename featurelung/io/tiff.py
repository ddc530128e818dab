"""TIFF, through tifffile. Its pages are slices."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

from featurelung.io.errors import UnsupportedError
from featurelung.io.header import Header
from featurelung.io.pictures import turned_header
from featurelung.io.values import invert, to_grey


def read_header(path: Path) -> Header:
    """Read the size as a viewer shows it."""
    with TiffFile(path) as tiff:
        first, *others = _pages(tiff)
        if tiff.series[0].size > (1 + len(others)) * first.size:
            raise UnsupportedError("is a stack without a page for each slice. Save it as NIfTI")
        if first.photometric == PHOTOMETRIC.SEPARATED:
            raise UnsupportedError("is in CMYK. Save it as grey or RGB")
        stored = (1 + len(others), first.imagelength, first.imagewidth)
        return turned_header(stored, first.tags.valueof("Orientation"), None)


def decode(path: Path) -> np.ndarray:
    """Return the stored slices, with black lowest."""
    return to_grey(decode_channels(path))


def decode_channels(path: Path) -> np.ndarray:
    """Return (slices, height, width, channels)."""
    with TiffFile(path) as tiff:
        return np.stack([_channels(page) for page in _pages(tiff)])


def decode_palette(path: Path) -> np.ndarray | None:
    """Return the indices of palette pages, or `None` for any other."""
    with TiffFile(path) as tiff:
        pages = _pages(tiff)
        has_palette = pages[0].photometric == PHOTOMETRIC.PALETTE
        return np.stack([page.asarray() for page in pages]) if has_palette else None


def is_lossy(path: Path) -> bool:
    """Tell whether saving has changed the values."""
    with TiffFile(path) as tiff:
        return _pages(tiff)[0].compression == COMPRESSION.JPEG


def _pages(tiff: TiffFile) -> list[Any]:
    """Return the pages that are no thumbnails."""
    pages = [page.aspage() for page in tiff.pages]
    largest = max(pages, key=lambda page: page.imagelength * page.imagewidth)
    return [page for page in pages if page.shape == largest.shape]


def _channels(page: Any) -> np.ndarray:
    stored = page.asarray()
    if page.photometric == PHOTOMETRIC.PALETTE:
        return (page.colormap.T >> 8).astype(np.uint8)[stored]
    values = (
        np.moveaxis(stored, page.axes.index("S"), -1) if "S" in page.axes else stored[..., None]
    )
    if page.photometric != PHOTOMETRIC.MINISWHITE:
        return values
    if values.dtype.kind in "bu":
        return invert(values, 0, 2**page.bitspersample - 1)
    return invert(values, float(values.min()), float(values.max()))
