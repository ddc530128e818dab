"""The record that travels down a pipeline."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from featurelung.execution.cache import RecentVolumes
from featurelung.image.arrays import spread_evenly
from featurelung.image.loaded import ImageInput, LoadedImage, Masks, digests
from featurelung.image.mask_file import MaskArray, MaskFile, MaskSource, as_mask_source
from featurelung.image.placement import masks_of_slices, place
from featurelung.image.sources import Source, as_source
from featurelung.io.header import Spacing
from featurelung.io.values import has_channel_axis

PathOrArray = str | os.PathLike[str] | np.ndarray
GivenMasks = Mapping[str, PathOrArray | MaskSource] | None

_loaded_scans = RecentVolumes(n_kept=2, budget=0)


class LungImage:
    """One immutable image, 2D or 3D: a source, and the steps applied to it so far.

    Nothing is read or computed until it is asked for, and no pixels are kept afterwards.
    `load()` gives all parts of the image for the price of one computation.

    A scan's pixels are (z, y, x) in the standard axial view, however its file stores them: from
    feet to head, with the front at the top and the patient's left at the right.

    Parameters
    ----------
    source : path or array
        A picture, a volume, the folder of a series, or a 2D or 3D array.
    masks : dict of region name to path, MaskFile or array, optional
        Masks that extractors may use. An array overlays `pixels`.
    annotations : dict of region name to path, MaskFile or array, optional
        A data set's true masks, which only segmenter training, metrics and `AnnotatedMask` read.
    units : {"hu", "grey"}, optional
        By default a DICOM header decides, or else the values: HU if some are those of air or
        lung. Values that could be soft tissue in HU as well as grey levels are refused.
    spacing : float or sequence of float, optional
        Millimetres along each axis, or one number for all. By default the file's.
    patient : str, optional
        By default a DICOM file's patient id.
    metadata : dict, optional
        Anything else that is known, such as the site or the age.

    See Also
    --------
    read_scan, read_images, LoadedImage

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> scan = fl.LungImage(np.full((3, 8, 8), -900), spacing=(5, 0.7, 0.7))
    >>> scan.shape, scan.units
    ((3, 8, 8), 'hu')
    >>> scan.slices()[0].spacing
    (0.7, 0.7)
    """

    # No __array__, __len__ or __getitem__: scikit-learn would unpack the record.
    __slots__ = ("_given", "_steps", "_view")

    def __init__(
        self,
        source: PathOrArray | Source,
        *,
        masks: GivenMasks = None,
        annotations: GivenMasks = None,
        units: str | None = None,
        spacing: float | Sequence[float] | None = None,
        patient: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        check_unit_name(units)
        self._steps: tuple[Any, ...] = ()
        # For a slice of a scan that has been through steps, that scan and the slice's number.
        self._view: tuple[LungImage, int] | None = None
        self._given = ImageInput(
            as_source(source),
            _mask_sources(masks, "masks"),
            _mask_sources(annotations, "annotations"),
            units,
            None if spacing is None else as_spacing(spacing),
            None if patient is None else str(patient),
            dict(metadata or {}),
        )

    def load(self) -> LoadedImage:
        """Return the image with the same attributes, each computed once and then kept."""
        if self._view is None:
            image = LoadedImage(self._given)
        else:
            scan, index = self._view
            image = scan._load_shared().slice(index)
            image.given = self._given
        for step in self._steps:
            image = step._apply(image)
        return image

    def slices(self) -> list[LungImage]:
        """Return a scan's 2D images from feet to head, with their masks. A 2D image is its own."""
        given, sources = self._given, self.source.slices()
        if self._steps and self.ndim == 3:
            # After resampling, the nearest of the file's slices stands for each new one.
            nearest = [sources[index] for index in spread_evenly(self.shape[0], len(sources))]
            return [
                self._with(_given=replace(given, source=source), _steps=(), _view=(self, index))
                for index, source in enumerate(nearest)
            ]
        if sources == [self.source]:
            return [self]
        masks, annotations = (
            _for_each_slice(regions, self.source) for regions in (given.masks, given.annotations)
        )
        return [
            self._with(_given=replace(given, source=source, masks=own, annotations=true))
            for source, own, true in zip(sources, masks, annotations, strict=True)
        ]

    @property
    def pixels(self) -> np.ndarray:
        """The read-only array: (height, width), or for a scan (slices, height, width)."""
        return self.load().pixels

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `pixels`, without decoding them."""
        return self.load().shape

    @property
    def ndim(self) -> int:
        """2 for a slice or an X-ray, and 3 for a scan."""
        return len(self.source.shape)

    @property
    def masks(self) -> Masks:
        """Region names and their boolean arrays."""
        return self.load().masks

    @property
    def annotations(self) -> Masks:
        """The true masks that came with the image."""
        return self.load().annotations

    @property
    def units(self) -> str:
        """Either "hu" or "grey"."""
        return self.load().units

    @property
    def is_estimated(self) -> bool:
        """Whether the HU were estimated from grey levels rather than measured."""
        return self.load().is_estimated

    @property
    def spacing(self) -> Spacing | None:
        """Millimetres along each axis, if known. Between uneven slices, it is NaN."""
        return self.load().spacing

    @property
    def rgb(self) -> np.ndarray | None:
        """The RGB bytes that a colour enhancer made, if any."""
        return self.load().rgb

    @property
    def patient(self) -> str | None:
        """The patient's id, if known."""
        return (
            self._given.patient if self._given.patient is not None else self.source.header.patient
        )

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The manifest's other columns, and what a DICOM header says of the scanner.

        That is `modality`, `manufacturer`, `kernel` and `slice_thickness_mm`; never names or dates.
        """
        return LoadedImage(self._given).metadata

    @property
    def source(self) -> Source:
        """Where the pixels come from: its `.path`, and for a slice its `.scan` and `.index`."""
        return self._given.source

    @property
    def name(self) -> str:
        """The file's name, followed by the slice's index for a volume."""
        return Path(self.source.label).name

    @property
    def scan(self) -> str:
        """The path of the image's volume, series or file."""
        return (self.source.scan or self.source).label

    @property
    def annotated_regions(self) -> tuple[str, ...]:
        """The names in `annotations`, without reading them."""
        return tuple(self._given.annotations)

    def with_patient(self, patient: str | None, source: str = "column") -> LungImage:
        """Return the same image with another patient id. `source` says where that came from."""
        return self._with(_given=replace(self._given, patient=patient, patient_source=source))

    def with_metadata(self, facts: Mapping[str, Any]) -> LungImage:
        """Return the same image with these facts added to its metadata, or in place of the old."""
        given = self._given
        return self._with(_given=replace(given, metadata={**given.metadata, **facts}))

    def _after(self, step: Any) -> LungImage:
        return self._with(_steps=(*self._steps, step))

    def _with(self, **changes: Any) -> LungImage:
        twin = object.__new__(LungImage)
        for name in self.__slots__:
            setattr(twin, name, changes.get(name, getattr(self, name)))
        return twin

    def _load_shared(self) -> LoadedImage:
        """Load a scan once for all its slices, until one of its files changes."""
        given = self._given
        files = given.source.digest, *digests(given.masks), *digests(given.annotations)
        return _loaded_scans.get((self, files), self.load)

    def __repr__(self) -> str:
        steps = "".join(f" -> {type(step).__name__}" for step in self._steps)
        return f"<LungImage {self.name}{steps}>"

    def _repr_png_(self) -> bytes:
        """Show the image with its masks in a notebook."""
        from featurelung.image.overlay import as_png  # Drawing is slow to import.

        return as_png(self.load())


def as_images(X: Any) -> list[LungImage]:
    """Return a record for each record, path or array in X."""
    if isinstance(X, str | bytes | os.PathLike | LungImage):
        raise ValueError(
            f"X must be a list of images, not the single {X!r}. Put it in a list, or use "
            "read_images(path) for the slices of a volume or the images in a folder."
        )
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2 and shape[1] == 1 and np.asarray(X).dtype.kind in "OU":
        X = np.asarray(X)[:, 0]  # One column of paths.
    elif len(shape) == 2 or (has_channel_axis(shape) and min(shape[:2]) > 16):
        raise ValueError(
            f"X must be a list of images, not one array or table of shape {shape}. Pass [image], "
            "an (n, height, width) array, or one column of paths."
        )
    if not isinstance(X, Iterable) or iter(X) is X:
        raise ValueError(
            f"X must be a list of images, such as data.images. Got {type(X).__name__} instead."
        )
    return [
        item if isinstance(item, LungImage) else LungImage(as_source(item, f"X[{index}]"))
        for index, item in enumerate(X)
    ]


def indexed_like(X: Any, images: list[LungImage]) -> Any:
    """Return the records as a Series with X's index if X has one, so that rows stay paired."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(X, pandas.Series | pandas.DataFrame):
        return pandas.Series(images, X.index, dtype=object, name="image")
    return images


def patients_of(X: Any, groups: Any = None) -> np.ndarray | None:
    """Return `groups`, else the patient ids of the records in X, else `None`."""
    if groups is not None:
        return np.asarray(groups)
    if len(getattr(X, "shape", ())) > 1:
        return None
    if not all(isinstance(item, LungImage | str | os.PathLike) for item in X):
        return None
    patients = []
    for image in as_images(X):
        if image.patient is None:
            return None
        patients.append(image.patient)
    return np.array(patients)


def check_unit_name(units: str | None) -> None:
    """Refuse units that a user cannot state."""
    if units not in (None, "hu", "grey"):
        raise ValueError(f"units must be 'hu', 'grey' or None. Got {units!r} instead.")


def as_spacing(spacing: Any) -> Spacing:
    """Return one, two or three millimetres."""
    array = np.asarray(spacing, dtype=float)
    values = tuple(array.ravel().tolist())
    if array.ndim > 1 or not 0 < len(values) <= 3 or not all(0 < mm < math.inf for mm in values):
        raise ValueError(
            f"spacing must be one, two or three positive millimetres. Got {spacing!r} instead."
        )
    return values


def _mask_sources(given: GivenMasks, parameter: str) -> dict[str, MaskSource]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ValueError(f"{parameter} must map region names to masks, as in {{'lung': mask}}.")
    return {name: as_mask_source(mask, f"{parameter}[{name!r}]") for name, mask in given.items()}


def _for_each_slice(masks: Mapping[str, MaskSource], scan: Source) -> list[dict[str, MaskSource]]:
    slices: list[dict[str, MaskSource]] = [{} for _ in scan.slices()]
    for region, mask in masks.items():
        for regions, part in zip(slices, _parts(mask, scan, region), strict=True):
            regions[region] = part
    return slices


def _parts(mask: MaskSource, scan: Source, region: str) -> Sequence[MaskSource]:
    if isinstance(mask, MaskFile):
        return masks_of_slices(mask, scan, region)
    return [MaskArray(plane, mask.name) for plane in place(mask, scan, region)]
