"""The tables of lung measures for many inputs, of which a bad one costs only its own row."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, TypeVar

import pandas as pd

from featurelung.execution.cache import Memory
from featurelung.image.mask_names import scan_stems
from featurelung.image.record import LungImage
from featurelung.image.sources import Source
from featurelung.inference.screening import NOUNS, recognise, refuse_others
from featurelung.inference.worklist import NO_LUNG, OK, Worklist, join_cells
from featurelung.lungs.regions import segmented
from featurelung.lungs.rows import Measured, finding_table, measure, region_table, scan_table
from featurelung.segmentation.cleanup import ERASED
from featurelung.segmentation.deeplab import DeepLabSegmenter
from featurelung.segmentation.unet import UNetSegmenter

TABLES = ("scans", "regions", "findings")

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Task:
    """One input, and how to measure it. Its files start with `name`."""

    record: LungImage
    name: str
    modality: str
    segmenter: Any
    thresholds: tuple[int, ...]

    @property
    def source(self) -> Source:
        """Where the pixels come from."""
        return self.record.source

    def load(self) -> Self:
        """Leave the reading to the worker, which may not need it."""
        return self


def plan_tasks(
    work: Worklist,
    segmenter: Any,
    modality: str | None,
    thresholds: Sequence[float],
    memory: Memory,
    any_image: bool,
) -> dict[int, Task]:
    """Set aside the images of another kind, and give each of the rest its segmenter."""
    if not all(isinstance(t, Real) and -1100 < float(t) < 0 and t % 1 == 0 for t in thresholds):
        raise ValueError(
            f"A threshold for LAA is a whole number of HU below 0, such as -960. Got {thresholds}."
        )
    kinds = recognise(work, turn_back=not any_image)
    if not any_image:
        refuse_others(work, kinds, *([modality] if modality else NOUNS))
    regions = ("lung", "lesion", "consolidation", "tumour", ERASED)
    shipped = {
        "ct": DeepLabSegmenter(regions=regions, memory=memory),
        "xray": UNetSegmenter(memory=memory),
    }
    rows, tasks = work.rows(OK), {}
    for row, name in zip(
        rows, scan_stems([image.source for image in work.images_at(rows)]), strict=True
    ):
        kind = modality or ("xray" if kinds[row] == "xray" else "ct")
        chosen = shipped[kind] if segmenter is None else segmenter
        tasks[row] = Task(work.images[row], name, kind, chosen, tuple(map(int, thresholds)))
    return tasks


def run_tasks(
    work: Worklist, tasks: Mapping[int, Task], function: Callable[[Task], _Result]
) -> dict[int, _Result]:
    """Return the results by row, and mark the rows that fail."""
    results = work.map(function, tasks, "Segmenting")
    work.require_usable()
    return results


def tables_of(
    work: Worklist, tasks: Mapping[int, Task], measured: Mapping[int, Measured], dicom_ids: bool
) -> dict[str, pd.DataFrame]:
    """Return the three tables, by their names. Each row starts with its manifest's cells."""
    for row, found in measured.items():
        work.mark([row], OK if found.scan["lung_pixels"] else NO_LUNG, found.reason)
    thresholds = next((task.thresholds for task in tasks.values()), ())
    modalities = pd.Series({row: task.modality for row, task in tasks.items()}, dtype=object)
    names = pd.DataFrame(
        {"name": None, "scan": [image.scan for image in work.images]}, dtype=object
    )
    names["name"] = pd.Series({row: tasks[row].name for row in measured}, dtype=object)
    if dicom_ids:
        names = names.join(_facts(work, measured, _dicom_ids, ["dicom_patient_id", "study_date"]))
    numbers = scan_table(measured, set(modalities), thresholds).reindex(names.index)
    if "ct" in set(modalities):
        facts = _facts(
            work, measured, lambda image: image.metadata, ["kernel", "slice_thickness_mm"]
        )
        for name in facts:
            numbers.insert(numbers.columns.get_loc("own_masks"), name, facts[name])
    scans = pd.concat([names, work.statuses["status"], numbers], axis=1)
    scans = scans.assign(modality=modalities, reason=work.statuses["reason"])
    tables = {"scans": join_cells(work.cells, scans)}
    # The paths of masks would only widen the long tables.
    cells = work.cells.loc[:, ~work.cells.columns.astype(str).str.endswith(("_mask", "_label"))]
    for name, table in (
        ("regions", region_table(measured, thresholds)),
        ("findings", finding_table(measured)),
    ):
        parts = cells.loc[table.index], names.drop(columns="scan").loc[table.index], table
        tables[name] = join_cells(*(part.reset_index(drop=True) for part in parts))
    return tables


def measure_task(task: Task) -> Measured:
    """Segment and measure one input."""
    return measure(segmented(task.record, task.segmenter), task.modality, task.thresholds)


def _facts(
    work: Worklist, rows: Any, read: Callable[[LungImage], Mapping[str, Any]], names: list[str]
) -> pd.DataFrame:
    facts = [dict(read(image)) for image in work.images_at(rows)]
    return pd.DataFrame(facts, list(rows), names, dtype=object)


def _dicom_ids(image: LungImage) -> dict[str, Any]:
    source = image.source
    if source.header.dicom is None:
        return {}
    import pydicom

    path = source.series.paths[0] if hasattr(source, "series") else source.path
    date = pydicom.dcmread(path, force=True, specific_tags=["StudyDate"]).get("StudyDate") or ""
    return {
        "dicom_patient_id": source.header.patient,
        "study_date": re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", date) or None,
    }
