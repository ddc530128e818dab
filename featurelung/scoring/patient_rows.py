"""From rows of slices to rows of patients."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd


def pool_by_patient(values: Any, patients: Any, *, how: str | list[str] = "mean") -> pd.DataFrame:
    """Return one row for each patient, indexed by id, in order of first appearance.

    Parameters
    ----------
    values : array or DataFrame
        Features or probabilities, one row for each image.
    patients : sequence
    how : str or list of str
        pandas aggregations such as "mean", "median", "max" and "std". With a list, each column's
        name ends in the aggregation's.
    """
    table = pd.DataFrame(values)
    if patients is None or len(patients) != len(table) or pd.isna(np.asarray(patients)).any():
        raise ValueError("pool_by_patient needs a patient id for each row.")
    pooled = table.groupby(np.asarray(patients), sort=False).agg(how).rename_axis("patient")
    if not isinstance(how, str):
        pooled.columns = [f"{column}_{name}" for column, name in pooled.columns]
    return pooled
