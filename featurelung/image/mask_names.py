"""The names of mask files, by which they are written and find their slices again."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from featurelung.image.sources import SeriesSource, Source

_ENDING = re.compile(r"(\.nii|\.seg)?\.[A-Za-z]\w{1,4}$")


def without_ending(name: str) -> str:
    """Return a file's name without `.png`, `.nii.gz` and the like. A UID keeps its numbers."""
    return _ENDING.sub("", name)


def scan_stems(scans: Sequence[Source]) -> list[str]:
    """Return a file name without ending for each scan; folders or numbers tell equal ones apart."""
    paths = [Path(scan.label if scan.path else f"image{i}") for i, scan in enumerate(scans)]
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        stems = [_stem(path, depth) for path in paths]
        if len({stem.casefold() for stem in stems}) == len(stems):
            return stems
    return [f"{number}_{_stem(path, 1)}" for number, path in enumerate(paths)]


def slice_suffix(image: Source) -> str:
    """Return what tells a slice from the others of its scan."""
    if isinstance(image.scan, SeriesSource):
        return f"_{without_ending(image.path.name)}"
    return f"_{image.index:04d}" if image.is_slice else ""


def picture_names(scan: Source, region: str) -> Iterator[list[str]]:
    """Yield the ways in which the pictures of a scan's slices may be named, the surest first."""
    path, suffixes = Path(scan.label), [slice_suffix(image) for image in scan.slices()]
    for depth in range(len(path.parts), 0, -1):
        yield [f"{_stem(path, depth)}{suffix}_{region}" for suffix in suffixes]
    if isinstance(scan, SeriesSource):
        for ending in (f"_{region}", "_mask", ""):
            yield [without_ending(file.name) + ending for file in scan.series.paths]


def _stem(path: Path, depth: int) -> str:
    return without_ending("_".join(path.parts[bool(path.anchor) :][-depth:]))
