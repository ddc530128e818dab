"""Tables of users' text: one spelling for each value, and no text that becomes a formula."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

import pandas as pd

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?$)[=+\-@\t\r]")
# Spreadsheets add and drop these zeros.
_PADDED_NUMBER = re.compile(r"^0*(\d+)(?:[.,]0+)?$")


def check_spelling(values: pd.Series, place: Callable[[object], str] = "row {}".format) -> None:
    """Refuse values that differ only in case, spacing, zeros, type or a full stop.

    Blank cells pass. `place` says where the row with an index lies.
    """
    spellings: dict[str, tuple[object, object]] = {}
    for index, value in values.dropna().drop_duplicates().astype(object).items():
        plain = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split()).rstrip(".")
        first, spelling = spellings.setdefault(_PADDED_NUMBER.sub(r"\1", plain), (index, value))
        if plain and spelling != value:
            where = f" ({place(first).rpartition(', ')[2]})" if place(first) != place(index) else ""
            raise ValueError(
                f"{place(index)}: the {values.name or 'value'} {value!r} is also spelled"
                f" {spelling!r}{where}. Spell it one way, or give different things different names."
            )


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a workbook if the name ends in .xlsx, and otherwise CSV."""
    if path.suffix.lower() == ".xlsx":
        from featurelung.io.workbook import write_workbook

        write_workbook(table, path)
    else:
        _map_texts(table, _without_formula).to_csv(path, index=False, encoding="utf-8")


def _map_texts(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    table = table.rename(columns=change)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].map(lambda cell: change(cell) if isinstance(cell, str) else cell)
    return table


def _without_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text
