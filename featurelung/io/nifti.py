"""NIfTI 1 and 2, through nibabel."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from featurelung.io.errors import UnsupportedError
from featurelung.io.grid import Grid
from featurelung.io.header import Header
from featurelung.io.values import rescale

# NIfTI's x and y point to the patient's right and front.
_TO_LPS = np.array([-1.0, -1.0, 1.0])
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


def read_header(path: Path) -> Header:
    """Read the geometry."""
    image: Any = nibabel.load(path)
    header, size = image.header, image.shape
    if len(size) < 2 or np.prod(size[3:]) != 1:
        raise UnsupportedError(f"has {len(size)} dimensions. Save one 3D volume a file")
    scale = _MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)
    spacing = scale * np.array(header.get_zooms()[:3][::-1], dtype=float)
    if len(size) == 2:
        return Header((1, size[1], size[0]), spacing=tuple(spacing.tolist()))
    if not (header["sform_code"] or header["qform_code"]):
        return Header.on_grid(Grid.plain(size[2::-1], spacing.tolist()))
    *steps, origin = scale * image.affine[:3].T * _TO_LPS
    if not abs(np.linalg.det(steps)) > 0:
        raise ValueError("its affine gives the voxels no volume")
    return Header.on_grid(Grid(size[2::-1], origin, np.array(steps[::-1])))


def decode(path: Path) -> np.ndarray:
    """Return the stored slices, scaled."""
    proxy: Any = nibabel.load(path, mmap=False).dataobj  # type: ignore[attr-defined]
    stored = proxy.get_unscaled().T
    return rescale(stored.reshape(-1, *stored.shape[-2:]), proxy.slope, proxy.inter)


def write(path: Path, stored: np.ndarray, grid: Grid) -> None:
    """Write a (z, y, x) array on an evenly spaced grid."""
    affine = np.eye(4)
    affine[:3] = (np.array([*grid.steps[::-1], grid.origin]) * _TO_LPS).T
    image = nibabel.Nifti1Image(stored.T, None)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)
