"""Writing a table as xlsx.

openpyxl writes the workbook around the sheet. The sheet's rows are written here, since it would
build an object for each cell, which for a table of features takes many times as long.
"""

from __future__ import annotations

import io
import math
import re
import zipfile
from collections.abc import Iterator
from itertools import chain
from numbers import Real
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
from openpyxl import Workbook
from openpyxl.utils import get_column_letter

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 2**20 - 1, 2**14, 2**15 - 1
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_SHEET = "xl/worksheets/sheet1.xml"


def write_workbook(table: pd.DataFrame, path: Path) -> None:
    """Write numbers and booleans as such, and all else as text, which is never a formula."""
    if len(table) > _MOST_ROWS or table.shape[1] > _MOST_COLUMNS:
        raise ValueError(
            f"A sheet holds {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns, and this table has"
            f" {len(table):,} and {table.shape[1]:,}. Write it as .csv."
        )
    book, empty = Workbook(), io.BytesIO()
    book.worksheets[0].title = "Sheet1"
    book.save(empty)
    with (
        zipfile.ZipFile(empty) as parts,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name in parts.namelist():
            if name != _SHEET:
                archive.writestr(name, parts.read(name))
        # Not every program reads zip64, so it is only for sheets that may pass 2 GB.
        with archive.open(_SHEET, "w", force_zip64=table.size > 2**25) as sheet:
            for text in _sheet(table):
                sheet.write(text.encode())


def _sheet(table: pd.DataFrame) -> Iterator[str]:
    letters = [get_column_letter(column + 1) for column in range(table.shape[1])]
    yield '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
    yield f'<dimension ref="A1:{letters[-1] if letters else "A"}{len(table) + 1}"/><sheetData>'
    for row, values in enumerate(chain([table.columns], table.itertuples(False, None)), 1):
        cells = (
            f'<c r="{letter}{row}"{content}</c>'
            for letter, content in zip(letters, map(_content, values), strict=True)
            if content
        )
        yield f'<row r="{row}">{"".join(cells)}</row>'
    yield "</sheetData></worksheet>"


def _content(value: object) -> str:
    """Return a cell's element from its type on, or nothing for a missing value."""
    if isinstance(value, bool | np.bool_):
        return f' t="b"><v>{int(value)}</v>'
    if isinstance(value, float | Real) and math.isfinite(value):
        return f"><v>{value}</v>"
    if pd.isna(value) is True or value == "":
        return ""
    text = escape(_NOT_IN_XML.sub("\ufffd", str(value)[:_LONGEST_TEXT]))
    return f' t="inlineStr"><is><t xml:space="preserve">{text}</t></is>'
