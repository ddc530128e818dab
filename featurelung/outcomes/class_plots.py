"""The plots of predicted classes."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.stats import beta
from sklearn.metrics import confusion_matrix, roc_curve

from featurelung.metrics.class_scorers import net_benefit
from featurelung.metrics.classification import auc
from featurelung.outcomes.base import as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PATIENTS_PER_BIN, _MOST_BINS = 25, 10


def draw_confusion(labels: list[Any], ax: Axes, table: pd.DataFrame, model: str, unit: str) -> None:
    """Draw the counts of true against predicted classes."""
    counts = confusion_matrix(table["label"], table["predicted"], labels=labels)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        ax.text(column, row, str(count), ha="center", va="center", color=colour)
    names = [as_text(textwrap.fill(str(label), 14)) for label in labels]
    ax.set_xticks(range(len(names)), names)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="Predicted", ylabel="True", title=f"Predictions by {unit}")


def draw_roc(
    labels: list[Any],
    ranked: np.ndarray,
    strata: np.ndarray,
    ax: Axes,
    table: pd.DataFrame,
    model: str,
    unit: str,
) -> None:
    """Draw the mean of the strata's curves, each weighted by its pairs. Its area is the AUC."""
    _unit_square(ax, "1 - specificity", "Sensitivity", f"ROC by {unit}")
    false_rates = np.linspace(0, 1, 501)
    for label, scores in zip(labels, ranked.T, strict=True):
        is_member, curves, n_pairs = (table["label"] == label).to_numpy(), [], []
        for rows in pd.Series(strata).groupby(strata).indices.values():
            if 0 < is_member[rows].sum() < len(rows):
                curves.append(np.interp(false_rates, *roc_curve(is_member[rows], scores[rows])[:2]))
                n_pairs.append(is_member[rows].sum() * (~is_member[rows]).sum())
        if curves:
            area = auc(is_member, scores, np.ones((1, len(table))), strata)[0]
            name = as_text(model if len(labels) == 1 else label)
            mean = np.average(curves, axis=0, weights=n_pairs)
            ax.plot([0, *false_rates], [0, *mean], label=f" {name} (AUC {area:.2f})")


def draw_calibration(
    labels: list[Any], ax: Axes, table: pd.DataFrame, model: str, unit: str
) -> None:
    """Draw each class's share in bins of equal size, with an exact interval for their patients."""
    _unit_square(ax, "Predicted probability", "Observed share", f"Calibration by {unit}")
    n_bins = int(np.clip(table["patient"].nunique() // _PATIENTS_PER_BIN, 3, _MOST_BINS))
    for label in labels:
        risks = table[f"score_{label}"]
        bins = table.assign(risk=risks, is_member=table["label"] == label).groupby(
            np.ceil(risks.rank(pct=True) * n_bins)
        )
        observed, n = bins["is_member"].mean().to_numpy(), bins["patient"].nunique().to_numpy()
        low = np.nan_to_num(beta.ppf(0.025, observed * n, n - observed * n + 1), nan=0)
        high = np.nan_to_num(beta.ppf(0.975, observed * n + 1, n - observed * n), nan=1)
        name = as_text(model if len(labels) == 1 else label)
        bars = [observed - low, high - observed]
        ax.errorbar(bins["risk"].mean(), observed, bars, fmt="o-", elinewidth=1, label=f" {name}")


def draw_decision_curve(
    positive: Any, ax: Axes, table: pd.DataFrame, model: str, unit: str
) -> None:
    """Draw the net benefit of acting on the model, beside acting on everyone and on no one."""
    is_positive, cuts = (table["label"] == positive).to_numpy(), np.linspace(0.01, 0.9, 90)
    if not ax.has_data():
        ax.plot(cuts, net_benefit(is_positive, np.ones(len(table)), cuts), "0.5", label="Treat all")
        ax.axhline(0, color="0.5", linestyle=":", label="Treat none")
    risks = table[f"score_{positive}"].to_numpy()
    ax.plot(cuts, net_benefit(is_positive, risks, cuts), label=f" {as_text(model)}")
    highest = max(is_positive.mean(), 0.01)
    ax.set(xlabel="Threshold probability", ylabel="Net benefit", title=f"Decision curve by {unit}")
    ax.set(xlim=(0, 0.9), ylim=(-0.25 * highest, 1.1 * highest))


def _unit_square(ax: Axes, across: str, up: str, title: str) -> None:
    ax.plot([0, 1], [0, 1], color="0.7", linestyle=":")
    limits = (-0.02, 1.02)
    ax.set(xlabel=across, ylabel=up, title=title, xlim=limits, ylim=limits, aspect="equal")
