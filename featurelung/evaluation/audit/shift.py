"""Test images whose features lie far from the training data."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from featurelung.evaluation.finding import Finding

_MOST_UNFAMILIAR, _FEWEST_FOR_A_SHIFT = 0.1, 4


def shift_findings(predictions: pd.DataFrame) -> Iterator[Finding]:
    """Count the unfamiliar images, and warn where they are more than a few strays."""
    predictions = predictions.sort_values("unfamiliar").drop_duplicates("row")
    far = predictions.dropna(subset="unfamiliar")
    if far.empty:
        return
    # A site that is left out has a split to itself.
    shares = predictions["unfamiliar"].notna().groupby(predictions["split"]).mean()
    n_patients = far["patient"].nunique()
    is_shift = shares.max() > _MOST_UNFAMILIAR and (
        n_patients >= _FEWEST_FOR_A_SHIFT or len(far) > len(predictions) / 2
    )
    example = far.iloc[0]
    sentence = (
        f"{len(far)} of the {len(predictions)} test images are unlike the training data; for one,"
        f" {example['image']} lies {example['unfamiliar']}. They are scored here, but predict would"
        " give a new image like them no label."
    )
    yield Finding("shift", sentence, bool(is_shift), len(far) / len(predictions))
