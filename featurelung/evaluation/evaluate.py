"""Evaluating pipelines by patient."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold, check_cv

from featurelung._estimator import draw_seed
from featurelung.audit.leakage import leakage_findings
from featurelung.audit.shortcuts import shortcut_findings
from featurelung.audit.training_data import reuse_findings
from featurelung.datasets.dataset import Dataset
from featurelung.evaluation.builder import ResultBuilder
from featurelung.evaluation.result import Evaluation
from featurelung.models.inspection import steps_of
from featurelung.models.training_record import training_record
from featurelung.scoring.cohort import TEST_SPLIT, Cohort, Finding, Split
from featurelung.scoring.metrics import positive_index
from featurelung.scoring.predictions import (
    Classes,
)
from featurelung.splitting.holdout import PatientHoldout
from featurelung.splitting.routing import fit_by_patient


def evaluate(
    pipelines: Any,
    data: Dataset,
    *,
    train_sizes: Sequence[float] = (0.5, 0.7),
    n_splits: int = 5,
    cv: Any = None,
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

    Each fit gets the patients: selectors and networks as `groups`, and searches as folds that keep
    patients apart. Rows that the data marks `test` take no part in the holdouts. They are scored
    once, by a model fitted on all other rows, and that score is the headline.

    Parameters
    ----------
    pipelines : estimator, or a dict or list of them
        Anything that takes a list of images, searches included.
    data : Dataset
    train_sizes : sequence of float
        The shares of the images to train on. The largest is the headline.
    n_splits : int
        The most holdouts for each size.
    cv : splitter, optional
        Used instead of the holdouts.
    groups : sequence or "similar", optional
        The patients. By default the data's own; "similar" takes those of `group_similar`.
    positive : label, optional
        As in `classification_metrics`.
    audit : bool
        Whether to run the checks that read the images again or refit.
    refit : bool
        Whether the result's `models` are fitted on all rows but the test split's, ready for use.
    n_resamples : int
        Resamples of patients behind each interval.
    n_jobs : int, optional
        Images that the audit reads at once. The pipelines use their own `n_jobs`.
    random_state : int, optional
    verbose : bool
        Whether to show progress.
    """
    estimators = _named(pipelines)
    cohort = Cohort.of(data, next(iter(estimators.values())), groups, n_jobs)
    lists_rows = isinstance(cv, PredefinedSplit | Iterable)
    if lists_rows and np.count_nonzero(~cohort.is_test) != len(data.images):
        raise ValueError(
            "cv lists rows by position, but test rows or lung-free slices were set aside. Pass a"
            " splitter instead."
        )
    builder = ResultBuilder(
        cohort,
        _classes(cohort.labels, positive),
        n_resamples,
        n_jobs,
        draw_seed(random_state),
        verbose,
    )
    protocols = _protocols(cohort, train_sizes, n_splits, cv, builder.seed)
    fits = [
        (name, protocol, index, split)
        for name in estimators
        for protocol, splits in protocols.items()
        for index, split in enumerate(splits)
    ]
    for name, protocol, index, split in builder.tracked(fits, "Evaluating"):
        cohort.check_apart(split, protocol)
        model = fit_by_patient(estimators[name], *cohort.rows(split[0]))
        builder.record(name, protocol, index, split, model)
    if audit:
        _audit(builder, estimators, protocols)
    result = builder.result(explain=audit)
    if refit:
        _refit(result, estimators)
    return result


def evaluate_fitted(
    model: Any,
    data: Dataset,
    *,
    groups: Any = None,
    positive: Any = None,
    audit: bool = True,
    n_resamples: int = 1000,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Evaluation:
    """Score a fitted model on an outside test set, fitting nothing.

    If the data marks some rows `test`, only those are scored. The parameters are those of
    `evaluate`.
    """
    cohort = Cohort.of(data, model, groups, n_jobs)
    tested = np.flatnonzero(cohort.is_test | ~cohort.is_test.any())
    if len(tested) < len(cohort.images):
        cohort.findings.append(
            Finding("test rows", f"Only the {len(tested)} rows marked test were scored.")
        )
        cohort = Cohort(
            *cohort.rows(tested), cohort.is_test[tested], cohort.findings, cohort.has_real_ids
        )
    if unknown := sorted(set(cohort.labels.tolist()) - set(model.classes_.tolist())):
        raise ValueError(
            f"The model knows the labels {model.classes_.tolist()}, but the data has {unknown}. Use"
            " the same names."
        )
    if positive is None:
        positive = training_record(model).get("positive")
    builder = ResultBuilder(
        cohort,
        _classes(model.classes_, positive),
        n_resamples,
        n_jobs,
        draw_seed(random_state),
        verbose,
    )
    builder.record(
        next(iter(_named(model))),
        "outside test set",
        0,
        (np.arange(0), np.arange(len(tested))),
        model,
    )
    builder.findings += reuse_findings(model, cohort)
    if audit:
        builder.audit_images()
    return builder.result(explain=audit)


def _audit(
    builder: ResultBuilder, estimators: dict[str, Any], protocols: dict[str, list[Split]]
) -> None:
    cohort, headline = builder.cohort, list(protocols)[-1]
    best = max(builder.score(name, headline) for name in estimators)
    summaries = builder.audit_images()
    builder.findings += shortcut_findings(cohort, summaries, protocols[headline], best)
    # The refits are compared with the last protocol that leaves the test split alone.
    inner = next((protocol for protocol in reversed(protocols) if protocol != TEST_SPLIT), None)
    if inner is None:
        return
    share = fmean(len(train) / (len(train) + len(test)) for train, test in protocols[inner])
    for name, estimator in builder.tracked(list(estimators.items()), "Auditing"):
        score = builder.score(name, inner)
        builder.note(name, leakage_findings(estimator, cohort, share, score, builder.seed))


def _refit(result: Evaluation, estimators: dict[str, Any]) -> None:
    cohort = result.cohort
    images, labels, patients = cohort.rows(np.flatnonzero(~cohort.is_test))
    for name, estimator in estimators.items():
        if result.headline != TEST_SPLIT:  # That split's model has seen these very rows.
            result.models[name] = fit_by_patient(estimator, images, labels, patients)
        # Of a search, the best pipeline is what gets saved.
        model = getattr(result.models[name], "best_estimator_", result.models[name])
        model.training_record_ = {
            "digests": sorted(image.source.digest for image in images),
            "has_slice_labels": cohort.has_slice_labels,
            "positive": result.positive,
        }


def _named(pipelines: Any) -> dict[str, Any]:
    if isinstance(pipelines, Mapping):
        named = {str(name): pipeline for name, pipeline in pipelines.items()}
    else:
        listed = list(pipelines) if isinstance(pipelines, list | tuple) else [pipelines]
        names = [type(steps_of(pipeline)[-1]).__name__ for pipeline in listed]
        named = {
            name if names.count(name) == 1 else f"{name} {i + 1}": listed[i]
            for i, name in enumerate(names)
        }
    if not named or not all(hasattr(pipeline, "predict") for pipeline in named.values()):
        raise ValueError("evaluate needs one or more pipelines that end in a classifier.")
    return named


def _classes(labels: np.ndarray, positive: Any) -> Classes:
    names = np.unique(labels).tolist()
    if len(names) < 2:
        raise ValueError(f"At least two classes are needed, but every label is {names[0]!r}.")
    return Classes(names, positive_index(names, positive))


def _protocols(
    cohort: Cohort, train_sizes: Sequence[float], n_splits: int, cv: Any, seed: int
) -> dict[str, list[Split]]:
    """Return the splits of each protocol; the last is the headline."""
    rows = np.flatnonzero(~cohort.is_test)
    if not len(rows):
        raise ValueError(
            "Every row is marked test, so there is nothing to train on. Evaluate a fitted model on"
            " them."
        )
    splitters = {
        f"holdout {size:g}": PatientHoldout(size, n_splits, seed)
        for size in sorted(np.atleast_1d(train_sizes))
    }
    if cv is not None:
        splitters = {
            "cross-validation": StratifiedGroupKFold(cv) if isinstance(cv, int) else check_cv(cv)
        }
    protocols = {
        name: [(rows[train], rows[test]) for train, test in splitter.split(*cohort.rows(rows))]
        for name, splitter in splitters.items()
    }
    if cohort.is_test.any():
        protocols[TEST_SPLIT] = [(rows, np.flatnonzero(cohort.is_test))]
        cohort.check_apart(protocols[TEST_SPLIT][0], TEST_SPLIT)
    if not protocols:
        raise ValueError(
            "There is nothing to evaluate: give train_sizes or cv, or mark some rows test."
        )
    return protocols
