"""NumPy's own files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from featurelung.io.errors import UnsupportedError
from featurelung.io.header import Header
from featurelung.io.values import has_channel_axis, to_grey


def read_header(path: Path) -> Header:
    """Read the array's shape."""
    return Header((1, *image_shape(np.load(path, mmap_mode="r").shape))[-3:])


def decode(path: Path) -> np.ndarray:
    """Return the slices."""
    array = as_grey(np.load(path))
    return array[None] if array.ndim == 2 else array


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return an array's shape without any axis of channels."""
    if len(shape) not in (2, 3):
        raise UnsupportedError(
            f"has the shape {shape}, not (height, width) or (slices, height, width)"
        )
    return shape[:2] if has_channel_axis(shape) else shape


def as_grey(array: np.ndarray) -> np.ndarray:
    """Return a picture without its channels, and any other array as it is."""
    return to_grey(array) if has_channel_axis(array.shape) else array
