from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusionlens.errors import InputError
from fusionlens.sources.table_files import CellTable


def table(cells, other="x", **options):
    return CellTable(pd.DataFrame({"a": cells, "other": other}, dtype="str"), Path("t.csv"), **options)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_in_every_convention(numbers, marks):
    written = [f"{number:,.2f}".translate(str.maketrans(",.", marks)) for number in numbers]
    np.testing.assert_allclose(table(written).numbers("a"), [float(f"{number:.2f}") for number in numbers])


@pytest.mark.parametrize(
    ("cells", "options", "first"),
    [
        (["1,234", "0,5"], {}, 1.234),
        (["1,234", "0.5"], {}, 1234),
        (["1.234"], {"separator": ","}, 1.234),
        (["1,234"], {"separator": ";"}, 1.234),
        (["1.234"], {"separator": ";", "other": "2,5"}, 1234),
        (["1.234"], {"separator": ";", "other": "2.5"}, 1.234),
        (["1,234"], {"separator": ",", "decimal": "."}, 1234),
        (["1.5E-3"], {}, 0.0015),
        (["\u22122"], {}, -2),
    ],
)
def test_a_mark_is_settled_by_the_column_then_by_the_file(cells, options, first):
    assert table(cells, **options).numbers("a").iloc[0] == first


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1.234", ";"), ("1,234", "\t")])
def test_a_number_that_reads_both_ways_is_refused(cell, separator):
    with pytest.raises(InputError, match=r"data\.decimal"):
        table([cell, "7"], separator=separator).numbers("a")


@pytest.mark.parametrize("cell", ["<5", "70 kg", "inf", "1e999", "1.2.3", "2024-01-15"])
def test_what_is_no_number_raises_or_is_that_rows_problem(cell):
    with pytest.raises(InputError, match="'a' that is not a number") as error:
        table(["1", cell]).numbers("a")
    assert error.value.rows["a"].tolist() == [cell]
    lenient = table(["1", cell], strict=False)
    assert lenient.numbers("a").isna().tolist() == lenient.problems.astype(bool).tolist() == [False, True]


def test_categories_ignore_case_and_spaces_and_none_is_one():
    cells = ["Never smoked", "never  SMOKED ", "Never smoked", "None", "N/A", "2", "2.0"]
    assert table(cells).categories("a").fillna("").tolist() == [*["Never smoked"] * 3, "None", "", "2", "2"]


def test_ids_keep_their_zeros_and_rounded_ones_are_refused():
    assert table(["007", "7", "12.0", "1.20"]).ids("a").tolist() == ["007", "7", "12", "1.20"]
    with pytest.raises(InputError, match="rounded"):
        table(["1.23457E+11"]).ids("a")
