"""Held-out predictions, and their metrics with intervals from resampling patients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featurelung.models.decisions import predictions_of
from featurelung.scoring.cohort import Cohort
from featurelung.scoring.metrics import encode, weighted_metrics


@dataclass(frozen=True)
class Classes:
    """The labels in the order of the score columns, and the position of the positive one."""

    labels: list[Any]
    focus: int | None

    @property
    def columns(self) -> list[str]:
        """The names of the score columns in a table of predictions."""
        return [f"score_{label}" for label in self.labels]


def predict_rows(model: Any, cohort: Cohort, rows: np.ndarray, classes: Classes) -> pd.DataFrame:
    """Return a table of a fitted model's predictions for some rows."""
    images, labels, patients = cohort.rows(rows)
    predicted, scores, is_probability = predictions_of(model, images)
    # A class that the model never saw gets the lowest score.
    all_scores = np.full((len(rows), len(classes.labels)), min(scores.min(), 0.0))
    all_scores[:, encode(model.classes_, classes.labels)] = scores
    return pd.DataFrame(
        {
            "row": rows,
            "image": [image.name for image in images],
            "patient": patients,
            "label": labels,
            "predicted": predicted,
            **dict(zip(classes.columns, all_scores.T, strict=True)),
            "is_probability": is_probability,
        }
    )


def by_patient(predictions: pd.DataFrame, classes: Classes) -> pd.DataFrame:
    """Return one prediction for each patient of each split, from the mean of the scores."""
    grouped = predictions.groupby(["split", "patient"], sort=False)
    pooled = grouped[classes.columns].mean()
    pooled["predicted"] = np.array(classes.labels)[pooled.to_numpy().argmax(axis=1)]
    return pooled.join(grouped["label"].first()).reset_index()


def summarise(
    predictions: pd.DataFrame, classes: Classes, n_resamples: int, seed: int
) -> pd.DataFrame:
    """Return each metric's value over all the predictions, and its 95% interval.

    A resampled patient brings all of their predictions, from every split.
    """
    truth, predicted = (
        encode(predictions[name].to_numpy(), classes.labels) for name in ("label", "predicted")
    )
    arguments = (
        truth,
        predicted,
        predictions[classes.columns].to_numpy(),
        len(classes.labels),
        classes.focus,
    )
    table = pd.Series(weighted_metrics(*arguments), name="value").rename_axis("metric").to_frame()
    owner, ids = pd.factorize(predictions["patient"])
    table[["low", "high"]] = np.nan
    if n_resamples and len(ids) > 1:
        draws = np.random.default_rng(seed).multinomial(
            len(ids), np.full(len(ids), 1 / len(ids)), n_resamples
        )
        resampled = pd.DataFrame(
            [weighted_metrics(*arguments, counts[owner].astype(float)) for counts in draws]
        )
        table[["low", "high"]] = resampled.quantile([0.025, 0.975]).T
    return table.reset_index()


def balanced_accuracy(
    labels: Sequence[Any] | np.ndarray, predicted: Sequence[Any] | np.ndarray
) -> float:
    """Return the mean recall of the classes that occur."""
    is_right = pd.Series(np.asarray(labels) == np.asarray(predicted))
    return float(is_right.groupby(np.asarray(labels)).mean().mean())
