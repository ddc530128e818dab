"""The tables of an evaluation, and the verdict that they support."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import pandas as pd

from featurelung._version import __version__
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.outcomes import Classes, Outcome

_LIBRARIES = ("scikit-learn", "numpy", "numba", "onnxruntime", "simpleitk")


@dataclass(frozen=True)
class Settings:
    """How an evaluation was asked to run."""

    by: list[str]
    n_resamples: int
    seed: int
    audit: bool
    n_jobs: int | None
    verbose: bool


@dataclass(repr=False, eq=False)
class ResultTables:
    """What an evaluation found. `Evaluation` describes the tables, and adds writing them."""

    metrics: pd.DataFrame
    subgroups: pd.DataFrame
    baselines: pd.DataFrame
    splits: pd.DataFrame
    predictions: pd.DataFrame
    pooled_predictions: pd.DataFrame
    baseline_predictions: pd.DataFrame
    findings: pd.DataFrame
    selection: pd.DataFrame
    importances: pd.DataFrame
    models: dict[str, Any]
    headline: str
    outcome: Outcome
    cohort: Cohort
    settings: Settings

    @property
    def positive(self) -> Any:
        """The class that sensitivity is about, or `None` where classes are averaged."""
        return self.outcome.positive

    @property
    def level(self) -> str:
        """The level that the verdict reports: "patient", unless labels vary within one."""
        return self.cohort.level

    @property
    def warnings(self) -> list[str]:
        """The findings that cast doubt on the scores."""
        return self.sentences(are_warnings=True)

    @property
    def verdict(self) -> list[str]:
        """A sentence for each pipeline and its baselines, the positive class, and the audit's."""
        sentences = [sentence for model in self.models for sentence in self._verdict_on(model)]
        if isinstance(self.outcome, Classes) and self.positive is not None:
            sentences.append(
                f"Sensitivity is about the class {self.positive}. The labels do not say that this"
                " is the disease; positive= or --positive names another."
                if self.outcome.is_guessed
                else f"The positive class is {self.positive}."
            )
        count = len(self.warnings)
        return [*sentences, f"The audit has {count or 'no'} warning{'' if count == 1 else 's'}."]

    def unit(self, level: str | None = None) -> str:
        """Return what one prediction of a level is about, in words. By default the verdict's."""
        level = level or self.level
        if level == "patient" and not self.cohort.has_real_ids:
            return "look-alike group"
        if level == "image" and not self.cohort.images:
            return "row"
        return "scan" if level == "image" and self.cohort.sample == "scan" else level

    def sentences(self, *, are_warnings: bool) -> list[str]:
        """Return the warnings or the other findings, with the model's name if there are several."""
        # The baselines are part of the verdict.
        findings = self.findings[~self.findings["check"].isin(self.baselines["baseline"])]
        return [
            (
                f"{row.model}: {row.sentence}"
                if isinstance(row.model, str) and len(self.models) > 1
                else row.sentence
            )
            for row in findings.itertuples()
            if row.is_warning == are_warnings
        ]

    def headline_metrics(self, model: str | None = None) -> pd.DataFrame:
        """Return the verdict's `value`, `low` and `high` by metric."""
        table = self.rows_of(self.metrics, model)
        table = table[(table["protocol"] == self.headline) & (table["level"] == self.level)]
        return table.set_index("metric")[["value", "low", "high"]]

    def headline_predictions(self, model: str | None = None, level: str = "image") -> pd.DataFrame:
        """Return the headline protocol's held-out predictions, by image or pooled to a level."""
        table = self.predictions
        if level != "image":
            table = self.pooled_predictions[self.pooled_predictions["level"] == level]
        table = self.rows_of(table, model)
        return table[table["protocol"] == self.headline]

    def rows_of(self, table: pd.DataFrame, model: str | None) -> pd.DataFrame:
        """Return one pipeline's rows of a table, by default the first pipeline's."""
        return table[table["model"] == self.name_of(model)]

    def name_of(self, model: str | None) -> str:
        """Return a pipeline's name, by default the first's."""
        if model is not None and model not in self.models:
            raise ValueError(f"There is no model {model!r}. The models are {list(self.models)}.")
        return next(iter(self.models)) if model is None else model

    def __repr__(self) -> str:
        warnings = [f"Warning: {sentence}" for sentence in self.warnings]
        return "\n".join([*self.verdict, *warnings, *self.sentences(are_warnings=False)])

    def _verdict_on(self, model: str) -> Iterator[str]:
        scores, tested = self.headline_metrics(model), self.headline_predictions(model, self.level)
        patients = f"{tested['patient'].nunique()} test {self.unit('patient')}s"
        n_classes = tested["label"].nunique()
        if isinstance(self.outcome, Classes) and n_classes == 1:
            right = with_interval(scores.loc["accuracy"])
            yield (
                f"All {patients} are of one class, of which {model} gets {right} right by"
                f" {self.unit()}."
            )
            return
        first = scores.loc[next(iter(self.outcome.headline_metrics))]
        chance = 1 / n_classes if isinstance(self.outcome, Classes) else 0
        is_doubtful = not (first["value"] if pd.isna(first["low"]) else first["low"]) > chance
        yield (
            f"On {patients} ({self.headline}), {model} reaches {in_words(scores, self.outcome)} by"
            f" {self.unit()}"
            + (f", which is not clearly above chance ({chance:.2f})." if is_doubtful else ".")
        )
        baselines = self.rows_of(self.baselines, model)
        for name, table in baselines[baselines["level"] == self.level].groupby(
            "baseline", sort=False
        ):
            yield baseline_sentence(str(name), table.set_index("metric"), self.outcome)


def baseline_sentence(name: str, scores: pd.DataFrame, outcome: Outcome) -> str:
    """Say how a baseline did."""
    return f"On the same splits, {name} gives {in_words(scores, outcome)}."


def in_words(scores: pd.DataFrame, outcome: Outcome) -> str:
    """Spell out the outcome's main metrics from a table that is indexed by metric."""
    named = outcome.headline_metrics.items()
    return " and ".join(
        f"{words} of {with_interval(scores.loc[metric])}" for metric, words in named
    )


def with_interval(score: Any) -> str:
    """Format a row's `value`, with its `low` and `high` where they are defined."""
    if pd.isna(score["value"]):
        return "n/a"
    if pd.isna(score["low"]):
        return f"{score['value']:.2f}"
    # A narrow interval gets the digits that show that it is one.
    digits = next((n for n in range(2, 6) if round(score["low"], n) != round(score["high"], n)), 2)
    return "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*score[["value", "low", "high"]], n=digits)


def versions() -> dict[str, str]:
    """Return the versions that the results depend on."""
    return {"featurelung": __version__, "python": platform.python_version()} | {
        name: version(name) for name in _LIBRARIES
    }
