"""The tables of an evaluation."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import pandas as pd

from featurelung._version import __version__
from featurelung.scoring.cohort import Cohort
from featurelung.scoring.predictions import Classes

_LIBRARIES = ("scikit-learn", "numpy", "numba", "onnxruntime", "simpleitk")


@dataclass(repr=False, eq=False)
class ResultTables:
    """What an evaluation found. `Evaluation` describes the tables, and adds writing them."""

    metrics: pd.DataFrame
    splits: pd.DataFrame
    predictions: pd.DataFrame
    findings: pd.DataFrame
    selection: pd.DataFrame
    importances: pd.DataFrame
    models: dict[str, Any]
    headline: str
    classes: Classes
    cohort: Cohort

    @property
    def positive(self) -> Any:
        """The class that sensitivity is about, or `None` where classes are averaged."""
        return None if self.classes.focus is None else self.classes.labels[self.classes.focus]

    @property
    def level(self) -> str:
        """The level that the verdict reports: "patient", unless labels vary within one."""
        return "image" if self.cohort.labels_vary else "patient"

    @property
    def warnings(self) -> list[str]:
        """The findings that cast doubt on the scores."""
        return self.sentences(are_warnings=True)

    @property
    def verdict(self) -> list[str]:
        """One sentence for each pipeline, and one on the audit."""
        n_patients = self.headline_predictions()["patient"].nunique()
        sentences = []
        for model in self.models:
            scores = self.headline_metrics(model)
            accuracy, chance = (
                scores.loc["balanced_accuracy"],
                1 / self.headline_predictions(model)["label"].nunique(),
            )
            if chance == 1:
                sentences.append(
                    f"All {n_patients} patients are of one class, of which {model} gets"
                    f" {with_interval(accuracy)} right by {self.level}."
                )
                continue
            sentences.append(
                f"On {n_patients} {'patients' if self.cohort.has_real_ids else 'look-alike groups'}"
                f" ({self.headline}), {model} reaches a balanced accuracy of"
                f" {with_interval(accuracy)} and an AUC of {with_interval(scores.loc['auc'])} by"
                f" {self.level}"
                + (
                    "."
                    if accuracy["low"] > chance
                    else f", which is not clearly above chance ({chance:.2f})."
                )
            )
        count = len(self.warnings)
        return [*sentences, f"The audit has {count or 'no'} warning{'' if count == 1 else 's'}."]

    def sentences(self, *, are_warnings: bool) -> list[str]:
        """Return the warnings or the other findings, with the model's name if there are several."""
        return [
            (
                f"{row.model}: {row.sentence}"
                if isinstance(row.model, str) and len(self.models) > 1
                else row.sentence
            )
            for row in self.findings.itertuples()
            if row.is_warning == are_warnings
        ]

    def headline_metrics(self, model: str | None = None) -> pd.DataFrame:
        """Return the verdict's `value`, `low` and `high` by metric."""
        table = self.rows_of(self.metrics, model)
        return table[
            (table["protocol"] == self.headline) & (table["level"] == self.level)
        ].set_index("metric")[["value", "low", "high"]]

    def headline_predictions(self, model: str | None = None) -> pd.DataFrame:
        """Return the held-out predictions behind the verdict."""
        table = self.rows_of(self.predictions, model)
        return table[table["protocol"] == self.headline]

    def rows_of(self, table: pd.DataFrame, model: str | None) -> pd.DataFrame:
        """Return one pipeline's rows of a table, by default the first pipeline's."""
        if model is not None and model not in self.models:
            raise ValueError(f"There is no model {model!r}. The models are {list(self.models)}.")
        return table[table["model"] == (model or next(iter(self.models)))]

    def __repr__(self) -> str:
        warnings = [f"Warning: {sentence}" for sentence in self.warnings]
        return "\n".join([*self.verdict, *warnings, *self.sentences(are_warnings=False)])


def with_interval(score: Any, digits: int = 2) -> str:
    """Format a row's `value`, with its `low` and `high` where they are defined."""
    if pd.isna(score["value"]):
        return "n/a"
    interval = (
        ""
        if pd.isna(score["low"])
        else f" ({score['low']:.{digits}f} to {score['high']:.{digits}f})"
    )
    return f"{score['value']:.{digits}f}{interval}"


def versions() -> dict[str, str]:
    """Return the versions that the results depend on."""
    return {"featurelung": __version__, "python": platform.python_version()} | {
        name: version(name) for name in _LIBRARIES
    }
