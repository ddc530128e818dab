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
from featurelung.image.steps import ImageStep
from featurelung.inference.inputs import read_inputs
from featurelung.inference.modality.recogniser import expected_modality
from featurelung.inference.resolver import resolve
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


def measure_lungs(
    inputs: Any,
    segmenter: Any = None,
    *,
    table: str | Sequence[str] = "scans",
    laa: Sequence[int] = (),
    dicom_ids: bool = False,
    modality: str | None = None,
    any_image: bool = False,
    n_jobs: int | None = None,
    memory: Memory = True,
    verbose: bool = False,
    **options: Any,
) -> Any:
    """Return the tables of `featurelung segment`: the lungs' volumes, densities and findings.

    A file that is broken or of another kind costs only its own row. A manifest's masks, and a
    record's masks and annotations, replace the segmenter's of the same name, and any others are
    measured as further regions. Read the column `doubts` before the numbers.

    Parameters
    ----------
    inputs : path, Dataset, or list of paths, records or arrays
        CT scans, slices or X-rays. A path may be a manifest, or a folder to search.
    segmenter : step or pipeline of steps, optional
        It is used as it is, and every mask that it attaches is measured, on the unfiltered image.
        By default DeepLab for CT and the U-Net for X-rays.
    table : {"scans", "regions", "findings"} or a list of them, default "scans"
        Whether a row is an input, one of its regions, or one of its tumours and lesions.
    laa : sequence of int, default ()
        Thresholds in HU for the low-attenuation area, beside -950, -910 and -856.
    dicom_ids : bool, default False
        Whether to add `dicom_patient_id` and `study_date`.
    modality : {"ct", "xray"}, optional
        The only kind to measure. By default the segmenter's kind, or else both.
    any_image : bool, default False
        Whether to measure images that look like another kind too.
    n_jobs : int, optional
        Images measured at once.
    memory : bool or path, default True
        Where the default segmenters cache their masks.
    verbose : bool, default False
        Whether to show progress.
    **options
        For `load_dataset`, such as `units`.

    Returns
    -------
    DataFrame, or for a list of tables a dict of them
        docs/whole-lung.md defines the columns.

    See Also
    --------
    LungSides, LungZones, DensitometryFeatures : The same regions and measures, in a pipeline.
    extract : A pipeline's features as a table.

    Examples
    --------
    >>> import featurelung as fl
    >>> scans = fl.make_phantoms(1, 12, size=96, sample="scan", random_state=0).images
    >>> fl.measure_lungs([*scans, "missing.nii"])["status"].tolist()
    ['ok', 'error']
    >>> fl.measure_lungs(scans, table="regions")["region"].tolist()[:4]
    ['lung', 'right_lung', 'left_lung', 'upper_lung']
    """
    wanted = [table] if isinstance(table, str) else list(table)
    if not set(wanted) <= set(TABLES):
        raise ValueError(f"table must be one of {TABLES}, or a list of them. Got {table!r}.")
    work = read_inputs(inputs, "scan", n_jobs=n_jobs, verbose=verbose, **options)
    tasks = plan_tasks(work, segmenter, modality, laa, memory, any_image)
    tables = tables_of(work, tasks, run_tasks(work, tasks, _measure_task), dicom_ids)
    return tables[table] if isinstance(table, str) else {name: tables[name] for name in wanted}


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
    if modality not in (None, *NOUNS):
        raise ValueError(f"modality must be 'ct', 'xray' or None. Got {modality!r} instead.")
    if segmenter is not None:
        steps = resolve(segmenter).steps
        if not all(isinstance(step, ImageStep) for step in steps):
            raise ValueError(
                "The segmenter must be a step that attaches masks, such as DeepLabSegmenter(), or a"
                f" pipeline of only such steps and filters. Got {type(steps[-1]).__name__} in it."
            )
        modality = modality or expected_modality(segmenter)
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


def _measure_task(task: Task) -> Measured:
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
