"""NIfTI 1 and 2, through nibabel."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.volumeutils import array_from_file

from featurelung.io.errors import UnsupportedError
from featurelung.io.files import file_cache
from featurelung.io.grid import Grid
from featurelung.io.header import Header
from featurelung.io.values import rescale

# NIfTI's x and y point to the patient's right and front.
_TO_LPS = np.array([-1.0, -1.0, 1.0])
# Metres and microns, by the three lowest bits of xyzt_units.
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_LONGEST_HEADER = nibabel.Nifti2Header.sizeof_hdr
# The codes of integers up to 32 bits, and of float32 and float64.
_USUAL_TYPES = {2, 4, 8, 16, 64, 256, 512, 768}
_GZIP = 16 + zlib.MAX_WBITS
_GEOMETRY = (
    *("dim", "pixdim", "xyzt_units", "qform_code", "sform_code"),
    *(f"quatern_{part}" for part in "bcd"),
    *(f"{name}_{axis}" for name in ("qoffset", "srow") for axis in "xyz"),
)


def read_header(path: Path) -> Header:
    """Read the geometry."""
    header = _parse(_start_of(path))
    geometry = b"".join(header[name].tobytes() for name in _GEOMETRY)
    return _described(_Geometry((header.endianness, geometry), header))


def decode(path: Path) -> np.ndarray:
    """Return the stored slices, scaled."""
    with igzip.open(path) if _is_zipped(path) else path.open("rb") as file:
        header = _parse(file.read(_LONGEST_HEADER))
        shape, offset = header.get_data_shape(), header.get_data_offset()
        stored = array_from_file(shape, header.get_data_dtype(), file, offset, mmap=False).T
    slope, intercept = header.get_slope_inter()
    return rescale(stored.reshape(-1, *stored.shape[-2:]), slope or 1, intercept or 0)


def write(path: Path, stored: Iterable[np.ndarray], grid: Grid) -> None:
    """Write a (z, y, x) array, or its slices as they come, on an even grid, as `.nii.gz`."""
    affine = np.eye(4)
    affine[:3] = (np.array([*grid.steps[::-1], grid.origin]) * _TO_LPS).T
    header = nibabel.Nifti1Header()
    header.set_data_shape(grid.shape[::-1])
    header.set_sform(affine, "scanner")
    header.set_qform(affine, "scanner")
    header.set_xyzt_units("mm")
    # Without a name and a time, equal masks give equal files.
    with path.open("wb") as raw, igzip.IGzipFile("", "wb", 1, raw, mtime=0) as file:
        for index, plane in enumerate(stored):
            if index == 0:
                header.set_data_dtype(plane.dtype)
                header.write_to(file)
            file.write(plane.astype(header.get_data_dtype(), copy=False).tobytes())


def _is_zipped(path: Path) -> bool:
    return path.name.lower().endswith(".gz")


def _start_of(path: Path) -> bytes:
    """Return enough for any header. A gzip reader would unpack thousands of bytes for these few."""
    with path.open("rb", buffering=0) as file:
        if not _is_zipped(path):
            return file.read(_LONGEST_HEADER)
        start, packed, member = b"", b"", zlib.decompressobj(_GZIP)
        while len(start) < _LONGEST_HEADER and (packed := packed or file.read(1024)):
            start += member.decompress(packed, _LONGEST_HEADER - len(start))
            packed = member.unused_data
            member = zlib.decompressobj(_GZIP) if member.eof else member
        return start


@file_cache
def _parse(start: bytes) -> Any:
    """Read the header alone; `nibabel.load` takes longer than a nodule takes to measure."""
    for kind in nibabel.Nifti1Header, nibabel.Nifti2Header:
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            if not _is_usual(header):
                header.check_fix()
            return header
    raise ValueError("it has no NIfTI header")


def _is_usual(header: Any) -> bool:
    """Tell whether nibabel's checks, which take most of its time, would find nothing to mend."""
    handedness, *sizes = header["pixdim"][:4].tolist()
    return (
        abs(handedness) == 1
        and all(size > 0 for size in sizes)
        and {int(header["qform_code"]), int(header["sform_code"])} <= {0, 1, 2, 3, 4}
        and int(header["datatype"]) in _USUAL_TYPES
        and float(header["vox_offset"]) == header.single_vox_offset
        and not isinstance(header, nibabel.Nifti2Header)
    )


@dataclass(frozen=True)
class _Geometry:
    """A header that equals any other with the same geometry, as a mask's mostly does its scan's."""

    fields: tuple[str, bytes]
    header: Any = field(compare=False)


@file_cache
def _described(geometry: _Geometry) -> Header:
    header = geometry.header
    size = header.get_data_shape()
    if len(size) < 2 or math.prod(size[3:]) != 1:
        raise UnsupportedError(f"has {len(size)} dimensions. Save one 3D volume a file")
    scale = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    spacing = scale * np.array(header.get_zooms()[:3][::-1], dtype=float)
    if len(size) == 2:
        return Header((1, size[1], size[0]), spacing=tuple(spacing.tolist()))
    if not (header["sform_code"] or header["qform_code"]):
        return Header.on_grid(Grid.plain(size[2::-1], spacing.tolist()), has_stated_unit=scale != 1)
    *steps, origin = scale * header.get_best_affine()[:3].T * _TO_LPS
    grid = Grid(size[2::-1], origin, np.array(steps[::-1]))
    grid.signed_volume()  # It refuses a flat affine, which has no standard view.
    return Header.on_grid(grid, has_stated_unit=scale != 1)
