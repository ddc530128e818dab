"""featurelung train, and featurelung evaluate"""

from __future__ import annotations

from enum import StrEnum
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import featurelung as fl
from featurelung.cli import options as o
from featurelung.cli.output import own_results, results
from featurelung.cli.run import mention_unused, running

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

REPORTS = ["metrics.json", "report.html"]

Classifier = StrEnum(
    "Classifier", ["logistic", "svm", "logitboost", "elm", "ridge", "cox", "boosted_cox"]
)
Selector = StrEnum("Selector", ["genetic", "lasso", "mrmr", "redundancy", "stable"])


class TrainCommand(o.Command):
    """Takes --select with or without a name, which typer cannot declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Read a bare --select, which may stand before the data, as --select genetic."""

        def is_name(word: str) -> bool:
            return word in list(Selector) or (word.isalpha() and not Path(word).exists())

        words = [
            "--select=genetic" if word == "--select" and not is_name(after) else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, words)


def train(
    data: o.Data,
    out: o.OutFolder,
    label: o.Label = "label",
    positive: o.Positive = None,
    time: o.Time = None,
    event: o.Event = None,
    horizon: o.Horizon = None,
    recipe: o.RecipeOption = o.Recipe.default,
    region: o.Region = None,
    features: o.Features = o.FeatureSet.ibsi,
    sample: o.SampleOption = None,
    classifier: Annotated[
        list[Classifier] | None,
        o.option(
            o.MODEL,
            "logistic, svm, logitboost or elm; ridge for a number; cox or boosted_cox for survival."
            " Repeat it to compare.",
            metavar="NAME",
        ),
    ] = None,
    select: Annotated[
        Selector | None,
        o.option(
            o.MODEL, "genetic (if bare), lasso, mrmr, redundancy or stable.", metavar="[NAME]"
        ),
    ] = None,
    covariate: Annotated[
        list[str] | None,
        o.option(o.MODEL, "A column to add as a feature; repeatable.", metavar="COLUMN"),
    ] = None,
    combat: Annotated[
        str | None,
        o.option(o.MODEL, "Harmonise the features between its values.", metavar="COLUMN"),
    ] = None,
    sensitivity: Annotated[
        float | None,
        o.option(o.MODEL, "Set the threshold to find this share of the ill.", metavar="SHARE"),
    ] = None,
    leave_out: Annotated[
        str | None, o.option(o.MODEL, "Test on each of its values in turn.", metavar="COLUMN")
    ] = None,
    splits: Annotated[
        int, o.option(o.MODEL, "Patient holdouts at each of 0.5 and 0.7.", min=1, metavar="N")
    ] = 5,
    patient: o.Patient = None,
    patient_pattern: o.Pattern = None,
    units: o.UnitsOption = None,
    each_label: o.EachLabel = False,
    each_part: o.EachPart = False,
    modality: o.ModalityOption = None,
    any_image: o.AnyImage = False,
    jobs: o.Jobs = -1,
    cache: o.Cache = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Evaluate a recipe by patient, and write model.joblib, report.html, tables and figures.

    Rows that a manifest marks test are held out and reported on.
    """
    with running(jobs, data) as run:
        from featurelung.cli.study import Measuring, Modelling, score_usable
        from featurelung.datasets.manifest import column_name

        measuring = Measuring(recipe, region, features, sample, modality, any_image, cache)
        classifiers = list(dict.fromkeys(map(str, classifier or ()))) or ["cox"] * bool(time)
        modelling = Modelling(classifiers, select, covariate or [], combat)
        files = ["model.joblib", *(f"model_{name}.joblib" for name in classifiers[1:])]
        # An earlier run's other models would no longer match the report.
        earlier = [name for name in own_results(out) if fnmatch(name, "model_*.joblib")]
        names = list(dict.fromkeys([*files, *REPORTS, "tables", "figures", *earlier]))
        with results(out, names, overwrite, run.inputs) as draft:
            columns = {"label": label, "time": time, "event": event}
            ids = {"patient": patient, "patient_pattern": patient_pattern}
            work = measuring.read(run, data, each_label, each_part, **columns, **ids, units=units)
            modelling.check(work, columns)
            pipelines = modelling.variants(measuring.pipeline(work, is_training=True))
            titles = classifiers or [f"the {'radiomics' if region else recipe} recipe"]
            mention_unused(
                work.cells,
                pipelines[0],
                *columns.values(),
                patient,
                leave_out,
                "site",
                is_kept=False,
            )
            score = partial(
                fl.evaluate,
                dict(zip(titles, pipelines, strict=True)),
                n_splits=splits,
                leave_out=leave_out and column_name(leave_out),
                positive=positive,
                horizon=horizon,
                sensitivity=sensitivity,
                refit=True,
            )
            result = score_usable(work, pipelines[0], columns, score, any_image, is_fitted=False)
            write_reports(result, draft)
            result.save(draft)
            for title, file in zip(titles, files, strict=True):
                save_model(result.models[title], draft / file)


def evaluate(
    model: o.Model,
    data: o.Data,
    out: o.OutFolder,
    label: o.Label = "label",
    positive: o.Positive = None,
    time: o.Time = None,
    event: o.Event = None,
    horizon: o.Horizon = None,
    patient: o.Patient = None,
    patient_pattern: o.Pattern = None,
    units: o.UnitsOption = None,
    any_image: o.AnyImage = False,
    adapt: o.Adapt = False,
    jobs: o.Jobs = -1,
    overwrite: o.Overwrite = False,
) -> None:
    """Score a saved model on an outside test set, and write metrics.json and report.html."""
    with running(jobs, model, data) as run, results(out, REPORTS, overwrite, run.inputs) as draft:
        from featurelung.cli.study import score_usable

        fitted = run.load(model)
        columns = {"label": label, "time": time, "event": event}
        work = run.read(
            data,
            fl.SlicePooler.from_fitted(fitted).sample,
            are_studies=True,
            **columns,
            patient=patient,
            patient_pattern=patient_pattern,
            units=units,
        )
        mention_unused(work.cells, fitted, *columns.values(), patient, "site", is_kept=False)
        score = partial(fl.evaluate_fitted, fitted, positive=positive, horizon=horizon, adapt=adapt)
        write_reports(score_usable(work, fitted, columns, score, any_image, is_fitted=True), draft)


def write_reports(result: Evaluation, folder: Path) -> None:
    """Write metrics.json and report.html, and print the verdict."""
    result.to_json(folder / "metrics.json")
    result.to_html(folder / "report.html")
    print(result)


def save_model(model: Any, path: Path) -> None:
    """Save a model without this run's cache folder and number of jobs."""
    import joblib

    from featurelung.inference.resolver import set_resources

    set_resources(model, n_jobs=None)
    joblib.dump(getattr(model, "best_estimator_", model), path)
