import numpy as np
import pandas as pd
import pytest

from fusionlens.auditing.plan import plan_folds
from fusionlens.cohort import DATE, SPLITS, SourceRows, assemble
from fusionlens.cohort.dated_splits import without_mixed_periods
from fusionlens.cohort.splits import lasting_splits
from fusionlens.errors import InputError
from fusionlens.study import Study
from fusionlens.study.schema import SplitSettings

BY_DATE = SplitSettings(by="date")


@pytest.fixture
def visits():
    """Two years of 1,000 patients, many of whom return."""
    rng = np.random.default_rng(0)
    patients = np.r_[np.arange(1000), rng.integers(1000, size=400)]
    days = rng.integers(700, size=1000)[patients] + np.r_[np.zeros(1000), rng.integers(200, size=400)]
    dates = pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"patient": patients.astype(str), "label": rng.integers(2, size=1400), DATE: dates})
    return table.assign(id=table.index.astype(str))


def cohort_of(table, file, shares=BY_DATE):
    cohort = assemble(SourceRows(table, {}, ("no", "yes")), None, lasting_splits(table, shares, file))
    return without_mixed_periods(cohort, shares)


def assert_apart(table):
    assert table.groupby("patient")["split"].nunique().max() == 1
    assert table.loc[table["split"] != "test", DATE].max() < table.loc[table["split"] == "test", DATE].min()


def test_the_latest_patients_are_tested_and_what_is_left_out_is_counted(visits, tmp_path):
    visits.loc[:19, DATE] = pd.NaT
    cohort = cohort_of(visits, tmp_path / "splits.parquet")
    assert_apart(cohort.table)
    shares = cohort.table.groupby("split")["patient"].nunique()[list(SPLITS)] / cohort.table["patient"].nunique()
    assert shares.tolist() == pytest.approx([0.6, 0.2, 0.2], abs=0.01)
    assert cohort.flow[0].removed == 20
    assert sum(step.removed for step in cohort.flow) == len(visits) - len(cohort)


@pytest.mark.parametrize("change", ["later rows", "earlier rows", "old rows dropped"])
def test_no_later_run_tests_a_patient_who_was_fitted_on(visits, tmp_path, change):
    dates = visits[DATE]
    before, after = {
        "later rows": (dates < "2023-01-01", dates.notna()),
        "earlier rows": (dates > "2023-01-01", dates.notna()),
        "old rows dropped": (dates < "2023-09-01", dates > "2023-03-01"),
    }[change]
    first = cohort_of(visits[before], tmp_path / "splits.parquet").table
    second = cohort_of(visits[after], tmp_path / "splits.parquet").table
    assert_apart(second)
    assert not second.query("split == 'test'")["patient"].isin(first.query("split != 'test'")["patient"]).any()
    if change == "later rows":  # the model learns from what was the test period
        assert second.query("split == 'train'")["patient"].isin(first.query("split == 'test'")["patient"]).any()


@pytest.mark.parametrize(
    ("before", "after"),
    [(SplitSettings(), BY_DATE), (BY_DATE, SplitSettings()), (BY_DATE, SplitSettings(by="date", test=0.4))],
)
def test_a_change_that_cannot_be_obeyed_is_refused_and_stores_nothing(visits, tmp_path, before, after):
    lasting_splits(visits, before, file := tmp_path / "splits.parquet")
    stored = file.read_bytes()
    with pytest.raises(InputError, match="cannot be obeyed"):
        lasting_splits(visits, after, file)
    assert file.read_bytes() == stored


def test_smaller_shares_are_obeyed(visits, tmp_path):
    lasting_splits(visits, BY_DATE, file := tmp_path / "splits.parquet")
    assert (lasting_splits(visits, SplitSettings(by="date", test=0.1), file) == "test").sum() == pytest.approx(
        100, abs=3
    )


def test_a_split_by_date_needs_dates_and_no_other_split_or_folds(visits, tmp_path):
    file = tmp_path / "splits.parquet"
    with pytest.raises(InputError, match=r"`data\.date`"):
        lasting_splits(visits.drop(columns=DATE), BY_DATE, file)
    with pytest.raises(InputError, match="Remove one of the two"):
        lasting_splits(visits.assign(split="train"), BY_DATE, file)
    settings = {"name": "t", "data": {"kind": "table"}, "inputs": {"age": {"kind": "number"}}, "split": BY_DATE}
    assert plan_folds(Study(**settings), cohort_of(visits, file), tmp_path / "folds.parquet").count == 0
    with pytest.raises(InputError, match="would mix the periods"):
        plan_folds(Study(**settings, audit={"folds": 5}), cohort_of(visits, file), tmp_path / "folds.parquet")
