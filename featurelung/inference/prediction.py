"""A table of predictions, with a row for every input."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import pandas as pd

from featurelung._docstrings import documented_like
from featurelung._warnings import DataWarning, SafeguardWarning
from featurelung.execution.call import sharing_results
from featurelung.features.wrappers.combat import ComBat, doubts_about_batches
from featurelung.image.record import LungImage
from featurelung.inference.extraction import extract
from featurelung.inference.guard import FALSE_ALARM_RATE
from featurelung.inference.inputs import read_inputs
from featurelung.inference.pooling import SlicePooler
from featurelung.inference.resolver import resolve
from featurelung.inference.screening import has_several_regions, screen
from featurelung.inference.worklist import (
    ERROR,
    OK,
    SCORE_ONLY,
    Worklist,
    join_cells,
    shared_cells,
)
from featurelung.io.errors import ImageError
from featurelung.segmentation.annotated import AnnotatedMask

_SEVERAL_REGIONS = "several regions"
_EXPLANATIONS = {
    SCORE_ONLY: "the model learnt from slices, and saw no scan without the disease",
    _SEVERAL_REGIONS: "each region has its own answer, in the table of samples",
}


@documented_like(extract)
def predict(
    model: Any,
    inputs: Any,
    *,
    by_scan: bool = False,
    segment: str | None = None,
    any_image: bool = False,
    adapt: bool = False,
    site: str | None = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    n_jobs: int | None = None,
    verbose: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Return the table of `featurelung predict`: a status for every input, and an answer if it can.

    A pipeline's own `predict` answers for anything. This gives no label to a file that is broken,
    of the wrong modality, without lung, with an empty region or unlike the training data, and turns
    an inverted picture back.

    Parameters
    ----------
    model : fitted pipeline
        From images to classes, numbers or risks. It is not changed.
    inputs : path, Dataset, or list of paths, records or arrays
        Files, folders and manifests. A model of slices gives a row for each slice of a scan.
    by_scan : bool, default False
        Whether to give a row for each scan instead, as `SlicePooler` pools it.
    segment : str, optional
        For a model of one drawn region, a folder may hold each CT with its SEG or RTSTRUCT. Where
        those have several segments or ROIs, this names the one to measure.
    any_image : bool, default False
        Whether to answer for images of another modality and unfamiliar ones too.
    adapt : bool, default False
        Whether `ComBat` first learns the inputs' new sites, from a few dozen images or more each.
    site : str, optional
        Where all the inputs are from, for `ComBat`, in place of a manifest's column.
    false_alarm_rate : float, default 0.01
        As in `unfamiliar`.

    Returns
    -------
    DataFrame
        `image`, `scan`, `status`, the answer, its scores and `reason`, then a manifest's columns.
        `positive_class` names the class that was taken as the disease.

    See Also
    --------
    evaluate_fitted : Scores the answers where the outcomes are known.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(12, 2, size=128, random_state=0)
    >>> result = fl.evaluate({"ct": fl.recipes.default()}, data, cv=2, audit=False, refit=True)
    >>> noise = np.random.default_rng(0).random((128, 128))
    >>> fl.predict(result.models["ct"], [data.images[0], noise])["status"].tolist()
    ['ok', 'wrong modality']
    """
    sample = SlicePooler.from_fitted(model).sample
    options |= {"region": drawn_region(model), "segment": segment}
    work = read_inputs(inputs, sample, n_jobs=n_jobs, verbose=verbose, **options)
    tables = prediction_tables(model, work, any_image, adapt, site, false_alarm_rate)
    return tables[by_scan]


def drawn_region(model: Any) -> str | None:
    """Return the annotation that a model measures, if there is exactly one."""
    regions = {step.region for step in resolve(model).of_type(AnnotatedMask)}
    return regions.pop() if len(regions) == 1 else None


def prediction_tables(
    model: Any,
    work: Worklist,
    any_image: bool,
    adapt: bool,
    site: str | None,
    false_alarm_rate: float,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table of the model's samples, and the table of scans."""
    pooler = copy.copy(SlicePooler.from_fitted(copy.deepcopy(model) if adapt else model))
    pooler.false_alarm_rate, pooler.n_jobs = false_alarm_rate, work.n_jobs
    if pooler.training_record_.get("profile") is None and not any_image:
        warnings.warn(
            "The model does not know its training features, so inputs that are unlike them get an"
            " answer too. Models with features from evaluate(refit=True) or from train do know.",
            SafeguardWarning,
            stacklevel=3,
        )

    batches = {part.batch for part in resolve(pooler.estimator_).of_type(ComBat)}
    if (adapt or site is not None) and not batches:
        raise ValueError("adapt and site are for a model with ComBat, and this one has none.")
    if site is not None:
        work.images = [image.with_metadata(dict.fromkeys(batches, site)) for image in work.images]

    def answer(rows: list[int]) -> pd.DataFrame:
        if adapt:
            images = work.images_at(rows)
            _warn_of_small_batches(pooler.adapt(images), images, batches)
        return pooler.answer(work.images_at(rows), withhold=False).set_axis(rows)

    with sharing_results():
        screen(work, resolve(pooler.estimator_), any_image=any_image, is_fitted=True)
        found = work.run_on_usable(answer)
    answers = pd.concat([found, work.statuses.drop(found.index)]).sort_index()
    names = pd.DataFrame([(i.name, i.scan) for i in work.images], columns=["image", "scan"])
    scans = _scans(work, pooler, answers, names["scan"])
    if not any_image:
        # Only now, or one odd slice would withhold its whole scan's answer.
        answers, scans = pooler.withheld(answers), pooler.withheld(scans)
    scans["reason"] = scans["reason"].fillna(scans["status"].map(_EXPLANATIONS))
    positive = pooler.training_record_.get("positive")
    if positive is not None:
        answers["positive_class"] = scans["positive_class"] = str(positive)
    cells = work.cells.drop(columns=["image", "slice"], errors="ignore")
    by_scan = _with_cells(scans, shared_cells(cells, names["scan"]))
    return _with_cells(names.join(answers), cells), by_scan.reset_index(drop=True)


def _warn_of_small_batches(adapted: list[str], images: list[LungImage], columns: set[str]) -> None:
    patients = [image.patient or image.scan for image in images]
    for column in columns:
        for batch, doubt in doubts_about_batches(images, column, patients).items():
            if batch in adapted:
                warnings.warn(doubt, DataWarning, stacklevel=2)


def _scans(
    work: Worklist, pooler: SlicePooler, answers: pd.DataFrame, scan: pd.Series
) -> pd.DataFrame:
    """Pool each scan's slices. With one of them unreadable, a scan gets no answer."""
    answers, is_shared = answers.copy(), has_several_regions(work.images)
    for rows in scan.groupby(scan, sort=False).indices.values():
        failed = answers["reason"].iloc[rows][answers["status"].iloc[rows] == ERROR]
        if is_shared[rows].any():
            answers.loc[rows, ["status", "reason"]] = _SEVERAL_REGIONS, None
        elif reason := failed.iloc[0] if len(failed) else _damage(work, rows[0]):
            answers.loc[rows, ["status", "reason"]] = ERROR, reason
    scans = pooler.pool(answers, scan)
    is_unanswered = ~scans["status"].isin([OK, SCORE_ONLY])
    scans.loc[is_unanswered, "reason"] = answers["reason"].groupby(scan).first()
    scans.insert(0, "scan", scans.index)
    return scans


def _damage(work: Worklist, row: int) -> str:
    """Return why a row's series may be incomplete, if one of its files had no readable header."""
    scan = work.images[row].source.scan
    try:
        if scan is not None:
            scan.open()
    except ImageError as error:
        return error.cause
    return ""


def _with_cells(table: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Put a manifest's columns after ours."""
    joined = join_cells(cells, table)
    return joined[[*table, *joined.columns.drop(table.columns)]]
