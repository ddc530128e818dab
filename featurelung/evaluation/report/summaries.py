"""An evaluation's tables as a paper prints them: text cells, with intervals."""

from __future__ import annotations

import pandas as pd

from featurelung.evaluation.outcomes import Classes
from featurelung.evaluation.predictions import resample
from featurelung.evaluation.tables import ResultTables, with_interval
from featurelung.inference.inspection import search_in

_ACRONYMS = {"auc", "npv", "fnr", "fpr", "f1", "mcc", "mae", "rmse"}
_MAIN_METRICS = [
    *("balanced_accuracy", "auc", "sensitivity", "specificity"),
    *("rank_correlation", "mae", "r2", "weighted_kappa"),
]
_MOST_CANDIDATES = 20


def side_by_side(result: ResultTables) -> pd.DataFrame:
    """Return the headline scores of each pipeline, and under it those of its baselines."""
    rows = {}
    for model in result.models:
        rows[model] = _main_cells(result.headline_metrics(model))
        baselines = result.rows_of(result.baselines, model)
        for name, table in baselines[baselines["level"] == result.level].groupby(
            "baseline", sort=False
        ):
            title = name if len(result.models) == 1 else f"{name}, for {model}"
            rows[title] = _main_cells(table.set_index("metric"))
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Model")


def all_metrics(result: ResultTables, model: str) -> pd.DataFrame:
    """Return one pipeline's metrics, with a column for each protocol and level."""
    metrics = result.rows_of(result.metrics, model)
    if not result.cohort.labels_vary and len(set(result.cohort.patients)) == len(result.cohort):
        metrics = metrics[metrics["level"] == result.level]  # The levels are one and the same.
    cells = metrics.assign(
        text=[with_interval(row) for _, row in metrics.iterrows()],
        column=metrics["protocol"] + ", by " + metrics["level"].map(result.unit),
        Metric=metrics["metric"].map(_title),
    )
    return cells.pivot_table("text", "Metric", "column", aggfunc="first", sort=False)


def by_class(result: ResultTables, model: str) -> pd.DataFrame:
    """Return each class's rates against the rest."""
    if not isinstance(result.outcome, Classes):
        return pd.DataFrame()
    tested, rows = result.headline_predictions(model, result.level), {}
    for focus, label in enumerate(result.outcome.labels):
        outcome = Classes(result.outcome.labels, focus)
        scores = resample(tested, outcome, result.settings.n_resamples, result.settings.seed)
        n_patients = tested.loc[tested["label"] == label, "patient"].nunique()
        rates = ["sensitivity", "specificity", "precision", "auc"]
        rows[label] = _count(result, n_patients) | _cells(scores.table().set_index("metric"), rates)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Class")


def by_subgroup(result: ResultTables, model: str) -> pd.DataFrame:
    """Return the headline scores of each subgroup."""
    subgroups = result.rows_of(result.subgroups, model)
    rows = {
        f"{by} {group}": _count(result, table["n_patients"].iloc[0])
        | _main_cells(table.set_index("metric"))
        for (by, group), table in subgroups[subgroups["level"] == result.level].groupby(
            ["by", "group"], sort=False
        )
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Subgroup")


def search_grid(result: ResultTables, model: str) -> pd.DataFrame:
    """Return the best candidates of a pipeline's search, with their scores on its inner folds."""
    search = search_in(result.models[model])
    if search is None:
        return pd.DataFrame()
    found = search.cv_results_
    score = "score" if "mean_test_score" in found else search.refit
    table = pd.DataFrame([{k: f"{v!r:.60}" for k, v in tried.items()} for tried in found["params"]])
    table["Inner score"] = [f"{value:.3f}" for value in found[f"mean_test_{score}"]]
    table.index = pd.Index(found[f"rank_test_{score}"], name="Rank")
    return table.sort_index(kind="stable").head(_MOST_CANDIDATES).fillna("")


def _count(result: ResultTables, n_patients: int) -> dict[str, str]:
    return {f"{result.unit('patient')}s".capitalize(): str(n_patients)}


def _main_cells(scores: pd.DataFrame) -> dict[str, str]:
    return _cells(scores, [metric for metric in _MAIN_METRICS if metric in scores.index])


def _cells(scores: pd.DataFrame, metrics: list[str]) -> dict[str, str]:
    return {_title(metric): with_interval(scores.loc[metric]) for metric in metrics}


def _title(metric: str) -> str:
    if metric == "r2":
        return "R²"
    return metric.upper() if metric in _ACRONYMS else metric.replace("_", " ").capitalize()
