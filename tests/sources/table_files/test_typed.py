"""A cell that its file or data frame says is a number is never parsed."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from fusionlens.errors import InputError
from fusionlens.sources.table_files import read_table

FRAME = pd.DataFrame(
    {
        "id": pd.array([12345678901234567, None, 3], "Int64"),
        "lactate": [1.234, 2.5, np.nan],
        "grade": [1.0, 2.0, np.nan],
        "smoker": [True, False, True],
        "typed in": ["1.234", "2,5", " NA "],
    }
)


@pytest.mark.parametrize("form", ["frame", "parquet", "xlsx"])
def test_numbers_stay_numbers_whatever_the_decimal_mark(form, tmp_path):
    source = FRAME if form == "frame" else tmp_path / f"t.{form}"
    if form != "frame":
        (FRAME.to_parquet if form == "parquet" else FRAME.to_excel)(source)
    table = read_table(source, FRAME.columns, decimal=",")
    np.testing.assert_array_equal(table.numbers("lactate"), [1.234, 2.5, np.nan])
    np.testing.assert_array_equal(table.numbers("typed in"), [1234, 2.5, np.nan])
    assert table.numbers("smoker").tolist() == [1, 0, 1]
    assert table.categories("grade").fillna("").tolist() == ["1", "2", ""]
    if form == "xlsx":  # which keeps only 15 digits
        with pytest.raises(InputError, match="a spreadsheet has rounded"):
            table.ids("id")
    else:
        assert table.ids("id").fillna("").tolist() == ["12345678901234567", "", "3"]


def test_a_column_may_mix_numbers_and_text_and_every_row_of_a_frame_is_kept():
    cells = [1.234, "1,5", Decimal("2.125"), None, "high", np.inf, np.float32(2), pd.NA]
    frame = pd.DataFrame({"x": pd.Series(cells, index=[9] * 8, dtype=object)})
    table = read_table(frame, ["x"], decimal=",", strict=False)
    np.testing.assert_array_equal(table.numbers("x"), [1.234, 1.5, 2.125, np.nan, np.nan, np.nan, 2, np.nan])
    assert [row for row, problem in table.problems.items() if "not a number" in problem] == [5, 6]
    with pytest.raises(InputError, match="Row 5 of the data frame"):
        read_table(frame, ["x"]).numbers("x")


def test_pandas_categories_and_dates_are_read_as_their_values():
    frame = pd.DataFrame({"x": pd.Categorical([1.234, None]), "day": pd.to_datetime(["2024-05-03", None])})
    table = read_table(frame, ["x", "day"], decimal=",", strict=False)
    np.testing.assert_array_equal(table.numbers("x"), [1.234, np.nan])
    assert table.categories("day").fillna("").tolist() == ["2024-05-03", ""]
