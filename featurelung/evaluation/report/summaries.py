"""An evaluation's tables as a paper prints them: text cells, with intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from featurelung.evaluation.verdict import metric_title, with_interval
from featurelung.inference.resolver import resolve
from featurelung.io.errors import joined

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

_MOST_CANDIDATES = 20


def side_by_side(result: Evaluation) -> pd.DataFrame:
    """Return the headline scores of each pipeline, and under them those of the baselines."""
    rows = {model: _main_cells(result, result.headline_metrics(model)) for model in result.models}
    below: dict[tuple[Any, str], tuple[dict[str, str], list[str]]] = {}
    for model in result.models:
        baselines = result.rows_of(result.baselines, model)
        for name, table in baselines[baselines["level"] == result.level].groupby(
            "baseline", sort=False
        ):
            cells = _main_cells(result, table.set_index("metric"))
            below.setdefault((name, str(cells)), (cells, []))[1].append(model)
    for (name, _), (cells, models) in sorted(
        below.items(), key=lambda item: item[0][0], reverse=True
    ):
        is_alone = sum(other == name for other, _ in below) == 1
        rows[name if is_alone else f"{name}, for {joined(models)}"] = cells
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Model").fillna("")


def all_metrics(result: Evaluation, model: str) -> pd.DataFrame:
    """Return one pipeline's metrics, with a column for each protocol and level."""
    metrics = result.rows_of(result.metrics, model)
    if not result.cohort.labels_vary and len(set(result.cohort.patients)) == len(result.cohort):
        metrics = metrics[metrics["level"] == result.level]  # The levels are one and the same.
    cells = metrics.assign(
        text=[with_interval(row) for _, row in metrics.iterrows()],
        column=metrics["protocol"] + ", by " + metrics["level"].map(result.unit),
        Metric=metrics["metric"].map(metric_title),
    )
    return cells.pivot_table("text", "Metric", "column", aggfunc="first", sort=False)


def by_class(result: Evaluation, model: str) -> pd.DataFrame:
    """Return each class's rates against the rest."""
    tested, rows = result.headline_predictions(model, result.level), {}
    for name, (outcome, table, is_member) in result.outcome.parts(tested).items():
        scores = result.study.bootstrap(table, outcome=outcome).table().set_index("metric")
        rates = ["sensitivity", "specificity", "precision", "auc"]
        rows[name] = _count(result, table["patient"][is_member].nunique()) | _cells(scores, rates)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Class")


def by_subgroup(result: Evaluation, model: str) -> pd.DataFrame:
    """Return the headline scores of each subgroup."""
    subgroups = result.rows_of(result.subgroups, model)
    rows = {
        f"{by} {group}": _count(result, table["n_patients"].iloc[0])
        | _main_cells(result, table.set_index("metric"))
        for (by, group), table in subgroups[subgroups["level"] == result.level].groupby(
            ["by", "group"], sort=False
        )
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Subgroup")


def search_grid(result: Evaluation, model: str) -> pd.DataFrame:
    """Return the best candidates of a pipeline's search, with their scores on its inner folds."""
    search = resolve(result.models[model]).search
    if search is None:
        return pd.DataFrame()
    found = search.cv_results_
    score = "score" if "mean_test_score" in found else search.refit
    table = pd.DataFrame([{k: f"{v!r:.60}" for k, v in tried.items()} for tried in found["params"]])
    table["Inner score"] = [f"{value:.3f}" for value in found[f"mean_test_{score}"]]
    table.index = pd.Index(found[f"rank_test_{score}"], name="Rank")
    return table.sort_index(kind="stable").head(_MOST_CANDIDATES).fillna("")


def which_fit(result: Evaluation, model: str) -> str:
    """Say which of a model's fits the result holds."""
    if result.study.is_outside:
        return f"This is {model} as it was given."
    if result.settings.refit or len(result.study.splits) == 1:
        return f"This is {model} as fitted on all the training patients."
    return f"This is {model} as fitted in the first split. To publish, evaluate with refit=True."


def _count(result: Evaluation, n_patients: int) -> dict[str, str]:
    return {f"{result.unit('patient')}s".capitalize(): str(n_patients)}


def _main_cells(result: Evaluation, scores: pd.DataFrame) -> dict[str, str]:
    return _cells(
        scores, [metric for metric in result.outcome.main_metrics if metric in scores.index]
    )


def _cells(scores: pd.DataFrame, metrics: list[str]) -> dict[str, str]:
    return {metric_title(metric): with_interval(scores.loc[metric]) for metric in metrics}
