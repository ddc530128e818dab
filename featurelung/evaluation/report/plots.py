"""The report's plots."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, confusion_matrix, roc_curve

from featurelung._docstrings import documented_like
from featurelung.evaluation.outcomes import Classes
from featurelung.evaluation.report.overlay import overlay
from featurelung.evaluation.tables import ResultTables
from featurelung.image.arrays import bounding_box, grow_box
from featurelung.image.record import LungImage
from featurelung.inference.explanation import Explanation
from featurelung.inference.inspection import steps_of
from featurelung.selection.genetic import GeneticSelector

_N_IMPORTANCES = 12


def plot_confusion(
    result: ResultTables, *, model: str | None = None, ax: Axes | None = None
) -> Axes:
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

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2, audit=False)
    >>> fl.plot_confusion(result).figure.savefig("confusion.png")
    """
    ax, table, labels = _axes(ax), _predictions(result, model), _classes(result).labels
    counts = confusion_matrix(table["label"], table["predicted"], labels=labels)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        ax.text(
            column,
            row,
            str(count),
            ha="center",
            va="center",
            color="white" if shares[row, column] > 0.5 else "black",
        )
    names = [_as_text(textwrap.fill(str(label), 14)) for label in labels]
    ax.set_xticks(range(len(names)), names)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="Predicted", ylabel="True", title=f"Predictions by {result.unit()}")
    return ax


@documented_like(plot_confusion)
def plot_roc(result: ResultTables, *, model: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the ROC curve of the positive class, or of each class against the rest.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2, audit=False)
    >>> fl.plot_roc(result).figure.savefig("roc.png")
    """
    ax = _unit_square(ax, "1 - specificity", "Sensitivity", f"ROC by {result.unit()}")
    for name, is_member, scores in _against_the_rest(result, _predictions(result, model)):
        name = f"{_as_text(result.name_of(model))}: {name}"
        false_rate, true_rate, _ = roc_curve(is_member, scores)
        ax.plot(false_rate, true_rate, label=f" {name} (AUC {auc(false_rate, true_rate):.2f})")
    return _with_legend(ax)


@documented_like(plot_confusion)
def plot_calibration(
    result: ResultTables, *, model: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how often a class is true against the probability given to it, by image.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2, audit=False)
    >>> fl.plot_calibration(result).figure.savefig("calibration.png")
    """
    table = result.headline_predictions(model)
    if not table["is_probability"].all():
        raise ValueError(
            "The classifier gives no probabilities, so there is no calibration to draw."
        )
    ax = _unit_square(
        ax, "Predicted probability", "Observed share", f"Calibration by {result.unit('image')}"
    )
    for name, is_member, scores in _against_the_rest(result, table):
        observed, predicted = calibration_curve(
            is_member, scores.clip(0, 1), n_bins=5 if len(table) < 500 else 10, strategy="uniform"
        )
        ax.plot(predicted, observed, marker="o", label=f" {name}")
    return _with_legend(ax)


@documented_like(plot_confusion)
def plot_agreement(
    result: ResultTables, *, model: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a regressor's predictions against the true values.

    Returns
    -------
    Axes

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
    if isinstance(result.outcome, Classes):
        raise ValueError(
            "This plot needs numbers. For a classifier, plot_confusion draws the result."
        )
    ax, table = _axes(ax), _predictions(result, model)
    middle = table["label"].median()
    ax.axline((middle, middle), slope=1, color="0.7", linestyle=":")
    ax.scatter(table["label"], table["predicted"], s=14, alpha=0.5, linewidths=0)
    ax.set(xlabel="True", ylabel="Predicted", title=f"Predictions by {result.unit()}")
    return ax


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

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> X = np.random.default_rng(0).normal(size=(40, 6))
    >>> selector = fl.GeneticSelector(n_generations=3, random_state=0).fit(X, X[:, 0] > 0)
    >>> fl.plot_selection(selector).figure.savefig("selection.png")
    """
    if isinstance(fitted, ResultTables):
        fitted = fitted.models[fitted.name_of(model)]
    selector = next((step for step in steps_of(fitted) if isinstance(step, GeneticSelector)), None)
    if not hasattr(selector, "history_") or selector is None:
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
    result: ResultTables, *, model: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the features whose shuffling costs the true class the most.

    Returns
    -------
    Axes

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
    ax.barh([_as_text(name) for name in table["feature"]], table["importance"])
    change = (
        "Fall in the true class's score"
        if isinstance(result.outcome, Classes)
        else "Rise in the error"
    )
    ax.set(xlabel=f"{change} when shuffled", title="Feature importances")
    return ax


@documented_like(plot_confusion)
def plot_masks(image: LungImage, *, ax: Axes | None = None) -> Axes:
    """Draw a segmented image, with the lung outlined in blue and lesions in orange.

    Parameters
    ----------
    image : LungImage
        A record that has been through a segmenter.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import featurelung as fl
    >>> (image,) = fl.WatershedLungMask().transform(fl.make_phantoms(1, 1).images)
    >>> fl.plot_masks(image).figure.savefig("masks.png")
    """
    ax = _axes(ax)
    ax.imshow(overlay(image.load()))
    ax.set_title(_as_text(image.name))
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
    ax.figure.colorbar(drawn, ax=ax, shrink=0.7, label=f"{fall} in the score without the tile")
    label = explanation.label
    ax.set_title(
        _as_text(
            f"{explanation.image.name}: {label:.3g}"
            if isinstance(label, float)
            else f"{explanation.image.name}: {label}"
        )
    )
    ax.set_axis_off()
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def _unit_square(ax: Axes | None, across: str, up: str, title: str) -> Axes:
    ax = _axes(ax)
    ax.plot([0, 1], [0, 1], color="0.7", linestyle=":")
    ax.set(
        xlabel=across,
        ylabel=up,
        title=title,
        xlim=(-0.02, 1.02),
        ylim=(-0.02, 1.02),
        aspect="equal",
    )
    return ax


def _with_legend(ax: Axes) -> Axes:
    if ax.get_legend_handles_labels()[0]:
        # A long name may stick out, but must not squeeze the axes.
        ax.legend(frameon=False, fontsize="small").set_in_layout(False)
    return ax


def _predictions(result: ResultTables, model: str | None) -> pd.DataFrame:
    return result.headline_predictions(model, result.level)


def _classes(result: ResultTables) -> Classes:
    if not isinstance(result.outcome, Classes):
        raise ValueError(
            "This plot needs classes. For a regressor, plot_agreement draws the result."
        )
    return result.outcome


def _against_the_rest(
    result: ResultTables, table: pd.DataFrame
) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    for label, column in zip(_classes(result).labels, result.outcome.columns, strict=True):
        is_member = table["label"] == label
        if result.positive in (None, label) and is_member.nunique() == 2:
            yield _as_text(label), is_member, table[column]


def _as_text(label: Any) -> str:
    """Keep Matplotlib from reading a user's dollar signs as mathematics."""
    return str(label).replace("$", r"\$")
