"""The HTML report."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from featurelung.models.inspection import segmented, steps_of
from featurelung.report import plots
from featurelung.report.overlay import overlay
from featurelung.scoring.metrics import encode
from featurelung.scoring.tables import ResultTables, versions, with_interval
from featurelung.selection.genetic import GeneticSelector

_N_PICTURES = 8
_ACRONYMS = {"auc", "npv", "fnr", "fpr", "f1", "mcc"}


def render(result: ResultTables) -> str:
    """Return the page. All of the user's text is escaped, and every picture is embedded."""
    environment = Environment(
        loader=PackageLoader("featurelung.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    return environment.get_template("report.html").render(
        result=result,
        n_patients=len(set(result.cohort.patients)),
        class_counts=pd.Series(result.cohort.labels).value_counts().sort_index().to_dict(),
        models=[_section(result, name) for name in result.models],
        versions=versions(),
    )


def _section(result: ResultTables, name: str) -> dict[str, Any]:
    model, predictions = result.models[name], result.headline_predictions(name)
    charts: dict[str, Callable[..., Any]] = {
        "Confusion matrix": plots.plot_confusion,
        "ROC curve": plots.plot_roc,
    }
    if predictions["is_probability"].all():
        charts["Calibration curve"] = plots.plot_calibration
    if any(isinstance(step, GeneticSelector) for step in steps_of(model)):
        charts["The selector's progress"] = plots.plot_selection
    if not result.rows_of(result.importances, name).empty:
        charts["Feature importances"] = plots.plot_importances
    examples = predictions.drop_duplicates("row").sort_values(["label", "row"])
    examples = examples.iloc[np.unique(np.linspace(0, len(examples) - 1, _N_PICTURES).astype(int))]
    return {
        "name": name,
        "metrics": _metrics_table(result.rows_of(result.metrics, name)),
        "splits": result.rows_of(result.splits, name).to_dict("records"),
        "charts": {title: _chart(plot, result, name) for title, plot in charts.items()},
        "selection": (
            result.rows_of(result.selection, name).query("share > 0").head(15).to_dict("records")
        ),
        "examples": _gallery(result, model, examples),
        "mistakes": _gallery(result, model, _worst_mistakes(result, predictions)),
        "steps": [_describe(step) for step in steps_of(model)],
    }


def _metrics_table(metrics: pd.DataFrame) -> pd.DataFrame:
    cells = metrics.assign(
        text=[with_interval(row, 2) for _, row in metrics.iterrows()],
        column=metrics["protocol"] + ", by " + metrics["level"],
        metric=[
            name.upper() if name in _ACRONYMS else name.replace("_", " ").capitalize()
            for name in metrics["metric"]
        ],
    )
    return cells.pivot_table("text", "metric", "column", aggfunc="first", sort=False)


def _worst_mistakes(result: ResultTables, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the most confident errors, two a patient at most, as neighbours fail alike."""
    scores = predictions[result.classes.columns].to_numpy()
    truth = encode(predictions["label"].to_numpy(), result.classes.labels)
    ranked = predictions.iloc[np.argsort(scores[np.arange(len(truth)), truth] - scores.max(axis=1))]
    wrong = ranked[ranked["label"] != ranked["predicted"]].drop_duplicates("row")
    return wrong.groupby("patient").head(2).head(_N_PICTURES)


def _gallery(result: ResultTables, model: Any, predictions: pd.DataFrame) -> list[dict[str, Any]]:
    images = segmented(model, result.cohort.rows(predictions["row"].to_numpy())[0])
    cards = []
    for image, row in zip(images, predictions.to_dict("records"), strict=True):
        picture = io.BytesIO()
        Image.fromarray(overlay(image.load(), 384)).save(picture, "jpeg", quality=88, subsampling=0)
        cards.append(
            {
                **row,
                "score": row[f"score_{row['predicted']}"],
                "picture": _data_address(picture, "jpeg"),
            }
        )
    return cards


def _chart(plot: Callable[..., Any], result: ResultTables, model: str) -> str:
    figure = Figure(
        figsize=(8 if plot is plots.plot_importances else 4, 3.8), dpi=140, layout="constrained"
    )
    plot(result, model=model, ax=figure.subplots())
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return _data_address(picture, "png")


def _describe(step: Any) -> str:
    if hasattr(step, "transformer_list"):
        return "".join(
            [type(step).__name__, *(f"\n  {_describe(part)}" for _, part in step.transformer_list)]
        )
    settings = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    listed = ", ".join(f"{name}={value!r:.80}" for name, value in settings.items())
    return f"{type(step).__name__}({listed})"


def _data_address(picture: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"
