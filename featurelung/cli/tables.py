"""Putting a command's columns and a manifest's in one table."""

from __future__ import annotations

from pathlib import Path

import pandas as pd


def check_table_name(path: Path) -> None:
    """Refuse an ending that promises a format we do not write."""
    if path.suffix.lower() not in ("", ".csv", ".txt", ".xlsx"):
        raise ValueError(f"{path} would not be what its ending says. End --out in .csv or .xlsx.")


def beside(cells: pd.DataFrame, *ours: pd.DataFrame) -> pd.DataFrame:
    """Join a manifest's columns and ours. Where a name is taken, theirs starts with `manifest_`."""
    taken = {name: f"manifest_{name}" for table in ours for name in table}
    return pd.concat([cells.rename(columns=taken), *ours], axis=1)


def shared_cells(cells: pd.DataFrame, by: pd.Series) -> pd.DataFrame:
    """Return one row for each group, blank where its rows differ."""
    grouped = cells.groupby(by.to_numpy(), sort=False)
    if cells.columns.empty:
        return pd.DataFrame(index=by.dropna().unique())
    return grouped.first().where(grouped.nunique() == 1)
