"""The report's plots."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from featurelung._docstrings import documented_like
from featurelung.image.arrays import bounding_box, grow_box
from featurelung.image.overlay import colours_of, overlay
from featurelung.image.record import LungImage
from featurelung.inference.explanation import Explanation
from featurelung.inference.resolver import resolve
from featurelung.outcomes.base import as_text
from featurelung.selection.genetic import GeneticSelector

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

# The plots in which several models can share one pair of axes.
_SHARED = ("roc", "calibration", "decision_curve")
_N_IMPORTANCES = 12


def plot_confusion(result: Evaluation, *, model: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the counts of true against predicted classes behind the verdict.

    Parameters
    ----------
    result : Evaluation
        What `evaluate` returned.
    model : str, optional
        One of the evaluated pipelines, by default the first.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    See Also
    --------
    plot_roc

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2, audit=False)
    >>> fl.plot_confusion(result).figure.savefig("confusion.png")
    """
    return _draw("confusion", result, model, ax)


@documented_like(plot_confusion)
def plot_roc(result: Evaluation, *, model: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the ROC curve of the positive class, or of each class against the rest.

    Each split has a curve of its own, and this is their mean.

    Returns
    -------
    Axes

    See Also
    --------
    plot_calibration, plot_confusion

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2, audit=False)
    >>> fl.plot_roc(result).figure.savefig("roc.png")
    """
    return _draw("roc", result, model, ax)


@documented_like(plot_confusion)
def plot_calibration(
    result: Evaluation, *, model: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how often a class is true against the probability given to it, with 95% intervals.

    Returns
    -------
    Axes

    See Also
    --------
    plot_decision_curve, plot_roc

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2, audit=False)
    >>> fl.plot_calibration(result).figure.savefig("calibration.png")
    """
    return _draw("calibration", result, model, ax)


@documented_like(plot_confusion)
def plot_decision_curve(
    result: Evaluation, *, model: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the net benefit of acting on the risks, beside treating everyone and no one.

    Returns
    -------
    Axes

    See Also
    --------
    plot_calibration

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2, audit=False)
    >>> fl.plot_decision_curve(result).figure.savefig("benefit.png")
    """
    return _draw("decision_curve", result, model, ax)


@documented_like(plot_confusion)
def plot_agreement(result: Evaluation, *, model: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a regressor's predictions against the true values.

    Returns
    -------
    Axes

    See Also
    --------
    plot_importances

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> import pandas as pd
    >>> from sklearn.linear_model import Ridge
    >>> sizes = np.linspace(4, 30, 20)
    >>> table = pd.DataFrame({"patient": range(20), "size": sizes, "label": np.log(sizes)})
    >>> result = fl.evaluate(Ridge(), table, cv=2, audit=False)
    >>> fl.plot_agreement(result).figure.savefig("agreement.png")
    """
    return _draw("agreement", result, model, ax)


@documented_like(plot_confusion)
def plot_survival(result: Evaluation, *, model: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw Kaplan-Meier curves of the test patients above and below the median risk in training.

    It has the numbers at risk, the hazard ratio and the log-rank test.

    Returns
    -------
    Axes

    See Also
    --------
    kaplan_meier, plot_calibration

    Examples
    --------
    >>> import featurelung as fl
    >>> import pandas as pd
    >>> days = [90, 400, 150, 800, 30, 700, 260, 900] * 3
    >>> table = pd.DataFrame({"patient": range(24), "days": days, "stage": [3, 2, 2, 1] * 6})
    >>> table["died"] = table["days"] < 800
    >>> result = fl.evaluate(fl.CoxModel(), table, time="days", event="died", cv=2, audit=False)
    >>> fl.plot_survival(result).figure.savefig("survival.png")
    """
    return _draw("survival", result, model, ax)


@documented_like(plot_confusion)
def plot_selection(fitted: Any, *, model: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the progress of a `GeneticSelector`, or of the one in a pipeline or an evaluation.

    Parameters
    ----------
    fitted : GeneticSelector, pipeline or Evaluation
        What holds the fitted selector.

    Returns
    -------
    Axes

    See Also
    --------
    GeneticSelector

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> X = np.random.default_rng(0).normal(size=(40, 6))
    >>> selector = fl.GeneticSelector(n_generations=3, random_state=0).fit(X, X[:, 0] > 0)
    >>> fl.plot_selection(selector).figure.savefig("selection.png")
    """
    if hasattr(fitted, "headline_metrics"):
        fitted = fitted.models[fitted.name_of(model)]
    selector = _fitted_selector(fitted)
    if selector is None:
        raise ValueError("There is no fitted GeneticSelector to draw.")
    ax, history = _axes(ax), pd.DataFrame(selector.history_)
    ax.plot(history["best_fitness"], label="best")
    ax.plot(history["mean_fitness"], label="mean")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(
        xlabel="Generation", ylabel="Fitness (not a test score)", title="The selector's progress"
    )
    return _with_legend(ax)


@documented_like(plot_confusion)
def plot_importances(
    result: Evaluation, *, model: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the features whose shuffling costs the true class the most.

    Returns
    -------
    Axes

    See Also
    --------
    plot_selection, explain

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2)
    >>> fl.plot_importances(result).figure.savefig("importances.png")
    """
    table = result.rows_of(result.importances, model).head(_N_IMPORTANCES)[::-1]
    if table.empty:
        raise ValueError(
            "There are no importances: they need a pipeline with features, and audit=True."
        )
    ax = _axes(ax)
    ax.barh([as_text(name) for name in table["feature"]], table["importance"])
    ax.set(xlabel=f"{result.outcome.merit_words} when shuffled", title="Feature importances")
    return ax


@documented_like(plot_confusion)
def plot_masks(image: LungImage, *, ax: Axes | None = None) -> Axes:
    """Draw a segmented image, with each mask outlined and named in a legend.

    Of a scan, it shows the slice with the most of its smallest region.

    Parameters
    ----------
    image : LungImage
        A record that has been through a segmenter.

    Returns
    -------
    Axes

    See Also
    --------
    write_masks

    Examples
    --------
    >>> import featurelung as fl
    >>> (image,) = fl.WatershedLungMask().transform(fl.make_phantoms(1, 1).images)
    >>> fl.plot_masks(image).figure.savefig("masks.png")
    """
    ax, loaded = _axes(ax), image.load()
    ax.imshow(overlay(loaded))
    if colours := colours_of(loaded.masks):
        lines = [
            Line2D([], [], color="#{:02x}{:02x}{:02x}".format(*colour))
            for colour in colours.values()
        ]
        ax.legend(lines, list(map(as_text, colours)), loc="lower right", fontsize="small")
    ax.set_title(as_text(image.name))
    ax.set_axis_off()
    return ax


@documented_like(plot_confusion)
def plot_explanation(explanation: Explanation, *, ax: Axes | None = None) -> Axes:
    """Draw the map of `explain` over the image: red speaks for the answer, and blue against it.

    Of a scan, it shows the slice that weighs the most.

    Parameters
    ----------
    explanation : Explanation
        What `explain` returned.

    Returns
    -------
    Axes

    See Also
    --------
    explain

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> why = fl.explain(model.fit(data.images, data.target), data.images[1])
    >>> fl.plot_explanation(why).figure.savefig("where.png")
    """
    image, falls = explanation.image.load(), explanation.map
    if image.ndim == 3:
        index = int(np.argmax([np.nansum(np.abs(plane)) for plane in falls]))
        image, falls = image.slice(index), falls[index]
    ax, limit = _axes(ax), np.nanmax(np.abs(falls), initial=1e-12)
    picture = overlay(image, 1024)
    extent = ax.imshow(picture).get_extent()
    if np.isfinite(falls).any():  # A nodule would be a speck in the whole image.
        box = bounding_box(np.isfinite(falls))
        rows, columns = grow_box(box, [max(falls[box].shape) // 2] * 2, falls.shape)
        down, across = np.divide(picture.shape[:2], falls.shape)
        ax.set_xlim(columns.start * across, columns.stop * across)
        ax.set_ylim(rows.stop * down, rows.start * down)
    drawn = ax.imshow(
        falls, "RdBu_r", vmin=-limit, vmax=limit, alpha=0.6, extent=extent, interpolation="nearest"
    )
    fall = "Estimated fall" if explanation.is_map_estimated else "Fall"
    ax.figure.colorbar(drawn, ax=ax, shrink=0.7, label=f"{fall} in score without the tile")
    label = explanation.label
    ax.set_title(
        as_text(
            f"{explanation.image.name}: {label:.3g}"
            if isinstance(label, float)
            else f"{explanation.image.name}: {label}"
        )
    )
    ax.set_axis_off()
    return ax


def figures_of(result: Evaluation, model: str, but: Collection[str] = ()) -> dict[str, Figure]:
    """Return by name each plot that applies to one model, but for some of the outcome's."""
    names = result.outcome.plots(result.headline_predictions(model, result.level))
    figures = {
        name: _draw(name, result, model, _figure(4).subplots()).figure
        for name in names
        if name not in but
    }
    if _fitted_selector(result.models[model]):
        figures["selection"] = plot_selection(result, model=model, ax=_figure(4).subplots()).figure
    if not result.rows_of(result.importances, model).empty:
        ax = _figure(8).subplots()
        figures["importances"] = plot_importances(result, model=model, ax=ax).figure
    return cast("dict[str, Figure]", figures)


def shared_figures(result: Evaluation) -> dict[str, Figure]:
    """Return the plots that show all the models at once."""
    figures: dict[str, Figure] = {}
    for model in result.models:
        table = result.headline_predictions(model, result.level)
        # With a curve for each class, there is no room for a second model's.
        for name in () if result.outcome.parts(table) else result.outcome.plots(table):
            if name in _SHARED:
                figure = figures.setdefault(name, _figure(4))
                _draw(name, result, model, figure.gca())
    return figures


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def _with_legend(ax: Axes) -> Axes:
    if ax.get_legend_handles_labels()[0]:
        # A long name may stick out, but must not squeeze the axes.
        ax.legend(frameon=False, fontsize="small").set_in_layout(False)
    return ax


def _draw(name: str, result: Evaluation, model: str | None, ax: Axes | None) -> Axes:
    table = result.headline_predictions(model, result.level)
    plots = result.outcome.plots(table)
    if name not in plots:
        raise ValueError(
            f"This model's answers make no {name.replace('_', ' ')} plot. They make:"
            f" {', '.join(f'plot_{other}' for other in plots)}."
        )
    ax = _axes(ax)
    plots[name](ax, table, result.name_of(model), result.unit())
    return _with_legend(ax)


def _fitted_selector(model: Any) -> GeneticSelector | None:
    selectors = resolve(model).of_type(GeneticSelector)
    return next((selector for selector in selectors if hasattr(selector, "history_")), None)


def _figure(width: float) -> Figure:
    return Figure(figsize=(width, 3.8), dpi=140, layout="constrained")
