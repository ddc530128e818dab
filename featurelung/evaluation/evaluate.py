"""Evaluating pipelines by patient."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from featurelung._docstrings import documented_like
from featurelung._estimator import draw_seed
from featurelung.datasets.dataset import Dataset
from featurelung.datasets.manifest import column_name
from featurelung.evaluation.cohort import (
    Cohort,
    feature_columns,
    is_blank,
    patients_in,
    usable_rows,
)
from featurelung.evaluation.collect import evaluation_of, shown
from featurelung.evaluation.result import Evaluation
from featurelung.evaluation.study import OUTSIDE, TEST_SPLIT, Settings, Study, protocols_of
from featurelung.evaluation.trial import Trial
from featurelung.inference.resolver import resolve
from featurelung.inference.training_record import training_record, with_training_record
from featurelung.io.errors import joined
from featurelung.outcomes import Outcome, Stated, kind_of, outcome_of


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
    time: str | None = None,
    event: str | None = None,
    horizon: float | None = None,
    patient: str | None = None,
    groups: Any = None,
    features: Sequence[str] | None = None,
    positive: Any = None,
    left_out: Mapping[str, int] | None = None,
    sensitivity: float | None = None,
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
    on all other rows, and unless a site is left out, that score is the headline.

    Parameters
    ----------
    pipelines : estimator, or a dict or list of them
        Classifiers, regressors or survival models, searches and ensembles included.
    data : Dataset or DataFrame
        Images, or a table of features such as `extract` gives.
    train_sizes : sequence of float, default (0.5, 0.7)
        The shares of the images to train on. The largest is the headline.
    n_splits : int, default 5
        The most holdouts for each size.
    cv : int or splitter, optional
        Used instead of the holdouts. A number means folds of patients.
    leave_out : str, optional
        A column, such as "site". In place of the holdouts and as the headline, each of its values
        is tested by a model that was fitted on the others.
    by : str or sequence of str, default ()
        Columns whose subgroups are also scored one by one.
    label : str, optional
        The column of the outcome. By default the data set's own.
    time : str, optional
        For survival, the column of follow-up times. By default the data set's own.
    event : str, optional
        For survival, the column that says whether each time ended in the event.
    horizon : float, optional
        For survival, the time at which AUC, Brier score and calibration are taken.
    patient : str, optional
        The column of patient ids. By default "patient".
    groups : sequence or "similar", optional
        The ids themselves, in place of a column; "similar" takes those of `group_similar`.
    features : sequence of str, optional
        A table's columns of features. By default, in a table from `extract` those that it measured,
        and in any other all but the outcome, the ids, `split`, `image`, `slice`, `leave_out`, and
        `site` and those of `by` where they are text.
    positive : label, optional
        The class that is the disease. By default as in `classification_metrics`.
    left_out : dict, optional
        How many rows you left out beforehand, by reason, for the report's count.
    sensitivity : float, optional
        The share of the positive class to find. Each model gets the threshold that does so on five
        folds of its own training patients; `splits` reports it.
    audit : bool, default True
        Whether to run the checks that read the images again or refit, and the baselines.
    refit : bool, default False
        Whether the result's `models` are fitted on all rows but the test split's, ready for use.
    n_resamples : int, default 1000
        Resamples of patients behind each interval.
    n_jobs : int, optional
        Images that the audit reads at once. The pipelines use their own `n_jobs`.
    random_state : int, default 0
        Seeds the splits and the resamples.
    verbose : bool, default False
        Whether to show progress.

    Returns
    -------
    Evaluation

    See Also
    --------
    evaluate_fitted : Scores a fitted model on an outside test set.

    Notes
    -----
    The splits depend on the data alone, so each pipeline scores as it would by itself. For a
    number, they balance the halves about the median. With few patients of unequal size, no holdout
    may be close to the asked size; the result's `splits` gives the real ones. A patient who was
    also seen at a left-out site is not trained on.

    Inside a model, patients are kept apart as by `PatientPipeline`. Folds that the patients cannot
    reach are an error. A step after a sampler such as SMOTE gets a warning, since new rows belong
    to no patient.

    Without `positive`, the disease is the rival of a class named "normal", "healthy", "clear",
    "control", "negative", "no finding", "no", "false", "0" or, failing those, "benign". Words that
    both names share are ignored. If neither settles it, the verdict names the class that it reports
    on, and no prediction may depend on that choice: labels of single slices then need `positive`
    for `refit=True`.

    Of a table from `extract`, the samples are the rows whose status is "ok".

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
    stated = _stated(data, label, time, event, positive, horizon)
    kind, *others = {kind_of(estimator, stated) for estimator in estimators.values()}
    if others:
        raise ValueError("Classifiers and regressors share no metrics. Evaluate them apart.")
    by = _subgroup_columns(by, leave_out)
    cohort = _cohort(
        data, kind, stated, None, patient, groups, features, left_out, by, leave_out, n_jobs
    )
    outcome = kind.of_study(cohort.labels, stated)
    if refit and cohort.has_slice_labels and getattr(outcome, "source", None) == "order":
        raise ValueError(
            f"The labels {np.unique(cohort.labels).tolist()} do not say which is the disease, and"
            " since they vary from slice to slice, that class's slices must speak for a scan. Name"
            " it with positive=, or --positive on the command line."
        )
    if sensitivity is not None:
        is_binary = len(np.unique(cohort.labels)) == 2
        if not (
            0 < sensitivity < 1 and is_binary and outcome.settings().get("positive") is not None
        ):
            raise ValueError(
                "sensitivity must lie between 0 and 1, and needs two classes, of which positive="
                " names the disease."
            )
    n_folds = int(cv) if isinstance(cv, Integral) else None
    seed = draw_seed(random_state)
    protocols = protocols_of(
        cohort,
        outcome.strata(cohort.labels),
        train_sizes=train_sizes,
        n_splits=n_splits,
        cv=cv,
        leave_out=leave_out,
        seed=seed,
    )
    settings = Settings(
        by,
        n_resamples,
        seed,
        audit,
        n_jobs,
        verbose,
        leave_out,
        n_folds,
        sensitivity,
        refit=refit,
        outcome_columns=kind.columns(stated),
        arguments={
            "train_sizes": train_sizes,
            "n_splits": n_splits,
            "cv": cv,
            "random_state": random_state,
        },
    )
    study = Study(cohort, outcome, protocols, settings)
    trials = _run(estimators, study)
    return evaluation_of(study, trials, {t.name: _handed_out(t) for t in trials})


@documented_like(evaluate)
def evaluate_fitted(
    model: Any,
    data: Dataset | pd.DataFrame,
    *,
    by: str | Sequence[str] = (),
    label: str | None = None,
    time: str | None = None,
    event: str | None = None,
    horizon: float | None = None,
    patient: str | None = None,
    groups: Any = None,
    features: Sequence[str] | None = None,
    positive: Any = None,
    left_out: Mapping[str, int] | None = None,
    adapt: bool = False,
    audit: bool = True,
    n_resamples: int = 1000,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Evaluation:
    """Score a fitted model on an outside test set, without changing it.

    If the data marks some rows `test`, only those are scored. The verdict warns if `evaluate`
    fitted the model on any of these images or patients. A model of slices pools each scan that it
    is given. Volume alone and covariates alone are fitted on these very patients, in their favour.

    Parameters
    ----------
    model : fitted pipeline, or a dict or list of them
        Models of one outcome.
    data : Dataset or DataFrame
        The outside patients, with their outcomes.
    adapt : bool, default False
        Whether a copy of each `ComBat` first learns the new sites, without their labels.

    Returns
    -------
    Evaluation

    See Also
    --------
    evaluate, predict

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
    models = _named(copy.deepcopy(model) if adapt else model)
    first = next(iter(models.values()))
    recorded = training_record(first)
    for name, value in {"positive": positive, "horizon": horizon}.items():
        own = {training_record(each).get(name) for each in models.values()} - {None}
        if value is None and len(own) > 1:
            raise ValueError(
                f"The models were trained with {name}={joined(sorted(map(repr, own)))}. State one."
            )
    if len({repr(outcome_of(each, {})) for each in models.values()}) > 1:
        raise ValueError("The models predict different outcomes. Evaluate them apart.")
    positive = recorded.get("positive") if positive is None else positive
    stated = _stated(data, label, time, event, positive, horizon or recorded.get("horizon"))
    kind, by = type(outcome_of(first, recorded)), _subgroup_columns(by, None)
    if features is None and isinstance(data, pd.DataFrame):
        columns = [getattr(each, "feature_names_in_", ()) for each in models.values()]
        features = list(dict.fromkeys(chain(*columns))) if all(map(len, columns)) else None
    cohort = _cohort(
        data, kind, stated, first, patient, groups, features, left_out, by, None, n_jobs
    )
    tested = np.flatnonzero(cohort.is_test)
    if 0 < len(tested) < len(cohort):
        counts = {**cohort.left_out, "not marked test": len(cohort) - len(tested)}
        cohort = replace(cohort.subset(tested), left_out=counts)
    settings = Settings(
        by,
        n_resamples,
        draw_seed(random_state),
        audit,
        n_jobs,
        verbose,
        adapt=adapt,
        outcome_columns=kind.columns(stated),
        arguments={"random_state": random_state},
    )
    everything = {OUTSIDE: [(np.arange(0), np.arange(len(cohort)))]}
    study = Study(cohort, kind.of_study(cohort.labels, stated, first), everything, settings)
    return evaluation_of(study, _run(models, study), models)


def _run(estimators: dict[str, Any], study: Study) -> list[Trial]:
    trials = [
        Trial(name, estimator, _with_own_columns(study, estimator), study.settings.sensitivity)
        for name, estimator in estimators.items()
    ]
    fits = [
        (trial, protocol, index)
        for trial in trials
        for protocol, splits in study.protocols.items()
        for index in range(len(splits))
    ]
    for trial, protocol, index in shown(fits, "Evaluating", study.settings.verbose):
        trial.run(protocol, index)
    return trials


def _with_own_columns(study: Study, model: Any) -> Study:
    """Fitted models may each have learnt from other columns of one table."""
    table, own = study.cohort.features, getattr(model, "feature_names_in_", None)
    if not study.is_outside or table is None or own is None or not set(own) <= set(table):
        return study
    return replace(study, cohort=replace(study.cohort, features=table[list(own)]))


def _handed_out(trial: Trial) -> Any:
    """Return the model for the result, with a record of what it was trained on."""
    pooler, study = trial.pooler, trial.study
    # The test split's model has seen these very rows already.
    if study.settings.refit and study.headline != TEST_SPLIT:
        with trial.noting_skipped_checks():
            pooler = trial.fit(np.flatnonzero(~study.cohort.is_test), guard=True)
    return with_training_record(pooler.estimator_, pooler.training_record_)


def _stated(
    data: Any, label: str | None, time: str | None, event: str | None, positive: Any, horizon: Any
) -> Stated:
    """Return what the caller says of the outcome, and else what the data set says."""
    if not isinstance(data, Dataset):
        return Stated(label or "label", positive, time, event, horizon)
    if label is None and time is None and event is None:
        time, event = (getattr(data, name, None) for name in ("time", "event"))
    label, time, event = (
        name if name is None or name in data.frame else column_name(name)
        for name in (label, time, event)
    )
    return Stated(label or data.label, positive, time, event, horizon)


def _subgroup_columns(by: str | Sequence[str], leave_out: str | None) -> list[str]:
    named = [by] if isinstance(by, str) else list(by)
    return list(dict.fromkeys([leave_out, *named] if leave_out else named))


def _cohort(
    data: Any,
    kind: type[Outcome],
    stated: Stated,
    fitted: Any,
    patient: str | None,
    groups: Any,
    features: Sequence[str] | None,
    left_out: Mapping[str, int] | None,
    by: list[str],
    leave_out: str | None,
    n_jobs: int | None,
) -> Cohort:
    """Settle the rows, the labels, the patients and the features before any fit."""
    frame, is_usable, counts = usable_rows(data)
    if not is_usable.all():
        frame = frame[is_usable].reset_index(drop=True)
        groups = None if groups is None else np.asarray(groups)[is_usable]
    for column in kind.columns(stated):
        if column not in frame:
            raise ValueError(
                f"The data has no {column} column. Add it, name another with label=, or put the"
                " images in a folder for each class."
            )
        if n_missing := int(is_blank(frame[column]).sum()):
            raise ValueError(f"{n_missing} rows have no {column}. Fill it in, or leave them out.")
    patients, source = patients_in(data, frame, patient, groups, n_jobs)
    images, table = [], None
    if isinstance(data, Dataset):
        images = list(data.images)
    else:
        texts = [
            name for name in by if name == leave_out or name not in frame.select_dtypes("number")
        ]
        reserved = [*kind.columns(stated), patient or "patient", *texts]
        if leaked := [
            name for name in kind.columns(stated) if features is not None and name in features
        ]:
            raise ValueError(
                f"{leaked[0]} is the outcome, and as a feature would give itself away."
            )
        table = frame[feature_columns(frame, patients, reserved, features)]
    labels = kind.read(frame, stated, fitted)
    cohort = Cohort(images, table, frame, labels, patients, source, {**(left_out or {}), **counts})
    for column in [*by, *["site"] * cohort.has_column("site")]:
        cohort.column(column)
    return cohort


def _predicts(model: Any) -> bool:
    # A stack has no predict until it has chosen its last estimator.
    return hasattr(model, "predict") or (
        isinstance(model, BaseEstimator) and (is_classifier(model) or is_regressor(model))
    )


def _named(pipelines: Any) -> dict[str, Any]:
    is_named = isinstance(pipelines, Mapping)
    listed = list(pipelines.values()) if is_named else pipelines
    listed = list(listed) if isinstance(listed, list | tuple) else [listed]
    if not listed or not all(map(_predicts, listed)):
        raise ValueError("evaluate needs one or more pipelines that end in a model that predicts.")
    if is_named:
        return {str(name): pipeline for name, pipeline in pipelines.items()}
    names = [type(resolve(pipeline).steps[-1]).__name__ for pipeline in listed]
    return {
        name if names.count(name) == 1 else f"{name} {i + 1}": listed[i]
        for i, name in enumerate(names)
    }
