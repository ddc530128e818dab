"""What a manifest's row or a class folder's file stands for, before it becomes rows of a study."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from featurelung.image.mask_file import MaskFile
from featurelung.image.placement import mask_for_each_label, mask_for_each_part, masks_of_slices
from featurelung.image.sources import Source, as_one, read_sources
from featurelung.io import files
from featurelung.io.errors import ImageError, OnError
from featurelung.io.labels import is_all

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass
class Sample:
    """A picture or a scan, its cells in the study's table, and where it was found."""

    source: Source
    cells: dict[str, str]
    annotations: dict[str, MaskFile] = field(default_factory=dict)
    patient_folder: str | None = None
    line: int = 0


def check_split(path: object, split: str, splits: set[str]) -> None:
    """Refuse a split that the study lacks."""
    if split not in splits:
        raise ValueError(
            f"{path} has no split {split!r}. Its splits are: {', '.join(sorted(splits)) or 'none'}."
        )


def manifest_samples(
    table: pd.DataFrame, path: Path, takes_scans: bool, on_error: OnError | None
) -> Iterator[Sample]:
    """Yield the pictures and scans that the rows of the manifest at `path` name."""
    for line, cells in table.to_dict("index").items():
        with reported(on_error, line, path):
            sources, masks = _row_files(path.parent, cells, takes_scans, on_error)
            yield from (Sample(source, cells, masks, line=line) for source in sources)


def split_by_label(sample: Sample, region: str) -> list[Sample]:
    """Return a sample for each label of a region's mask, unless its row has chosen one."""
    mask = sample.annotations.get(region)
    if mask is None or not (mask.label is None or is_all(mask.label)):
        return [sample]
    masks = mask_for_each_label(mask)
    return [_with_mask(sample, region, own, "label") for own in masks] or [sample]


def split_by_part(sample: Sample, region: str) -> list[Sample]:
    """Return a sample for each connected part of a region. An empty region keeps its one row."""
    if region not in sample.annotations:
        return [sample]
    masks = mask_for_each_part(sample.annotations[region], sample.source, region)
    return [_with_mask(sample, region, own, "part") for own in masks] or [sample]


def _with_mask(sample: Sample, region: str, mask: MaskFile, choice: str) -> Sample:
    cells = sample.cells | {f"{region}_{choice}": str(getattr(mask, choice))}
    return replace(sample, cells=cells, annotations=sample.annotations | {region: mask})


def _thickness(cells: dict[str, str], column: str) -> float | None:
    if not cells.get(column):
        return None
    millimetres = pd.to_numeric(cells[column].replace(",", "."), errors="coerce")
    if not 0 < millimetres < math.inf:
        fault = f"has the {column} {cells[column]!r}. Write millimetres, like 2.5"
        raise ImageError(cells["image"], fault)
    return float(millimetres)


@contextmanager
def reported(on_error: OnError | None, line: int, manifest: Path | None) -> Iterator[None]:
    """Add the manifest's line to an `ImageError`, and hand that to `on_error` if there is one."""
    try:
        yield
    except ImageError as error:
        if manifest:
            error.line, error.cause = line, f"{error.cause} (line {line} of {manifest.name})"
        if on_error is None:
            raise
        on_error(error)


def _row_files(
    folder: Path, cells: dict[str, str], takes_scans: bool, on_error: OnError | None
) -> tuple[list[Source], dict[str, MaskFile]]:
    def path_in(column: str) -> Path:
        return folder / Path(cells[column].replace("\\", "/")).expanduser()

    sources = read_sources(path_in("image"), on_error=on_error)
    masks = {
        region: MaskFile(
            path_in(column),
            cells.get(f"{region}_label") or None,
            thickness=_thickness(cells, f"{column}_thickness"),
        )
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
    return sources, masks
