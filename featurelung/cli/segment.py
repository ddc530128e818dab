"""featurelung segment"""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurelung.cli.inputs import read_inputs
from featurelung.cli.output import results
from featurelung.cli.run import Run
from featurelung.cli.screening import NOUNS, recognise, refuse_others
from featurelung.cli.tables import beside
from featurelung.cli.worklist import NO_LUNG, OK, Worklist
from featurelung.datasets.masks import write_masks
from featurelung.image.loaded import LoadedImage
from featurelung.image.mask_names import scan_stems
from featurelung.io.errors import ImageError
from featurelung.io.pictures import write_png
from featurelung.io.tables import write_table
from featurelung.report.overlay import montage, overlay
from featurelung.segmentation.deeplab import DeepLabSegmenter
from featurelung.segmentation.unet import UNetSegmenter

_SLICES_SHOWN = 9
_FOLDERS = ("masks", "overlays")
_MEASURES = {
    "n_slices": "Int64",
    "lung_pixels": "Int64",
    "lung_volume_ml": float,
    "lesion_share": float,
}


def segment(
    run: Run,
    inputs: list[Path],
    out: Path,
    format: str | None,
    modality: str | None,
    cache: Path | None,
    overwrite: bool,
) -> None:
    """Write masks/, overlays/ and scans.csv."""
    with results(out, [*_FOLDERS, "scans.csv"], overwrite, run.inputs) as draft:
        work = read_inputs(run, inputs, "scan", skip=[out / name for name in _FOLDERS])
        modalities = _attach_segmenters(work, modality, cache)
        measures, rows = {}, work.rows(OK)
        for row, found in zip(rows, work.each(_measure, work.at(rows), "Segmenting"), strict=True):
            if isinstance(found, ImageError):
                work.fail([row], found)
            else:
                work.mark([row], OK if found["lung_pixels"] else NO_LUNG, found.pop("reason", None))
                measures[row] = found
        names = work.together(partial(_write_masks_and_overlays, work, draft, format), NO_LUNG)

        table = pd.DataFrame([measures[row] for row in names], list(names), list(_MEASURES))
        table = table.reindex(work.cells.index).astype(_MEASURES)
        table.insert(0, "status", work.outcomes["status"])
        table.insert(0, "scan", [image.scan for image in work.images])
        table.insert(0, "name", pd.Series(names, dtype=object))
        table = table.assign(modality=modalities, reason=work.outcomes["reason"])
        write_table(beside(work.cells, table), draft / "scans.csv")


def _attach_segmenters(work: Worklist, modality: str | None, cache: Path | None) -> pd.Series:
    """Give each image the segmenter of the asked modality, or else of its own; return which."""
    kinds = recognise(work)
    refuse_others(work, kinds, *([modality] if modality else NOUNS))
    used = {row: modality or ("xray" if kinds[row] == "xray" else "ct") for row in work.rows(OK)}
    for name, segmenter in (("ct", DeepLabSegmenter), ("xray", UNetSegmenter)):
        if rows := [row for row in used if used[row] == name]:
            segmented = segmenter(memory=cache or True).transform(work.at(rows))
            for row, image in zip(rows, segmented, strict=True):
                work.images[row] = image
    return pd.Series(used, dtype=object)


def _measure(image: LoadedImage) -> dict[str, Any]:
    counts = {region: int(np.count_nonzero(mask)) for region, mask in image.masks.items()}
    lung = counts["lung"]
    measures: dict[str, Any] = {"n_slices": (1, *image.shape)[-3], "lung_pixels": lung}
    if lung and "lesion" in counts:
        measures["lesion_share"] = counts["lesion"] / lung
    if measures["n_slices"] > 1:
        try:
            image.required_spacing()
        except ImageError as error:
            return measures | {"reason": f"no volume: it {error.cause.split('. ')[0]}"}
        # Under a tilted gantry, a voxel is less than the product of its sides.
        measures["lung_volume_ml"] = round(lung * abs(np.linalg.det(image.grid.steps)) / 1000, 1)
    return measures


def _write_masks_and_overlays(
    work: Worklist, draft: Path, format: str | None, rows: list[int]
) -> dict[int, str]:
    """Return the name that each row's files start with."""
    for name in _FOLDERS:
        shutil.rmtree(draft / name, ignore_errors=True)  # What an earlier try left.
        (draft / name).mkdir()
    images = work.at(rows)
    write_masks(images, draft / "masks", format=format, n_jobs=work.run.jobs)
    stems = scan_stems([image.source for image in images]) if images else []
    for stem, image in zip(stems, images, strict=True):
        write_png(draft / "overlays" / f"{stem}.png", _overview(image.load()))
    return dict(zip(rows, stems, strict=True))


def _overview(image: LoadedImage) -> np.ndarray:
    if image.ndim == 2:
        return montage([overlay(image)])
    has_lung = image.masks["lung"].any(axis=(1, 2))
    slices = np.flatnonzero(has_lung | ~has_lung.any())
    shown = np.unique(np.linspace(0, len(slices), _SLICES_SHOWN + 2)[1:-1].astype(int))
    return montage([overlay(image.slice(int(index))) for index in slices[shown]])
