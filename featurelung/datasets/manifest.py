"""A manifest in CSV or xlsx, as people save it, read into a table of text."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
# Spreadsheets add and drop these zeros.
_PADDED_NUMBER = re.compile(r"^0*(\d+)(?:[.,]0+)?$")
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

# Without a "patient" column, the first of these that has no gaps stands for it.
_OTHER_IDS = (
    *(f"{word}{end}" for word in ("subject", "participant") for end in ("", "_id", "id")),
    *("patient_no", "patient_number", "pid", "mrn", "case_id", "caseid"),
)

_Rows = list[tuple[int, list[str]]]


def read_manifest(path: Path) -> pd.DataFrame:
    """Return the rows under the header, indexed by their line in the file."""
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
    ids = [name for name in _OTHER_IDS if name in table and table[name].ne("").all()]
    if ids and "patient" not in table:
        table["patient"] = table[ids[0]]
    if "split" in table:
        table["split"] = table["split"].str.lower()
    for name in ("image", "label", "patient", "split"):
        if name in table:
            table = _checked_column(table, name, path)
    return table


def with_outcome(table: pd.DataFrame, column: str, path: Path) -> pd.DataFrame:
    """Return the rows that have an outcome. Measurements are numbers, and all else is text."""
    if column not in table:
        raise ValueError(f"{path} has no {column!r} column. It has: {', '.join(table.columns)}.")
    if (is_blank := table[column] == "").any():
        warnings.warn(
            f"Left out of {path}: {is_blank.sum()} rows without a {column}, the first on line"
            f" {is_blank.idxmax()}.",
            stacklevel=4,
        )
    cells = table[column][~is_blank].str.normalize("NFKC")
    numbers = pd.to_numeric(cells.str.replace(_DECIMAL_COMMA, r"\1.", regex=True), errors="coerce")
    is_number = numbers.abs() < float("inf")
    if not (numbers[is_number] % 1).any():
        check_spelling(cells, lambda line: f"{path}, line {line}")
        return table[~is_blank]
    if not is_number.all():
        line = is_number.idxmin()
        raise ValueError(
            f"{path}, line {line}: the {column} {cells[line]!r} is no number, and others are. Write"
            " it like 1.5, or leave the cell empty."
        )
    return table[~is_blank].assign(**{column: numbers})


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
    return next(iter(found.values()), [])


def _is_header(cells: list[str]) -> bool:
    return "image" in map(column_name, cells)


def column_name(cell: str) -> str:
    """Return a column's name in the spelling that the table has."""
    name = re.sub(r"[\s\-]+", "_", _clean(cell).lower())
    return _ALIASES.get(name, name)


def mask_columns(columns: Iterable[object]) -> list[str]:
    """Return each `<region>_mask` among some columns, and its `<region>_label`."""
    regions = [name.removesuffix("_mask") for name in map(str, columns) if name.endswith("_mask")]
    return [f"{region}_{kind}" for region in regions for kind in ("mask", "label")]


def _clean(cell: str) -> str:
    return cell.strip().strip("\0\u200b\ufeff")


def _checked_column(table: pd.DataFrame, name: str, path: Path) -> pd.DataFrame:
    """Drop a blank column; refuse gaps, and spellings that may or may not be one value."""
    values = table[name]
    is_blank = values == ""
    if is_blank.all() and name != "image":
        return table.drop(columns=name)
    if is_blank.any():
        raise ValueError(
            f"{path}, line {is_blank.idxmax()}: the {name} is empty. Fill it in or remove the row."
        )
    if name == "image":
        return table
    # Systems encode the same accented letter in two ways. Paths must stay as they are.
    values = table[name] = values.str.normalize("NFC")
    check_spelling(values, lambda line: f"{path}, line {line}")
    return table


def check_spelling(values: pd.Series, place: Callable[[object], str]) -> None:
    """Refuse values that differ only in case, spacing or zeros; `place` says where a row lies."""
    spellings: dict[str, tuple[object, str]] = {}
    for index, value in values.drop_duplicates().items():
        plain = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
        first, spelling = spellings.setdefault(_PADDED_NUMBER.sub(r"\1", plain), (index, value))
        if spelling != value:
            where = f" ({place(first).rpartition(', ')[2]})" if place(first) != place(index) else ""
            raise ValueError(
                f"{place(index)}: the {values.name} {value!r} is also spelled {spelling!r}{where}."
                " Spell it one way, or give different things different names."
            )
