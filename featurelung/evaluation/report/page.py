"""The HTML report."""

from __future__ import annotations

import io
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from featurelung.evaluation.report import summaries
from featurelung.evaluation.report.methods import describe_data, methods_paragraphs, settings_text
from featurelung.evaluation.report.plots import figures_of, shared_figures
from featurelung.evaluation.report.templates import data_address, fill_template, jpeg_address
from featurelung.image.overlay import overlay
from featurelung.inference.formula import NoFormulaError
from featurelung.inference.resolver import resolve

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

_N_PICTURES = 8


def render(result: Evaluation) -> str:
    """Return the page. All of the user's text is escaped, and every picture is embedded."""
    shared = shared_figures(result)
    models = [_section(result, name, shared) for name in result.models]
    for place, model in enumerate(models):
        if any(_pictures(model) == _pictures(earlier) for earlier in models[:place]):
            model["examples"] = []
    return fill_template(
        "report.html",
        result=result,
        data=describe_data(result),
        side_by_side=summaries.side_by_side(result),
        shared={title: _chart(figure) for title, figure in shared.items()},
        models=models,
        methods=methods_paragraphs(result),
        settings=settings_text(result),
    )


def _section(result: Evaluation, name: str, shared: Collection[str]) -> dict[str, Any]:
    model, predictions = result.models[name], result.headline_predictions(name)
    examples = predictions.drop_duplicates("row")
    examples = examples.iloc[np.argsort(result.study.strata[examples["row"]], kind="stable")]
    examples = examples.iloc[np.unique(np.linspace(0, len(examples) - 1, _N_PICTURES).astype(int))]
    selection = result.rows_of(result.selection, name).query("share > 0").head(15)
    splits = result.rows_of(result.splits, name).drop(columns=["model", "split"])
    splits = splits.rename(columns=lambda title: title.replace("_", " ").capitalize())
    return {
        "name": name,
        "metrics": summaries.all_metrics(result, name),
        "classes": summaries.by_class(result, name),
        "subgroups": summaries.by_subgroup(result, name),
        "grid": summaries.search_grid(result, name),
        "splits": splits.set_index("Protocol").map(_cell),
        "charts": {
            title: _chart(figure) for title, figure in figures_of(result, name, but=shared).items()
        },
        "selection": selection.to_dict("records"),
        "examples": _gallery(result, model, examples),
        "mistakes": _gallery(result, model, _worst_mistakes(result, predictions)),
        "formula": _formula(result, name),
    }


def _pictures(section: dict[str, Any]) -> list[str]:
    return [card["picture"] for card in section["examples"]]


def _formula(result: Evaluation, name: str) -> str:
    try:
        return f"{summaries.which_fit(result, name)}\n\n{result.formula(name)}"
    except NoFormulaError:
        return ""


def _worst_mistakes(result: Evaluation, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the most confident errors, two a patient at most, as neighbours fail alike."""
    errors = result.outcome.errors(predictions)
    wrong = predictions.iloc[np.argsort(-errors)[: np.count_nonzero(errors > 0)]]
    wrong = wrong.drop_duplicates("row")
    return wrong.groupby("patient").head(2).head(_N_PICTURES)


def _gallery(result: Evaluation, model: Any, predictions: pd.DataFrame) -> list[dict[str, Any]]:
    if not (result.cohort.images and resolve(model).measured):
        return []
    images = resolve(model).segmented(result.cohort.inputs(predictions["row"].to_numpy()))
    return [
        {
            **row,
            "truth": result.outcome.format_truth(row),
            "answer": result.outcome.format_answer(row),
            "picture": jpeg_address(overlay(image.load(), 384)),
        }
        for image, row in zip(images, predictions.to_dict("records"), strict=True)
    ]


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else "" if pd.isna(value) else f"{round(value, 2):g}"


def _chart(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return data_address(picture, "png")
