"""featurelung segment"""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from featurelung.cli.inputs import read_inputs
from featurelung.cli.output import results
from featurelung.cli.run import Run
from featurelung.cli.screening import NOUNS, recognise, refuse_others
from featurelung.cli.tables import beside
from featurelung.cli.worklist import NO_LUNG, OK, Worklist
from featurelung.datasets.masks import write_loaded
from featurelung.evaluation.report.overlay import sheet, thumbnail
from featurelung.evaluation.report.templates import jpeg_address
from featurelung.execution.cache import Memory
from featurelung.image.loaded import LoadedImage
from featurelung.image.mask_names import scan_stems
from featurelung.image.record import LungImage
from featurelung.image.sources import Source
from featurelung.io.errors import ImageError
from featurelung.io.pictures import write_png
from featurelung.io.tables import write_table
from featurelung.lungs.page import render_scans
from featurelung.lungs.table import COLUMNS, lung_row
from featurelung.segmentation.deeplab import DeepLabSegmenter
from featurelung.segmentation.sides import LungSides
from featurelung.segmentation.unet import UNetSegmenter

_FOLDERS = ("masks", "overlays")
_CT_REGIONS = ("lung", "lesion", "consolidation", "tumour")
_THUMBNAIL_SIDE = 256


class _Named(NamedTuple):
    """An image, and the name that its files start with."""

    image: LungImage
    stem: str

    @property
    def source(self) -> Source:
        return self.image.source

    def load(self) -> tuple[LoadedImage, str]:
        return self.image.load(), self.stem


class _Measured(NamedTuple):
    numbers: dict[str, Any]
    reason: str | None
    thumbnail: str


def segment(
    run: Run,
    inputs: list[Path],
    out: Path,
    format: str | None,
    modality: str | None,
    cache: Path | None,
    overwrite: bool,
) -> None:
    """Write masks/, overlays/, scans.csv and scans.html."""
    with (
        results(out, [*_FOLDERS, "scans.csv", "scans.html"], overwrite, run.inputs) as draft,
        TemporaryDirectory(prefix="featurelung-", ignore_cleanup_errors=True) as temporary,
    ):
        # Workers may write on after a failure, so they are kept out of the user's folder.
        scratch = Path(temporary)
        work = read_inputs(run, inputs, "scan", skip=[out / name for name in _FOLDERS])
        modalities = _attach_segmenters(work, modality, cache or False)
        for name in _FOLDERS:
            (scratch / name).mkdir()
        rows = work.rows(OK)
        stems = scan_stems([image.source for image in work.at(rows)])
        named = list(map(_Named, work.at(rows), stems))
        outcomes = work.each(partial(_process, scratch, format), named, "Segmenting")
        measured, names = {}, {}
        for row, stem, found in zip(rows, stems, outcomes, strict=True):
            if isinstance(found, ImageError):
                work.fail([row], found)
            else:
                work.mark([row], OK if found.numbers["lung_pixels"] else NO_LUNG, found.reason)
                measured[row], names[row] = found, stem
        work.require_usable()
        for name in _FOLDERS:
            shutil.move(scratch / name, draft / name)

        table = pd.DataFrame([measured[row].numbers for row in names], list(names), list(COLUMNS))
        table = table.reindex(work.cells.index).astype(COLUMNS)
        table.insert(0, "status", work.outcomes["status"])
        table.insert(0, "scan", [image.scan for image in work.images])
        table.insert(0, "name", pd.Series(names, dtype=object))
        table = table.assign(modality=modalities, reason=work.outcomes["reason"])
        write_table(beside(work.cells, table), draft / "scans.csv")
        page = render_scans(table, {row: measured[row].thumbnail for row in names})
        (draft / "scans.html").write_text(page, encoding="utf-8", errors="replace")


def _attach_segmenters(work: Worklist, modality: str | None, cache: Memory) -> pd.Series:
    """Give each image the segmenter of the asked modality, or else of its own; return which."""
    kinds = recognise(work)
    refuse_others(work, kinds, *([modality] if modality else NOUNS))
    used = {row: modality or ("xray" if kinds[row] == "xray" else "ct") for row in work.rows(OK)}
    segmenters = {
        "ct": DeepLabSegmenter(regions=_CT_REGIONS, memory=cache),
        "xray": UNetSegmenter(memory=cache),
    }
    for name, segmenter in segmenters.items():
        if rows := [row for row in used if used[row] == name]:
            segmented = LungSides(memory=cache).transform(segmenter.transform(work.at(rows)))
            for row, image in zip(rows, segmented, strict=True):
                work.images[row] = image
    return pd.Series(used, dtype=object)


def _process(folder: Path, format: str | None, named: tuple[LoadedImage, str]) -> _Measured:
    """Do all that needs the pixels or the masks, so that they are read and found once."""
    image, stem = named
    (numbers, reason), views = lung_row(image), sheet(image)
    small = jpeg_address(thumbnail(image, _THUMBNAIL_SIDE))
    write_loaded(image, folder / "masks", stem, format)
    write_png(folder / "overlays" / f"{stem}.png", views)
    return _Measured(numbers, reason, small)
