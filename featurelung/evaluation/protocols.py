"""The splits that pipelines are scored on. No pipeline has a say in them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit, check_cv

from featurelung.evaluation.cohort import Cohort
from featurelung.io.errors import listing
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import PatientHoldout, Split

TEST_SPLIT = "test split"


def protocols_of(
    cohort: Cohort,
    strata: np.ndarray,
    *,
    train_sizes: Sequence[float],
    n_splits: int,
    cv: Any,
    leave_out: str | None,
    seed: int,
) -> dict[str, list[Split]]:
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
    X, _, patients = cohort.rows(rows)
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
    if isinstance(cv, Iterable) and cohort.is_test.any():
        raise ValueError(
            "cv lists rows by position, but the test rows were set aside. Pass a splitter instead."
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
