"""featurelung segment"""

from __future__ import annotations

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from featurelung.cli import options as o
from featurelung.cli.output import results
from featurelung.cli.run import running, say

MaskFormat = StrEnum("MaskFormat", ["nifti", "png", "seg"])

_CORRECTIONS = "corrections.csv"


def segment(
    inputs: o.Inputs,
    out: o.OutFolder,
    format: Annotated[
        MaskFormat | None,
        o.option(o.MEASURING, "seg is DICOM SEG. By default NIfTI for even scans, and else PNG."),
    ] = None,
    segmenter: Annotated[
        Path | None,
        o.option(
            o.MEASURING, "A saved segmenter that you trust: loading it runs code.", metavar="FILE"
        ),
    ] = None,
    laa: Annotated[
        list[int] | None,
        o.option(o.MEASURING, "A further threshold for LAA, such as -960.", metavar="HU"),
    ] = None,
    dicom_ids: Annotated[
        bool, o.option(o.MEASURING, "Add DICOM's patient id and study date.", "--dicom-ids")
    ] = False,
    units: o.UnitsOption = None,
    modality: o.ModalityOption = None,
    any_image: o.AnyImage = False,
    jobs: o.Jobs = -1,
    cache: o.Cache = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Measure the lungs, their regions and findings, and write masks to check and correct."""
    with running(jobs, *inputs, segmenter) as run:
        from featurelung.io.tables import write_table
        from featurelung.lungs import folder
        from featurelung.lungs.label_map import itk_snap_labels
        from featurelung.lungs.page import render_scans
        from featurelung.lungs.table import TABLES, plan_tasks, run_tasks, tables_of

        names = (*folder.FOLDERS, *(f"{name}.csv" for name in TABLES), _CORRECTIONS, "scans.html")
        with results(out, names, overwrite, run.inputs) as draft, folder.unfinished(out) as waiting:
            chosen = segmenter and run.load(segmenter)
            own_folders = [out / name for name in (*folder.FOLDERS, folder.UNFINISHED)]
            work = run.read(inputs, "scan", skip=own_folders, units=units)
            tasks = plan_tasks(work, chosen, modality, laa or (), cache or False, any_image)
            written = run_tasks(work, tasks, partial(folder.write_scan, waiting, format))
            if n_resumed := sum(scan.is_resumed for scan in written.values()):
                say(f"Took {n_resumed} of {len(written)} results from a run that was stopped.")
            folder.gather(list(written.values()), draft)
            measured = {row: scan.measured for row, scan in written.items()}
            tables = tables_of(work, tasks, measured, dicom_ids)
            for name, table in tables.items():
                write_table(table, draft / f"{name}.csv")
            label_maps = {row: scan.label_map for row, scan in written.items() if scan.label_map}
            if label_maps:
                (draft / "labels" / "itk-snap.txt").write_text(itk_snap_labels(), encoding="utf-8")
                write_table(folder.corrections(work, label_maps), draft / _CORRECTIONS)
            pictures = {row: scan.thumbnail for row, scan in written.items()}
            page = render_scans(tables["scans"], measured, pictures)
            (draft / "scans.html").write_text(page, encoding="utf-8", errors="replace")
