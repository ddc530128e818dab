"""The plots of predicted survival."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from featurelung.metrics.kaplan_meier import calibration_at, kaplan_meier
from featurelung.metrics.survival import status_at
from featurelung.outcomes.base import as_text
from featurelung.outcomes.risk_groups import HIGH, LOW, RiskGroups, target_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More than for classes, since the censored ones tell less.
_PATIENTS_PER_BIN, _MOST_BINS = 40, 10
_COLOURS = {LOW: "C0", HIGH: "C3"}


def draw_survival(
    groups: RiskGroups, time_name: str, ax: Axes, table: pd.DataFrame, model: str, unit: str
) -> None:
    """Draw each risk group's Kaplan-Meier curve and band, over a table of the numbers at risk."""
    last = groups.y["time"].max()
    ax.locator_params("x", nbins=6)
    ax.set(xlim=(0, 1.02 * last), ylim=(0, 1.02), ylabel="Share without the event")
    ax.set_xlabel(as_text(time_name[:1].upper() + time_name[1:]))
    title = f"High risk has {groups.contrast()}".replace(" (", "\n(")
    if len(set(groups.strata)) > 1 and 0 < (pooled := groups.pooled_ratio()) < np.inf:
        title += f"\nwithin test sets, and {pooled:.2f} pooled, as drawn"
    ax.set_title(title, fontsize="medium")
    ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= last]
    _write_below(ax, 0, 0, "At risk", offset=-16, ha="right")
    for line, (name, colour) in enumerate(_COLOURS.items(), 1):
        y = groups.y[groups.groups == name]
        if not len(y):
            continue
        curve = kaplan_meier(y, np.union1d(y["time"], 0))
        label = f"{name.capitalize()} risk, {y['event'].sum()} events"
        ax.step(curve.index, curve["survival"], where="post", color=colour, label=label)
        ax.fill_between(
            curve.index, curve["low"], curve["high"], step="post", color=colour, alpha=0.15, lw=0
        )
        ax.plot(curve["survival"][y["time"][~y["event"]]], "|", color=colour, markersize=4)
        _write_below(ax, 0, line, name.capitalize(), offset=-16, ha="right", color=colour)
        for tick, count in kaplan_meier(y, ticks)["at_risk"].items():
            _write_below(ax, tick, line, str(count), ha="center", color=colour)


def draw_calibration(
    horizon: float, words: str, ax: Axes, table: pd.DataFrame, model: str, unit: str
) -> None:
    """Draw Kaplan-Meier's risk by the horizon, in bins of the predicted one, by patient."""
    table = table.drop_duplicates("patient")
    n_bins = int(np.clip(len(table) // _PATIENTS_PER_BIN, 3, _MOST_BINS))
    bins = calibration_at(target_of(table), table["probability"].to_numpy(float), horizon, n_bins)
    bars = [bins["observed"] - bins["low"], bins["high"] - bins["observed"]]
    ax.axline((0, 0), slope=1, color="0.7", linestyle=":")
    ax.errorbar(
        bins["predicted"],
        bins["observed"],
        bars,
        fmt="o-",
        elinewidth=1,
        label=f" {as_text(model)}",
    )
    ax.set(xlabel="Predicted probability", ylabel="Observed, by Kaplan-Meier", aspect="equal")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), title=f"Calibration at {as_text(words)}")


def draw_decision_curve(
    horizon: float, words: str, ax: Axes, table: pd.DataFrame, model: str, unit: str
) -> None:
    """Draw the net benefit of acting on the event by the horizon, weighted for censoring."""
    is_case, (weights,) = status_at(target_of(table), horizon, np.ones((1, len(table))))
    cuts, shares = np.linspace(0.01, 0.9, 90)[:, None], weights / (weights.sum() or 1)
    gains = shares * np.where(is_case, 1, -cuts / (1 - cuts))
    if not ax.has_data():
        ax.plot(cuts, gains.sum(axis=1), "0.5", label="Treat all")
        ax.axhline(0, color="0.5", linestyle=":", label="Treat none")
    is_treated = table["probability"].to_numpy(float) >= cuts
    ax.plot(cuts, (gains * is_treated).sum(axis=1), label=f" {as_text(model)}")
    highest, title = max(shares @ is_case, 0.01), f"Decision curve at {as_text(words)}"
    ax.set(xlabel="Threshold probability", ylabel="Net benefit", title=title)
    ax.set(xlim=(0, 0.9), ylim=(-0.25 * highest, 1.1 * highest))


def _write_below(ax: Axes, time: Any, line: int, text: str, offset: int = 0, **style: Any) -> None:
    place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
    ax.annotate(text, (time, 0), (offset, -32 - 12 * line), size="small", **place, **style)
