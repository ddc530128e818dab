"""NRRD and MetaImage, through SimpleITK."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from featurelung.io.errors import UnsupportedError
from featurelung.io.grid import Grid
from featurelung.io.header import Header
from featurelung.io.labels import Segment
from featurelung.io.values import to_grey

# ITK does not apply these fields, by which NRRD and MetaImage state another unit than millimetres.
_UNITS_FIELD = re.compile(rb"^(?:(?:space )?units:|DistanceUnits *=)(.*)$", re.MULTILINE)
_HEADER_END = re.compile(rb"\n\r?\n|\nElementDataFile")
_LONGEST_HEADER = 2**14
_MILLIMETRES = {"?": 1.0, "mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "\u00b5m": 1e-3}
_WRITTEN_OUT = {"milli": "m", "centi": "c", "micro": "u", None: ""}


def read_header(path: Path) -> Header:
    """Read the geometry."""
    reader = _open(path)
    size, scale = reader.GetSize(), _millimetres_in_unit(path)
    spacing = scale * np.array(reader.GetSpacing())
    if len(size) == 2:
        return Header((1, size[1], size[0]), spacing=tuple(spacing[::-1].tolist()))
    if len(size) != 3:
        raise UnsupportedError(f"has {len(size)} dimensions. Save one 3D volume a file")
    steps = (np.reshape(reader.GetDirection(), (3, 3)) * spacing).T[::-1]
    grid = Grid(size[::-1], scale * np.array(reader.GetOrigin()), steps)
    return Header.on_grid(grid, has_stated_unit=scale != 1)


def decode(path: Path) -> np.ndarray:
    """Return the stored slices."""
    return to_grey(decode_layers(path))


def decode_layers(path: Path) -> np.ndarray:
    """Return (slices, height, width, layers). 3D Slicer puts segments that overlap in layers."""
    image = _open(path).Execute()
    n_layers = image.GetNumberOfComponentsPerPixel()
    return SimpleITK.GetArrayFromImage(image).reshape(
        -1, image.GetHeight(), image.GetWidth(), n_layers
    )


def read_segments(path: Path) -> dict[Segment, int]:
    """Return the segments that 3D Slicer lists in the header, and the layer of each."""
    reader = _open(path)
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    indices = [
        int(found[1]) for key in fields if (found := re.fullmatch(r"Segment(\d+)_Name", key))
    ]
    segments = {}
    for index in sorted(indices):
        # Older files have a layer for each segment, and do not say so.
        unstated = index if reader.GetNumberOfComponents() > 1 else 0
        value = int(fields.get(f"Segment{index}_LabelValue", 1))
        segment = Segment(value, fields[f"Segment{index}_Name"], outside=0)
        segments[segment] = int(fields.get(f"Segment{index}_Layer", unstated))
    return segments


def _millimetres_in_unit(path: Path) -> float:
    with path.open("rb") as file:
        header = _HEADER_END.split(file.read(_LONGEST_HEADER), maxsplit=1)[0]
    names = b" ".join(_UNITS_FIELD.findall(header)).decode(errors="replace").lower()
    units = {_abbreviated(name) for name in names.replace('"', " ").split()} or {"mm"}
    scales = {_MILLIMETRES.get(unit) for unit in units}
    scale = scales.pop()
    if scales or scale is None:
        raise UnsupportedError(f"has its spacing in the units {names.strip()}. Save it in mm")
    return scale


def _abbreviated(unit: str) -> str:
    found = re.fullmatch(r"(milli|centi|micro)?(?:met(?:er|re)|(?<=micro)n)s?", unit)
    return _WRITTEN_OUT[found[1]] + "m" if found else unit


def _open(path: Path) -> Any:
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(os.fspath(path))
    reader.ReadImageInformation()
    return reader
