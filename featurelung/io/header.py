"""What is known of a file before its pixels are decoded."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from featurelung.io.errors import UnsupportedError
from featurelung.io.grid import Grid, Layout

MAX_SIDE = 8192
MAX_VOXELS = 2**30
MAX_FOOTPRINT = 2**27
# No pixel of a chest image is smaller or larger, and hardly a voxel of a clinical CT smaller.
_LEAST_PIXEL, _LEAST_VOXEL, _LARGEST_PIXEL = 0.01, 0.15, 50.0

Spacing = tuple[float, ...]


@dataclass(frozen=True)
class DicomRole:
    """What a DICOM file is to its study.

    `kind` is "CT", "radiograph", or words for anything else, such as "a localiser". Slices of
    one stack share a `stack`, and `instance` orders them where they have no position.
    """

    kind: str
    study: str = ""
    series: str = ""
    stack: tuple[Any, ...] | None = None
    acquisition: tuple[Any, ...] = ()
    instance: float = 0


@dataclass(frozen=True, eq=False)
class Header:
    """The size, scale and place of a file's pixels, all in the standard view.

    Attributes
    ----------
    shape : (slices, height, width)
    units : str, optional
        Without them, the values decide.
    spacing : (float, float), optional
        Millimetres between rows and between columns.
    grid : Grid, optional
    layout : Layout
        How the stored pixels are turned into the standard view.
    exif_orientation : int
        Above 1, a viewer turns the picture, and other programs may not.
    frame_of_reference : str, optional
        DICOM's name for the space that the grid lies in.
    uids : tuple of str
        The UIDs of the DICOM files, from feet to head, by which contours name their slices.
    companions : tuple of Header
        The series that were found in the same study and space, this one among them.
    has_stated_unit : bool
        Whether the file names its unit of length, beyond the millimetres that writers default to.
    """

    shape: tuple[int, ...]
    units: str | None = None
    spacing: Spacing | None = None
    grid: Grid | None = None
    layout: Layout = field(default_factory=Layout)
    exif_orientation: int = 1
    patient: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    frame_of_reference: str | None = None
    dicom: DicomRole | None = None
    uids: tuple[str, ...] = ()
    companions: tuple[Header, ...] = ()
    has_stated_unit: bool = False

    @classmethod
    def on_grid(cls, stored: Grid, **facts: Any) -> Header:
        """Describe voxels that are stored on a grid."""
        layout = stored.standard_layout()
        grid = stored.turned(layout)
        return cls(grid.shape, spacing=grid.spacing[1:], grid=grid, layout=layout, **facts)

    def check_spacing(self) -> None:
        """Refuse a spacing that can hardly be in millimetres."""
        if self.spacing is None:
            return
        finest, least = min(self.spacing), _LEAST_PIXEL
        if self.grid and self.shape[0] > 1 and not self.dicom:
            finest, least = min(self.grid.spacing), _LEAST_VOXEL
        is_tiny = finest < least and not self.has_stated_unit
        if is_tiny or max(self.spacing) > _LARGEST_PIXEL:
            raise UnsupportedError(
                f"has an implausible spacing of {finest:.3g} mm, which is probably in"
                " another unit, such as centimetres or metres. Save it in millimetres, or pass the"
                " true spacing= to LungImage or read_scan"
            )


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse an empty image, or one past the limits."""
    n_slices, height, width = (1, *shape)[-3:]
    if min(shape) < 1:
        raise UnsupportedError("has no pixels")
    if max(height, width) > MAX_SIDE:
        raise UnsupportedError(
            f"is {height} by {width} pixels, and the limit is {MAX_SIDE} a side. Downscale it first"
        )
    if n_slices * height * width > MAX_VOXELS:
        raise UnsupportedError(
            f"has {n_slices} slices of {height} by {width} pixels, and the limit is "
            f"{MAX_VOXELS:,} voxels. Split the volume first"
        )


def check_reach(margins: Sequence[int], what: str, spacing: Spacing) -> None:
    """Refuse a filter that would read so far around each voxel that no memory holds it."""
    if max(margins) > MAX_SIDE or math.prod(2 * margin + 1 for margin in margins) > MAX_FOOTPRINT:
        raise UnsupportedError(
            f"is too fine for {what}, which at a spacing of {min(spacing):.3g} would read"
            f" {max(margins):,} voxels each way. Check the sizes and the spacing: both are in mm"
        )
