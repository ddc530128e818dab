"""Times to an event, some of them censored, and how well risks predict them.

`weights` has a row for each resample and a column for each sample, and gives a result for each
resample. Samples of different `strata` are never compared, and each stratum has its own censoring.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import _check_sample_weight

from featurelung._jit import kernel
from featurelung.metrics.classification import ratio

TARGET = np.dtype([("event", bool), ("time", float)])

_ANSWERS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def survival_target(
    *, time: Any, event: Any, place: Callable[[Any], str] = "row {}".format
) -> np.ndarray:
    """Return the `y` of a survival model: how long each patient was followed, and how that ended.

    Parameters
    ----------
    time : sequence of numbers
        The time to the event, or else to the last follow-up, in any one unit. It may be text.
    event : sequence
        Whether the event was seen: yes or no, true or false, or 1 or 0.
    place : callable, default <built-in method format of str object at 0x7f3e7645c970>
        Tells an error where a row lies, given its position or its index in a Series.

    Returns
    -------
    structured array
        The fields `event` (bool) and `time` (float), as scikit-survival's estimators take too.

    See Also
    --------
    CoxModel, concordance_index, load_dataset

    Examples
    --------
    >>> import featurelung as fl
    >>> y = fl.survival_target(time=[410, 1295], event=["yes", "no"])
    >>> y["event"].tolist(), y["time"].tolist()
    ([True, False], [410.0, 1295.0])
    """
    if np.ndim(time) != 1 or np.shape(time) != np.shape(event) or not len(time):
        raise ValueError(
            f"time and event must be two lists of one length. Got {np.shape(time)} and"
            f" {np.shape(event)}."
        )
    events, times = _numbers(event, _ANSWERS), _numbers(time, {})
    for kind, cells, is_valid, rule in (
        ("event", event, (events == 0) | (events == 1), "yes or no, true or false, or 1 or 0"),
        ("time", time, np.isfinite(times) & (times >= 0), "a number of 0 or more"),
    ):
        if not is_valid.all():
            raise ValueError(_complaint(kind, pd.Series(cells)[~is_valid], rule, place))
    y = np.empty(len(times), TARGET)
    y["event"], y["time"] = events, times
    return y


def is_survival(y: Any) -> bool:
    """Tell whether y is a structured array of two fields."""
    return len(getattr(getattr(y, "dtype", None), "names", None) or ()) == 2


def as_survival(y: Any) -> np.ndarray:
    """Return a checked target. As in scikit-survival, the first field of y is the event."""
    y = np.asarray(y)
    if not is_survival(y):
        raise ValueError(
            "y must be a structured array of event and time. Make it with survival_target(time=,"
            " event=), or pass time= and event= to load_dataset."
        )
    event, time = y.dtype.names
    if y.dtype[time].kind == "b":
        raise ValueError(f"y must hold the event first and the time second. Got {y.dtype.names}.")
    return survival_target(time=y[time], event=y[event])


def concordance_index(
    y: Any,
    risk: Any,
    *,
    method: str = "harrell",
    horizon: float | None = None,
    strata: Any = None,
    sample_weight: Any = None,
) -> float:
    """Return the share of comparable pairs in which the higher risk had the event sooner.

    A pair is comparable if one had the event while the other was still followed. A censoring
    counts as later than an event at the same time, two events at one time are not compared, and
    equal risks count a half. Chance is 0.5.

    Parameters
    ----------
    y : structured array
        The event and the time, as from `survival_target`.
    risk : sequence of numbers
        Higher for those who are expected to have the event sooner.
    method : {"harrell", "uno"}, default "harrell"
        Harrell's C counts each pair once, and so depends on how soon patients are censored. Uno's
        makes up for the pairs that the censoring in `y` hides.
    horizon : float, optional
        Only events before this time count. Give Uno's C one, since late pairs are few and heavy.
    strata : sequence, optional
        Only pairs within one stratum, such as a site, are compared.
    sample_weight : sequence of numbers, optional
        How many patients each row stands for.

    Returns
    -------
    float

    See Also
    --------
    kaplan_meier, survival_target

    References
    ----------
    Harrell et al. 1982, JAMA 247(18). Uno et al. 2011, Statistics in Medicine 30(10).

    Examples
    --------
    >>> import featurelung as fl
    >>> y = fl.survival_target(time=[100, 200, 300, 400], event=[1, 0, 1, 0])
    >>> fl.concordance_index(y, [0.9, 0.5, 0.1, 0.3])
    0.75
    """
    if method not in ("harrell", "uno"):
        raise ValueError(f"method must be 'harrell' or 'uno'. Got {method!r} instead.")
    y, risk = as_survival(y), np.asarray(risk, dtype=float)
    if risk.shape != y.shape or np.isnan(risk).any():
        raise ValueError(f"risk must be {len(y)} numbers, one for each row of y, and none NaN.")
    weights = _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
    pairs = concordant_pairs(y, risk, weights[None], strata, method, horizon)
    if not pairs.comparable[0]:
        raise ValueError(
            "No pair is comparable: nobody had the event while another patient was still followed."
        )
    return float(pairs.share[0])


class Pairs(NamedTuple):
    """The weight of the pairs in the right order, and of all pairs, in each resample."""

    concordant: np.ndarray
    comparable: np.ndarray

    @property
    def share(self) -> np.ndarray:
        """The C-index, which is NaN without pairs."""
        return ratio(self.concordant, self.comparable)


def concordant_pairs(
    y: np.ndarray,
    risk: np.ndarray,
    weights: np.ndarray,
    strata: Any = None,
    method: str = "harrell",
    horizon: float | None = None,
) -> Pairs:
    """Count the pairs of `concordance_index`."""
    event_weights = weights if horizon is None else weights * (y["time"] < horizon)
    if method == "uno":
        event_weights = ratio(event_weights, _uncensored(y, y["time"], weights, strata) ** 2, 0)
    weights, event_weights = (np.ascontiguousarray(w, float) for w in (weights, event_weights))
    counts, event, time = np.zeros((2, len(weights))), y["event"], y["time"]
    for rows in stratum_rows(strata, len(y)):
        rows = rows[np.lexsort((~event[rows], time[rows]))[::-1]]
        ranks = np.unique(risk[rows], return_inverse=True)[1]
        _add_pairs(counts, rows, event[rows], time[rows], ranks, weights, event_weights)
    return Pairs(*counts)


def status_at(
    y: np.ndarray, horizon: float, weights: np.ndarray, strata: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return who had the event by the horizon, and weights under which that is a plain class.

    Those censored by then pass their weight on to those followed for longer (inverse probability
    of censoring weights), so the weighted share of events is Kaplan and Meier's. In a stratum
    whose follow-up ends before the horizon, only events could be seen, and so nobody has a weight.
    """
    is_case = y["event"] & (y["time"] <= horizon)
    # An event is seen although others are censored on that very day.
    needed = np.where(is_case, np.nextafter(y["time"], -np.inf), horizon)
    is_known = is_case | (y["time"] > horizon)
    is_known &= _uncensored(y, np.full(len(y), horizon), np.ones((1, len(y))), strata)[0] > 0
    return is_case, ratio(weights * is_known, _uncensored(y, needed, weights, strata), 0)


class LifeTable(NamedTuple):
    """The distinct times, and at each the weight that was at risk, had the event or was lost."""

    times: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray
    censored: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray) -> LifeTable:
        """Count once for each row of weights."""
        order = np.argsort(y["time"])
        times, starts = np.unique(y["time"][order], return_index=True)
        events, censored = (
            np.add.reduceat((weights * is_counted)[:, order], starts, axis=1)
            for is_counted in (y["event"], ~y["event"])
        )
        at_risk = np.cumsum((events + censored)[:, ::-1], axis=1)[:, ::-1]
        return cls(times, at_risk, events, censored)


def step_values(steps: np.ndarray, values: np.ndarray, times: Any, start: float) -> np.ndarray:
    """Read curves at some times. They begin at `start`, and take each value at its step."""
    return np.insert(values, 0, start, axis=-1)[..., np.searchsorted(steps, times, side="right")]


def stratum_numbers(strata: Any, n_rows: int) -> np.ndarray:
    """Number the strata from 0. Without any, all rows are in one."""
    if strata is None:
        return np.zeros(n_rows, dtype=np.intp)
    numbers = pd.factorize(pd.Series(strata))[0]
    if len(numbers) != n_rows or (numbers < 0).any():
        raise ValueError(f"strata must have a value for each of the {n_rows} rows.")
    return numbers


def stratum_rows(strata: Any, n_rows: int) -> list[np.ndarray]:
    """Return the rows of each stratum."""
    numbers = stratum_numbers(strata, n_rows)
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])


def _numbers(cells: Any, words: dict[str, float]) -> np.ndarray:
    """Return NaN for a cell that is neither a number nor one of the words."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return cells.astype(float)
    cells = pd.Series(cells)
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, na_value=np.nan)
    text = cells.astype(str).str.strip().str.casefold()
    return text.map(words).fillna(pd.to_numeric(text, errors="coerce")).to_numpy(float)


def _complaint(kind: str, wrong: pd.Series, rule: str, place: Callable[[Any], str]) -> str:
    cell = wrong.iloc[0]
    found = "is missing" if pd.isna(cell) or not str(cell).strip() else f"is {str(cell)!r}"
    column = f" in {wrong.name!r}" if wrong.name not in (None, kind) else ""
    others = f" {len(wrong)} rows need mending." if len(wrong) > 1 else ""
    return f"{place(wrong.index[0])}: the {kind}{column} {found}, and must be {rule}.{others}"


def _uncensored(y: np.ndarray, times: np.ndarray, weights: np.ndarray, strata: Any) -> np.ndarray:
    """Return the chance of being followed beyond each row's time, by Kaplan-Meier in reverse."""
    chances = np.empty(weights.shape)
    for rows in stratum_rows(strata, len(y)):
        table = LifeTable.of(y[rows], weights[:, rows])
        staying = np.pad(table.at_risk[:, 1:], [(0, 0), (0, 1)])
        curves = np.cumprod(ratio(staying, staying + table.censored, 1), axis=1)
        chances[:, rows] = step_values(table.times, curves, times[rows], 1)
    return chances


@kernel
def _add_pairs(
    counts: np.ndarray,
    rows: np.ndarray,
    event: np.ndarray,
    time: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    event_weights: np.ndarray,
) -> None:
    """Go back in time, keeping those who lasted longer in a Fenwick tree over the risks' ranks.

    A pair weighs the event weight of its earlier member times the weight of its later one.
    """
    for resample in range(len(weights)):
        tree, at_rank = np.zeros(len(rows) + 1), np.zeros(len(rows))
        n_later, later_weight = 0, 0.0
        for i in range(len(rows)):
            if not event[i]:
                continue
            while not (event[n_later] and time[n_later] == time[i]):
                weight, node = weights[resample, rows[n_later]], ranks[n_later] + 1
                later_weight += weight
                at_rank[ranks[n_later]] += weight
                while node < len(tree):
                    tree[node] += weight
                    node += node & -node
                n_later += 1
            lower, node = at_rank[ranks[i]] / 2, ranks[i]
            while node:
                lower += tree[node]
                node -= node & -node
            counts[0, resample] += event_weights[resample, rows[i]] * lower
            counts[1, resample] += event_weights[resample, rows[i]] * later_weight
