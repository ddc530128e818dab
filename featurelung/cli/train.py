"""featurelung train, and featurelung evaluate"""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from featurelung.cli.inputs import load_model, mention_unused, read_study
from featurelung.cli.messages import say
from featurelung.cli.output import own_results, results
from featurelung.cli.run import Run
from featurelung.cli.screening import screen
from featurelung.cli.study_options import StudyOptions
from featurelung.cli.variants import variants
from featurelung.cli.worklist import EMPTY_REGION, NO_LUNG, OK, Worklist
from featurelung.datasets.dataset import Dataset
from featurelung.datasets.manifest import column_name
from featurelung.evaluation import evaluate as evaluation
from featurelung.evaluation.result import Evaluation
from featurelung.inference.pooling import SlicePooler
from featurelung.inference.resources import set_resources

REPORTS = ["metrics.json", "report.html"]


def train(
    run: Run,
    out: Path,
    classifier: list[str] | None,
    select: bool,
    covariate: list[str] | None,
    splits: int,
    leave_out: str | None,
    label: str,
    positive: str | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """Write the models and their reports."""
    study, label = StudyOptions(**options), column_name(label)
    classifiers = list(dict.fromkeys(map(str, classifier or ())))
    covariates = [column_name(name) for name in covariate or ()]
    leave_out = leave_out and column_name(leave_out)
    if study.recipe == "azam2023" and (classifiers or select or covariates):
        raise ValueError("The azam2023 recipe classifies pictures, and has no table to work on.")
    if label in covariates:
        raise ValueError(f"{label} is the outcome, and as a covariate would give itself away.")
    files = ["model.joblib", *(f"model_{name}.joblib" for name in classifiers[1:])]
    # An earlier run's other models would no longer match the report.
    earlier = [name for name in own_results(out) if fnmatch(name, "model_*.joblib")]
    names = list(dict.fromkeys([*files, *REPORTS, "tables", "figures", *earlier]))
    with results(out, names, overwrite, run.inputs) as draft:
        work = study.read(run, label)
        _require_labels(work, study.data, label)
        _require_covariates(work, covariates)
        recipe = study.screened_pipeline(work, is_training=True)
        pipelines = variants(recipe, classifiers, select, covariates)
        for pipeline in pipelines:
            set_resources(pipeline, run.jobs, study.cache or True)
        titles = classifiers or [f"the {'radiomics' if study.region else study.recipe} recipe"]
        mention_unused(work.cells, pipelines[0], label, leave_out or "", is_kept=False)
        score = partial(
            evaluation.evaluate,
            dict(zip(titles, pipelines, strict=True)),
            n_splits=splits,
            leave_out=leave_out,
            positive=positive,
            refit=True,
        )
        result = _score_usable(work, label, score)
        write_reports(result, draft)
        result.save(draft)
        for title, file in zip(titles, files, strict=True):
            save_model(result.models[title], draft / file)


def evaluate(
    run: Run,
    model: Path,
    data: Path,
    out: Path,
    label: str,
    positive: str | None,
    patient_pattern: str | None,
    overwrite: bool,
) -> None:
    """Write the reports of a saved model."""
    label = column_name(label)
    with results(out, REPORTS, overwrite, run.inputs) as draft:
        fitted = load_model(run, model)
        sample = SlicePooler.from_fitted(fitted).sample
        work = read_study(run, data, sample=sample, label=label, patient_pattern=patient_pattern)
        _require_labels(work, data, label)
        screen(work, fitted)
        # A model fitted in Python may have numbers for classes, where a manifest has text.
        classes = {str(name): name for name in np.asarray(getattr(fitted, "classes_", [])).tolist()}
        work.cells[label] = (
            work.cells[label].map(lambda name: classes.get(name, name)).astype(object)
        )
        mention_unused(work.cells, fitted, label, is_kept=False)
        disease = classes.get(str(positive), positive)
        score = partial(evaluation.evaluate_fitted, fitted, positive=disease)
        write_reports(_score_usable(work, label, score), draft)


def write_reports(result: Evaluation, folder: Path) -> None:
    """Write metrics.json and report.html, and print the verdict."""
    result.to_json(folder / "metrics.json")
    result.to_html(folder / "report.html")
    print(result)


def save_model(model: Any, path: Path) -> None:
    """Save a model without this run's cache folder and number of jobs."""
    set_resources(model, n_jobs=None)
    joblib.dump(getattr(model, "best_estimator_", model), path)


def _require_labels(work: Worklist, data: Path, label: str) -> None:
    if label not in work.cells:
        raise ValueError(
            f"{data} has no labels. Add a label column, name another with --label, or put the"
            " images in a folder for each class."
        )


def _require_covariates(work: Worklist, names: list[str]) -> None:
    known = [
        *work.cells,
        *(name for image in work.at(work.rows(OK)[:1]) for name in image.metadata),
    ]
    for name in names:
        if name not in known:
            columns = ", ".join(dict.fromkeys(known))
            raise ValueError(f"--covariate {name} is no column of the study. It has: {columns}.")


def _score_usable(work: Worklist, label: str, score: Callable[..., Evaluation]) -> Evaluation:
    """Score the rows that suit the pipeline."""
    if n_empty := len(work.rows(EMPTY_REGION)):
        say(f"Left out {n_empty} image(s) whose region is empty.")
    groups = None if "patient" in work.cells else "similar"
    if groups:
        say("No patient ids were found, so group_similar keeps look-alike images together instead.")

    def attempt(rows: list[int]) -> Evaluation:
        if not rows:
            raise ValueError("None of the images is of the kind that the model is for.")
        frame = work.cells.iloc[rows].reset_index(drop=True).infer_objects()
        return score(
            Dataset(work.at(rows), frame, label), groups=groups, n_jobs=work.run.jobs, verbose=True
        )

    return work.together(attempt, NO_LUNG)
