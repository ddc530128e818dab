"""One model's held-out predictions on a study's splits."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import FixedThresholdClassifier

from featurelung._warnings import SafeguardWarning
from featurelung.evaluation.importance import selected_features
from featurelung.evaluation.study import Study
from featurelung.execution.call import sharing_results
from featurelung.inference.pooling import SlicePooler
from featurelung.inference.resolver import Structure, resolve
from featurelung.inference.worklist import OK
from featurelung.metrics.classification import ratio
from featurelung.model_selection.holdout import Split


@dataclass(eq=False)
class Trial:
    """A model, and what it has shown so far. `pooler` is its fit in the first headline split."""

    name: str
    estimator: Any
    study: Study
    sensitivity: float | None = None
    pooler: SlicePooler = field(init=False)
    tables: list[pd.DataFrame] = field(default_factory=list)
    splits: list[dict[str, Any]] = field(default_factory=list)
    selections: list[pd.Series] = field(default_factory=list)
    # The batches that were harmonised from their unlabelled test images.
    adapted: set[str] = field(default_factory=set)
    # What the safeguards that could not run have said.
    skipped: dict[str, None] = field(default_factory=dict)

    @cached_property
    def statuses(self) -> np.ndarray:
        """Each row's status, as the splits have found it."""
        return np.full(len(self.study.cohort), OK, dtype=object)

    @cached_property
    def structure(self) -> Structure:
        """What the fitted model is made of."""
        return resolve(self.pooler.estimator_)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """All predictions, of every protocol and level."""
        return pd.concat(self.tables, ignore_index=True)

    @property
    def shares(self) -> pd.Series:
        """The share of the splits in which each feature was selected."""
        if not self.selections:
            return pd.Series(dtype=float)
        selected = pd.concat(self.selections, axis=1).astype(float).fillna(0)
        return selected.mean(axis=1).sort_values(ascending=False)

    def table(self, level: str = "image", protocol: str | None = None) -> pd.DataFrame:
        """Return one level's predictions, by default of the headline."""
        table, protocol = self.predictions, protocol or self.study.headline
        return table[(table["protocol"] == protocol) & (table["level"] == level)]

    def fit(self, rows: np.ndarray, *, guard: bool) -> SlicePooler:
        """Return the model as fitted on some rows. One that came fitted stays as it is."""
        cohort, n_jobs = self.study.cohort, self.study.settings.n_jobs
        settings = self.study.outcome.settings()
        if not len(rows):
            pooler = copy.copy(SlicePooler.from_fitted(self.estimator, n_jobs=n_jobs))
            # It answers this study's question, such as its horizon, and not that of its training.
            pooler.training_record_ = pooler.training_record_ | settings
            return pooler
        focal_class = settings.get("positive") if cohort.has_slice_labels else None
        pooler = SlicePooler(
            self.estimator,
            focal_class=focal_class,
            sample=cohort.sample,
            guard=guard,
            n_jobs=n_jobs,
        )
        if self.sensitivity is not None:
            pooler.estimator = self._with_threshold(pooler, rows, self.sensitivity)
        pooler.fit(cohort.inputs(rows), cohort.labels[rows], cohort.patients[rows])
        pooler.training_record_ |= settings | {"has_slice_labels": cohort.has_slice_labels}
        if guard and not cohort.has_real_ids:
            pooler.training_record_["patients"] = []
        return pooler

    def run(self, protocol: str, index: int, split: Split | None = None) -> None:
        """Fit on one split's training rows, and predict its test rows.

        A `split` in place of the protocol's own is a side study, which needs no guard.
        """
        study = self.study
        train, test = split or study.protocols[protocol][index]
        is_headline = protocol == study.headline
        with sharing_results(), self.noting_skipped_checks():
            pooler = self.fit(train, guard=is_headline and split is None)
            if len(train):
                self.statuses[train] = pooler.statuses_
                # A rare batch may fall into a test split with an image or two.
                self.adapted.update(pooler.adapt(study.cohort.inputs(test), fewest=1))
            elif study.settings.adapt:
                self.adapted.update(pooler.adapt(study.cohort.inputs(test)))
            table = self._tested(pooler, train, test, study.ranks_within.get(protocol, True))
        place = {"model": self.name, "protocol": protocol, "split": index}
        self.tables.append(table.assign(**place))
        if is_headline and index == 0:
            self.pooler = pooler
        names = getattr(study.cohort.features, "columns", None)
        selected = selected_features(resolve(pooler.estimator_), names)
        if selected is not None:
            self.selections.append(selected)
        self.splits.append(place | self._sizes(train, table[table["level"] == "image"]))
        if self.sensitivity is not None:
            self.splits[-1]["threshold"] = pooler.estimator_.threshold

    @contextmanager
    def noting_skipped_checks(self) -> Iterator[None]:
        """Keep each `SafeguardWarning` for the result, in place of showing it."""
        show = warnings.showwarning

        def keep_or_show(message: Any, category: type[Warning], *place: Any) -> None:
            if issubclass(category, SafeguardWarning):
                self.skipped[str(message)] = None
            else:
                show(message, category, *place)

        with warnings.catch_warnings(action="always", category=SafeguardWarning):
            warnings.showwarning = keep_or_show  # type: ignore[assignment]
            yield

    def _with_threshold(self, pooler: SlicePooler, rows: np.ndarray, sensitivity: float) -> Any:
        """Return the model with the threshold that finds a share of the held-out training cases."""
        cohort, positive = self.study.cohort, self.study.outcome.settings()["positive"]
        labels, patients = cohort.labels[rows], cohort.patients[rows]
        units = {"patient": cohort.patients, "scan": cohort.scans}.get(cohort.level)
        units = rows if units is None else units[rows]
        scores = pooler.held_out_scores(cohort.inputs(rows), labels, patients, positive, units)
        cases = np.sort(scores[scores.index.isin(units[labels == positive])])
        if not len(cases):
            raise ValueError("The training patients are too few to choose a threshold on.")
        # A new case is as likely to take any rank among these.
        cut = cases[max(0, int((1 - sensitivity) * (len(cases) + 1) + 1e-9) - 1)]
        return FixedThresholdClassifier(self.estimator, threshold=float(cut), pos_label=positive)

    def _tested(
        self, pooler: SlicePooler, train: np.ndarray, test: np.ndarray, can_rank: bool
    ) -> pd.DataFrame:
        """Return the test rows' predictions, with what the training rows' have to add to them."""
        outcome, tables = self.study.outcome, []
        trained = cache(lambda: self._predictions(pooler, train) if len(train) else {})
        for level, table in self._predictions(pooler, test).items():
            empty = table[:0]
            added = outcome.training_columns(table, lambda: trained().get(level, empty))  # noqa: B023
            if not can_rank:
                offsets = trained()["image"][outcome.ranked_columns].mean()
                added |= offsets.add_prefix("offset_").to_dict()
            tables.append(table.assign(**added, level=level))
        return pd.concat(tables, ignore_index=True)

    def _predictions(self, pooler: SlicePooler, rows: np.ndarray) -> dict[str, pd.DataFrame]:
        """Return the answers at the level "image", and pooled at the next level up.

        Rows that get no answer are left out. A pooled answer's `row` is that of its first image.
        """
        cohort = self.study.cohort
        answers = pooler.answer(cohort.inputs(rows), withhold=False)
        self.statuses[rows] = answers["status"]
        levels = {"image": answers.assign(row=rows)}
        is_focal = cohort.has_slice_labels and pooler.focal_class is not None
        level = "scan" if is_focal else cohort.level
        if level != "image":
            units = np.asarray(cohort.patients if level == "patient" else cohort.scans)[rows]
            # A scan has the disease if any of its slices has.
            is_healthy = cohort.labels[rows] != pooler.focal_class if is_focal else rows < 0
            order = np.argsort(is_healthy, kind="stable")
            firsts = pd.Series(rows[order]).groupby(units[order]).first().rename("row")
            levels[level] = pooler.pool(answers, units).join(firsts)
        return {
            level: self._as_table(table[table["status"] == OK], pooler)
            for level, table in levels.items()
        }

    def _as_table(self, answers: pd.DataFrame, pooler: SlicePooler) -> pd.DataFrame:
        cohort, outcome, rows = self.study.cohort, self.study.outcome, answers["row"].to_numpy()
        structure = resolve(pooler.estimator_)
        truth = outcome.truth_columns(cohort.labels[rows])
        predicted = answers[outcome.answer_column].tolist()
        scores = answers[pooler.score_columns_].to_numpy(float)
        return pd.DataFrame(
            {
                "row": rows,
                "image": cohort.names[rows],
                "patient": cohort.patients[rows],
                **truth,
                "predicted": np.array(predicted) if predicted else [*truth.values()][-1],
                **outcome.score_columns(structure.final, scores),
                **outcome.stratum_column(
                    structure.final,
                    lambda: structure.final_input(cohort.inputs(rows)) if len(rows) else [],
                ),
                "unfamiliar": pd.Series(answers["reason"].to_numpy(), dtype="str"),
            }
        )

    def _sizes(self, train: np.ndarray, tested: pd.DataFrame) -> dict[str, Any]:
        train, patients = train[self.statuses[train] == OK], self.study.cohort.patients
        return {
            "train_images": len(train),
            "test_images": len(tested),
            "train_patients": len(set(patients[train])),
            "test_patients": tested["patient"].nunique(),
            "train_share": ratio(len(train), len(train) + len(tested)),
        } | (self.study.outcome.split_score(tested) if len(tested) else {})
