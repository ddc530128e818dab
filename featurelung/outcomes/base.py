"""The protocol of an outcome: all that pooling, evaluating and reporting need to know of it.

Three things pass through it. *Labels* are an array as `fit` takes it. A model gives *answers*, one
for each row, and a matrix of *scores* behind them. A *table* of held-out predictions has
`truth_columns`, the answers in `predicted`, `score_columns`, `patient` and `split`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from featurelung.metrics.intervals import Scorer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Draws a table of predictions, given the model's name and what one prediction is about.
Plot = Callable[["Axes", pd.DataFrame, str, str], None]


@dataclass(frozen=True)
class Stated:
    """What the user said about the outcome: its columns, and its settings."""

    label: str = "label"
    positive: Any = None
    time: str | None = None
    event: str | None = None
    horizon: float | None = None


@dataclass(frozen=True)
class Reading:
    """The scores that are `factor` times a linear model's sums plus `offsets`, and their use."""

    names: list[str]
    words: str
    factor: float = 1.0
    offsets: Any = 0.0


class Outcome(ABC):
    """One kind of thing to predict."""

    # The name of the answers in the table of `predict`.
    answer_column: ClassVar[str] = "label"
    # The verdict's metrics with their words. The first is compared with `chance`.
    headline_metrics: ClassVar[dict[str, str]]
    # The metric that no threshold has a part in, by which models are compared. Higher is better.
    ranking_metric: ClassVar[str]
    # The metrics of a paper's main table, as far as the scorer gives them.
    main_metrics: ClassVar[tuple[str, ...]]
    # What `merit` measures, for the axis of the importances.
    merit_words: ClassVar[str]
    # What `n_events` counts.
    events_words: ClassVar[str]

    # Choosing the kind, and reading a study

    @classmethod
    @abstractmethod
    def suits_study(cls, model: Any, stated: Stated) -> bool:
        """Tell whether a study has this kind of outcome. The model need not be fitted."""

    @classmethod
    @abstractmethod
    def suits_model(cls, model: Any) -> bool:
        """Tell whether a fitted model predicts this kind of outcome."""

    @classmethod
    def columns(cls, stated: Stated) -> list[str]:
        """Return the columns of the study that hold the outcome."""
        return [stated.label]

    @classmethod
    @abstractmethod
    def read(cls, frame: pd.DataFrame, stated: Stated, fitted: Any = None) -> np.ndarray:
        """Return the labels in a study's table, which has no blanks in `columns`."""

    @classmethod
    @abstractmethod
    def of_study(cls, labels: np.ndarray, stated: Stated, fitted: Any = None) -> Self:
        """Return the outcome of some labels. `fitted` is a model that they are to test."""

    @classmethod
    @abstractmethod
    def of_model(cls, model: Any, record: Mapping[str, Any]) -> Self:
        """Return the outcome of a fitted model. The record has its `settings`, if it has any."""

    def settings(self) -> dict[str, Any]:
        """Return the fields of `Stated` that a saved model must remember, as plain values."""
        return {}

    # Labels

    @abstractmethod
    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Return the classes that splits balance and the audit's trivial classifiers learn."""

    def can_rank(self, labels: np.ndarray) -> bool:
        """Tell whether some test rows hold a pair that `ranking_metric` can compare."""
        return len(np.unique(labels)) > 1

    def truth_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Return the labels as columns of a table."""
        return {"label": labels}

    @abstractmethod
    def describe(self, labels: np.ndarray) -> str:
        """Sum some labels up in a few words."""

    @abstractmethod
    def n_events(self, labels: np.ndarray) -> int:
        """Return the count that limits how many features a model can learn from these labels."""

    def verdict(self) -> list[str]:
        """Return what a reader must know to read the scores."""
        return []

    def methods(self) -> list[str]:
        """Return what a paper's methods must say of this outcome."""
        return []

    def doubts(self, record: Mapping[str, Any]) -> list[str]:
        """Return where this study's outcome may not be the one in a model's training record."""
        return []

    def verdict_on(self, tables: Mapping[str, pd.DataFrame]) -> list[str]:
        """Return what each model's table of predictions shows beyond its metrics."""
        return []

    def notes(self) -> list[str]:
        """Return what was inferred, or how the audit treats this outcome."""
        return []

    # A model's answers. `final` is its estimator that has the last word.

    def score_names(self, final: Any) -> list[str]:
        """Return a name for each column of the scores."""
        return []

    def predict(self, final: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the answers and the scores."""
        answers = np.ravel(final.predict(X))
        return answers, np.zeros((len(answers), 0))

    def pool(self, final: Any, answers: np.ndarray, scores: np.ndarray) -> Any:
        """Return one answer for several rows, whose scores are averaged."""
        return answers.mean()

    @abstractmethod
    def plain_score(self, labels: Any, answers: np.ndarray) -> float:
        """Return what scikit-learn's `score` gives for this kind of outcome."""

    def explained(self, model: Any, answer: Any, X: Any) -> np.ndarray:
        """Return the number for each row that `explain` splits among the features."""
        return np.ravel(model.predict(X))

    def reading(self, model: Any, X: Any, sums: np.ndarray) -> Reading | None:
        """Say how a linear model's answers follow from its weighted sums; `None` if they do not."""
        is_exact = is_close(sums, np.reshape(model.predict(X), (-1, 1)))
        return Reading(["prediction"], "It is the predicted value.") if is_exact else None

    def format_answer(self, row: Mapping[Any, Any]) -> str:
        """Return a table's prediction in words."""
        return f"{row['predicted']:.3g}"

    def format_truth(self, row: Mapping[Any, Any]) -> str:
        """Return a table's truth in words."""
        return str(row["label"])

    # Tables of held-out predictions

    def score_columns(self, final: Any, scores: np.ndarray) -> dict[str, Any]:
        """Return one model's scores as columns that every model of the study shares."""
        return dict(zip(self.score_names(final), scores.T, strict=True))

    def stratum_column(self, final: Any, X: Callable[[], Any]) -> dict[str, Any]:
        """Return the column `stratum`, if a model's answers can be compared only within groups."""
        return {}

    @property
    def ranked_columns(self) -> list[str]:
        """The columns of a table whose order `ranking_metric` judges."""
        return ["predicted"]

    def training_columns(
        self, tested: pd.DataFrame, trained: Callable[[], pd.DataFrame]
    ) -> dict[str, Any]:
        """Return columns that need the same model's table of its training rows, such as a cut."""
        return {}

    @abstractmethod
    def called_strata(self, table: pd.DataFrame) -> np.ndarray:
        """Return the `strata` that a table's predictions point to."""

    @abstractmethod
    def scorer(self, table: pd.DataFrame, ranked: np.ndarray, strata: np.ndarray) -> Scorer:
        """Return the function that scores a table under resampling.

        `ranked` stands for `ranked_columns`. Its rows may be compared only within a stratum.
        """

    def chance(self, table: pd.DataFrame) -> float | None:
        """Return the first headline metric of a guess; `None` if the table cannot show it."""
        return 0.0

    @abstractmethod
    def split_score(self, table: pd.DataFrame) -> dict[str, float]:
        """Return one figure for the table of splits."""

    @abstractmethod
    def errors(self, table: pd.DataFrame) -> np.ndarray:
        """Return how wrong each prediction is: above 0 for a mistake."""

    @abstractmethod
    def merit(
        self, final: Any, labels: np.ndarray, answers: np.ndarray, scores: np.ndarray
    ) -> float:
        """Return a smooth measure of a model's answers, for permutation importances."""

    @abstractmethod
    def baseline(self) -> Any:
        """Return the plain model that a few standardised columns are given to."""

    def parts(self, table: pd.DataFrame) -> dict[str, tuple[Outcome, pd.DataFrame, np.ndarray]]:
        """Return parts that are also scored alone: each one's outcome, table and member rows."""
        return {}

    @abstractmethod
    def plots(self, table: pd.DataFrame) -> dict[str, Plot]:
        """Return by name the plots that can show a table."""


def ranking_of(outcome: Outcome, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the values to rank, and the strata within which they can be compared.

    Each split has a model of its own, whose scores may lie higher or lower as a whole. Where splits
    are too small to rank within, the table has each model's mean training score as an offset.
    """
    values = table[outcome.ranked_columns].to_numpy(float)
    offsets = [f"offset_{column}" for column in outcome.ranked_columns]
    strata = table["split"].to_numpy(int)
    if offsets[0] in table and table[offsets[0]].notna().all():
        values, strata = values - table[offsets].to_numpy(float), 0 * strata
    return values, crossed(strata, table["stratum"].fillna("")) if "stratum" in table else strata


def crossed(strata: np.ndarray, groups: Any) -> np.ndarray:
    """Return a number for each combination of a stratum and a group."""
    return pd.Series(strata).groupby([strata, np.asarray(groups)]).ngroup().to_numpy()


def is_close(found: Any, wanted: Any) -> bool:
    """Tell whether two arrays differ only by rounding."""
    return np.shape(found) == np.shape(wanted) and np.allclose(found, wanted, 1e-7, 1e-7)


def as_text(label: Any) -> str:
    """Keep Matplotlib from reading a user's dollar signs as mathematics."""
    return str(label).replace("$", r"\$")
