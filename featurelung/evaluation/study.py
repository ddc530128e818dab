"""Evaluating pipelines by patient."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from featurelung._estimator import draw_seed
from featurelung.datasets.dataset import Dataset
from featurelung.evaluation import audit as checks
from featurelung.evaluation.cohort import TEST_SPLIT, Cohort, Finding, Split
from featurelung.evaluation.holdout import PatientHoldout
from featurelung.evaluation.importance import permutation_importances, selected_features
from featurelung.evaluation.metrics import positive_index
from featurelung.evaluation.pipelines import fit_by_patient, segmented, steps_of, training_record
from featurelung.evaluation.result import Evaluation
from featurelung.evaluation.scoring import (
    Classes,
    balanced_accuracy,
    by_patient,
    predict_rows,
    summarise,
)
from featurelung.evaluation.survey import Survey, survey
from featurelung.image.parallel import map_images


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
    study = _Study(
        cohort,
        _classes(cohort.labels, positive),
        n_resamples,
        n_jobs,
        draw_seed(random_state),
        verbose,
    )
    protocols = _protocols(cohort, train_sizes, n_splits, cv, study.seed)
    fits = [
        (name, protocol, i, split)
        for name in estimators
        for protocol, splits in protocols.items()
        for i, split in enumerate(splits)
    ]
    for name, protocol, index, split in study.tracked(fits, "Evaluating"):
        cohort.check_apart(split, protocol)
        study.record(
            name, protocol, index, split, fit_by_patient(estimators[name], *cohort.rows(split[0]))
        )
    if audit:
        headline = list(protocols)[-1]
        best = max(study.score(name, headline) for name in estimators)
        study.findings += checks.shortcut_findings(
            cohort, study.audit_images(), protocols[headline], best
        )
        # The last protocol that leaves the test split alone.
        inner = [protocol for protocol in protocols if protocol != TEST_SPLIT][-1:]
        for name, protocol in study.tracked(
            [(name, p) for name in estimators for p in inner], "Auditing"
        ):
            share = float(
                np.mean(
                    [len(train) / (len(train) + len(test)) for train, test in protocols[protocol]]
                )
            )
            study.note(
                name,
                checks.leakage_findings(
                    estimators[name], cohort, share, study.score(name, protocol), study.seed
                ),
            )
    result = study.result(explain=audit)
    if refit:
        everything = cohort.rows(np.flatnonzero(~cohort.is_test))
        for name, estimator in estimators.items():
            if TEST_SPLIT not in protocols:
                result.models[name] = fit_by_patient(estimator, *everything)
            # On a search's best pipeline, which is what gets saved.
            getattr(
                result.models[name], "best_estimator_", result.models[name]
            ).training_record_ = {
                "digests": sorted(image.source.digest for image in everything[0]),
                "labels_vary": cohort.labels_vary,
                "positive": result.positive,
            }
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
    study = _Study(
        cohort,
        _classes(model.classes_, positive),
        n_resamples,
        n_jobs,
        draw_seed(random_state),
        verbose,
    )
    study.record(
        next(iter(_named(model))),
        "outside test set",
        0,
        (np.arange(0), np.arange(len(tested))),
        model,
    )
    study.findings += checks.reuse_findings(model, cohort)
    if audit:
        study.audit_images()
    return study.result(explain=audit)


@dataclass
class _Study:
    """Collects what each fitted model shows, and assembles the result."""

    cohort: Cohort
    classes: Classes
    n_resamples: int
    n_jobs: int | None
    seed: int
    verbose: bool
    findings: list[Finding] = field(default_factory=list)
    predictions: dict[tuple[str, str], pd.DataFrame] = field(default_factory=dict)
    splits: list[dict[str, Any]] = field(default_factory=list)
    selections: dict[str, list[pd.Series]] = field(default_factory=dict)
    # For each pipeline, the first fit of the last protocol, and its test rows.
    shown: dict[str, tuple[Any, np.ndarray]] = field(default_factory=dict)

    def tracked(self, items: list[Any], description: str) -> Iterable[Any]:
        return track(items, description, console=Console(stderr=True), disable=not self.verbose)

    def record(self, name: str, protocol: str, index: int, split: Split, model: Any) -> None:
        train, test = split
        place = {"model": name, "protocol": protocol, "split": index}
        table = predict_rows(model, self.cohort, test, self.classes).assign(**place)
        self.predictions[name, protocol] = pd.concat(
            [self.predictions.get((name, protocol)), table], ignore_index=True
        )
        self.splits.append(
            {
                **place,
                "train_images": len(train),
                "test_images": len(test),
                "train_patients": len(set(self.cohort.patients[train])),
                "test_patients": len(set(self.cohort.patients[test])),
                "train_share": len(train) / (len(train) + len(test)),
                "balanced_accuracy": balanced_accuracy(table["label"], table["predicted"]),
            }
        )
        if (selected := selected_features(model)) is not None:
            self.selections.setdefault(name, []).append(selected)
        if index == 0:
            self.shown[name] = model, test

    def score(self, name: str, protocol: str) -> float:
        table = self.predictions[name, protocol]
        return balanced_accuracy(table["label"], table["predicted"])

    def note(self, name: str, findings: Iterable[Finding]) -> None:
        self.findings += [replace(finding, model=name) for finding in findings]

    def audit_images(self) -> list[Survey]:
        model, _ = next(iter(self.shown.values()))
        surveys = map_images(survey, segmented(model, self.cohort.images), n_jobs=self.n_jobs)
        self.findings += [
            *checks.duplicate_findings(self.cohort, surveys),
            *checks.mask_findings(self.cohort, surveys),
        ]
        return surveys

    def result(self, *, explain: bool) -> Evaluation:
        selection, importances = [], []
        for name, (model, test) in self.shown.items():
            self.note(name, checks.pipeline_findings(model, self.cohort))
            if name in self.selections:
                shares = (
                    pd.concat(self.selections[name], axis=1)
                    .mean(axis=1)
                    .sort_values(ascending=False)
                )
                selection += [(name, *item) for item in shares.items()]
                self.note(name, checks.selection_findings(shares))
            if (
                explain
                and (
                    falls := permutation_importances(model, *self.cohort.rows(test)[:2], self.seed)
                )
                is not None
            ):
                importances += [(name, *item) for item in falls.items()]
        (_, headline), last = list(self.predictions.items())[-1]
        findings = [*checks.cohort_findings(self.cohort, last["row"].to_numpy()), *self.findings]
        predictions = pd.concat(self.predictions.values(), ignore_index=True)
        return Evaluation(
            metrics=self._metrics(),
            splits=pd.DataFrame(self.splits),
            predictions=predictions[[*predictions.columns[-3:], *predictions.columns[:-3]]],
            findings=pd.DataFrame(
                [asdict(finding) for finding in sorted(findings, key=lambda f: not f.is_warning)]
            ),
            selection=pd.DataFrame(selection, columns=["model", "feature", "share"]),
            importances=pd.DataFrame(importances, columns=["model", "feature", "importance"]),
            models={name: model for name, (model, _) in self.shown.items()},
            headline=headline,
            classes=self.classes,
            cohort=self.cohort,
        )

    def _metrics(self) -> pd.DataFrame:
        tables = {}
        for place, table in self.predictions.items():
            tables[*place, "image"] = table
            if not self.cohort.labels_vary:
                tables[*place, "patient"] = by_patient(table, self.classes)
        summaries = {
            key: summarise(table, self.classes, self.n_resamples, self.seed)
            for key, table in tables.items()
        }
        return (
            pd.concat(summaries, names=["model", "protocol", "level", None])
            .droplevel(-1)
            .reset_index()
        )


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
