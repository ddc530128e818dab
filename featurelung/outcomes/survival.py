"""A time to an event as the outcome."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from featurelung.io.errors import joined
from featurelung.metrics.class_scorers import auc_scorer, risk_scorer
from featurelung.metrics.classification import ratio
from featurelung.metrics.intervals import Metrics, Scorer, unseen_rows
from featurelung.metrics.kaplan_meier import kaplan_meier
from featurelung.metrics.survival import (
    as_survival,
    concordant_pairs,
    status_at,
    step_values,
    survival_target,
)
from featurelung.outcomes import survival_plots
from featurelung.outcomes.base import Outcome, Plot, Reading, Stated, is_close, ranking_of
from featurelung.outcomes.risk_groups import HIGH, LOW, RiskGroups, target_of
from featurelung.survival.base import TooFewEventsError
from featurelung.survival.cox import CoxModel

_LEAST_EVENTS = 2
# Weeks and months are the nearest two units of time.
_OTHER_UNIT = 4


@dataclass(frozen=True)
class Survival(Outcome):
    """A risk that orders the patients, and their probability of the event by the `horizon`.

    Events until `early` are the class that splits balance: all of them, or if most patients have
    one, the earliest, which half of the patients have. `time_name` stands for the unit.
    """

    horizon: float | None = None
    is_horizon_stated: bool = True
    early: float = np.inf
    time_name: str = "time"
    median_event_time: float = np.nan

    answer_column: ClassVar = "risk"
    headline_metrics: ClassVar = {"c_index": "a C-index"}
    ranking_metric: ClassVar = "c_index"
    main_metrics: ClassVar = ("c_index", "uno_c_index", "auc", "brier")
    merit_words: ClassVar = "Fall in the C-index"
    events_words: ClassVar = "events among the training patients"

    @classmethod
    def suits_study(cls, model: Any, stated: Stated) -> bool:
        is_stated = stated.time is not None or stated.event is not None
        if is_stated and not cls.suits_model(model):
            raise ValueError(
                'Time and event need a survival model: CoxModel, classifier="cox" in a recipe,'
                " --classifier cox on the command line, or any with predict_survival."
            )
        if stated.horizon is not None and not cls.suits_model(model):
            raise ValueError("horizon is for survival. Name its columns with time= and event=.")
        return cls.suits_model(model)

    @classmethod
    def suits_model(cls, model: Any) -> bool:
        if not hasattr(model, "__sklearn_tags__") or is_classifier(model):
            return False
        return any(map(_is_survival_estimator, [model, *model.get_params().values()]))

    @classmethod
    def columns(cls, stated: Stated) -> list[str]:
        if stated.time is None or stated.event is None or stated.time == stated.event:
            raise ValueError(
                "A survival model needs two columns. Name them with time= and event=, or --time and"
                " --event on the command line."
            )
        return [stated.time, stated.event]

    @classmethod
    def read(cls, frame: pd.DataFrame, stated: Stated, fitted: Any = None) -> np.ndarray:
        return survival_target(time=frame[stated.time], event=frame[stated.event])

    @classmethod
    def of_study(cls, labels: np.ndarray, stated: Stated, fitted: Any = None) -> Self:
        times, last = np.sort(labels["time"][labels["event"]]), labels["time"].max()
        if len(times) < _LEAST_EVENTS or times[0] == last:
            raise TooFewEventsError(
                f"{len(times)} of {len(labels)} rows have the event in {stated.event!r}. Risks can"
                f" only be judged on {_LEAST_EVENTS} or more events, which others have outlasted."
            )
        times = times[times < last]
        horizon = times[(len(times) - 1) // 2] if stated.horizon is None else stated.horizon
        if not (isinstance(horizon, Real) and times[0] <= horizon < last):
            raise ValueError(
                f"horizon must lie from the first event ({times[0]:g}) until before the last"
                f" follow-up ({last:g}), in the unit of {stated.time!r}. Got {horizon!r} instead."
            )
        early = times[: len(labels) // 2][-1]
        return cls(
            float(horizon),
            stated.horizon is not None,
            float(early),
            str(stated.time),
            float(np.median(times)),
        )

    @classmethod
    def of_model(cls, model: Any, record: Mapping[str, Any]) -> Self:
        return cls(record.get("horizon"))

    def settings(self) -> dict[str, Any]:
        return {
            "horizon": self.horizon,
            "time_name": self.time_name,
            "median_event_time": self.median_event_time,
        }

    def doubts(self, record: Mapping[str, Any]) -> list[str]:
        trained, tested = record.get("median_event_time", np.nan), self.median_event_time
        if not (trained > _OTHER_UNIT * tested or tested > _OTHER_UNIT * trained):
            return []
        return [
            f"The median event is at {tested:g} in {self.time_name}, and in training it was at"
            f" {trained:g} in {record['time_name']}. If the units differ, only the C-index is"
            " right: give the times in the training set's unit."
        ]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labels["event"] & (labels["time"] <= self.early), HIGH, LOW)

    def can_rank(self, labels: np.ndarray) -> bool:
        return bool(np.isfinite(_c_index(labels, np.zeros(len(labels)))))

    def truth_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return {"event": labels["event"], "time": labels["time"]}

    def describe(self, labels: np.ndarray) -> str:
        # By Kaplan-Meier in reverse, since the events cut the follow-up short.
        followed = kaplan_meier(survival_target(time=labels["time"], event=~labels["event"]))
        median = followed.index[followed["survival"] <= 0.5]
        follow_up = f", median follow-up {median[0]:g} {self.time_name}" if len(median) else ""
        return f"{self.n_events(labels)} events{follow_up}"

    def n_events(self, labels: np.ndarray) -> int:
        return int(labels["event"].sum())

    def verdict(self) -> list[str]:
        inferred = ", the median time of the events; horizon= or --horizon states another"
        return [
            f"The AUC, Brier score, calibration and Uno's C are for {self._horizon_words}"
            f"{'' if self.is_horizon_stated else inferred}."
        ]

    def methods(self) -> list[str]:
        return [
            f"The AUC, Brier score, calibration and Uno's C were taken at {self._horizon_words},"
            " with inverse weights for censoring.",
            "Risk groups were cut at the training patients' median risk, and compared by the"
            " log-rank test and a hazard ratio, within each test set. Their curves pool the sets.",
        ]

    def verdict_on(self, tables: Mapping[str, pd.DataFrame]) -> list[str]:
        groups = {model: self._groups(table) for model, table in tables.items()}
        contrasts = [
            f"{found.contrast()} for {model}" if len(tables) > 1 else found.contrast()
            for model, found in groups.items()
            if found is not None
        ]
        contrasts[1:] = [words.removeprefix("a hazard ratio ") for words in contrasts[1:]]
        sentences = [
            f"{model} does not know its training patients' median risk, so it has no risk groups."
            for model, found in groups.items()
            if found is None
        ]
        if stratified := [
            m for m, t in tables.items() if "stratum" in t and t["stratum"].notna().any()
        ]:
            sentences.append(f"For {joined(stratified)}, patients are compared only within strata.")
        if contrasts:
            sentences.append(
                "Patients above the training patients' median risk have, against the rest,"
                f" {joined(contrasts)}."
            )
        return sentences

    def notes(self) -> list[str]:
        return [
            "Where the audit gives a balanced accuracy, it tells those who had the event by"
            f" {self.early:g} {self.time_name} from the rest."
        ]

    def score_names(self, final: Any) -> list[str]:
        return [] if self.horizon is None else [f"probability_by_{self.horizon:g}"]

    def predict(self, final: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
        risks = _risks(final, X)
        if self.horizon is None:
            return risks, np.zeros((len(risks), 0))
        return risks, 1 - np.broadcast_to(_survival_at(self.horizon, final, X), (len(risks), 1))

    def explained(self, model: Any, answer: Any, X: Any) -> np.ndarray:
        return _risks(model, X)

    def plain_score(self, labels: Any, answers: np.ndarray) -> float:
        return _c_index(as_survival(labels), answers)

    def reading(self, model: Any, X: Any, sums: np.ndarray) -> Reading | None:
        risks, probabilities = self.predict(model, X)
        if not is_close(sums[:, 0], risks):
            return None
        words = "It is a log hazard ratio: higher means sooner."
        if probabilities.size and np.isfinite(probabilities).all():
            middle = np.abs(probabilities[:, 0] - 0.5).argmin()
            lasting = float((1 - probabilities[middle, 0]) ** np.exp(-risks[middle]))
            if is_close(1 - lasting ** np.exp(sums), probabilities):
                words += (
                    f" The probability of the event by {self._horizon_words} is"
                    f" 1 - {lasting!r} ** exp(risk)."
                )
        return Reading(["risk"], words)

    def format_answer(self, row: Mapping[Any, Any]) -> str:
        if pd.isna(row["probability"]):
            return f"a risk of {row['predicted']:.3g}"
        return f"{row['probability']:.0%} by {self._horizon_words}"

    def format_truth(self, row: Mapping[Any, Any]) -> str:
        return f"{'event' if row['event'] else 'censored'} at {row['time']:g} {self.time_name}"

    def score_columns(self, final: Any, scores: np.ndarray) -> dict[str, Any]:
        # The cut of a model that came fitted. `training_columns` has a better one, if any.
        return {"probability": scores[:, 0], "risk_cut": getattr(final, "median_risk_", np.nan)}

    def stratum_column(self, final: Any, X: Callable[[], Any]) -> dict[str, Any]:
        if not hasattr(final, "strata_of") or final.strata is None or not len(rows := X()):
            return {}
        return {"stratum": [", ".join(map(str, key)) for key in final.strata_of(rows)]}

    def training_columns(
        self, tested: pd.DataFrame, trained: Callable[[], pd.DataFrame]
    ) -> dict[str, Any]:
        own = trained()
        cut = own["predicted"].median() if len(own) else tested["risk_cut"]
        if "stratum" in tested and len(own):
            cut = tested["stratum"].map(own.groupby("stratum")["predicted"].median()).fillna(cut)
        groups = pd.Series(np.where(tested["predicted"] > cut, HIGH, LOW), tested.index, "str")
        return {
            "risk_cut": cut,
            "risk_group": groups.where(pd.Series(cut, tested.index, float).notna()),
            "train_patients": own["patient"].nunique(),
        }

    def called_strata(self, table: pd.DataFrame) -> np.ndarray:
        return table["risk_group"].to_numpy(str)

    def scorer(self, table: pd.DataFrame, ranked: np.ndarray, strata: np.ndarray) -> Scorer:
        assert self.horizon is not None
        y, patients = target_of(table), pd.factorize(table["patient"])[0]
        risks, probabilities = ranked[:, 0], table["probability"].to_numpy(float)
        scorers = [
            _concordance_scorer(y, risks, patients, strata, self.horizon),
            _horizon_scorer(y, risks, probabilities, patients, strata, self.horizon),
        ]
        return lambda *weights: (metrics for scorer in scorers for metrics in scorer(*weights))

    def chance(self, table: pd.DataFrame) -> float | None:
        return 0.5

    def split_score(self, table: pd.DataFrame) -> dict[str, float]:
        return {"c_index": _c_index(target_of(table), table["predicted"].to_numpy(float))}

    def errors(self, table: pd.DataFrame) -> np.ndarray:
        """Compare the share of patients with a lower risk and the share who lasted longer."""
        lasting = kaplan_meier(target_of(table), table["time"])["survival"].to_numpy()
        excess = table["predicted"].rank(pct=True).to_numpy() - lasting
        return np.where(table["event"], np.abs(excess), excess)

    def merit(
        self, final: Any, labels: np.ndarray, answers: np.ndarray, scores: np.ndarray
    ) -> float:
        return _c_index(as_survival(labels), answers)

    def baseline(self) -> Any:
        # Too slight to matter, but it keeps a category without events finite.
        return CoxModel(alpha=0.01)

    def plots(self, table: pd.DataFrame) -> dict[str, Plot]:
        plots: dict[str, Plot] = {}
        if (groups := self._groups(table)) is not None:
            plots["survival"] = partial(survival_plots.draw_survival, groups, self.time_name)
        if self.horizon is not None and table["probability"].notna().all():
            horizon = (self.horizon, self._horizon_words)
            plots["calibration"] = partial(survival_plots.draw_calibration, *horizon)
            plots["decision_curve"] = partial(survival_plots.draw_decision_curve, *horizon)
        return plots

    @property
    def _horizon_words(self) -> str:
        return f"{self.horizon:g} {self.time_name}"

    def _groups(self, table: pd.DataFrame) -> RiskGroups | None:
        if table["risk_group"].isna().any():
            return None
        return RiskGroups.of(table, ranking_of(self, table)[1])


def _is_survival_estimator(part: Any) -> bool:
    """scikit-survival has no tag, and is not imported, so its base class is known by name."""
    bases = [kind.__name__ for kind in type(part).__mro__]
    return hasattr(part, "predict_survival") or "SurvivalAnalysisMixin" in bases


def _risks(model: Any, X: Any) -> np.ndarray:
    # Some of scikit-survival's estimators predict a time, and say so here.
    sign = 1 if getattr(model, "_predict_risk_score", True) else -1
    return sign * np.ravel(model.predict(X)).astype(float)


def _survival_at(horizon: float, final: Any, X: Any) -> Any:
    """Return a column of probabilities, or NaN from an estimator that only ranks."""
    if hasattr(final, "predict_survival"):
        return final.predict_survival(X, [horizon])
    try:
        curves = final.predict_survival_function(X, return_array=True)
    except (AttributeError, ValueError):  # It has taken this X, so it was fitted without curves.
        return np.nan
    return step_values(final.unique_times_, curves, [horizon], 1)


def _c_index(y: np.ndarray, risks: np.ndarray) -> float:
    return float(concordant_pairs(y, risks, np.ones((1, len(y)))).share[0])


def _concordance_scorer(
    y: np.ndarray, risks: np.ndarray, patients: np.ndarray, strata: np.ndarray, horizon: float
) -> Scorer:
    """The unseen patient has an average event's share of the pairs, all wrong or all right."""
    kinds = {"c_index": ("harrell", np.inf), "uno_c_index": ("uno", np.nextafter(horizon, np.inf))}
    size = unseen_rows(patients[y["event"]]) if y["event"].any() else 0

    def scorer(weights: np.ndarray, unseen: np.ndarray) -> Iterator[Metrics]:
        for name, (method, end) in kinds.items():
            seen = concordant_pairs(y, risks, weights, strata, method, end).share
            kept = 1 / (1 + ratio(size * unseen, weights @ (y["event"] & (y["time"] < end))))
            yield {name: seen * kept}
            yield {name: seen * kept + 1 - kept}

    return scorer


def _horizon_scorer(
    y: np.ndarray,
    risks: np.ndarray,
    probabilities: np.ndarray,
    patients: np.ndarray,
    strata: np.ndarray,
    horizon: float,
) -> Scorer:
    """Score the event by the horizon as a class, on the rows where that is known."""
    is_case, (known,) = status_at(y, horizon, np.ones((1, len(y))), strata)
    rows = np.flatnonzero(known)
    if not len(rows):
        return lambda weights, _: [dict.fromkeys(("auc", "brier"), np.full(len(weights), np.nan))]
    scorers = [auc_scorer([(is_case[rows], risks[rows])], patients[rows], strata[rows])]
    if not np.isnan(probabilities).any():
        scorers.append(risk_scorer(is_case[rows], probabilities[rows], patients[rows]))

    def scorer(weights: np.ndarray, unseen: np.ndarray) -> Iterator[Metrics]:
        known = status_at(y, horizon, weights, strata)[1][:, rows]
        for score in scorers:
            yield from score(known, unseen)

    return scorer
