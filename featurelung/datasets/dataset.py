"""A labelled study, from a manifest or from folders."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from featurelung.datasets.class_folders import folder_samples
from featurelung.datasets.manifest import (
    check_spelling,
    column_name,
    mask_columns,
    read_manifest,
    with_outcome,
)
from featurelung.datasets.patients import id_in_name, patient_ids
from featurelung.datasets.samples import Sample, check_split
from featurelung.image.mask_file import MaskFile
from featurelung.image.placement import masks_of_slices
from featurelung.image.record import LungImage
from featurelung.image.sources import as_one, as_scan, read_sources
from featurelung.io import files
from featurelung.io.errors import ImageError, OnError

_NOT_METADATA = ("image", "label", "patient", "split", "slice")


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Images, and a table with one row for each.

    Parameters
    ----------
    images : list of LungImage
        The samples.
    frame : DataFrame
        The manifest's columns as text, and `slice` for the slices of volumes and series.
    label : str
        The column of the outcome.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(4, 2, size=64, random_state=0)
    >>> data.subset(data.target == "clear")
    <Dataset of 4 images, 2 patients, 1 labels>
    """

    images: list[LungImage]
    frame: pd.DataFrame
    label: str = "label"

    @property
    def target(self) -> np.ndarray | None:
        """The outcomes, if there are any."""
        return self._column(self.label)

    @property
    def patients(self) -> np.ndarray | None:
        """The patient ids, if every image has one."""
        return self._column("patient")

    def subset(self, rows: Sequence[int] | np.ndarray | pd.Series) -> Dataset:
        """Return the images at some positions, or where a boolean array is true."""
        positions = np.arange(len(self.images))[np.asarray(rows)]
        frame = self.frame.iloc[positions].reset_index(drop=True)
        return replace(self, images=[self.images[i] for i in positions], frame=frame)

    def __repr__(self) -> str:
        counts = [
            f"{self.frame[column].nunique()} {noun}"
            for column, noun in (("patient", "patients"), (self.label, "labels"))
            if column in self.frame
        ]
        return f"<Dataset of {', '.join([f'{len(self.images)} images', *counts])}>"

    def _column(self, name: str) -> np.ndarray | None:
        return np.array(self.frame[name].tolist()) if name in self.frame else None


def load_dataset(
    path: str | os.PathLike[str],
    *,
    sample: str = "slice",
    label: str = "label",
    split: str | None = None,
    patient_pattern: str | None = None,
    on_error: OnError | None = None,
) -> Dataset:
    """Load a manifest, or a folder with one subfolder for each class.

    Masks become annotations, and a manifest's other columns each record's `metadata`. Only
    headers are read here.

    Parameters
    ----------
    path : path
        A CSV or xlsx manifest, a folder that holds `manifest.csv` or `manifest.xlsx`, or a
        folder of `class/image` or `class/patient/image`. Without subfolders there are no labels.
    sample : {"slice", "scan"}
        Whether a volume or series gives a row for each slice, or one row.
    label : str
        The manifest's column of the outcome. In another column than "label", blank cells leave
        their rows out, with a warning, and numbers with decimals are read as numbers.
    split : str, optional
        Keep only the rows of this split.
    patient_pattern : str, optional
        A regular expression whose first group is the patient id in a file's name.
    on_error : callable, optional
        Gets the `ImageError` of each missing or unreadable file, whose rows are then left out.
        By default the error is raised.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> import featurelung as fl
    >>> with tempfile.TemporaryDirectory() as name:
    ...     np.save(pathlib.Path(name, "a.npy"), np.zeros((5, 8, 8)))
    ...     _ = pathlib.Path(name, "manifest.csv").write_text("image,label,age\\na.npy,ill,61")
    ...     data = fl.load_dataset(name, sample="scan")
    ...     data.images[0].shape, data.images[0].metadata["age"]
    ((5, 8, 8), '61')
    """
    if sample not in ("slice", "scan"):
        raise ValueError(f"sample must be 'slice' or 'scan'. Got {sample!r} instead.")
    path, label = Path(path).expanduser().absolute(), column_name(label)
    split, takes_scans = split and split.lower(), sample == "scan"
    if manifest := _find_manifest(path):
        samples = list(_manifest_samples(manifest, label, split, takes_scans, on_error))
    elif label == "label":
        samples = list(folder_samples(path, split, takes_scans, on_error))
    else:
        raise ValueError(f"{path} has no manifest, and so no {label!r} column.")
    if takes_scans:
        samples = list(_whole(samples, on_error))
    if not samples:
        raise ValueError(f"None of the images of {path} could be read.")
    patients = patient_ids(samples) if patient_pattern is None else None
    rows = []
    for index, item in enumerate(samples):
        for image, cells in _rows(item, label, takes_scans, None if manifest else path):
            patient = patients[index] if patients else None
            if patient_pattern is not None:
                patient = id_in_name(image.source, patient_pattern)
            if patient is not None:
                image, cells = image.with_patient(patient), {**cells, "patient": patient}
            rows.append((image, cells))
    frame = pd.DataFrame([cells for _, cells in rows])
    if not manifest and "label" in frame:
        check_spelling(frame["label"], lambda _: str(path))
    return Dataset([image for image, _ in rows], frame, label)


def _find_manifest(path: Path) -> Path | None:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give a manifest or a folder of classes.")
    found = [path] if path.is_file() else [*path.glob("manifest.csv"), *path.glob("manifest.xlsx")]
    if len(found) > 1:
        raise ValueError(f"{path} holds both manifest.csv and manifest.xlsx. Name the one to read.")
    return found[0] if found else None


def _manifest_samples(
    path: Path, label: str, split: str | None, takes_scans: bool, on_error: OnError | None
) -> Iterator[Sample]:
    table = read_manifest(path)
    if label != "label":
        table = with_outcome(table, label, path)
    if split is not None:
        check_split(path, split, set(table.get("split", ())))
        table = table[table["split"] == split]
    for line, cells in table.to_dict("index").items():
        with _reported(on_error, line, path.name):
            yield from _row_samples(path.parent, cells, takes_scans, on_error)


@contextmanager
def _reported(on_error: OnError | None, line: int = 0, manifest: str = "") -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        if line:
            error.line, error.cause = line, f"{error.cause} (line {line} of {manifest})"
        if on_error is None:
            raise
        on_error(error)


def _whole(samples: list[Sample], on_error: OnError | None) -> Iterator[Sample]:
    """Leave out the series that may lack a slice."""
    for sample in samples:
        with _reported(on_error):
            sample.source.open()
            yield sample


def _row_samples(
    folder: Path, cells: dict[str, str], takes_scans: bool, on_error: OnError | None
) -> list[Sample]:
    def path_in(column: str) -> Path:
        return folder / Path(cells[column].replace("\\", "/")).expanduser()

    sources = read_sources(path_in("image"), on_error=on_error)
    masks = {
        region: MaskFile(path_in(column), cells.get(f"{region}_label") or None)
        for column in cells
        if (region := column.removesuffix("_mask")) != column and cells[column]
    }
    for mask in masks.values():
        files.check_exists(mask.path)
    if cells.get("slice") and sum(len(source.slices()) for source in sources) > 1:
        raise ImageError(
            cells["image"],
            "is a whole volume, and its 'slice' cell cannot pick from it. Rename that column, or"
            " list one file for each slice",
        )
    if takes_scans or masks:
        sources = [as_one(sources)]
    for region, mask in masks.items():
        if mask.path.is_dir():
            masks_of_slices(mask, sources[0], region)
    return [Sample(source, cells, masks) for source in sources]


def _rows(
    sample: Sample, label: str, takes_scans: bool, root: Path | None
) -> Iterator[tuple[LungImage, dict[str, str]]]:
    """Yield a sample's records and their cells. Under a `root`, each is named by its own file."""
    cells = sample.cells
    used = {label, *_NOT_METADATA, *mask_columns(cells)}
    image = LungImage(
        as_scan(sample.source) if takes_scans else sample.source,
        annotations=sample.annotations,
        metadata={column: cell for column, cell in cells.items() if column not in used},
    )
    images = [image] if takes_scans else image.slices()
    if len(images) == 1:
        yield images[0], cells
        return
    for index, part in enumerate(images):
        name = part.source.path.relative_to(root).as_posix() if root else cells["image"]
        yield part, {**cells, "image": name, "slice": str(index)}
