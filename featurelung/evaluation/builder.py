"""Fitting and scoring each pipeline, and collecting what it shows into tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from sklearn.base import clone

from featurelung.evaluation.audit.baselines import baseline_findings, baseline_predictions
from featurelung.evaluation.audit.run import data_findings, model_findings
from featurelung.evaluation.audit.selection import selection_findings
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.importance import permutation_importances, selected_features
from featurelung.evaluation.outcomes import Classes, Outcome
from featurelung.evaluation.predictions import predict_rows, summarise
from featurelung.evaluation.protocols import TEST_SPLIT
from featurelung.evaluation.result import Evaluation
from featurelung.evaluation.tables import Settings
from featurelung.evaluation.trial import Trial
from featurelung.inference.adaptation import adapt_to
from featurelung.inference.pooling import NO_LUNG_FOUND, SlicePooler
from featurelung.inference.training_record import keep_training_record
from featurelung.metrics.classification import balanced_accuracy, ratio
from featurelung.model_selection.hashes import hashed_ids
from featurelung.model_selection.holdout import Split

_PLACE = ["model", "protocol", "split"]


@dataclass
class ResultBuilder:
    """The trials and findings so far."""

    cohort: Cohort
    outcome: Outcome
    protocols: dict[str, list[Split]]
    settings: Settings
    findings: list[Finding] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)
    splits: list[dict[str, Any]] = field(default_factory=list)

    @property
    def headline(self) -> str:
        """The protocol that the verdict reports."""
        return list(self.protocols)[-1]

    def fit_and_score(self, estimators: dict[str, Any]) -> None:
        """Fit each estimator on every split, and score it on the rest."""
        cohort = self.cohort
        fits = [
            (name, protocol, index)
            for name in estimators
            for protocol, splits in self.protocols.items()
            for index in range(len(splits))
        ]
        for name, protocol, index in self._tracked(fits, "Evaluating"):
            train, test = self.protocols[protocol][index]
            pooler = SlicePooler(
                estimators[name],
                focal_class=self.outcome.stated_positive if cohort.has_slice_labels else None,
                sample=cohort.sample,
                guard=protocol == self.headline,
                n_jobs=self.settings.n_jobs,
            ).fit(*cohort.rows(train))
            adapted = adapt_to(pooler.estimator_, cohort.rows(test)[0])
            self.score(name, pooler, protocol, index).adapted.update(adapted)

    def score(self, name: str, pooler: SlicePooler, protocol: str = "", index: int = 0) -> Trial:
        """Record a fitted model's answers for one split's test rows, by default the headline's."""
        protocol = protocol or self.headline
        train, test = self.protocols[protocol][index]
        place = {"model": name, "protocol": protocol, "split": index}
        table = predict_rows(pooler, self.cohort, test, self.outcome).assign(**place)
        trial = self.trials.setdefault(name, Trial(name, pooler))
        trial.tables.append(table)
        if protocol == self.headline and index == 0:
            trial.pooler = pooler
        if (
            selected := selected_features(
                pooler.estimator_, getattr(self.cohort.features, "columns", None)
            )
        ) is not None:
            trial.selections.append(selected)
        images = table[table["level"] == "image"]
        if isinstance(self.outcome, Classes):
            score = {"balanced_accuracy": balanced_accuracy(images["label"], images["predicted"])}
        else:
            score = {"mae": (images["label"] - images["predicted"]).abs().mean()}
        train, test = train[pooler.used_rows_] if len(train) else train, images["row"].to_numpy()
        sizes = {
            "train_images": len(train),
            "test_images": len(test),
            "train_patients": len(set(self.cohort.patients[train])),
            "test_patients": len(set(self.cohort.patients[test])),
            "train_share": ratio(len(train), len(train) + len(test)),
        }
        self.splits.append(place | sizes | score)
        return trial

    def result(self, *, refit: bool) -> Evaluation:
        """Audit the trials, and make the tables."""
        trials = list(self.trials.values())
        if any(trial.by_image(self.headline).empty for trial in trials):
            raise ValueError(NO_LUNG_FOUND)
        predictions = pd.concat([trial.predictions for trial in trials], ignore_index=True)
        predictions = predictions[[*_PLACE, *predictions.columns.drop(_PLACE)]]
        is_image = predictions["level"] == "image"
        baselines = self._baselines(trials)
        baseline_metrics = self._summary(baselines, ["model", "baseline", "level"])
        selection = self._selection(trials)
        findings = [
            *self._audit(trials),
            *baseline_findings(baseline_metrics, self.outcome, self.cohort.level),
        ]
        return Evaluation(
            metrics=self._summary(predictions, ["model", "protocol", "level"]),
            subgroups=self._subgroups(predictions[predictions["protocol"] == self.headline]),
            baselines=baseline_metrics,
            splits=pd.DataFrame(self.splits),
            predictions=predictions[is_image].drop(columns="level").reset_index(drop=True),
            pooled_predictions=predictions[~is_image].reset_index(drop=True),
            baseline_predictions=baselines,
            findings=_findings_table(findings, len(trials)),
            selection=selection,
            importances=self._importances(trials),
            models={trial.name: self._model(trial, refit) for trial in trials},
            headline=self.headline,
            outcome=self.outcome,
            cohort=self.cohort,
            settings=self.settings,
        )

    def _tracked(self, items: list[Any], description: str) -> Iterable[Any]:
        is_quiet = not self.settings.verbose
        return track(items, description, console=Console(stderr=True), disable=is_quiet)

    def _summary(self, predictions: pd.DataFrame, by: list[str]) -> pd.DataFrame:
        settings = self.settings
        return summarise(predictions, by, self.outcome, settings.n_resamples, settings.seed)

    def _audit(self, trials: list[Trial]) -> list[Finding]:
        context = self.cohort, self.outcome, self.protocols, self.settings
        of_data, summaries = data_findings(*context)
        findings = [*self.findings, *of_data]
        for trial in self._tracked(trials, "Auditing") if self.settings.audit else trials:
            found = [*model_findings(trial, summaries, *context), *selection_findings(trial.shares)]
            findings += [replace(finding, model=trial.name) for finding in found]
        return findings

    def _baselines(self, trials: list[Trial]) -> pd.DataFrame:
        splits = self.protocols[self.headline]
        tables = [
            table.assign(model=trial.name)
            for trial in (trials if self.settings.audit and len(splits[0][0]) else ())
            for table in baseline_predictions(trial.pooler, self.cohort, self.outcome, splits)
        ]
        empty = pd.DataFrame(columns=["model", "baseline", "level"])
        return pd.concat(tables, ignore_index=True) if tables else empty

    def _subgroups(self, predictions: pd.DataFrame) -> pd.DataFrame:
        place = ["model", "by", "group", "level"]
        tables = [
            predictions.assign(by=by, group=self.cohort.column(by)[predictions["row"]])
            for by in self.settings.by
        ]
        if not tables:
            return self._summary(predictions[:0], place).assign(n_patients=0)
        grouped = pd.concat([table.sort_values("group", kind="stable") for table in tables])
        n_patients = grouped.groupby(place)["patient"].nunique().rename("n_patients")
        return self._summary(grouped, place).join(n_patients, on=place)

    def _selection(self, trials: list[Trial]) -> pd.DataFrame:
        rows = [(trial.name, *item) for trial in trials for item in trial.shares.items()]
        return pd.DataFrame(rows, columns=["model", "feature", "share"])

    def _importances(self, trials: list[Trial]) -> pd.DataFrame:
        rows = []
        for trial in trials if self.settings.audit else ():
            tested = trial.by_image(self.headline).query("split == 0")["row"].to_numpy()
            X, labels, _ = self.cohort.rows(tested)
            if trial.pooler.sample == self.cohort.sample:
                falls = permutation_importances(trial.model, X, labels, self.settings.seed)
                rows += [(trial.name, *item) for item in falls.items()]
        return pd.DataFrame(rows, columns=["model", "feature", "importance"])

    def _model(self, trial: Trial, refit: bool) -> Any:
        """Return the model to hand out, with a record of what it was trained on."""
        pooler, (rows, _) = trial.pooler, self.protocols[self.headline][0]
        if refit and self.headline != TEST_SPLIT:  # That split's model has seen these very rows.
            rows = np.flatnonzero(~self.cohort.is_test)
            pooler = clone(pooler).fit(*self.cohort.rows(rows))
        if len(rows):
            trained = self.cohort.subset(rows)
            record = {
                "digests": sorted(image.source.digest for image in trained.images),
                "patients": hashed_ids(trained.patients if trained.has_real_ids else []),
                "has_slice_labels": self.cohort.has_slice_labels,
                "positive": self.outcome.stated_positive,
                "profile": pooler.profile_,
            }
            keep_training_record(pooler.estimator_, record)
        return pooler.estimator_


def _findings_table(findings: list[Finding], n_models: int) -> pd.DataFrame:
    """Put the warnings first, and say once what holds for every one of several models."""
    columns = ["check", "sentence", "is_warning", "value", "model"]
    table = pd.DataFrame([asdict(finding) for finding in findings], columns=columns)
    n_alike = table.groupby("sentence")["model"].transform("nunique")
    table["model"] = table["model"].mask((n_alike == n_models) & (n_models > 1))
    table = table.drop_duplicates(["sentence", "model"]).astype({"is_warning": bool})
    return table.sort_values("is_warning", ascending=False, kind="stable", ignore_index=True)
