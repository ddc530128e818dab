"""A linear model as a formula in its features' own units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from featurelung.features.wrappers.combat import ComBat
from featurelung.features.wrappers.nuisance import NuisanceProjection
from featurelung.inference.resolver import Structure, apply_steps, resolve
from featurelung.outcomes.base import Outcome, is_close

INTERCEPT = "(intercept)"
_PROBES_AT_ONCE = 500


class NoFormulaError(ValueError):
    """The model is not a weighted sum of its features. The message says why."""


@dataclass(frozen=True, repr=False)
class Formula:
    """A linear model written out. Printing it gives the formula, and how to read its score.

    Attributes
    ----------
    terms : DataFrame
        A row for the intercept and for each `feature` that is used, with a column of weights for
        each score. Where `scale` is given, the weight multiplies `asinh((x - centre) / scale)`,
        and otherwise x itself. `if_missing` stands in for a missing x.
    scores : list of str
        The columns of weights.
    reading : str
        How the model's answer follows from the scores.

    See Also
    --------
    Evaluation.formula : Returns one.

    Notes
    -----
    It is in the features' own units, and is checked against the model's own answers.
    `Evaluation.save` writes `terms` as CSV. A column of weights, here "score", gives its score from
    a table `x` such as `extract` returns::

        intercept, terms = terms["score"].iloc[0], terms.iloc[1:]
        x = x[terms.index].fillna(terms["if_missing"])
        scaled = np.arcsinh((x - terms["centre"]) / terms["scale"]).fillna(x)
        score = intercept + scaled @ terms["score"]

    Examples
    --------
    >>> import featurelung as fl
    >>> import pandas as pd
    >>> from sklearn.linear_model import LinearRegression
    >>> table = pd.DataFrame({"patient": list("abcdefgh"), "x": [1, 5, 2, 8, 3, 9, 4, 7]})
    >>> result = fl.evaluate(LinearRegression(), table.assign(label=2.5 * table["x"] + 1), cv=2)
    >>> result.formula().terms["prediction"].round(6).to_dict()
    {'(intercept)': 1.0, 'x': 2.5}
    """

    terms: pd.DataFrame
    scores: list[str]
    reading: str

    def __repr__(self) -> str:
        terms, lines = self.terms.drop(INTERCEPT), []
        for score in self.scores:
            lines.append(f"{score} = {float(self.terms.loc[INTERCEPT, score])!r}")
            for name, term in terms.to_dict("index").items():
                if np.isfinite(term["scale"]):
                    name = f"asinh(({name} {_signed(-term['centre'])}) / {term['scale']!r})"
                lines.append(f"    {_signed(term[score])} * {name}")
        fills = terms["if_missing"].dropna().items()
        gaps = [f"A missing {name} counts as {value!r}." for name, value in fills]
        return "\n".join([*lines, "", self.reading, *gaps])


def formula_of(model: Any, outcome: Outcome, X: Any) -> Formula:
    """Return a fitted model's formula, once it has given the model's own answers for X."""
    structure = resolve(model)
    for part in structure.of_type(ComBat | NuisanceProjection):
        raise NoFormulaError(f"its {type(part).__name__} changes the features that were measured")
    if len(structure.branches) > 1 or not hasattr(structure.steps[-1], "coef_"):
        raise NoFormulaError("it is no linear model")
    features = structure.features(X)
    if (
        features is None
        or features.table.select_dtypes(["number", "bool"]).shape != features.table.shape
    ):
        raise NoFormulaError("it does not take a table of numbers")
    table, head = features.table.astype(float), resolve(features.head)
    *steps, last = head.steps
    fills = _fills(structure, table, steps)
    values = table.fillna(fills)

    def sums(rows: Any, rest: list[Any]) -> np.ndarray:
        score = getattr(last, "decision_function", last.predict)
        return np.reshape(score(apply_steps(rest, rows)), (len(rows), -1)).astype(float)

    # The recipes bend each column once, and all that follows is straight.
    bends = [place for place, step in enumerate(steps) if getattr(step, "func", None) is np.arcsinh]
    terms = pd.DataFrame({"centre": np.nan, "scale": np.nan, "if_missing": fills}, table.columns)
    inputs, rest = values, steps
    if bends:
        terms[["centre", "scale"]] = _scaling(values, steps[: bends[0]])
        inputs, rest = apply_steps(steps[: bends[0] + 1], values), steps[bends[0] + 1 :]
    weights, intercepts = _straight_line(lambda rows: sums(rows, rest), inputs)
    bent = np.arcsinh((values - terms["centre"]) / terms["scale"]) if bends else values
    found = bent.to_numpy() @ weights + intercepts
    reading = outcome.reading(head.final, head.final_input(table), found)
    if reading is None or not is_close(found, sums(table, steps)):
        raise NoFormulaError("its answers are no weighted sum of its features")
    terms[reading.names] = reading.factor * weights
    terms = terms[weights.any(axis=1)]
    intercept = [reading.factor * intercepts + reading.offsets]
    terms = pd.concat([pd.DataFrame(intercept, [INTERCEPT], reading.names), terms])
    return Formula(terms.rename_axis("feature"), reading.names, reading.words)


def _straight_line(function: Callable[[Any], np.ndarray], X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and intercepts of a function that is taken to be linear in X."""
    values = np.asarray(X, float)
    middle, spread = values.mean(axis=0), values.std(axis=0)
    spread = np.where(spread > 1e-6 * np.abs(middle), spread, np.abs(middle) + 1)
    slopes = []
    for start in range(0, len(middle), _PROBES_AT_ONCE):
        count = min(_PROBES_AT_ONCE, len(middle) - start)
        rows = middle + np.vstack([0 * middle, np.eye(count, len(middle), start) * spread])
        found = function(pd.DataFrame(rows, columns=X.columns) if hasattr(X, "columns") else rows)
        slopes.append(found[1:] - found[0])
    # A column that is not used moves the sum only by rounding.
    rises = np.vstack(slopes)
    weights = np.where(np.abs(rises) > 1e-13 * (1 + np.abs(found[0])), rises, 0) / spread[:, None]
    return weights, found[0] - middle @ weights


def _scaling(values: pd.DataFrame, steps: list[Any]) -> np.ndarray:
    """Return each column's centre and scale, under steps that scale each column by itself."""
    middle = values.median()
    step = (
        (values - middle)
        .abs()
        .max()
        .where(lambda reach: reach > 1e-6 * middle.abs(), middle.abs() + 1)
    )
    low, high = np.asarray(apply_steps(steps, pd.DataFrame([middle, middle + step])), float)
    if len(low) != len(middle):
        raise NoFormulaError("its columns change before they are scaled")
    scale = step / (high - low)
    return np.column_stack([middle - low * scale, scale])


def _fills(structure: Structure, table: pd.DataFrame, steps: list[Any]) -> pd.Series:
    """Return what each column's gaps are filled with, as the first thing that happens to it."""
    pairs = [
        pair
        for pipeline in structure.of_type(Pipeline)
        for pair in pairwise(step for _, step in pipeline.steps)
        if isinstance(pair[1], SimpleImputer) and resolve(pair[0]).takes_images
    ]
    found = {
        name: fill
        for before, imputer in pairs
        for name, fill in zip(before.get_feature_names_out(), imputer.statistics_, strict=True)
    }
    first = next((step for step in steps if not hasattr(step, "func")), None)
    if isinstance(first, SimpleImputer):
        found |= dict(zip(table, first.statistics_, strict=True))
    fills = [found.get(name, found.get(str(name).rpartition("__")[2])) for name in table]
    return pd.Series(fills, table.columns, float)


def _signed(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {abs(value)!r}"
