"""From finished trials to the tables of an `Evaluation`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import track

from featurelung.evaluation.audit import findings_of
from featurelung.evaluation.audit.context import Context, Finding
from featurelung.evaluation.baselines import baseline_trials
from featurelung.evaluation.importance import permutation_importances
from featurelung.evaluation.result import Evaluation
from featurelung.evaluation.study import Study
from featurelung.evaluation.trial import Trial
from featurelung.features.wrappers.combat import ComBat
from featurelung.inference.worklist import OK

_PLACE = ["model", "protocol", "split"]
_SCORE = ["metric", "value", "low", "high"]


def evaluation_of(study: Study, trials: list[Trial], models: dict[str, Any]) -> Evaluation:
    """Audit the trials, and make the tables."""
    findings, baselines, importances, passes = [], [], [], {}  # type: ignore[var-annotated]
    for trial in shown(trials, "Auditing", study.settings.verbose and study.settings.audit):
        if trial.table().empty:
            raise ValueError(f"{trial.name} could answer for no test image: {set(trial.statuses)}.")
        with trial.noting_skipped_checks():
            found = list(findings_of(Context(trial, passes)))
            if study.settings.audit:
                baselines += [(trial, baseline) for baseline in baseline_trials(trial)]
                importances += [(trial.name, *item) for item in _importances(trial).items()]
        found += [Finding("skipped", sentence, is_warning=True) for sentence in trial.skipped]
        findings += [asdict(finding) | {"model": trial.name} for finding in found]

    predictions = pd.concat([trial.predictions for trial in trials], ignore_index=True)
    predictions = predictions[[*_PLACE, *predictions.columns.drop(_PLACE)]]
    is_image = predictions["level"] == "image"
    of_baselines = _joined(
        (b.predictions.assign(model=trial.name, baseline=b.name) for trial, b in baselines),
        ["model", "baseline", "level"],
    )
    selection = [(trial.name, *item) for trial in trials for item in trial.shares.items()]
    return Evaluation(
        metrics=study.summarise(predictions, ["model", "protocol", "level"]),
        subgroups=_subgroups(study, predictions[predictions["protocol"] == study.headline]),
        within_sites=_joined(map(_within_sites, trials), ["model", "by", *_SCORE]),
        baselines=study.summarise(of_baselines, ["model", "baseline", "level"]),
        comparisons=_joined(
            (_comparison(*pair) for pair in baselines), ["model", "baseline", *_SCORE, "p_value"]
        ),
        splits=_splits(study, trials),
        left_out=_left_out(study, trials),
        predictions=predictions[is_image].drop(columns="level").reset_index(drop=True),
        pooled_predictions=predictions[~is_image].reset_index(drop=True),
        baseline_predictions=of_baselines,
        findings=_findings_table(findings, len(trials)),
        selection=pd.DataFrame(selection, columns=["model", "feature", "share"]),
        importances=pd.DataFrame(importances, columns=["model", "feature", "importance"]),
        models=models,
        study=study,
    )


def shown(items: list[Any], description: str, is_shown: bool) -> Iterable[Any]:
    """Return the items, with a progress bar if it is wanted."""
    return track(items, description, console=Console(stderr=True), disable=not is_shown)


def _joined(tables: Iterable[pd.DataFrame], first: list[str]) -> pd.DataFrame:
    """Stack some tables, with these columns first. Without a table, they are all there is."""
    filled = [table for table in tables if len(table)]
    table = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame(columns=first)
    return table[[*first, *table.columns.drop(first)]]


def _comparison(trial: Trial, baseline: Trial) -> pd.DataFrame:
    level = trial.study.cohort.level
    difference = trial.study.difference(trial.table(level), baseline.table(level))
    return difference.reset_index().assign(model=trial.name, baseline=baseline.name)


def _within_sites(trial: Trial) -> pd.DataFrame:
    """Rank only patients of one site against each other, so that knowing the site cannot help."""
    study, tables = trial.study, []
    for column in dict.fromkeys(
        ["site", *(part.batch for part in trial.structure.of_type(ComBat))]
    ):
        if study.cohort.has_column(column) and len(set(study.cohort.column(column))) > 1:
            scores = study.bootstrap(trial.table(study.cohort.level), within=column).table()
            scores = scores[scores["metric"] == study.outcome.ranking_metric]
            tables.append(scores.assign(model=trial.name, by=column))
    return _joined(tables, ["model", "by"])


def _subgroups(study: Study, predictions: pd.DataFrame) -> pd.DataFrame:
    place = ["model", "by", "group", "level"]
    tables = [
        predictions.assign(by=by, group=study.cohort.column(by)[predictions["row"]])
        for by in study.settings.by
    ]
    grouped = _joined((table.sort_values("group", kind="stable") for table in tables), place)
    if grouped.empty:
        return study.summarise(grouped, place).assign(n_patients=0)
    n_patients = grouped.groupby(place)["patient"].nunique().rename("n_patients")
    return study.summarise(grouped, place).join(n_patients, on=place)


def _splits(study: Study, trials: list[Trial]) -> pd.DataFrame:
    table = pd.DataFrame([split for trial in trials for split in trial.splits])
    if column := study.settings.leave_out:
        values = [study.cohort.column(column)[test[0]] for _, test in study.splits]
        is_headline = table["protocol"] == study.headline
        table.insert(3, "left_out", table["split"].map(dict(enumerate(values))).where(is_headline))
    return table


def _left_out(study: Study, trials: list[Trial]) -> pd.DataFrame:
    rows: list[tuple[Any, ...]] = [(None, *item) for item in study.cohort.left_out.items()]
    for trial in trials:
        counts = pd.Series(trial.statuses[trial.statuses != OK]).value_counts()
        rows += [(trial.name, *item) for item in counts.items()]
    return pd.DataFrame(rows, columns=["model", "reason", "n_rows"])


def _importances(trial: Trial) -> pd.Series:
    cohort, table = trial.study.cohort, trial.table()
    rows = table["row"][table["split"] == 0].to_numpy()
    falls = None
    if len(rows) and (trial.pooler.sample == cohort.sample or not cohort.images):
        falls = permutation_importances(
            trial.structure,
            trial.pooler.outcome_,
            cohort.inputs(rows),
            cohort.labels[rows],
            trial.study.settings.seed,
        )
    return pd.Series(dtype=float) if falls is None else falls


def _findings_table(findings: list[dict[str, Any]], n_models: int) -> pd.DataFrame:
    """Put the warnings first, and say once what holds for every one of several models."""
    table = pd.DataFrame(findings, columns=["check", "sentence", "is_warning", "value", "model"])
    n_alike = table.groupby("sentence")["model"].transform("nunique")
    table["model"] = table["model"].mask((n_alike == n_models) & (n_models > 1))
    table = table.drop_duplicates(["sentence", "model"]).astype({"is_warning": bool})
    return table.sort_values("is_warning", ascending=False, kind="stable", ignore_index=True)
