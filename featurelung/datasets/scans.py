"""Files, volumes and DICOM series as lists of records."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from featurelung.image.record import LungImage
from featurelung.image.sources import FileSource, Series
from featurelung.io import files
from featurelung.io.errors import ImageError
from featurelung.io.header import SeriesSlice

OnError = Callable[[ImageError], None]
Scan = list[FileSource]


@dataclass
class FolderContents:
    """The scans under a path, and what was there besides."""

    scans: list[Scan] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def warn(self, path: Path) -> None:
        """Name what was left out."""
        if self.left_out:
            warnings.warn(f"Left out of {path}: {listing(self.left_out, 20)}.", stacklevel=3)


def read_images(
    path: str | os.PathLike[str], *, series: str | None = None, patient: str | None = None
) -> list[LungImage]:
    """Return a record for each slice of a file, a volume, a DICOM series or a folder of images.

    Slices come in the standard axial view, from feet to head. Only headers are read here.

    Parameters
    ----------
    path : path
    series : str, optional
        The UID of the series to take from a folder that holds several. By default the
        longest is taken, and a warning names the others.
    patient : str, optional
        The id for every slice. By default a DICOM file's own.
    """
    return [LungImage(source, patient=patient) for source in read_sources(Path(path), series)]


def read_sources(path: Path, series: str | None = None, on_error: OnError | None = None) -> Scan:
    """Return the sources behind `read_images`."""
    found = find_scans(path, on_error)
    by_uid = {scan[0].series.uid: scan for scan in found.scans if scan[0].series}
    if series is not None and series not in by_uid:
        raise ImageError(
            str(path), f"has no series {series}. It has: {listing(list(by_uid)) or 'none'}"
        )
    if by_uid:
        chosen = by_uid[series] if series else max(by_uid.values(), key=len)
        if series is None:
            found.left_out += [_describe(scan) for scan in found.scans if scan is not chosen]
        found.scans = [chosen]
    found.warn(path)
    return [source for scan in found.scans for source in scan]


def find_scans(path: Path, on_error: OnError | None = None) -> FolderContents:
    """Find every scan in a file or under a folder. `on_error` gets the unreadable files."""
    path = path.expanduser().absolute()
    if not path.is_dir():
        return FolderContents([_slices(path)])
    found = FolderContents()
    members: dict[tuple[Path, str], list[tuple[SeriesSlice, Path]]] = {}
    for file in visible_files(path):
        try:
            if file.name.upper() == "DICOMDIR" or not files.is_image_file(file):
                if file.suffix.lower() not in (".raw", ".zraw"):
                    found.left_out.append(f"{file.name} (not an image)")
            elif _is_picture(file) or (place := files.read_header(file).series) is None:
                found.scans.append(_slices(file))
            elif place.is_localiser or not place.is_axial:
                found.left_out.append(
                    f"{file.name} ({'a localiser' if place.is_localiser else 'not axial'})"
                )
            else:
                members.setdefault((file.parent, place.uid), []).append((place, file))
        except ImageError as error:
            if on_error is None:
                raise
            on_error(error)
    n_series = Counter(folder for folder, _ in members)
    for (folder, uid), slices in members.items():
        name = str(folder) if n_series[folder] == 1 else str(folder / uid)
        found.scans.append(_series(name, uid, slices))
    if not found.scans:
        raise ImageError(
            str(path), f"holds no images. Left out: {listing(found.left_out) or 'nothing'}"
        )
    return found


def visible_files(folder: Path) -> list[Path]:
    """Return the files under a folder in natural order, less those that systems hide there."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        found += [Path(parent, name) for name in names if not is_hidden(name)]
    return sorted(found, key=_natural_order)


def is_hidden(name: str) -> bool:
    """Tell whether a file or folder is the operating system's."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def listing(items: list[str], most: int = 5) -> str:
    """Join the first few items, and count the rest."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in files.PICTURE_ENDINGS and path.is_file()


def _slices(path: Path) -> Scan:
    n_slices = 1 if _is_picture(path) else files.read_header(path).shape[0]
    return [FileSource(path)] if n_slices == 1 else [FileSource(path, i) for i in range(n_slices)]


def _series(name: str, uid: str, slices: list[tuple[SeriesSlice, Path]]) -> Scan:
    slices = sorted(slices, key=lambda member: member[0].position)
    gaps = np.diff([place.position for place, _ in slices if place.has_position])
    # Repeated positions are phases or copies, for which a volume would be counted twice.
    spacing = float(np.mean(gaps)) if len(gaps) and gaps.min() > 0 else None
    series = Series(name, uid, len(slices), spacing)
    return [FileSource(file, series=series) for _, file in slices]


def _describe(scan: Scan) -> str:
    series = scan[0].series
    return (
        f"series={series.uid!r} ({len(scan)} slices, {scan[0].path.name} first)"
        if series
        else scan[0].path.name
    )


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]
