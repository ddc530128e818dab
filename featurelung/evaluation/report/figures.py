"""Which plots show an evaluation, each as a figure of its own."""

from __future__ import annotations

from collections.abc import Iterator

from matplotlib.figure import Figure

from featurelung.evaluation.outcomes import Classes
from featurelung.evaluation.report import plots
from featurelung.evaluation.tables import ResultTables
from featurelung.inference.inspection import steps_of
from featurelung.selection.genetic import GeneticSelector


def figures_of(result: ResultTables, model: str) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each plot that applies to one pipeline."""
    has_classes = isinstance(result.outcome, Classes)
    applies = {
        plots.plot_confusion: has_classes,
        plots.plot_roc: has_classes,
        plots.plot_agreement: not has_classes,
        plots.plot_calibration: result.headline_predictions(model)["is_probability"].all(),
        plots.plot_selection: any(
            isinstance(step, GeneticSelector) for step in steps_of(result.models[model])
        ),
        plots.plot_importances: not result.rows_of(result.importances, model).empty,
    }
    for plot in filter(applies.get, applies):
        figure = _figure(8 if plot is plots.plot_importances else 4)
        plot(result, model=model, ax=figure.subplots())
        yield plot.__name__.removeprefix("plot_"), figure


def shared_roc(result: ResultTables) -> Figure | None:
    """Return the ROC curves of several pipelines in one figure."""
    if len(result.models) == 1 or result.positive is None:
        return None
    figure = _figure(4)
    ax = figure.subplots()
    for model in result.models:
        plots.plot_roc(result, model=model, ax=ax)
    return figure


def _figure(width: float) -> Figure:
    return Figure(figsize=(width, 3.8), dpi=140, layout="constrained")
