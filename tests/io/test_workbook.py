import numpy as np
import openpyxl
import pandas as pd
import pytest

from featurelung.io.tables import write_table


def test_a_workbook_holds_what_the_table_does(tmp_path):
    table = pd.DataFrame(
        {
            "=name": ["=1+1", " <a> & é\x01", None],
            "number": [0.1 + 0.2, np.nan, -1e-300],
            "count": pd.array([1, None, 2**40], "Int64"),
            "flag": [True, False, True],
            "edge": [np.inf, 0.0, 5.0],
        }
    )
    write_table(table, tmp_path / "table.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "table.xlsx").active
    assert list(sheet.values) == [
        ("=name", "number", "count", "flag", "edge"),
        ("=1+1", 0.1 + 0.2, 1, True, "inf"),
        (" <a> & é\ufffd", None, None, False, 0),
        (None, -1e-300, 2**40, True, 5),
    ]
    assert [cell.data_type for cell in sheet[2]] == ["s", "n", "n", "b", "s"]
    assert pd.read_excel(tmp_path / "table.xlsx").shape == table.shape


def test_a_table_that_no_sheet_holds_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"Write it as \.csv"):
        write_table(pd.DataFrame(np.zeros((1, 2**14 + 1))), tmp_path / "wide.xlsx")
