"""Tables of held-out predictions, and their metrics."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.outcomes import Classes, Outcome
from featurelung.inference.decisions import gives_probabilities
from featurelung.inference.pooling import SlicePooler
from featurelung.metrics.classification import encode
from featurelung.metrics.intervals import Resampled


def predict_rows(
    pooler: SlicePooler, cohort: Cohort, rows: np.ndarray, outcome: Outcome
) -> pd.DataFrame:
    """Return the answers for some rows at the `level` "image", and pooled at the next level up.

    Rows that get no answer are left out. A pooled answer's `row` is that of its first image.
    """
    answers = pooler.answer(cohort.rows(rows)[0], withhold=False)
    levels = {"image": answers.assign(row=rows, truth=cohort.labels[rows])}
    level = "scan" if cohort.has_slice_labels and pooler.focal_class is not None else cohort.level
    if level != "image":
        units = np.asarray(cohort.patients if level == "patient" else cohort.scans)[rows]
        # A scan has the disease if any of its slices has.
        has_disease = cohort.labels[rows].astype(object) == pooler.focal_class
        by_unit = levels["image"].assign(unit=units, has_disease=has_disease)
        firsts = by_unit.sort_values("has_disease", ascending=False, kind="stable")
        firsts = firsts.drop_duplicates("unit").set_index("unit")[["row", "truth"]]
        levels[level] = pooler.pool(answers, units).join(firsts)
    tables = [
        _table(table[table["status"] == "ok"], pooler, cohort, outcome).assign(level=name)
        for name, table in levels.items()
    ]
    return pd.concat(tables, ignore_index=True)


def resample(table: pd.DataFrame, outcome: Outcome, n_resamples: int, seed: int) -> Resampled:
    """Score predictions. A resampled patient brings all of theirs, from every split."""
    return Resampled.of(outcome.scorer(table), table["patient"], n_resamples, seed)


def summarise(
    predictions: pd.DataFrame, by: list[str], outcome: Outcome, n_resamples: int, seed: int
) -> pd.DataFrame:
    """Return each `metric`'s `value`, `low` and `high` for each group of predictions."""
    tables = [
        resample(table, outcome, n_resamples, seed)
        .table()
        .assign(**dict(zip(by, key, strict=True)))
        for key, table in (predictions.groupby(by, sort=False) if len(predictions) else ())
    ]
    columns = [*by, "metric", "value", "low", "high"]
    return (
        pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
    )


def _table(answers: pd.DataFrame, pooler: Any, cohort: Cohort, outcome: Outcome) -> pd.DataFrame:
    rows = answers["row"].to_numpy()
    table = pd.DataFrame(
        {
            "row": rows,
            "image": cohort.names[rows],
            "patient": cohort.patients[rows],
            "label": answers["truth"].to_numpy(),
            "predicted": np.array(
                answers["label"].tolist(), None if len(rows) else cohort.labels.dtype
            ),
        }
    )
    if isinstance(outcome, Classes):
        given = answers[pooler.score_columns_].to_numpy(float)
        # A class that the model never saw gets the lowest score.
        scores = np.full((len(rows), len(outcome.labels)), given.min(initial=0.0))
        scores[:, encode(pooler.classes_, outcome.labels)] = given
        table[outcome.columns] = scores
    return table.assign(
        is_probability=gives_probabilities(pooler.estimator_),
        unfamiliar=pd.Series(answers["reason"].to_numpy(), dtype="str"),
    )
