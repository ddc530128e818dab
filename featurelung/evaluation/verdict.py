"""What an evaluation found, in sentences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from featurelung.evaluation.baselines import SHUFFLED

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

_ACRONYMS = {"auc", "npv", "fnr", "fpr", "f1", "mcc", "mae", "rmse"}
_TITLES = {"r2": "R²", "brier": "Brier score", "c_index": "C-index", "uno_c_index": "Uno's C"}


def verdict_of(result: Evaluation) -> list[str]:
    """Return what each model achieved against its baselines, and how to read that."""
    sentences = [_on_model(result, model) for model in result.models]
    sentences += dict.fromkeys(s for model in result.models for s in _on_baselines(result, model))
    sentences += [*_on_sites(result), *_on_thresholds(result)]
    tested = {model: result.headline_predictions(model, result.level) for model in result.models}
    sentences += [*result.outcome.verdict_on(tested), *result.outcome.verdict()]
    count = len(result.warnings)
    counted = f"{count} warning{'' if count == 1 else 's'}"
    if result.settings.audit:
        return [*sentences, f"The audit has {counted if count else 'no warnings'}."]
    rest = f" The checks that always run have {counted}." if count else ""
    return [*sentences, f"The audit and the baselines were switched off.{rest}"]


def metric_title(metric: str) -> str:
    """Return a metric's name as a table prints it."""
    words = [word.upper() if word in _ACRONYMS else word for word in metric.split("_")]
    return _TITLES.get(metric) or " ".join([words[0][0].upper() + words[0][1:], *words[1:]])


def with_interval(score: Any, sign: str = "") -> str:
    """Format a row's `value`, with its `low` and `high` where they are defined."""
    if pd.isna(score["value"]):
        return "n/a"
    if pd.isna(score["low"]):
        return f"{score['value']:{sign}.2f}"
    # A narrow interval gets the digits that show that it is one.
    digits = next((n for n in range(2, 6) if round(score["low"], n) != round(score["high"], n)), 2)
    value, low, high = (
        f"{round(score[end], digits) + 0.0:{sign}.{digits}f}" for end in ("value", "low", "high")
    )
    return f"{value} ({low} to {high})"


def _on_model(result: Evaluation, model: str) -> str:
    outcome, scores = result.outcome, result.headline_metrics(model)
    tested = result.headline_predictions(model, result.level)
    patients = f"{tested['patient'].nunique()} test {result.unit('patient')}s"
    chance, unit = outcome.chance(tested), result.unit()
    if chance is None and "accuracy" in scores.index:
        right = with_interval(scores.loc["accuracy"])
        return f"All {patients} are of one class, of which {model} gets {right} right by {unit}."
    reached = " and ".join(
        f"{words} of {with_interval(scores.loc[metric])}"
        for metric, words in outcome.headline_metrics.items()
    )
    first = scores.loc[next(iter(outcome.headline_metrics))]
    is_doubtful = not (first["value"] if pd.isna(first["low"]) else first["low"]) > (chance or 0)
    doubt = f", which is not clearly above chance ({chance or 0:.2f})" if is_doubtful else ""
    lead = _against_baselines(result, model)
    subject = "it" if lead else model
    return f"{lead}On {patients} ({result.headline}), {subject} reaches {reached} by {unit}{doubt}."


def _against_baselines(result: Evaluation, model: str) -> str:
    table = result.rows_of(result.comparisons, model)
    table = table[(table["metric"] == result.outcome.ranking_metric) & table["value"].notna()]
    claims: dict[str, list[str]] = {}
    for _, row in table.iterrows():
        verb = (
            "beats"
            if row["low"] > 0
            else "loses to"
            if row["high"] < 0
            else "does not clearly beat"
        )
        rival = "itself on shuffled voxels" if row["baseline"] == SHUFFLED else row["baseline"]
        claims.setdefault(verb, []).append(f"{rival}, by {with_interval(row, '+')}")
    if not claims:
        return ""
    parts = [f"{verb} {', or '.join(rivals)}" for verb, rivals in claims.items()]
    parts = [
        part.replace(", or ", ", and ") if not part.startswith("does") else part for part in parts
    ]
    words = result.outcome.headline_metrics[result.outcome.ranking_metric].partition(" ")[2]
    return f"In {words}, {model} {'; it '.join(parts)}. "


def _on_baselines(result: Evaluation, model: str) -> Iterator[str]:
    """Say how each plain baseline did. Where models share one, they share the sentence."""
    metric, table = result.outcome.ranking_metric, result.rows_of(result.baselines, model)
    table = table[(table["level"] == result.level) & (table["metric"] == metric)]
    start = "Fitted on these very patients" if result.study.is_outside else "On the same splits"
    for _, row in table[table["baseline"] != SHUFFLED].dropna(subset="value").iterrows():
        words = result.outcome.headline_metrics[metric]
        yield f"{start}, {row['baseline']} gives {words} of {with_interval(row)}."


def _on_thresholds(result: Evaluation) -> Iterator[str]:
    for model in result.models if result.settings.sensitivity is not None else ():
        scores, splits = result.headline_metrics(model), result.rows_of(result.splits, model)
        cuts = splits["threshold"][splits["protocol"] == result.headline]
        span = " to ".join(dict.fromkeys(f"{cut:.3g}" for cut in (cuts.min(), cuts.max())))
        yield (
            f"With the threshold that found {result.settings.sensitivity:.0%} within the training"
            f" patients ({span}), {model} has a sensitivity of"
            f" {with_interval(scores.loc['sensitivity'])} and a specificity of"
            f" {with_interval(scores.loc['specificity'])}."
        )


def _on_sites(result: Evaluation) -> Iterator[str]:
    words = result.outcome.headline_metrics[result.outcome.ranking_metric]
    for column, table in result.within_sites.groupby("by", sort=False):
        if column == result.settings.leave_out and result.study.ranks_within[result.headline]:
            yield f"The {words.partition(' ')[2]} is taken within each {column}."
        elif table["value"].isna().all():
            yield f"There is no score within sites: the {column} alone settles the outcome."
        else:
            scores = ", and ".join(
                f"{row['model']} reaches {words} of {with_interval(row)}"
                for _, row in table.iterrows()
            )
            yield f"Within sites, where knowing the {column} cannot help, {scores}."
