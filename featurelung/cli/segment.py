"""featurelung segment"""

from __future__ import annotations

import glob
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurelung.cli.batch import Batch
from featurelung.cli.output import results, write_csv
from featurelung.datasets.masks import write_masks
from featurelung.image.loaded import LoadedImage
from featurelung.image.mask_names import scan_stems
from featurelung.image.record import LungImage
from featurelung.io.pictures import write_png
from featurelung.report.overlay import montage, overlay
from featurelung.segmentation.deeplab import DeepLabSegmenter
from featurelung.segmentation.unet import UNetSegmenter

_SLICES_SHOWN = 9
_RESULTS = ("overlays/{}.png", "masks/{}_lung.*", "masks/{}_lesion.*")


def segment(
    batch: Batch, inputs: list[Path], out: Path, modality: str, cache: Path | None, overwrite: bool
) -> None:
    """Write masks/, overlays/ and scans.csv."""
    with results(out, ["masks", "overlays", "scans.csv"], overwrite) as draft:
        segmenter = (UNetSegmenter if modality == "xray" else DeepLabSegmenter)(
            memory=cache or True
        )
        images = segmenter.transform(batch.images(inputs, skip=[out / "masks", out / "overlays"]))
        areas: list[Any] = batch.attempt(_areas, images)
        # With a slice missing, a scan's volume would be wrong.
        by_scan: dict[str, list[int]] = {}
        for row, image in enumerate(images):
            by_scan.setdefault(image.scan, []).append(row)
        scans = [rows for rows in by_scan.values() if batch.is_whole(images[rows[0]])]
        if not scans:
            raise ValueError("None of the scans is whole.")
        write_masks(
            [images[row] for rows in scans for row in rows], draft / "masks", n_jobs=batch.jobs
        )
        (draft / "overlays").mkdir()
        table = []
        firsts = [images[rows[0]].source for rows in scans]
        stems = scan_stems([source.scan or source for source in firsts])
        for stem, rows in zip(stems, scans, strict=True):
            with_lung = [row for row in rows if areas[row]["lung"]] or rows
            shown = np.unique(np.linspace(0, len(with_lung), _SLICES_SHOWN + 2)[1:-1].astype(int))
            write_png(
                draft / "overlays" / f"{stem}.png",
                montage([overlay(images[with_lung[i]].load()) for i in shown]),
            )
            table.append({"name": stem, **_summary(images[rows[0]], [areas[row] for row in rows])})
        write_csv(pd.DataFrame(table), draft / "scans.csv")
        stale = [
            path for path in _earlier_results(out) if not (draft / path.relative_to(out)).exists()
        ]
    for path in stale:
        path.unlink()


def _earlier_results(out: Path) -> set[Path]:
    """Return the files of the scans that an earlier run listed, and none of the user's own."""
    if not (out / "scans.csv").exists():
        return set()
    names = pd.read_csv(out / "scans.csv", dtype=str, na_filter=False).get("name", ())
    patterns = [
        pattern.format(glob.escape(Path(name).name)) for name in names for pattern in _RESULTS
    ]
    return {path for pattern in patterns for path in out.glob(pattern)}


def _areas(image: LoadedImage) -> dict[str, int]:
    return {region: int(np.count_nonzero(mask)) for region, mask in image.masks.items()}


def _summary(first: LungImage, areas: list[dict[str, int]]) -> dict[str, Any]:
    lung = sum(area["lung"] for area in areas)
    grid = (first.source.scan or first.source).header.grid
    gap = grid.spacing[0] if grid else None
    has_volume = first.spacing and gap and len(areas) > 1
    return {
        "scan": first.scan,
        "status": "ok" if lung else "no lung",
        "n_slices": len(areas),
        "lung_pixels": lung,
        "lung_volume_ml": round(lung * np.prod(first.spacing or 0) * (gap or 0) / 1000, 1)
        if has_volume
        else None,
        "lesion_share": sum(area["lesion"] for area in areas) / lung
        if lung and "lesion" in areas[0]
        else None,
    }
