"""featurelung train, and featurelung evaluate"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import joblib
from sklearn.pipeline import Pipeline

from featurelung import recipes
from featurelung.cli.batch import Batch, say, set_resources
from featurelung.cli.output import results
from featurelung.datasets.dataset import Dataset
from featurelung.evaluation import evaluate as evaluation
from featurelung.evaluation.result import Evaluation

REPORTS = ["metrics.json", "report.html"]


def train(
    batch: Batch,
    data: Path,
    out: Path,
    modality: str,
    recipe: str,
    splits: int,
    positive: str | None,
    patient_pattern: str | None,
    cache: Path | None,
    overwrite: bool,
) -> None:
    """Write the model and its reports."""
    with results(out, ["model.joblib", *REPORTS], overwrite) as draft:
        pipeline = make_recipe(recipe, modality, batch.jobs, cache)
        dataset, options = _prepare(batch, data, patient_pattern, pipeline)
        result = evaluation.evaluate(
            {f"the {recipe} recipe": pipeline},
            dataset,
            n_splits=splits,
            positive=positive,
            refit=True,
            **options,
        )
        write_reports(result, draft)
        save_model(result, draft)


def evaluate(
    batch: Batch,
    model: Path,
    data: Path,
    out: Path,
    positive: str | None,
    patient_pattern: str | None,
    overwrite: bool,
) -> None:
    """Write the reports of a saved model."""
    with results(out, REPORTS, overwrite) as draft:
        fitted = batch.model(model)
        dataset, options = _prepare(batch, data, patient_pattern, fitted)
        # A model fitted in Python may have numbers for classes, where a manifest has text.
        classes = {str(label): label for label in fitted.classes_.tolist()}
        dataset.frame["label"] = [classes.get(label, label) for label in dataset.frame["label"]]
        write_reports(
            evaluation.evaluate_fitted(
                fitted, dataset, positive=classes.get(str(positive), positive), **options
            ),
            draft,
        )


def make_recipe(recipe: str, modality: str, jobs: int, cache: Path | None) -> Pipeline:
    """Return the pipeline that the options name."""
    if recipe == "default":
        return recipes.default(str(modality), n_jobs=jobs, memory=cache or True)
    if modality != "ct":
        raise ValueError(f"The {recipe} recipe is for CT. For X-rays, leave --recipe out.")
    return getattr(recipes, recipe)(n_jobs=jobs, memory=cache or True)


def write_reports(result: Evaluation, folder: Path) -> None:
    """Write metrics.json and report.html, and print the verdict."""
    result.to_json(folder / "metrics.json")
    result.to_html(folder / "report.html")
    print(result)


def save_model(result: Evaluation, folder: Path) -> None:
    """Save the model without this run's cache folder and number of jobs."""
    (model,) = result.models.values()
    set_resources(model, jobs=None)
    joblib.dump(getattr(model, "best_estimator_", model), folder / "model.joblib")


def _prepare(
    batch: Batch, data: Path, patient_pattern: str | None, estimator: Any
) -> tuple[Dataset, dict[str, Any]]:
    dataset = batch.dataset(data, patient_pattern)
    if dataset.target is None:
        raise ValueError(
            f"{data} has no labels. Add a label column, or put the images in a folder for each"
            " class."
        )
    if dataset.patients is None:
        say("No patient ids were found, so group_similar keeps look-alike images together instead.")
    groups = "similar" if dataset.patients is None else None
    return batch.usable(dataset, estimator)[0], {
        "groups": groups,
        "n_jobs": batch.jobs,
        "verbose": True,
    }
