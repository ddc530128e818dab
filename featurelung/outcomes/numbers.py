"""A number as the outcome."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from featurelung.metrics.agreement import agreement_scorer
from featurelung.metrics.intervals import Scorer
from featurelung.outcomes.base import Outcome, Plot, Stated

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GRADES = 11


@dataclass(frozen=True)
class Numbers(Outcome):
    """What a regressor predicts. A few whole numbers are `grades`."""

    median: float = np.nan
    grades: tuple[float, ...] | None = None

    headline_metrics: ClassVar = {
        "rank_correlation": "a rank correlation",
        "mae": "a mean absolute error",
    }
    ranking_metric: ClassVar = "rank_correlation"
    main_metrics: ClassVar = ("rank_correlation", "mae", "r2", "weighted_kappa")
    merit_words: ClassVar = "Rise in the error"
    events_words: ClassVar = "training patients"

    @classmethod
    def suits_study(cls, model: Any, stated: Stated) -> bool:
        return cls.suits_model(model)

    @classmethod
    def suits_model(cls, model: Any) -> bool:
        return is_regressor(model)

    @classmethod
    def read(cls, frame: pd.DataFrame, stated: Stated, fitted: Any = None) -> np.ndarray:
        cells = frame[stated.label]
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float)
        if not np.isfinite(numbers).all():
            other = cells[~np.isfinite(numbers)].tolist()[0]
            raise ValueError(
                f"A regressor needs numbers for labels, but one is {other!r}. Use a classifier, or"
                " name another column with label=."
            )
        return numbers

    @classmethod
    def of_study(cls, labels: np.ndarray, stated: Stated, fitted: Any = None) -> Self:
        distinct = np.unique(labels)
        if len(distinct) < 2:
            raise ValueError(f"There is nothing to predict: every label is {distinct[0]:g}.")
        is_scale = np.ptp(distinct) < _MOST_GRADES and (distinct % 1 == 0).all()
        return cls(
            min(float(np.median(labels)), distinct[-2:].mean()),
            tuple(np.arange(distinct[0], distinct[-1] + 1)) if is_scale else None,
        )

    @classmethod
    def of_model(cls, model: Any, record: Mapping[str, Any]) -> Self:
        return cls()

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return np.where(np.asarray(labels, dtype=float) > self.median, "high", "low")

    def describe(self, labels: np.ndarray) -> str:
        return f"values from {labels.min():g} to {labels.max():g}"

    def n_events(self, labels: np.ndarray) -> int:
        return len(labels)

    def plain_score(self, labels: Any, answers: np.ndarray) -> float:
        return float(r2_score(labels, answers))

    def notes(self) -> list[str]:
        return [
            f"Where the audit gives a balanced accuracy, it tells values above {self.median:g}"
            " from the rest."
        ]

    def called_strata(self, table: pd.DataFrame) -> np.ndarray:
        return self.strata(table["predicted"].to_numpy())

    def scorer(self, table: pd.DataFrame, ranked: np.ndarray, strata: np.ndarray) -> Scorer:
        truth, predicted = (table[name].to_numpy(float) for name in ("label", "predicted"))
        grades = None if self.grades is None else np.array(self.grades)
        patients = table["patient"].to_numpy()
        return agreement_scorer(truth, predicted, patients, grades, ranked[:, 0], strata)

    def split_score(self, table: pd.DataFrame) -> dict[str, float]:
        return {"mae": float(np.mean(self.errors(table)))}

    def errors(self, table: pd.DataFrame) -> np.ndarray:
        return np.abs(table["label"] - table["predicted"]).to_numpy(float)

    def merit(
        self, final: Any, labels: np.ndarray, answers: np.ndarray, scores: np.ndarray
    ) -> float:
        return -float(np.mean(np.abs(answers - labels)))

    def baseline(self) -> Any:
        return Ridge()

    def plots(self, table: pd.DataFrame) -> dict[str, Plot]:
        return {"agreement": _draw_agreement}


def _draw_agreement(ax: Axes, table: pd.DataFrame, model: str, unit: str) -> None:
    middle = table["label"].median()
    ax.axline((middle, middle), slope=1, color="0.7", linestyle=":")
    ax.scatter(table["label"], table["predicted"], s=14, alpha=0.5, linewidths=0)
    ax.set(xlabel="True", ylabel="Predicted", title=f"Predictions by {unit}")
