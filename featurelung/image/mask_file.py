"""A mask as it is given: a file, one label of a file, or an array."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from featurelung.execution.cache import hash_array, hash_text
from featurelung.io import files, folders, npy
from featurelung.io.errors import reading
from featurelung.io.labels import Label, select


@dataclass(frozen=True, init=False)
class MaskFile:
    """One region of a mask file, for `masks=` and `annotations=` of `LungImage`.

    A file with geometry is placed on the scan by it, whatever its extent, spacing and axis order.
    In a manifest, the columns `<region>_mask` and `<region>_label` say the same.

    Parameters
    ----------
    path : path
        A label map (NIfTI, NRRD, MetaImage), a `.seg.nrrd` of 3D Slicer, a DICOM SEG, an
        RTSTRUCT, a picture, or a folder with a picture for each slice.
    label : int or str, optional
        The value in a label map, or the name or number of a segment or ROI; "all" joins them. By
        default every value but 0. A file of several named segments or ROIs needs a label.
    part : int, optional
        Only this connected part of the region, counted from 1, the largest.
    thickness : float, optional
        The millimetres that each plane of a SEG or RTSTRUCT stands for, where neither the file
        nor the slices that it names tell.

    See Also
    --------
    AnnotatedMask, write_masks

    Examples
    --------
    >>> import featurelung as fl
    >>> tumour = fl.MaskFile("structures.dcm", "GTV-1")
    >>> fl.LungImage("ct.nii.gz", annotations={"tumour": tumour}).annotated_regions
    ('tumour',)
    """

    path: Path
    label: Label
    part: int | None
    thickness: float | None

    def __init__(
        self,
        path: str | os.PathLike[str],
        label: Label = None,
        *,
        part: int | None = None,
        thickness: float | None = None,
    ) -> None:
        if not isinstance(label, Integral | str | None):
            raise ValueError(f"label must be a whole number or a name. Got {label!r} instead.")
        if part is not None and not (isinstance(part, Integral) and part > 0):
            raise ValueError(f"part must be a whole number from 1. Got {part!r} instead.")
        if thickness is not None and not (isinstance(thickness, Real) and 0 < thickness < math.inf):
            raise ValueError(f"thickness must be positive millimetres. Got {thickness!r} instead.")
        path = Path(path).expanduser().absolute()
        vars(self).update(path=path, label=label, part=part, thickness=thickness)

    @property
    def digest(self) -> str:
        """A hash of the content, and of what is chosen from it."""
        chosen = self.label, self.part, self.thickness
        if not self.path.is_dir():
            return hash_text(files.content_digest(self.path), chosen)
        paths = folders.visible_files(self.path)
        return hash_text([(path.name, files.content_digest(path)) for path in paths], chosen)


class MaskArray:
    """A private copy of a mask in memory, which overlays `.pixels`."""

    def __init__(self, array: Any, name: str) -> None:
        array = np.asarray(array)
        with reading(name):
            npy.image_shape(array.shape)
            self.inside = np.ascontiguousarray(select(npy.as_grey(array)))
        self.name = name

    @cached_property
    def digest(self) -> str:
        """A hash of the content."""
        return hash_array(self.inside)


MaskSource = MaskFile | MaskArray


def as_mask_source(given: Any, name: str) -> MaskSource:
    """Return the source for a path or an array."""
    if isinstance(given, MaskSource):
        return given
    return MaskFile(given) if isinstance(given, str | os.PathLike) else MaskArray(given, name)
