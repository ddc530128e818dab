"""Finding the scans and pictures under a folder, among all else that a study holds."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from featurelung._warnings import DataWarning
from featurelung.io import files
from featurelung.io.errors import ImageError, NoImageError, OnError, listing
from featurelung.io.header import DicomRole, Header
from featurelung.io.series import (
    Series,
    SliceFile,
    assemble,
    by_orientation,
    split_copies,
    with_companions,
)

Found = Path | Series

_NEVER_SCANS = ("a localiser", "not axial", "PET")
_LONE = "a single slice"


@dataclass
class FolderContents:
    """The image files and series under a path, and what was there besides."""

    path: Path
    found: list[Found] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def keep_one_scan(self, uid: str | None = None) -> None:
        """Where there are DICOM scans, keep only the one with a UID, or else the longest."""
        scans = [item for item in self.found if _is_dicom_scan(item)]
        if uid is not None:
            self.found = [item for item in scans if _uid(item) == uid][:1]
            if not self.found:
                known = listing(list(map(_uid, scans))) or "none"
                raise ImageError(str(self.path), f"has no series {uid}. It has: {known}")
        elif scans:
            longest = max(
                scans, key=lambda item: (_role(item).kind == "CT", _header(item).shape[0])
            )
            self.left_out += [_describe(item) for item in self.found if item is not longest]
            self.found = [longest]

    def warn(self) -> None:
        """Name what was left out, and the series that have gaps."""
        if self.left_out:
            warnings.warn(
                f"Left out of {self.path}: {listing(self.left_out, 20)}.", DataWarning, stacklevel=3
            )
        for item in filter(_is_dicom_scan, self.found):
            grid = _header(item).grid
            if grid is not None and grid.offsets is not None:
                gaps = np.diff(grid.heights)
                warnings.warn(
                    f"The slices of {item.name} lie {gaps.min():.3g} to {gaps.max():.3g} mm apart."
                    " Some may be missing.",
                    DataWarning,
                    stacklevel=3,
                )


def search(
    path: Path,
    on_error: OnError | None = None,
    series: str | None = None,
    used: Collection[Path] = (),
) -> FolderContents:
    """Find every image in a file or under a folder. `on_error` gets the unreadable files.

    The series whose UID is `series` is found whatever it shows. Files that are `used` in another
    way, as masks, are passed over.
    """
    path = path.expanduser().absolute()
    contents = FolderContents(path)
    if not path.is_dir():
        (files.check_exists if files.is_picture(path) else files.read_header)(path)
        contents.found.append(path)
        return contents
    failures: list[ImageError] = []
    stacks: dict[tuple[object, ...], list[SliceFile]] = {}
    for file in (file for file in visible_files(path) if file not in used):
        with _reported(failures, on_error):
            if (reason := _why_no_image(file)) is not None:
                contents.left_out += [f"{file.name} ({reason})"] * bool(reason)
            elif files.is_picture(file) or not (role := _role(file)).stack:
                contents.found.append(file)
            else:
                member = SliceFile(file, files.read_header(file), role)
                stacks.setdefault((file.parent, role.series, role.stack), []).append(member)
    assembled: list[Series] = []
    for members in (group for stack in stacks.values() for group in by_orientation(stack)):
        distinct, copies = split_copies(members)
        assembled += assemble(distinct)
        contents.left_out += [f"{item.path.name} (a copy)" for item in copies]
    contents.found += with_companions(assembled)
    _leave_out_companions(contents, series)
    candidates, contents.found = list(_named(contents.found, failures)), []
    for item in candidates:
        with _reported(failures, on_error):
            _refuse_repeats(item)
            contents.found.append(item)
    if not contents.found:
        raise ImageError(
            str(path), f"holds no images. Left out: {listing(contents.left_out) or 'nothing'}"
        )
    return contents


def visible_files(folder: Path) -> list[Path]:
    """Return the files under a folder in natural order, less those that systems hide there."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        found += [Path(parent, name) for name in names if not _is_hidden(name)]
    return sorted(found, key=_natural_order)


@contextmanager
def _reported(failures: list[ImageError], on_error: OnError | None) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        if on_error is None:
            raise
        failures.append(error)
        on_error(error)


def _why_no_image(file: Path) -> str | None:
    """Return what the file is instead; no words for the voxels that belong to a header."""
    name = file.name.lower()
    if name.endswith((".raw", ".zraw")):
        return ""
    if name.endswith(".seg.nrrd"):
        return "a segmentation"
    if name == "dicomdir" or not files.is_image_file(file):
        return "not an image"
    try:
        if not files.is_picture(file):
            files.read_header(file)
    except NoImageError as error:
        return error.kind
    return None


def _leave_out_companions(contents: FolderContents, wanted: str | None) -> None:
    """Leave out what accompanies a CT scan: captures, projections, PET and the like."""
    cts = [item for item in contents.found if _role(item).kind == "CT" and not _why_no_scan(item)]
    studies, folders = set(map(_study, cts)) - {None}, set(map(_folder, cts))
    kept = []
    for item in contents.found:
        reason = _why_no_scan(item)
        # A lone slice of another study is an image in its own right.
        is_beside = _study(item) in studies or (_folder(item) in folders and reason != _LONE)
        if (reason in _NEVER_SCANS or (reason and is_beside)) and _uid(item) != wanted:
            contents.left_out.append(_describe(item, reason))
        else:
            kept.append(item)
    contents.found = kept


def _why_no_scan(item: Found) -> str | None:
    """Return what a DICOM image is, unless it is a CT scan or a radiograph."""
    kind = _role(item).kind
    if kind != "CT":
        return None if kind in ("", "radiograph") else kind
    # A scanner watches the contrast agent arrive in one slice.
    if isinstance(item, Series) and item.has_repeats:
        return "at repeated positions"
    return _LONE if _header(item).shape[0] == 1 else None


def _refuse_repeats(item: Found) -> None:
    if isinstance(item, Series) and item.has_repeats:
        raise ImageError(
            str(item.folder),
            f"has different slices at one position in the series {item.uid}, and no tag tells them"
            " apart. Put each acquisition in a folder of its own",
        )


def _named(found: list[Found], failures: list[ImageError]) -> Iterator[Found]:
    """Give the series of a folder names that differ, and the broken files that lie among them."""
    in_folder = Counter(item.folder for item in found if isinstance(item, Series))
    broken: dict[Path, list[str]] = {}
    for error in failures:
        broken.setdefault(Path(error.image).parent, []).append(Path(error.image).name)
    seen: Counter[tuple[Path, str]] = Counter()
    for item in found:
        if isinstance(item, Series):
            seen[item.folder, item.uid] += 1
            count = seen[item.folder, item.uid]
            item = replace(
                item,
                uid=item.uid + (f"-{count}" if count > 1 else ""),
                is_alone=in_folder[item.folder] == 1,
                unreadable=tuple(broken.get(item.folder, ())),
            )
        yield item


def _header(item: Found) -> Header:
    return item.header if isinstance(item, Series) else files.read_header(item)


def _role(item: Found) -> DicomRole:
    is_picture = isinstance(item, Path) and files.is_picture(item)
    return (None if is_picture else _header(item).dicom) or DicomRole("")


def _study(item: Found) -> tuple[str, str | None] | None:
    study = _role(item).study
    return (study, _header(item).patient) if study else None


def _is_dicom_scan(item: Found) -> bool:
    return isinstance(item, Series) or (bool(_role(item).kind) and _header(item).shape[0] > 1)


def _uid(item: Found) -> str:
    return item.uid if isinstance(item, Series) else _role(item).series


def _first_file(item: Found) -> Path:
    return item.paths[0] if isinstance(item, Series) else item


def _folder(item: Found) -> Path:
    return _first_file(item).parent


def _describe(item: Found, reason: str | None = None) -> str:
    facts = [reason] if reason else []
    if _is_dicom_scan(item):
        facts += [f"series={_uid(item)!r}, {_header(item).shape[0]} slices"]
    return _first_file(item).name + (f" ({', '.join(facts)})" if facts else "")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]
