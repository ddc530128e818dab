"""The record that travels down a pipeline."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featurelung.image.loaded import ImageInput, LoadedImage, Masks, ProcessedImage
from featurelung.image.sources import Source, as_source
from featurelung.io.header import Spacing
from featurelung.io.pictures import has_colour_axis

if TYPE_CHECKING:
    from featurelung.image.steps import ImageStep

PathOrArray = str | os.PathLike[str] | np.ndarray | Source


class LungImage:
    """One immutable 2D image: a source, and the steps applied to it so far.

    Nothing is read or computed until it is asked for, and no pixels are kept afterwards.
    `load()` gives all parts of the image for the price of one computation.

    Parameters
    ----------
    source : path or 2D array
    masks : dict of region name to path or array, optional
        Masks that extractors may use. Non-zero is inside.
    annotations : dict of region name to path or array, optional
        A data set's true masks, which only segmenter training and metrics read.
    units : {"hu", "grey"}, optional
        By default a DICOM header decides, or else whether some pixels have the HU of air.
    spacing : float or (float, float), optional
        Millimetres between rows and between columns. By default the file's.
    patient : str, optional
        By default a DICOM file's patient id.
    """

    # No __array__, __len__ or __getitem__: scikit-learn would unpack the record.
    __slots__ = ("_given", "_steps")

    def __init__(
        self,
        source: PathOrArray,
        *,
        masks: Mapping[str, PathOrArray] | None = None,
        annotations: Mapping[str, PathOrArray] | None = None,
        units: str | None = None,
        spacing: float | Spacing | None = None,
        patient: str | None = None,
    ) -> None:
        if units not in (None, "hu", "grey"):
            raise ValueError(f"units must be 'hu', 'grey' or None. Got {units!r} instead.")
        self._steps: tuple[ImageStep, ...] = ()
        self._given = ImageInput(
            as_source(source),
            _sources(masks, "masks"),
            _sources(annotations, "annotations"),
            units,
            None if spacing is None else as_spacing(spacing),
            None if patient is None else str(patient),
        )

    def load(self) -> LoadedImage:
        """Return the image with the same attributes, each computed once and then kept."""
        frame = LoadedImage(self._given)
        for step in self._steps:
            frame = ProcessedImage(frame, step)
        return frame

    @property
    def pixels(self) -> np.ndarray:
        """The read-only (height, width) array."""
        return self.load().pixels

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
        """Millimetres between rows and between columns, if known."""
        return self.load().spacing

    @property
    def rgb(self) -> np.ndarray | None:
        """The (height, width, 3) bytes that a colour enhancer made, if any."""
        return self.load().rgb

    @property
    def patient(self) -> str | None:
        """The patient's id, if known."""
        return (
            self._given.patient if self._given.patient is not None else self.source.header.patient
        )

    @property
    def source(self) -> Source:
        """Where the pixels come from; `.path` and `.index` are `None` where they do not apply."""
        return self._given.source

    @property
    def name(self) -> str:
        """The file's name, followed by the slice's index for a volume."""
        return Path(self.source.label).name

    @property
    def scan(self) -> str:
        """The path of the image's volume, series or file."""
        source = self.source
        return source.series.name if source.series else str(source.path or source.label)

    @property
    def annotated_regions(self) -> tuple[str, ...]:
        """The names in `annotations`, without reading them."""
        return tuple(self._given.annotations)

    def with_patient(self, patient: str | None) -> LungImage:
        """Return the same image with another patient id."""
        twin = copy.copy(self)
        twin._given = replace(self._given, patient=patient)
        return twin

    def _after(self, step: ImageStep) -> LungImage:
        twin = object.__new__(LungImage)
        twin._given, twin._steps = self._given, (*self._steps, step)
        return twin

    def __repr__(self) -> str:
        steps = "".join(f" -> {type(step).__name__}" for step in self._steps)
        return f"<LungImage {self.name}{steps}>"


def as_images(X: Any) -> list[LungImage]:
    """Return a record for each record, path or 2D array in X."""
    if isinstance(X, str | bytes | os.PathLike | LungImage):
        raise ValueError(
            f"X must be a list of images, not the single {X!r}. Put it in a list, or use "
            "read_images(path) for a volume or a folder."
        )
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2 and shape[1] == 1 and np.asarray(X).dtype.kind in "OU":
        X = np.asarray(X)[:, 0]  # One column of paths.
    elif len(shape) == 2 or (has_colour_axis(shape) and min(shape[:2]) > 16):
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


def class_counts(patients: np.ndarray, labels: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct ids, each one's number of rows in each class, and each row's patient."""
    ids, owner = np.unique(patients, return_inverse=True)
    classes, kind = np.unique(labels, return_inverse=True)
    counts = np.zeros((len(ids), len(classes)))
    np.add.at(counts, (owner, kind), 1)
    return ids, counts, owner


def as_spacing(spacing: Any) -> Spacing:
    """Return (row, column) millimetres for one number or two."""
    values = np.atleast_1d(np.asarray(spacing, dtype=float))
    if values.shape not in ((1,), (2,)) or not np.all(np.isfinite(values) & (values > 0)):
        raise ValueError(
            f"spacing must be one or two positive millimetres. Got {spacing!r} instead."
        )
    return float(values[0]), float(values[-1])


def _sources(given: Mapping[str, PathOrArray] | None, parameter: str) -> dict[str, Source]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ValueError(f"{parameter} must map region names to masks, as in {{'lung': mask}}.")
    return {region: as_source(mask, f"{parameter}[{region!r}]") for region, mask in given.items()}
