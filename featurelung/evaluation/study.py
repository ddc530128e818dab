"""A cohort, its outcome and its splits, and how predictions on those splits are scored."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, check_cv

from featurelung.evaluation.cohort import Cohort
from featurelung.io.errors import listing
from featurelung.metrics.intervals import Resampled, refitting_inflation
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import PatientHoldout, Split
from featurelung.outcomes.base import Outcome, crossed, ranking_of

TEST_SPLIT, OUTSIDE = "test split", "outside test set"

Protocols = dict[str, list[Split]]


@dataclass(frozen=True)
class Settings:
    """How an evaluation was asked to run."""

    by: list[str]
    n_resamples: int
    seed: int
    audit: bool
    n_jobs: int | None
    verbose: bool
    leave_out: str | None = None
    n_folds: int | None = None
    sensitivity: float | None = None
    adapt: bool = False
    refit: bool = False
    outcome_columns: Sequence[str] = ()
    # As they were given, for the report. The splits and the seed follow from them.
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Study:
    """All of an evaluation in which no model has a say. The last protocol is the headline."""

    cohort: Cohort
    outcome: Outcome
    protocols: Protocols
    settings: Settings

    @property
    def headline(self) -> str:
        """The protocol that the verdict reports."""
        return list(self.protocols)[-1]

    @property
    def splits(self) -> list[Split]:
        """The headline's splits."""
        return self.protocols[self.headline]

    @property
    def is_outside(self) -> bool:
        """Whether the models were fitted beforehand."""
        return self.headline == OUTSIDE

    @cached_property
    def strata(self) -> np.ndarray:
        """Each row's class, for the splits and for the audit."""
        return self.outcome.strata(self.cohort.labels)

    @cached_property
    def ranks_within(self) -> dict[str, bool]:
        """For each protocol, whether most of its test rows have a rival within their split."""
        found = {}
        for name, splits in self.protocols.items():
            can_rank = [self.outcome.can_rank(self.cohort.labels[test]) for _, test in splits]
            sizes = [len(test) for _, test in splits]
            found[name] = len(splits) == 1 or bool(np.average(can_rank, weights=sizes) > 0.5)
        return found

    @cached_property
    def inflation(self) -> dict[str, float]:
        """For each protocol, by how much refitting multiplies a figure's variance."""
        found, patients = {}, self.cohort.patients
        for name, splits in self.protocols.items():
            tested = np.concatenate([np.unique(patients[test]) for _, test in splits])
            n_trained = float(np.mean([len(np.unique(patients[train])) for train, _ in splits]))
            n_tests = np.unique(tested, return_counts=True)[1]
            # One split has one model, and its interval is about that very model.
            found[name] = refitting_inflation(n_tests, n_trained) if len(splits) > 1 else 1.0
        return found

    def bootstrap(
        self,
        table: pd.DataFrame,
        protocol: str | None = None,
        *,
        outcome: Outcome | None = None,
        within: str | None = None,
    ) -> Resampled:
        """Score predictions. A resampled patient brings all of theirs, from every split.

        With `within`, a column such as the site, only rows that share its value are ranked.
        """
        outcome = outcome or self.outcome
        ranked, strata = ranking_of(outcome, table)
        if within is not None:
            strata = crossed(strata, self.cohort.column(within)[table["row"]])
        return Resampled.of(
            outcome.scorer(table, ranked, strata),
            table["patient"],
            self.settings.n_resamples,
            self.settings.seed,
            self.inflation[protocol or self.headline],
        )

    def difference(self, first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
        """Return by metric how far one table's scores lie above another's, on the rows of both."""
        tables = [table.set_index(["split", "row"], drop=False) for table in (first, second)]
        shared = tables[0].index.intersection(tables[1].index)
        tables = [table.loc[shared].reset_index(drop=True) for table in tables]
        # Both are judged on the pairs that both can rank.
        if strata := [table["stratum"].fillna("") for table in tables if "stratum" in table]:
            tables = [table.assign(stratum=strata[0] + strata[-1]) for table in tables]
        ours, theirs = map(self.bootstrap, tables)
        difference = ours - theirs
        table = difference.table().set_index("metric").assign(p_value=difference.p_values())
        of_both = ours.value.index.intersection(theirs.value.index, sort=False)
        return table.loc[of_both].rename_axis("metric")

    def summarise(self, predictions: pd.DataFrame, by: list[str]) -> pd.DataFrame:
        """Return each `metric`'s `value`, `low` and `high` for each group of predictions."""
        columns, tables = [*by, "metric", "value", "low", "high"], []
        for key, table in predictions.groupby(by, sort=False) if len(predictions) else ():
            scores = self.bootstrap(table, table["protocol"].iloc[0]).table()
            tables.append(scores.assign(**dict(zip(by, key, strict=True))))
        return (
            pd.concat(tables, ignore_index=True)[columns]
            if tables
            else pd.DataFrame([], [], columns)
        )


def protocols_of(
    cohort: Cohort,
    strata: np.ndarray,
    *,
    train_sizes: Sequence[float],
    n_splits: int,
    cv: Any,
    leave_out: str | None,
    seed: int,
) -> Protocols:
    """Return the splits of each protocol; the last is the headline."""
    rows = np.flatnonzero(~cohort.is_test)
    if not len(rows):
        raise ValueError(
            "Every row is marked test, so there is nothing to train on. Evaluate a fitted model on"
            " them."
        )
    splitters: dict[str, Any] = {}
    if cv is not None:
        splitters["cross-validation"] = _splitter(cv, cohort)
    elif leave_out is None:
        for size in sorted(np.atleast_1d(train_sizes)):
            splitters[f"holdout {size:g}"] = PatientHoldout(size, n_splits, seed)
    X, patients = cohort.inputs(rows), cohort.patients[rows]
    protocols = {
        name: [
            (rows[train], rows[test]) for train, test in splitter.split(X, strata[rows], patients)
        ]
        for name, splitter in splitters.items()
    }
    if cohort.is_test.any():
        protocols[TEST_SPLIT] = [_test_split(cohort)]
    if leave_out is not None:
        protocols[f"leave one {leave_out} out"] = _leaving_out(leave_out, cohort, rows)
    if not protocols:
        raise ValueError(
            "There is nothing to evaluate: give train_sizes or cv, or mark some rows test."
        )
    return protocols


def _splitter(cv: Any, cohort: Cohort) -> Any:
    if isinstance(cv, Integral):
        return PatientFolds(cv)
    if isinstance(cv, PredefinedSplit):
        if len(cv.test_fold) != len(cohort):
            raise ValueError(f"cv has {len(cv.test_fold)} folds' numbers for {len(cohort)} rows.")
        return check_cv(list(PredefinedSplit(cv.test_fold[~cohort.is_test]).split()))
    if isinstance(cv, Iterable) and (cohort.is_test.any() or cohort.left_out):
        raise ValueError(
            "cv lists rows by position, but some rows were set aside. Pass a splitter instead."
        )
    return check_cv(cv)


def _test_split(cohort: Cohort) -> Split:
    train, test = np.flatnonzero(~cohort.is_test), np.flatnonzero(cohort.is_test)
    shared = np.intersect1d(cohort.patients[train], cohort.patients[test]).tolist()
    if shared and cohort.has_real_ids:
        raise ValueError(
            f"These patients have both training and test rows: {listing(shared)}. Put each on"
            " one side."
        )
    return train, test


def _leaving_out(column: str, cohort: Cohort, rows: np.ndarray) -> list[Split]:
    values, patients = cohort.column(column)[rows], cohort.patients[rows]
    if len(distinct := np.unique(values)) < 2:
        raise ValueError(f"Every {column} is {str(distinct[0])!r}, so none can be left out.")
    # A patient who was also seen elsewhere is not trained on.
    return [
        (rows[~np.isin(patients, patients[values == value])], rows[values == value])
        for value in distinct
    ]
