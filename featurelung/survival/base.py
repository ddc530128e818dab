"""What our proportional hazards models share: strata, folds of patients and survival curves."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from featurelung._estimator import SEQUENCE, Estimator, integer, parameters
from featurelung._warnings import DataWarning
from featurelung.metrics.partial_likelihood import RiskSets
from featurelung.metrics.survival import (
    LifeTable,
    as_survival,
    concordance_index,
    step_values,
    stratum_rows,
)
from featurelung.model_selection.holdout import required_patients

_N_FOLDS = 5
_LEAST_EVENTS = 2
# Once overfitting has cost this much log likelihood, looser models will not win it back.
_HOPELESS = 20.0

# From training rows, their risk sets and other rows, the latter's risks under ever looser models.
Stages = Callable[[np.ndarray, RiskSets, np.ndarray], Iterator[np.ndarray]]


class TooFewEventsError(ValueError):
    """Too few patients had the event for the model to be fitted."""


class Training(NamedTuple):
    """The rows of one fit. Their strata and patients are numbered from 0."""

    X: np.ndarray
    y: np.ndarray
    strata: np.ndarray
    patients: np.ndarray

    @property
    def n_events(self) -> int:
        """How many patients had the event."""
        return len(np.unique(self.patients[self.y["event"]]))

    def risk_sets(self, rows: Any = slice(None)) -> RiskSets:
        """Return the risk sets of some rows, or of all."""
        return RiskSets(self.y[rows], self.strata[rows])

    def best_stage(self, stages: Stages, chosen: str) -> int:
        """Return the position of the stage under which held-out patients are likeliest.

        `chosen` is the parameter that the stages stand for.
        """
        if self.n_events < _N_FOLDS:
            raise TooFewEventsError(
                f"{self.n_events} patient(s) had the event, and choosing {chosen} takes at least"
                f" {_N_FOLDS} events. Add patients, or state {chosen}."
            )
        # Dealt out in the order of their outcomes, so that the folds are alike and need no seed.
        first = np.unique(self.patients, return_index=True)[1]
        has_event = np.bincount(self.patients, self.y["event"]) > 0
        order = np.lexsort((self.y["time"][first], self.strata[first], has_event))
        fold = (np.argsort(order) % _N_FOLDS)[self.patients]
        runs = [self._held_out(stages, fold == number) for number in range(_N_FOLDS)]
        best, highest = 0, -np.inf
        for stage, logs in enumerate(zip(*runs, strict=True)):
            if sum(logs) > highest:
                best, highest = stage, sum(logs)
            elif sum(logs) < highest - _HOPELESS:
                break
        return best

    def _held_out(self, stages: Stages, is_held: np.ndarray) -> Iterator[float]:
        """Yield what the held rows add to the log likelihood (Verweij and van Houwelingen 1993)."""
        everyone, trained = self.risk_sets(), self.risk_sets(~is_held)
        for risk in stages(self.X[~is_held], trained, self.X):
            yield everyone.likelihood(risk).log - trained.likelihood(risk[~is_held]).log


@parameters
class HazardModel(Estimator):
    """A model in which a patient's hazard is a baseline times the exponential of their risk.

    Parameters
    ----------
    strata : column or list of columns, optional
        Columns of X, by name or position, that hold a category such as the site. Each category has
        its own baseline, and its patients are compared only with each other. They are no features.

    Attributes
    ----------
    median_risk_ : float
        That of the training rows, at which other patients can be split into two risk groups.
    strata_ : list of tuple
        The values of each stratum.
    times_, cumulative_hazards_ : list of array
        Breslow's baseline in each stratum, which is that of a patient whose risk is 0.
    """

    strata: Any = None

    __metadata_request__fit = {"groups": True}
    _parameter_constraints = {"strata": [str, integer(0), *SEQUENCE, None]}

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to a `survival_target`; `groups` are the patients of the rows."""
        self._validate_params()
        y = as_survival(y)
        X, keys = self._checked(X, reset=True)
        check_consistent_length(X, y)
        self.strata_ = list(dict.fromkeys(keys))
        ids = np.arange(len(X)) if groups is None else required_patients(X, groups)
        patients = pd.factorize(ids, sort=True)[0]
        training = Training(X, y, _positions(keys, self.strata_), patients)
        if training.n_events < _LEAST_EVENTS:
            raise TooFewEventsError(
                f"{training.n_events} of {patients.max() + 1} patients had the event, and"
                f" {type(self).__name__} needs at least {_LEAST_EVENTS} events. The event is true"
                " or 1 where it was seen, and false or 0 where follow-up ended first."
            )
        self._fit(training)
        risk = self._risk(X)
        self.median_risk_, hazards = float(np.median(risk)), _relative_hazards(risk)
        self.times_, self.cumulative_hazards_ = [], []
        for rows in stratum_rows(training.strata, len(y)):
            table = LifeTable.of(y[rows], np.array([np.ones(len(rows)), hazards[rows]]))
            self.times_.append(table.times)
            self.cumulative_hazards_.append(np.cumsum(table.events[0] / table.at_risk[1]))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's risk, a log hazard ratio: the higher, the sooner the event."""
        check_is_fitted(self)
        return self._risk(self._checked(X)[0])

    def predict_survival(self, X: Any, times: Any) -> np.ndarray:
        """Return the probability of outlasting each time without the event, as (rows, times).

        Beyond the last follow-up of the training patients the curve stays level, with a warning.
        """
        check_is_fitted(self)
        times = np.atleast_1d(np.asarray(times, dtype=float))
        if times.ndim != 1 or not (times >= 0).all():
            raise ValueError(f"times must be a list of numbers of 0 or more. Got {times} instead.")
        X, keys = self._checked(X)
        strata = _positions(keys, self.strata_)
        if (strata < 0).any():
            warnings.warn(
                f"The stratum {', '.join(map(str, keys[strata.argmin()]))} was not seen in fit, so"
                " it has no baseline, and its probabilities are NaN. predict ranks its patients.",
                DataWarning,
                stacklevel=2,
            )
        last = min((self.times_[k][-1] for k in np.unique(strata[strata >= 0])), default=np.inf)
        if (times > last).any():
            warnings.warn(
                f"The training patients were followed only until {last:g}, so survival at"
                f" {times.max():g} is unknown. That at {last:g} is given, which is too high.",
                DataWarning,
                stacklevel=2,
            )
        baselines = np.array(
            [
                step_values(steps, hazards, times, 0)
                for steps, hazards in zip(self.times_, self.cumulative_hazards_, strict=True)
            ]
        )
        baselines = np.where(strata[:, None] < 0, np.nan, baselines[strata])
        return np.exp(-baselines * _relative_hazards(self._risk(X))[:, None])

    def strata_of(self, X: Any) -> list[tuple[Any, ...]]:
        """Return each row's stratum. Risks can be compared only within one."""
        check_is_fitted(self)
        return self._checked(X)[1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return Harrell's C, within the strata."""
        check_is_fitted(self)
        X, keys = self._checked(X)
        return concordance_index(y, self._risk(X), strata=keys, sample_weight=sample_weight)

    def _fit(self, training: Training) -> None:
        raise NotImplementedError

    def _risk(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _checked(self, X: Any, reset: bool = False) -> tuple[np.ndarray, list[tuple[Any, ...]]]:
        """Return X, in which the columns of the strata are zeros, and each row's stratum."""
        if not self.strata and self.strata != 0:
            X = validate_data(self, X, dtype=np.float64, order="C", reset=reset)
            return X, [()] * len(X)
        validate_data(self, X, skip_check_array=True, reset=reset)
        table = pd.DataFrame(X)
        table = table.set_axis(range(table.shape[1]), axis=1)
        columns = self.strata if isinstance(self.strata, list | tuple) else [self.strata]
        positions = [self._position(column) for column in columns]
        if table[positions].isna().any(axis=None):
            raise ValueError(f"Some rows have no value for strata={self.strata!r}. Fill them in.")
        keys = list(table[positions].itertuples(index=False, name=None))
        table[positions] = 0.0
        return check_array(table, dtype=np.float64, order="C", estimator=self), keys

    def _position(self, column: Any) -> int:
        names = list(getattr(self, "feature_names_in_", ()))
        if column in names:
            return names.index(column)
        if isinstance(column, Integral) and 0 <= int(column) < self.n_features_in_:
            return int(column)
        raise ValueError(
            f"strata names {column!r}, which is no column of X. Names need a DataFrame: in a"
            ' pipeline, call set_output(transform="pandas"). For evaluate, list it in features=.'
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _positions(keys: list[Any], known: list[Any]) -> np.ndarray:
    numbers = {key: number for number, key in enumerate(known)}
    return np.array([numbers.get(key, -1) for key in keys])


def _relative_hazards(risk: np.ndarray) -> np.ndarray:
    """Bounded, so that one over another is still a number."""
    return np.exp(np.clip(risk, -300, 300))
