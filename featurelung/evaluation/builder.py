"""Collecting what each fitted model shows, into the tables of an evaluation."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from featurelung.audit.annotations import pipeline_findings
from featurelung.audit.duplicates import duplicate_findings
from featurelung.audit.masks import mask_findings
from featurelung.audit.patients import cohort_findings
from featurelung.audit.selection import selection_findings
from featurelung.audit.summary import ImageSummary, summarise_image
from featurelung.evaluation.result import Evaluation
from featurelung.execution.parallel import map_images
from featurelung.models.inspection import segmented
from featurelung.scoring.cohort import Cohort, Finding, Split
from featurelung.scoring.importance import permutation_importances, selected_features
from featurelung.scoring.predictions import (
    Classes,
    balanced_accuracy,
    by_patient,
    predict_rows,
    summarise,
)


@dataclass
class ResultBuilder:
    """The predictions and findings so far."""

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

    def audit_images(self) -> list[ImageSummary]:
        model, _ = next(iter(self.shown.values()))
        summaries = map_images(
            summarise_image, segmented(model, self.cohort.images), n_jobs=self.n_jobs
        )
        self.findings += [
            *duplicate_findings(self.cohort, summaries),
            *mask_findings(self.cohort, summaries),
        ]
        return summaries

    def result(self, *, explain: bool) -> Evaluation:
        selection, importances = [], []
        for name, (model, test) in self.shown.items():
            self.note(name, pipeline_findings(model, self.cohort))
            if name in self.selections:
                shares = (
                    pd.concat(self.selections[name], axis=1)
                    .mean(axis=1)
                    .sort_values(ascending=False)
                )
                selection += [(name, *item) for item in shares.items()]
                self.note(name, selection_findings(shares))
            if (
                explain
                and (
                    falls := permutation_importances(model, *self.cohort.rows(test)[:2], self.seed)
                )
                is not None
            ):
                importances += [(name, *item) for item in falls.items()]
        (_, headline), last = list(self.predictions.items())[-1]
        findings = [*cohort_findings(self.cohort, last["row"].to_numpy()), *self.findings]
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
