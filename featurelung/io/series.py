"""Slices in files of their own, put in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from featurelung.io import files
from featurelung.io.errors import ImageError
from featurelung.io.grid import Grid
from featurelung.io.header import DicomRole, Header

# Positions nearer than this many millimetres are the same.
_SAME_PLACE = 0.01
_SAME_STEP = 0.001


@dataclass(frozen=True, eq=False)
class Series:
    """The files of one scan from feet to head, and the header that they have together.

    `uid` tells it from the other series of its folder. `unreadable` are the files beside it that
    may be slices of it. With `has_repeats`, it has different slices at one position.
    """

    folder: Path
    paths: tuple[Path, ...]
    header: Header
    uid: str = ""
    is_alone: bool = True
    unreadable: tuple[str, ...] = ()
    has_repeats: bool = False

    @property
    def name(self) -> str:
        """The folder, followed by the UID if it holds other series too."""
        return str(self.folder if self.is_alone else self.folder / self.uid)


@dataclass(frozen=True)
class SliceFile:
    """A DICOM file that holds one slice."""

    path: Path
    header: Header
    role: DicomRole

    @property
    def height(self) -> float:
        """The position along the normal towards the head, or failing that the instance number."""
        grid = self.header.grid
        return self.role.instance if grid is None else float(grid.heights[0])


def by_orientation(slices: Sequence[SliceFile]) -> list[list[SliceFile]]:
    """Group the slices whose pixels have one size and direction, up to the headers' rounding."""
    groups: list[list[SliceFile]] = []
    for item in slices:
        group = next((group for group in groups if _is_like(group[0], item)), None)
        if group is None:
            groups.append([item])
        else:
            group.append(item)
    return groups


def with_companions(found: Sequence[Series]) -> Iterator[Series]:
    """Tell each series of the others in its study and space, on which a mask may be drawn."""

    def space(header: Header) -> object:
        return header.patient, header.dicom and header.dicom.study, header.frame_of_reference

    spaces: dict[object, list[Header]] = {}
    for series in found:
        spaces.setdefault(space(series.header), []).append(series.header)
    shared = {key: tuple(headers) for key, headers in spaces.items() if len(headers) > 1}
    for series in found:
        companions = shared.get(space(series.header), ())
        yield replace(series, header=replace(series.header, companions=companions))


def split_copies(slices: Sequence[SliceFile]) -> tuple[list[SliceFile], list[SliceFile]]:
    """Return the distinct slices, and the files that repeat one's UID and position."""
    firsts: dict[object, SliceFile] = {}
    copies = []
    for item in slices:
        is_known = any(item.header.uids) and item.header.grid
        identity = (item.header.uids, item.height) if is_known else item.path
        if firsts.setdefault(identity, item) is not item:
            copies.append(item)
    return list(firsts.values()), copies


def assemble(slices: Sequence[SliceFile]) -> Iterator[Series]:
    """Yield the scan that the slices of one stack make, or one for each acquisition."""
    acquisitions = _acquisitions(sorted(slices, key=lambda item: item.height))
    for number, members in enumerate(acquisitions, start=1):
        first = members[0]
        uid = first.role.series + (f"-{number}" if len(acquisitions) > 1 else "")
        grids = [item.header.grid for item in members if item.header.grid]
        has_repeats = bool(grids) and any(np.diff([item.height for item in members]) < _SAME_PLACE)
        grid = None
        if grids and not has_repeats:
            grid = Grid.of_slices(grids[0], np.array([plane.origin for plane in grids]))
        shape = (len(members), *first.header.shape[1:])
        uids = tuple(item.header.uids[0] for item in members)
        header = replace(first.header, shape=shape, grid=grid, uids=uids)
        paths = tuple(item.path for item in members)
        yield Series(first.path.parent, paths, header, uid, has_repeats=has_repeats)


def stack_pictures(paths: Sequence[Path]) -> Series:
    """Take pictures of one size, in the given order, as the slices of a scan."""
    first, *others = map(files.read_header, paths)
    for path, header in zip(paths, (first, *others), strict=True):
        if header.shape != (1, *first.shape[1:]) or path.parent != paths[0].parent:
            raise ImageError(
                str(paths[0].parent),
                f"is not one scan, since {path.name} is not a slice like {paths[0].name} beside"
                " it. Name one volume, or list the images with read_images(path)",
            )
    header = Header((len(paths), *first.shape[1:]), first.units, first.spacing)
    return Series(paths[0].parent, tuple(paths), header)


def _is_like(first: SliceFile, second: SliceFile) -> bool:
    one, other = first.header.grid, second.header.grid
    if one is None or other is None:
        return one is other
    return bool(np.abs(one.steps[1:] - other.steps[1:]).max() < _SAME_STEP)


def _acquisitions(ordered: list[SliceFile]) -> list[list[SliceFile]]:
    """Split by the tags that differ, but only where the parts cover the same stretch."""
    parts: dict[tuple[object, ...], list[SliceFile]] = {}
    for item in ordered:
        parts.setdefault(item.role.acquisition, []).append(item)
    scans: list[list[SliceFile]] = []
    for part in sorted(parts.values(), key=lambda part: (part[0].height, part[0].role.acquisition)):
        # A scanner that moves in steps gives each step an acquisition number.
        earlier = next((scan for scan in scans if _continues(scan, part)), None)
        if earlier is None:
            scans.append(part)
        else:
            earlier += part
    return scans


def _continues(scan: list[SliceFile], part: list[SliceFile]) -> bool:
    return part[0].header.grid is None or part[0].height - scan[-1].height >= _SAME_PLACE
