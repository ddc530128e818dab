"""featurelung segment"""

from __future__ import annotations

from functools import partial
from pathlib import Path

from featurelung.cli.inputs import read_inputs
from featurelung.cli.messages import say
from featurelung.cli.output import results
from featurelung.cli.run import Run
from featurelung.io.tables import write_table
from featurelung.lungs import folder
from featurelung.lungs.label_map import itk_snap_labels
from featurelung.lungs.page import render_scans
from featurelung.lungs.table import TABLES, plan_tasks, run_tasks, tables_of

_CORRECTIONS = "corrections.csv"
_RESULTS = (*folder.FOLDERS, *(f"{name}.csv" for name in TABLES), _CORRECTIONS, "scans.html")


def segment(
    run: Run,
    inputs: list[Path],
    out: Path,
    format: str | None,
    modality: str | None,
    cache: Path | None,
    overwrite: bool,
    laa: list[int] | None = None,
    dicom_ids: bool = False,
) -> None:
    """Write the masks, the tables and the pictures."""
    with (
        results(out, _RESULTS, overwrite, run.inputs) as draft,
        folder.unfinished(out) as waiting,
    ):
        own_folders = [out / name for name in (*folder.FOLDERS, folder.UNFINISHED)]
        work = read_inputs(run, inputs, "scan", skip=own_folders)
        tasks = plan_tasks(work, None, modality, laa or (), cache or False)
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
