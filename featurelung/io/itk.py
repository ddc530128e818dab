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


def read_header(path: Path) -> Header:
    """Read the geometry."""
    reader = _open(path)
    size = reader.GetSize()
    if len(size) == 2:
        return Header((1, size[1], size[0]), spacing=reader.GetSpacing()[::-1])
    if len(size) != 3:
        raise UnsupportedError(f"has {len(size)} dimensions. Save one 3D volume a file")
    steps = (np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()).T[::-1]
    return Header.on_grid(Grid(size[::-1], np.array(reader.GetOrigin()), steps))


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


def read_segments(path: Path) -> dict[Segment, tuple[int, int]]:
    """Return the layer and the value of each segment that 3D Slicer lists in the header."""
    reader = _open(path)
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    indices = [
        int(found[1]) for key in fields if (found := re.fullmatch(r"Segment(\d+)_Name", key))
    ]
    segments = {}
    for index in sorted(indices):
        # Older files have a layer for each segment, and do not say so.
        layer = int(fields.get(f"Segment{index}_Layer", index))
        value = int(fields.get(f"Segment{index}_LabelValue", 1))
        segments[Segment(value, fields[f"Segment{index}_Name"])] = layer, value
    return segments


def _open(path: Path) -> Any:
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(os.fspath(path))
    reader.ReadImageInformation()
    return reader
