"""The HTML report."""

from __future__ import annotations

import io
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from featurelung.evaluation.outcomes import Classes
from featurelung.evaluation.report import summaries
from featurelung.evaluation.report.figures import figures_of, shared_roc
from featurelung.evaluation.report.methods import describe_data, methods_paragraph
from featurelung.evaluation.report.overlay import overlay
from featurelung.evaluation.report.templates import data_address, fill_template, jpeg_address
from featurelung.evaluation.tables import ResultTables, versions
from featurelung.inference.inspection import segmented, steps_of
from featurelung.metrics.classification import encode

_N_PICTURES = 8


def render(result: ResultTables) -> str:
    """Return the page. All of the user's text is escaped, and every picture is embedded."""
    roc = shared_roc(result)
    return fill_template(
        "report.html",
        result=result,
        data=describe_data(result),
        side_by_side=summaries.side_by_side(result),
        shared_roc=roc and _chart(roc),
        models=[_section(result, name) for name in result.models],
        methods=methods_paragraph(result),
        versions=versions(),
    )


def _section(result: ResultTables, name: str) -> dict[str, Any]:
    model, predictions = result.models[name], result.headline_predictions(name)
    examples = predictions.drop_duplicates("row").sort_values(["label", "row"])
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
        "splits": splits.set_index("Protocol").map(lambda number: f"{round(number, 2):g}"),
        "charts": {title: _chart(figure) for title, figure in figures_of(result, name)},
        "selection": selection.to_dict("records"),
        "examples": _gallery(result, model, examples),
        "mistakes": _gallery(result, model, _worst_mistakes(result, predictions)),
        "steps": [_describe(step) for step in steps_of(model)],
    }


def _worst_mistakes(result: ResultTables, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the most confident errors, two a patient at most, as neighbours fail alike."""
    if isinstance(result.outcome, Classes):
        scores = predictions[result.outcome.columns].to_numpy()
        truth = encode(predictions["label"].to_numpy(), result.outcome.labels)
        errors = scores.max(axis=1) - scores[np.arange(len(truth)), truth]
    else:
        errors = np.abs(predictions["label"] - predictions["predicted"]).to_numpy()
    ranked = predictions.iloc[np.argsort(-errors)]
    wrong = ranked[ranked["label"] != ranked["predicted"]].drop_duplicates("row")
    return wrong.groupby("patient").head(2).head(_N_PICTURES)


def _gallery(result: ResultTables, model: Any, predictions: pd.DataFrame) -> list[dict[str, Any]]:
    if not result.cohort.images:
        return []
    images = segmented(model, result.cohort.rows(predictions["row"].to_numpy())[0])
    cards = []
    for image, row in zip(images, predictions.to_dict("records"), strict=True):
        if isinstance(result.outcome, Classes):
            answer = f"{row['predicted']} ({row['score_' + str(row['predicted'])]:.2f})"
        else:
            answer = f"{row['predicted']:.3g}"
        cards.append({**row, "answer": answer, "picture": jpeg_address(overlay(image.load(), 384))})
    return cards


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
