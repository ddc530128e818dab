"""A manifest in CSV or xlsx, as people save it, read into a table of text."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from featurelung._warnings import DataWarning
from featurelung.io.tables import check_spelling
from featurelung.metrics.survival import survival_target

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
# Before three digits, a comma may separate thousands.
_DECIMAL_COMMA = r"^(-?\d+),(?!\d{3}$)"
_ALIASES = {
    "image_path": "image",
    "images": "image",
    "patient_id": "patient",
    "patientid": "patient",
    "patients": "patient",
    "labels": "label",
}

_Rows = list[tuple[int, list[str]]]


def read_manifest(path: Path, patient: str | None = None) -> pd.DataFrame:
    """Return the rows under the header, indexed by their line in the file.

    The column that `patient` names is copied to the column "patient".
    """
    rows = _sheet_rows(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _csv_rows(path)
    if not rows:
        raise ValueError(
            f"{path} has no header with an 'image' column. A manifest needs one, and may have "
            "'label', 'patient', 'split' and '<region>_mask'."
        )
    columns = [column_name(cell) for cell in rows[0][1]]
    named = [name for name in columns if name]
    for name in named:
        if named.count(name) > 1:
            raise ValueError(f"{path} has two {name!r} columns. Rename or remove one.")
    records = {}
    for line, cells in rows[1:]:
        cells = [_clean(cell) for cell in cells]
        if any(cells[len(columns) :]):
            raise ValueError(
                f"{path}, line {line}: {len(cells)} cells under {len(columns)} column names. "
                "Put quotes around a value that holds the separator."
            )
        record = dict.fromkeys(named, "") | {
            n: cell for n, cell in zip(columns, cells, strict=False) if n
        }
        if any(record.values()):
            records[line] = record
    if not records:
        raise ValueError(f"{path} has no rows under its header.")
    table = pd.DataFrame.from_dict(records, orient="index")
    if patient is not None:
        ids = _required_column(table, column_name(patient), path)
        _check_full(ids, path)
        table["patient"] = ids
    if "split" in table:
        table["split"] = table["split"].str.lower()
    for name in ("image", "label", "patient", "split"):
        if name in table:
            table = _checked_column(table, name, path)
    return table


def with_outcome(table: pd.DataFrame, column: str, path: Path) -> pd.DataFrame:
    """Return the rows that have an outcome. Measurements are numbers, and all else is text."""
    table = _without_blanks(table, [column], path)
    cells = table[column].str.normalize("NFKC")
    numbers = pd.to_numeric(cells.str.replace(_DECIMAL_COMMA, r"\1.", regex=True), errors="coerce")
    is_number = numbers.abs() < float("inf")
    if not (numbers[is_number] % 1).any():
        check_spelling(cells, lambda line: f"{path}, line {line}")
        return table
    if not is_number.all():
        line = is_number.idxmin()
        raise ValueError(
            f"{path}, line {line}: the {column} {cells[line]!r} is no number, and others are. Write"
            " it like 1.5, or leave the cell empty."
        )
    return table.assign(**{column: numbers})


def with_survival(table: pd.DataFrame, time: str, event: str, path: Path) -> pd.DataFrame:
    """Return the rows that have a follow-up, with their times as numbers."""
    table = _without_blanks(table, [time, event], path)
    y = survival_target(
        time=table[time].str.replace(_DECIMAL_COMMA, r"\1.", regex=True),
        event=table[event],
        place=lambda line: f"{path}, line {line}",
    )
    return table.assign(**{time: y["time"]})


def _without_blanks(table: pd.DataFrame, columns: list[str], path: Path) -> pd.DataFrame:
    """Leave out the rows in which all of some columns are blank."""
    is_blank = pd.concat([_required_column(table, name, path) == "" for name in columns], axis=1)
    is_blank, names = is_blank.all(axis=1), " or ".join(columns)
    if is_blank.all():
        raise ValueError(f"No row of {path} has a {names}. Fill it in, or name another column.")
    if is_blank.any():
        warnings.warn(
            f"Left out of {path}: {is_blank.sum()} rows without a {names}, the first on line"
            f" {is_blank.idxmax()}.",
            DataWarning,
            stacklevel=5,
        )
    return table[~is_blank]


def _csv_rows(path: Path) -> _Rows:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from error
    lines = io.StringIO(text).readlines()
    try:
        for start, line in enumerate(lines[:_HEADER_WITHIN]):
            splits = {
                mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
                for mark in _SEPARATORS
            }
            if marks := [mark for mark, cells in splits.items() if _is_header(cells)]:
                reader = csv.reader(
                    lines[start:], delimiter=marks[0], skipinitialspace=True, strict=True
                )
                return [(start + reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise ValueError(
            f"{path} is not valid CSV: {error}. Look for an unclosed quote."
        ) from error
    return []


def _sheet_rows(path: Path) -> _Rows:
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(
            f"{path} is not an xlsx workbook. Save it again as xlsx or CSV."
        ) from error
    found = {}
    for name, sheet in sheets.items():
        rows = list(enumerate(sheet.fillna("").to_numpy().tolist(), start=1))
        if starts := [i for i, (_, cells) in enumerate(rows[:_HEADER_WITHIN]) if _is_header(cells)]:
            found[name] = rows[starts[0] :]
    if len(found) > 1:
        raise ValueError(f"{path} has a manifest on each of the sheets {list(found)}. Keep one.")
    for name, rows in found.items():
        _check_formulas(path, name, header_line=rows[0][0])
    return next(iter(found.values()), [])


def _check_formulas(path: Path, sheet: str, header_line: int) -> None:
    """Refuse formulas as a script leaves them, blank or all 0, and a column of their errors."""
    sheets = _cells(path, sheet, as_values=False), _cells(path, sheet, as_values=True)
    formulas = [
        (cell.coordinate, cell.column, value)
        for written, stored in zip(*sheets, strict=True)
        for cell, value in zip(written, stored, strict=True)
        if cell.data_type == "f" and cell.row >= header_line
    ]
    # A formula that gave empty text is stored as text.
    faults = [name for name, _, cell in formulas if cell.value is None and cell.data_type == "n"]
    if all(cell.value == 0 and cell.data_type == "n" for *_, cell in formulas):
        faults = [name for name, *_ in formulas]
    with_values = {column for _, column, cell in formulas if cell.data_type != "e"}
    faults += [name for name, column, _ in formulas if column not in with_values]
    if faults:
        raise ValueError(
            f"{path} has formulas without values, the first in the cell {faults[0]}. Open it in a"
            " spreadsheet program, see that they compute, and save it; or write the values instead."
        )


def _cells(path: Path, sheet: str, as_values: bool) -> list[tuple[Any, ...]]:
    import openpyxl

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=as_values)) as book:
        book[sheet].reset_dimensions()
        return list(book[sheet].iter_rows())


def _is_header(cells: list[str]) -> bool:
    return "image" in map(column_name, cells)


def column_name(cell: str) -> str:
    """Return a column's name in the spelling that the table has."""
    name = re.sub(r"[\s\-]+", "_", _clean(cell).lower())
    return _ALIASES.get(name, name)


def mask_columns(columns: Iterable[object]) -> list[str]:
    """Return each `<region>_mask` among some columns, and the columns that go with it."""
    regions = [name.removesuffix("_mask") for name in map(str, columns) if name.endswith("_mask")]
    kinds = ("mask", "label", "part", "mask_thickness")
    return [f"{region}_{kind}" for region in regions for kind in kinds]


def _clean(cell: str) -> str:
    return cell.strip().strip("\0\u200b\ufeff")


def _checked_column(table: pd.DataFrame, name: str, path: Path) -> pd.DataFrame:
    """Drop a blank column; refuse gaps, and spellings that may or may not be one value."""
    values = table[name]
    if values.eq("").all() and name != "image":
        return table.drop(columns=name)
    _check_full(values, path)
    if name == "image":
        return table
    # Systems encode the same accented letter in two ways. Paths must stay as they are.
    values = table[name] = values.str.normalize("NFC")
    check_spelling(values, lambda line: f"{path}, line {line}")
    return table


def _required_column(table: pd.DataFrame, name: str, path: Path) -> pd.Series:
    if name not in table:
        raise ValueError(f"{path} has no {name!r} column. It has: {', '.join(table.columns)}.")
    return table[name]


def _check_full(values: pd.Series, path: Path) -> None:
    is_blank = values == ""
    if is_blank.any():
        raise ValueError(
            f"{path}, line {is_blank.idxmax()}: the {values.name} is empty. Fill it in or remove"
            " the row."
        )
