"""A labelled study, from a manifest or from folders."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from featurelung.datasets.manifest import read_manifest
from featurelung.datasets.scans import OnError, find_scans, is_hidden, read_sources
from featurelung.image.record import LungImage
from featurelung.image.sources import FileSource
from featurelung.io.errors import ImageError
from featurelung.io.files import PICTURE_ENDINGS

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Images, and a table with one row for each.

    Attributes
    ----------
    images : list of LungImage
    frame : DataFrame
        The manifest's columns as text, and `slice` for the slices of volumes and series.
    """

    images: list[LungImage]
    frame: pd.DataFrame

    @property
    def target(self) -> np.ndarray | None:
        """The labels, if there are any."""
        return self._column("label")

    @property
    def patients(self) -> np.ndarray | None:
        """The patient ids, if every image has one."""
        return self._column("patient")

    def subset(self, rows: Sequence[int] | np.ndarray | pd.Series) -> Dataset:
        """Return the images at some positions, or where a boolean array is true."""
        positions = np.arange(len(self.images))[np.asarray(rows)]
        return Dataset(
            [self.images[i] for i in positions], self.frame.iloc[positions].reset_index(drop=True)
        )

    def __repr__(self) -> str:
        counts = [
            f"{self.frame[name].nunique()} {name}s"
            for name in ("patient", "label")
            if name in self.frame
        ]
        return f"<Dataset of {', '.join([f'{len(self.images)} images', *counts])}>"

    def _column(self, name: str) -> np.ndarray | None:
        return np.array(self.frame[name].tolist()) if name in self.frame else None


@dataclass
class _Entry:
    source: FileSource
    cells: dict[str, str]
    annotations: dict[str, FileSource]
    folder: str | None = None


def load_dataset(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    patient_pattern: str | None = None,
    on_error: OnError | None = None,
) -> Dataset:
    """Load a manifest, or a folder with one subfolder for each class.

    Volumes and series give a row for each slice. Masks become annotations.

    Parameters
    ----------
    path : path
        A CSV or xlsx manifest, a folder that holds `manifest.csv` or `manifest.xlsx`, or a
        folder of `class/image` or `class/patient/image`. Without subfolders there are no labels.
    split : str, optional
        Keep only the rows of this split.
    patient_pattern : str, optional
        A regular expression whose first group is the patient id in a file's name.
    on_error : callable, optional
        Gets the `ImageError` of each missing or unreadable file, whose rows are then left out.
        By default the error is raised.
    """
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give a manifest or a folder of classes.")
    manifests = (
        [path] if path.is_file() else [*path.glob("manifest.csv"), *path.glob("manifest.xlsx")]
    )
    if len(manifests) > 1:
        raise ValueError(f"{path} holds both manifest.csv and manifest.xlsx. Name the one to read.")
    split = split and split.lower()
    entries = list(
        _manifest_entries(manifests[0], split, on_error)
        if manifests
        else _folder_entries(path, split, on_error)
    )
    if not entries:
        raise ValueError(f"None of the images of {path} could be read.")
    frame = pd.DataFrame([entry.cells for entry in entries])
    patients = _patient_ids(entries, patient_pattern)
    if patients:
        frame["patient"] = patients
    images = [
        LungImage(
            entry.source, annotations=entry.annotations, patient=patients[row] if patients else None
        )
        for row, entry in enumerate(entries)
    ]
    return Dataset(images, frame)


def _manifest_entries(path: Path, split: str | None, on_error: OnError | None) -> Iterator[_Entry]:
    table = read_manifest(path)
    if split is not None:
        _check_split(path, split, set(table.get("split", ())))
        table = table[table["split"] == split]
    for line, cells in table.to_dict("index").items():
        try:
            yield from _row_entries(path.parent, cells, on_error)
        except ImageError as error:
            located = type(error)(error.image, f"{error.cause} (line {line} of {path.name})")
            if on_error is None:
                raise located from error.__cause__
            on_error(located)


def _row_entries(folder: Path, cells: dict[str, str], on_error: OnError | None) -> list[_Entry]:
    def sources(column: str) -> list[FileSource]:
        return read_sources(
            folder / Path(cells[column].replace("\\", "/")).expanduser(), on_error=on_error
        )

    slices = sources("image")
    masks = {
        name.removesuffix("_mask"): sources(name)
        for name in cells
        if name.endswith("_mask") and cells[name]
    }
    for region, mask in masks.items():
        if len(mask) != len(slices):
            raise ImageError(
                cells["image"],
                f"has {len(slices)} slices, but its {region} mask {cells[f'{region}_mask']} has "
                f"{len(mask)}. Export both on one grid",
            )
    return [
        _Entry(
            source,
            _with_slice(cells, i, len(slices)),
            {region: mask[i] for region, mask in masks.items()},
        )
        for i, source in enumerate(slices)
    ]


def _folder_entries(root: Path, split: str | None, on_error: OnError | None) -> Iterator[_Entry]:
    names = {
        child.name.lower()
        for child in root.iterdir()
        if child.is_dir() and not is_hidden(child.name)
    }
    levels = [] if not names else ["split", "label"] if names <= SPLIT_NAMES else ["label"]
    if split is not None:
        _check_split(root, split, names if "split" in levels else set())
    found = find_scans(root, on_error)
    found.warn(root)
    for scan in found.scans:
        for index, source in enumerate(scan):
            relative = source.path.relative_to(root)
            folders = relative.parts[:-1]
            if len(folders) < len(levels):
                raise ValueError(
                    f"{source.path} lies outside the class folders. Move it into one; for images "
                    "without labels, use read_images(path)."
                )
            cells = {"image": relative.as_posix(), **dict(zip(levels, folders, strict=False))}
            if "split" in cells:
                cells["split"] = cells["split"].lower()
            if split in (None, cells.get("split")):
                patient_folder = folders[len(levels)] if len(folders) > len(levels) else None
                yield _Entry(source, _with_slice(cells, index, len(scan)), {}, patient_folder)


def _with_slice(cells: dict[str, str], index: int, n_slices: int) -> dict[str, str]:
    return cells if n_slices == 1 else {**cells, "slice": str(index)}


def _check_split(path: Path, split: str, splits: set[str]) -> None:
    if split not in splits:
        raise ValueError(
            f"{path} has no split {split!r}. Its splits are: {', '.join(sorted(splits)) or 'none'}."
        )


def _patient_ids(entries: list[_Entry], pattern: str | None) -> list[str] | None:
    """Take the ids from the most trustworthy place that has one for every image."""
    if pattern is not None:
        return [_id_in_name(entry.source.path, pattern) for entry in entries]
    if "patient" in entries[0].cells:
        return [entry.cells["patient"] for entry in entries]
    in_headers = [
        None if e.source.path.suffix.lower() in PICTURE_ENDINGS else e.source.header.patient
        for e in entries
    ]
    in_layout = [entry.folder or _volume_name(entry) for entry in entries]
    # Anonymisers often give everyone one id.
    headers_first = len(set(in_headers)) > 1 or len(set(in_layout)) == 1
    for ids in (in_headers, in_layout) if headers_first else (in_layout, in_headers):
        if all(ids):
            return [str(patient) for patient in ids]
    return None


def _volume_name(entry: _Entry) -> str | None:
    series = entry.source.series
    return (series.uid if series else entry.cells["image"]) if "slice" in entry.cells else None


def _id_in_name(path: Path, pattern: str) -> str:
    try:
        match = re.search(pattern, path.name)
    except re.error as error:
        raise ValueError(
            f"The patient pattern {pattern!r} is no regular expression: {error}."
        ) from None
    if not match or not match[min(1, match.re.groups)]:
        raise ValueError(f"The patient pattern {pattern!r} finds no id in {path.name!r}.")
    return match[min(1, match.re.groups)]
