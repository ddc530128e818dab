"""A labelled study, from a manifest or from folders."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from featurelung.datasets.manifest import check_spelling, read_manifest
from featurelung.datasets.scans import OnError, find_scans, read_sources
from featurelung.image.record import LungImage
from featurelung.image.sources import FileSource
from featurelung.io.errors import ImageError
from featurelung.io.files import PICTURE_ENDINGS
from featurelung.io.header import Layout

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
    if not manifests and "label" in frame:
        check_spelling(frame["label"], lambda _: str(path))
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
        path = folder / Path(cells[column].replace("\\", "/")).expanduser()
        return read_sources(path, on_error=on_error)

    slices = sources("image")
    if len(slices) > 1 and cells.get("slice"):
        raise ImageError(
            cells["image"],
            "is a whole volume, and its 'slice' cell cannot pick from it. Rename that column, or"
            " list one file for each slice",
        )
    masks = {
        name.removesuffix("_mask"): _paired(slices, sources(name), cells["image"], cells[name])
        for name in cells
        if name.endswith("_mask") and cells[name]
    }
    return [
        _Entry(
            source,
            _with_slice(cells, i, len(slices)),
            {region: mask[i] for region, mask in masks.items()},
        )
        for i, source in enumerate(slices)
    ]


def _paired(
    slices: list[FileSource], masks: list[FileSource], image: str, mask: str
) -> list[FileSource]:
    """Return the mask of each slice; refuse where the order or the orientation is a guess."""
    if len(masks) != len(slices):
        raise ImageError(
            image,
            f"has {len(slices)} slices, but its mask {mask} has {len(masks)}. Export both on one"
            " grid",
        )
    if len(slices) == 1 or masks[0].header.grid is not None:
        return masks
    by_name = {source.path.stem: source for source in masks}
    if set(by_name) == {source.path.stem for source in slices} and len(by_name) == len(slices):
        return [by_name[source.path.stem] for source in slices]
    if slices[0].series or slices[0].header.layout != Layout():
        raise ImageError(
            image,
            f"has an orientation, but its mask {mask} has none to match it by. Save the mask as"
            " NIfTI, or name each picture after its DICOM file",
        )
    return masks


def _folder_entries(root: Path, split: str | None, on_error: OnError | None) -> Iterator[_Entry]:
    found = find_scans(root, on_error)
    found.warn(root)
    tops = [scan[0].path.relative_to(root).parts[:-1][:1] for scan in found.scans]
    names = {name.lower() for top in tops for name in top}
    levels = [] if not names else ["split", "label"] if names <= SPLIT_NAMES else ["label"]
    if split is not None:
        _check_split(root, split, names if "split" in levels else set())
    for scan in found.scans:
        for index, source in enumerate(scan):
            relative = source.path.relative_to(root)
            folders = relative.parts[:-1]
            if len(folders) < len(levels):
                raise ValueError(
                    f"{source.path} lies outside the class folders. Move it into one; for images "
                    "without labels, use read_images(path)."
                )
            if any(name.lower() in SPLIT_NAMES for name in folders["split" in levels :][:2]):
                raise ValueError(
                    f"{source.path} would get a split's name as its class or patient. Arrange the "
                    "folders as split/class/image, with no other images beside the splits."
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
    owners = {
        (entry.cells.get("label"), name or entry.cells["image"])
        for entry, name in zip(entries, in_layout, strict=True)
    }
    if len(set(in_headers) - {None}) == 1 < len(owners):
        in_headers = [None] * len(entries)  # Anonymisers often give everyone one id.
    ids = [first or second for first, second in zip(in_headers, in_layout, strict=True)]
    return [str(patient) for patient in ids] if all(ids) else None


def _volume_name(entry: _Entry) -> str | None:
    source = entry.source
    if not source.is_slice:
        return None
    return source.series.uid if source.series else entry.cells["image"]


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
