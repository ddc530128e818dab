"""The HTML report."""

from __future__ import annotations

import io
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from featurelung.evaluation.report import summaries
from featurelung.evaluation.report.methods import describe_data, methods_paragraph
from featurelung.evaluation.report.overlay import overlay
from featurelung.evaluation.report.plots import figures_of, shared_figures
from featurelung.evaluation.report.templates import data_address, fill_template, jpeg_address
from featurelung.inference.resolver import resolve

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

_N_PICTURES = 8


def render(result: Evaluation) -> str:
    """Return the page. All of the user's text is escaped, and every picture is embedded."""
    return fill_template(
        "report.html",
        result=result,
        data=describe_data(result),
        side_by_side=summaries.side_by_side(result),
        shared={title: _chart(figure) for title, figure in shared_figures(result).items()},
        models=[_section(result, name) for name in result.models],
        methods=methods_paragraph(result),
        versions=result.versions,
    )


def _section(result: Evaluation, name: str) -> dict[str, Any]:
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
        "charts": {title: _chart(figure) for title, figure in figures_of(result, name).items()},
        "selection": selection.to_dict("records"),
        "examples": _gallery(result, model, examples),
        "mistakes": _gallery(result, model, _worst_mistakes(result, predictions)),
        "steps": [_describe(step) for step in resolve(model).steps],
    }


def _worst_mistakes(result: Evaluation, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the most confident errors, two a patient at most, as neighbours fail alike."""
    errors = result.outcome.errors(predictions)
    wrong = predictions.iloc[np.argsort(-errors)[: np.count_nonzero(errors > 0)]]
    wrong = wrong.drop_duplicates("row")
    return wrong.groupby("patient").head(2).head(_N_PICTURES)


def _gallery(result: Evaluation, model: Any, predictions: pd.DataFrame) -> list[dict[str, Any]]:
    if not result.cohort.images:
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


def _describe(step: Any) -> str:
    settings = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    members = [member for _, member in settings.pop("transformer_list", settings.pop("steps", []))]
    members += [settings.pop("extractor")] if "extractor" in settings else []
    listed = ", ".join(f"{name}={value!r:.80}" for name, value in settings.items())
    inner = [textwrap.indent(_describe(member), "  ") for member in members if member != "drop"]
    return "\n".join([f"{type(step).__name__}({listed})", *inner])
