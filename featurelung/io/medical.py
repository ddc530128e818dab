"""DICOM, NIfTI, NRRD and MetaImage, through SimpleITK."""

from __future__ import annotations

import gzip
import itertools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from featurelung.io.header import Grid, Header, Layout, SeriesSlice
from featurelung.io.pictures import to_grey

_IMAGE_TYPE, _MODALITY = "0008|0008", "0008|0060"
_PATIENT_ID, _SERIES_UID, _INSTANCE, _POSITION = "0010|0020", "0020|000e", "0020|0013", "0020|0032"
_SAMPLES, _PIXEL_SPACING, _IMAGER_SPACING = "0028|0002", "0028|0030", "0018|1164"
_NIFTI_FLOATS = ("16", "64")


def volume_header(path: Path) -> Header:
    """Read the geometry of a NIfTI, NRRD or MetaImage file."""
    return _geometry(_open(path, ""))


def dicom_header(path: Path) -> Header:
    """Read a DICOM file's geometry, units, patient id and place in its series."""
    reader = _open(path, "GDCMImageIO")

    def tag(key: str) -> str:
        return reader.GetMetaData(key).strip(" \0") if reader.HasMetaDataKey(key) else ""

    header = _geometry(reader)
    is_localiser = "LOCALIZER" in tag(_IMAGE_TYPE)
    is_ct = tag(_MODALITY) == "CT" and not is_localiser and tag(_SAMPLES) != "3"
    header = replace(header, units="hu" if is_ct else "grey", patient=tag(_PATIENT_ID) or None)
    if header.shape[0] > 1:
        return header
    # ITK reports 1 mm for a file that states no spacing.
    stated = (tag(_PIXEL_SPACING) or tag(_IMAGER_SPACING) or "0").split("\\")[0]
    header = replace(header, slice_spacing=None, spacing=header.spacing if float(stated) else None)
    if tag(_MODALITY) not in ("CT", "MR"):
        return header
    position = reader.GetOrigin()[2] if tag(_POSITION) else float(tag(_INSTANCE) or 0)
    is_axial = abs(reader.GetDirection()[8]) > 0.7
    return replace(
        header,
        series=SeriesSlice(
            tag(_SERIES_UID), position, bool(tag(_POSITION)), is_axial, is_localiser
        ),
    )


def decode_dicom(path: Path) -> np.ndarray:
    """Return the stored slices, rescaled, with MONOCHROME1 inverted."""
    return _slices(SimpleITK.ReadImage(os.fspath(path), imageIO="GDCMImageIO"))


def decode_volume(path: Path) -> np.ndarray:
    """Return the stored slices."""
    reader = _open(path, "")
    if reader.HasMetaDataKey("vox_offset") and path.suffix.lower() in (".nii", ".gz"):
        _check_nifti(path, reader)
    return _slices(reader.Execute())


def write_volume(path: Path, stored: np.ndarray, grid: Grid | None) -> None:
    """Write a (z, y, x) array on a grid."""
    image = SimpleITK.GetImageFromArray(stored, isVector=False)
    if grid:
        image.SetOrigin(grid.origin)
        image.SetSpacing(grid.spacing)
        image.SetDirection(grid.direction)
    SimpleITK.WriteImage(image, os.fspath(path))


def _open(path: Path, image_io: str) -> Any:
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(os.fspath(path))
    reader.ReadImageInformation()
    return reader


def _geometry(reader: Any) -> Header:
    size = reader.GetSize()
    if len(size) == 2:
        return Header((1, size[1], size[0]), spacing=reader.GetSpacing()[::-1])
    if len(size) != 3:
        raise ValueError(f"it has {len(size)} dimensions. Save one 3D volume a file")
    # A negative spacing is a flipped axis.
    direction = np.reshape(reader.GetDirection(), (3, 3)) * np.sign(reader.GetSpacing())
    grid = Grid(
        reader.GetOrigin(), tuple(map(abs, reader.GetSpacing())), tuple(direction.ravel().tolist())
    )
    layout = _layout(direction[::-1, ::-1], size[::-1])
    n_slices, height, width = (size[::-1][axis] for axis in layout.axes)
    between, down, across = (grid.spacing[::-1][axis] for axis in layout.axes)
    return Header(
        (n_slices, height, width), None, (down, across), between, grid=grid, layout=layout
    )


def _layout(direction: np.ndarray, size: tuple[int, ...]) -> Layout:
    """Match each of the patient's axes (rows) with the nearest stored axis (columns)."""
    axes = max(
        itertools.permutations(range(3)),
        key=lambda order: np.abs(direction[(0, 1, 2), order]).sum(),
    )
    if 1 in size and size[axes[0]] != 1:
        # One coronal or sagittal picture has no axial view.
        flat = size.index(1)
        return Layout((flat, *(axis for axis in range(3) if axis != flat)))
    return Layout(axes, tuple(row for row, axis in enumerate(axes) if direction[row, axis] < 0))


def _slices(image: Any) -> np.ndarray:
    array = SimpleITK.GetArrayFromImage(image)
    if image.GetNumberOfComponentsPerPixel() > 1:
        array = to_grey(array)
    return array if array.ndim == 3 else array[None]


def _check_nifti(path: Path, reader: Any) -> None:
    """ITK turns missing voxels and NaN into zeros, which would pass for water."""
    offset, width = (
        int(float(reader.GetMetaData("vox_offset"))),
        int(reader.GetMetaData("bitpix")) // 8,
    )
    expected = offset + width * int(np.prod(reader.GetSize()))
    is_packed, is_float = (
        path.suffix.lower() == ".gz",
        reader.GetMetaData("datatype") in _NIFTI_FLOATS,
    )
    if is_packed and not is_float:
        with path.open("rb") as packed:
            packed.seek(-4, os.SEEK_END)
            if int.from_bytes(packed.read(), "little") == expected % 2**32:
                return  # The gzip trailer vouches for the length.
    with gzip.open(path) if is_packed else path.open("rb") as file:
        order = "<" if file.read(offset)[0] else ">"  # The header starts with its small size.
        while is_float and (block := file.read(2**22)):
            if not np.isfinite(np.frombuffer(block, f"{order}f{width}", len(block) // width)).all():
                raise ValueError(
                    "it has NaN or infinite voxels. Replace them, for example by -1000"
                )
        if (length := file.seek(0, os.SEEK_END)) < expected:
            raise ValueError(f"it holds {length:,} of its {expected:,} bytes")
