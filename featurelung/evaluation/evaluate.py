"""Evaluating pipelines by patient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from featurelung._docstrings import documented_like
from featurelung._estimator import draw_seed
from featurelung.datasets.dataset import Dataset
from featurelung.evaluation.audit.training_data import training_data_findings
from featurelung.evaluation.builder import ResultBuilder
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.outcomes import Classes, Numbers, Outcome
from featurelung.evaluation.protocols import protocols_of
from featurelung.evaluation.result import Evaluation
from featurelung.evaluation.tables import Settings
from featurelung.inference.inspection import steps_of
from featurelung.inference.pooling import SlicePooler
from featurelung.inference.training_record import training_record


def evaluate(
    pipelines: Any,
    data: Dataset | pd.DataFrame,
    *,
    train_sizes: Sequence[float] = (0.5, 0.7),
    n_splits: int = 5,
    cv: Any = None,
    leave_out: str | None = None,
    by: str | Sequence[str] = (),
    label: str | None = None,
    groups: Any = None,
    positive: Any = None,
    audit: bool = True,
    refit: bool = False,
    n_resamples: int = 1000,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Evaluation:
    """Score pipelines on patients that they were not fitted on, and audit the result.

    Every step that splits, however deep in a pipeline, gets folds that keep patients apart. Rows
    that the data marks `test` take no part in the holdouts. They are scored once, by a model fitted
    on all other rows, and that score is the headline.

    Parameters
    ----------
    pipelines : estimator, or a dict or list of them
        Classifiers or regressors that take a list of images, searches included.
    data : Dataset or DataFrame
        Of a DataFrame, the estimators get all columns but the label, `patient`, `split`, `image`,
        `slice`, `status`, `n_images`, `leave_out`, and those of `by` that are text.
    train_sizes : sequence of float
        The shares of the images to train on. The largest is the headline.
    n_splits : int
        The most holdouts for each size.
    cv : int or splitter, optional
        Used instead of the holdouts. A number means folds of patients.
    leave_out : str, optional
        A column, such as "site". In place of the holdouts and as the headline, each of its values
        is tested by a model that was fitted on the others.
    by : str or sequence of str
        Columns whose subgroups are also scored one by one.
    label : str, optional
        The column of the outcome. By default the data set's own.
    groups : sequence or "similar", optional
        The patients. By default the data's own; "similar" takes those of `group_similar`.
    positive : label, optional
        The class that is the disease. By default as in `classification_metrics`.
    audit : bool
        Whether to run the checks that read the images again or refit, and the baselines.
    refit : bool
        Whether the result's `models` are fitted on all rows but the test split's, ready for use.
    n_resamples : int
        Resamples of patients behind each interval.
    n_jobs : int, optional
        Images that the audit reads at once. The pipelines use their own `n_jobs`.
    random_state : int, optional
        Seeds the splits and the resamples.
    verbose : bool
        Whether to show progress.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> steps = fl.WatershedLungMask(), fl.IntensityFeatures(), fl.LogitBoostClassifier()
    >>> data = fl.make_phantoms(8, 1, size=96, random_state=0)
    >>> result = fl.evaluate(make_pipeline(*steps), data, cv=2, audit=False)
    >>> result.headline, result.level, result.positive
    ('cross-validation', 'patient', 'lesion')
    """
    estimators = _named(pipelines)
    cohort, by = _cohort(data, groups, label, by, leave_out, n_jobs)
    kinds = {is_regressor(estimator) for estimator in estimators.values()}
    if len(kinds) > 1:
        raise ValueError("Classifiers and regressors share no metrics. Evaluate them apart.")
    outcome: Outcome
    if kinds.pop():
        cohort = _with_numbers(cohort)
        outcome = Numbers.of(cohort.labels)
    else:
        if cohort.labels.dtype.kind == "f" and (cohort.labels % 1).any():
            raise ValueError(
                "The outcome holds measurements, not classes. Use a regressor: --classifier ridge"
                " on the command line, or Ridge() as the pipeline's last step."
            )
        outcome = Classes.of(cohort.labels, positive)
        if refit and cohort.has_slice_labels and outcome.is_guessed:
            raise ValueError(
                f"The labels {outcome.labels} do not say which is the disease, and since they vary"
                " from slice to slice, that class's slices must speak for a scan. Name it with"
                " positive=, or --positive on the command line."
            )
    settings = Settings(by, n_resamples, draw_seed(random_state), audit, n_jobs, verbose)
    protocols = protocols_of(
        cohort,
        outcome.strata(cohort.labels),
        train_sizes=train_sizes,
        n_splits=n_splits,
        cv=cv,
        leave_out=leave_out,
        seed=settings.seed,
    )
    builder = ResultBuilder(cohort, outcome, protocols, settings)
    builder.fit_and_score(estimators)
    return builder.result(refit=refit)


@documented_like(evaluate)
def evaluate_fitted(
    model: Any,
    data: Dataset | pd.DataFrame,
    *,
    by: str | Sequence[str] = (),
    label: str | None = None,
    groups: Any = None,
    positive: Any = None,
    audit: bool = True,
    n_resamples: int = 1000,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Evaluation:
    """Score a fitted model on an outside test set, fitting nothing.

    If the data marks some rows `test`, only those are scored. The verdict warns if `evaluate`
    fitted the model on any of these images or patients. A model of slices pools each scan that it
    is given.

    Parameters
    ----------
    model : fitted pipeline
        From images to classes or numbers.
    data : Dataset or DataFrame
        The outside patients, with their outcomes.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> outside = fl.make_phantoms(6, 1, size=64, random_state=1)
    >>> fl.evaluate_fitted(model.fit(data.images, data.target), outside, audit=False).headline
    'outside test set'
    """
    (name,) = _named(model)
    cohort, by = _cohort(data, groups, label, by, None, n_jobs)
    findings = []
    if 0 < len(tested := np.flatnonzero(cohort.is_test)) < len(cohort):
        findings.append(
            Finding("test rows", f"Only the {len(tested)} rows marked test were scored.")
        )
        cohort = cohort.subset(tested)
    outcome: Outcome
    if is_regressor(model):
        cohort = _with_numbers(cohort)
        outcome = Numbers.of(cohort.labels)
    else:
        if unknown := sorted(set(cohort.labels.tolist()) - set(model.classes_.tolist())):
            raise ValueError(
                f"The model knows the labels {model.classes_.tolist()}, but the data has {unknown}."
                " Use the same names."
            )
        recorded = training_record(model).get("positive")
        outcome = Classes.of(model.classes_, recorded if positive is None else positive)
    findings += training_data_findings(model, cohort)
    settings = Settings(by, n_resamples, draw_seed(random_state), audit, n_jobs, verbose)
    everything = {"outside test set": [(np.arange(0), np.arange(len(cohort)))]}
    builder = ResultBuilder(cohort, outcome, everything, settings, findings)
    builder.score(name, SlicePooler.from_fitted(model, n_jobs=n_jobs))
    return builder.result(refit=False)


def _cohort(
    data: Any,
    groups: Any,
    label: str | None,
    by: str | Sequence[str],
    leave_out: str | None,
    n_jobs: int | None,
) -> tuple[Cohort, list[str]]:
    """Return the cohort, and the columns of its subgroups, which are checked before any fit."""
    left_out = [leave_out] if leave_out else []
    by = list(dict.fromkeys([*left_out, *([by] if isinstance(by, str) else by)]))
    numeric = data.select_dtypes("number") if isinstance(data, pd.DataFrame) else ()
    cohort = Cohort.of(data, groups, label, left_out + [c for c in by if c not in numeric], n_jobs)
    for column in by:
        cohort.column(column)
    return cohort, by


def _with_numbers(cohort: Cohort) -> Cohort:
    numbers = pd.to_numeric(pd.Series(cohort.labels), errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all():
        other = cohort.labels[~np.isfinite(numbers)].tolist()[0]
        raise ValueError(
            f"A regressor needs numbers for labels, but one is {other!r}. Use a classifier, or"
            " name another column with label=."
        )
    return replace(cohort, labels=numbers)


def _named(pipelines: Any) -> dict[str, Any]:
    is_named = isinstance(pipelines, Mapping)
    listed = list(pipelines.values()) if is_named else pipelines
    listed = list(listed) if isinstance(listed, list | tuple) else [listed]
    if not listed or not all(hasattr(pipeline, "predict") for pipeline in listed):
        raise ValueError(
            "evaluate needs one or more pipelines that end in a classifier or regressor."
        )
    if is_named:
        return {str(name): pipeline for name, pipeline in pipelines.items()}
    names = [type(steps_of(pipeline)[-1]).__name__ for pipeline in listed]
    return {
        name if names.count(name) == 1 else f"{name} {i + 1}": listed[i]
        for i, name in enumerate(names)
    }
