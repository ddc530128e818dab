"""What an evaluation found, in sentences."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from featurelung.evaluation.baselines import SHUFFLED
from featurelung.evaluation.study import TEST_SPLIT
from featurelung.io.errors import joined

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

_ACRONYMS = {"auc", "npv", "fnr", "fpr", "f1", "mcc", "mae", "rmse"}
_NUMBER = re.compile(r"(?<!\S)(\d+(?:\.\d+)?%?)(?=[ ,;]|\.(?: |$))")
_VERBS = {
    1: ("beats", "beat"),
    0: ("does not clearly beat", "do not clearly beat"),
    -1: ("loses to", "lose to"),
}
_TITLES = {"r2": "R²", "brier": "Brier score", "c_index": "C-index", "uno_c_index": "Uno's C"}


def verdict_of(result: Evaluation) -> list[str]:
    """Return what each model achieved against its baselines, and how to read that."""
    sentences = [*_on_baselines(result), *_on_scores(result), *_on_test_split(result)]
    sentences += [*_on_sites(result), *_on_thresholds(result)]
    tested = {model: result.headline_predictions(model, result.level) for model in result.models}
    sentences += [*result.outcome.verdict_on(tested), *result.outcome.verdict()]
    count = len(result.warnings)
    counted = f"{count} warning{'' if count == 1 else 's'}"
    if result.settings.audit:
        return [*sentences, f"The audit has {counted if count else 'no warnings'}."]
    rest = f" The checks that always run have {counted}." if count else ""
    return [*sentences, f"The audit and the baselines were switched off.{rest}"]


def said_once(findings: pd.DataFrame, *, is_named: bool) -> Iterator[str]:
    """Yield the findings, as one sentence for models whose sentences differ only in numbers."""
    alike: dict[Any, list[tuple[Any, list[str]]]] = {}
    for row in findings.itertuples():
        parts = _NUMBER.split(str(row.sentence))
        key = tuple(parts[::2]) if is_named and isinstance(row.model, str) else row.Index
        alike.setdefault(key, []).append((row.model, parts))
    for key, rows in alike.items():
        models, sentences = zip(*rows, strict=True)
        parts = [p[0] if len(set(p)) == 1 else joined(p) for p in zip(*sentences, strict=True)]
        yield f"{joined(models)}: {''.join(parts)}" if isinstance(key, tuple) else "".join(parts)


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


def _on_baselines(result: Evaluation) -> Iterator[str]:
    """Say of each baseline which models beat it, and by how much."""
    metric, table = result.outcome.ranking_metric, result.comparisons
    table = table[(table["metric"] == metric) & table["value"].notna()]
    own = result.baselines.query("level == @result.level and metric == @metric")
    for baseline, rows in table.groupby("baseline", sort=False):
        values = dict.fromkeys(
            f"{value:.2f}" for value in own["value"][own["baseline"] == baseline]
        )
        favour = ", fitted on these very patients" * (
            result.study.is_outside and baseline != SHUFFLED
        )
        rival = "the same model on shuffled voxels" if baseline == SHUFFLED else baseline
        rival += f" ({joined(list(values))}{favour})"
        claims: list[str] = []
        for sign, alike in rows.groupby((rows["low"] > 0) * 1 - (rows["high"] < 0), sort=False):
            verb = _VERBS[sign][len(alike) > 1]
            gaps = joined([with_interval(row, "+") for _, row in alike.iterrows()])
            claims.append(
                f"{joined(alike['model'].tolist())} {verb} {'it' if claims else rival}, with a"
                f" difference of {gaps}"
            )
        yield f"In {_ranking_words(result)}, {'; '.join(claims)}."


def _on_scores(result: Evaluation) -> Iterator[str]:
    """Say how the models score, in one sentence for those that answered the same patients."""
    outcome, unit = result.outcome, result.unit()
    alike: dict[tuple[int, float | None], list[str]] = {}
    for model in result.models:
        tested = result.headline_predictions(model, result.level)
        alike.setdefault((tested["patient"].nunique(), outcome.chance(tested)), []).append(model)
    for (count, chance), models in alike.items():
        patients = f"{count} test {result.unit('patient')}s"
        first, *others = scores = [result.headline_metrics(model) for model in models]
        if chance is None and "accuracy" in first.index:
            right = joined([with_interval(table.loc["accuracy"]) for table in scores])
            yield (
                f"All {patients} are of one class, of which {joined(models)}"
                f" get{'s' * (not others)} {right} right by {unit}."
            )
            continue
        reached = [
            f"{words} of {joined([with_interval(table.loc[metric]) for table in scores])}"
            for metric, words in outcome.headline_metrics.items()
        ]
        metric, chance = next(iter(outcome.headline_metrics)), chance or 0
        doubtful = [
            model
            for model, table in zip(models, scores, strict=True)
            if not table.loc[metric, ["low", "value"]].min() > chance
        ]
        if doubtful:
            who = f" for {joined(doubtful)}" * bool(others)
            reached[0] += f", which{who} is not clearly above chance ({chance:.2f})"
        scored = (", and " if others or doubtful else " and ").join(reached)
        yield (
            f"By {unit}, on {patients} ({result.headline}), {joined(models)}"
            f" reach{'es' * (not others)} {scored}."
        )


def _on_test_split(result: Evaluation) -> Iterator[str]:
    """Give the score of the rows marked test, where another protocol is the headline."""
    metric, table = result.outcome.ranking_metric, result.metrics
    is_apart = (table["protocol"] == TEST_SPLIT) & (result.headline != TEST_SPLIT)
    table = table[is_apart & (table["level"] == result.level) & (table["metric"] == metric)]
    if len(table):
        scores = joined([with_interval(row) for _, row in table.iterrows()])
        yield f"The rows marked test were kept apart: {_ranking_words(result)} {scores}."


def _ranking_words(result: Evaluation) -> str:
    return result.outcome.headline_metrics[result.outcome.ranking_metric].partition(" ")[2]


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
            yield f"The {_ranking_words(result)} is taken within each {column}."
        elif table["value"].isna().all():
            yield (
                f"There is no score within sites: no split tests two patients of one {column} whose"
                " outcomes differ."
            )
        else:
            scores = joined([with_interval(row) for _, row in table.iterrows()])
            yield (
                f"Within sites, where knowing the {column} cannot help,"
                f" {joined(table['model'].tolist())} reach{'es' * (len(table) == 1)} {words} of"
                f" {scores}."
            )
