"""Refits that show what a leak between patients would be worth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedShuffleSplit

from featurelung.audit.chance import against_chance
from featurelung.scoring.cohort import Cohort, Finding, Split
from featurelung.scoring.predictions import balanced_accuracy
from featurelung.splitting.holdout import PatientHoldout
from featurelung.splitting.routing import fit_by_patient

_REPEATS = 3

_NOTABLE_GAP = 0.05


def leakage_findings(
    estimator: Any, cohort: Cohort, train_size: float, score: float, seed: int
) -> Iterator[Finding]:
    """Refit on splits by slice, and on labels shuffled between patients. No test row is used."""
    rows = np.flatnonzero(~cohort.is_test)
    images, labels, patients = cohort.rows(rows)

    def predictions(y: np.ndarray, split: Split) -> pd.DataFrame:
        train, test = split
        model = fit_by_patient(estimator, [images[i] for i in train], y[train], patients[train])
        return pd.DataFrame(
            {
                "label": y[test],
                "predicted": model.predict([images[i] for i in test]),
                "patient": patients[test],
            }
        )

    counts = np.unique(labels, return_counts=True)[1]
    if len(set(patients)) < len(rows) and counts.min() * min(train_size, 1 - train_size) >= 1:
        splits = StratifiedShuffleSplit(_REPEATS, train_size=train_size, random_state=seed).split(
            rows, labels
        )
        table = pd.concat([predictions(labels, split) for split in splits])
        value = balanced_accuracy(table["label"], table["predicted"])
        sentence = (
            f"Splitting by slice gives {value:.2f} balanced accuracy and splitting by patient"
            f" {score:.2f}"
        )
        sentence += (
            f", so a slice-level score would be inflated by {value - score:.2f}."
            if value - score > _NOTABLE_GAP
            else "."
        )
        yield Finding("slice-level split", sentence, value=value)
    if not cohort.labels_vary and len(set(patients)) > len(counts) + 1:
        rng = np.random.default_rng(seed)
        _, first, owner = np.unique(patients, return_index=True, return_inverse=True)
        shuffles = [rng.permutation(labels[first])[owner] for _ in range(_REPEATS)]
        holdout = PatientHoldout(train_size, random_state=seed)
        table = pd.concat(
            [predictions(y, next(holdout.split(rows, y, patients))) for y in shuffles]
        )
        value = balanced_accuracy(table["label"], table["predicted"])
        subject = "With labels shuffled between patients, the pipeline"
        yield against_chance(
            "shuffled labels",
            subject,
            value,
            1 / table["label"].nunique(),
            table["patient"].nunique(),
        )
