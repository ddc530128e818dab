"""What is known of a file before its pixels are decoded."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

MAX_SIDE = 8192
MAX_VOXELS = 2**30

Spacing = tuple[float, float]


@dataclass(frozen=True)
class Grid:
    """Where the stored voxels lie in the patient, in ITK's (x, y, z) order."""

    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: tuple[float, ...]


@dataclass(frozen=True)
class Layout:
    """The turns between a stored (z, y, x) array and the standard axial view."""

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[int, ...] = ()

    def to_standard(self, stored: np.ndarray) -> np.ndarray:
        """Return slices from feet to head, front at the top, the patient's left at the right."""
        return np.flip(stored.transpose(self.axes), self.flips)

    def to_stored(self, standard: np.ndarray) -> np.ndarray:
        """Undo `to_standard`."""
        return np.flip(standard, self.flips).transpose(np.argsort(self.axes))


@dataclass(frozen=True)
class SeriesSlice:
    """The place of a DICOM file in a CT or MR series."""

    uid: str
    position: float
    has_position: bool
    is_axial: bool
    is_localiser: bool


@dataclass(frozen=True)
class Header:
    """`shape` is (slices, height, width) in the standard view. Without `units`, values decide."""

    shape: tuple[int, int, int]
    units: str | None = None
    spacing: Spacing | None = None
    slice_spacing: float | None = None
    patient: str | None = None
    grid: Grid | None = None
    layout: Layout = Layout()
    series: SeriesSlice | None = None

    @property
    def is_one_picture(self) -> bool:
        """Whether the file is one stored plane, which a picture of a mask can overlay."""
        return self.shape[0] == 1 and self.layout.axes[0] == 0


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse an empty image, or one past the limits."""
    n_slices, height, width = shape
    if min(shape) < 1:
        raise ValueError("has no pixels")
    if max(height, width) > MAX_SIDE:
        raise ValueError(
            f"is {height} by {width} pixels, and the limit is {MAX_SIDE} a side. Downscale it first"
        )
    if n_slices * height * width > MAX_VOXELS:
        raise ValueError(
            f"has {n_slices} slices of {height} by {width} pixels, and the limit is "
            f"{MAX_VOXELS:,} voxels. Split the volume first"
        )
