import pandas as pd
import pytest

from fusionlens.cohort import DATE
from fusionlens.errors import InputError
from fusionlens.study import Study
from fusionlens.workflows.ingest import read_index

DAYS = pd.date_range("2024-01-01", periods=60)


def cases(dates):
    return pd.DataFrame(
        {"patient": range(len(dates)), "label": [n % 2 for n in range(len(dates))], "age": 50, "Seen": dates}
    )


def read(folder, dates=None, labelled=True, frame=None, inputs=None, **data):
    if dates is not None:
        cases(dates).to_csv(folder / "cases.csv", index=False)
    inputs = inputs or {"age": {"kind": "number"}}
    study = Study(name="t", source=folder, data={"kind": "table", "date": "Seen", **data}, inputs=inputs)
    return read_index(study, folder, labelled=labelled, frame=frame)


@pytest.mark.parametrize(("pattern", "order"), [("%d/%m/%y", "day_first"), ("%m/%d/%Y %I:%M %p", "month_first")])
def test_a_column_proves_its_order(tmp_path, pattern, order):
    rows = read(tmp_path, DAYS.strftime(pattern))
    assert rows.table[DATE].tolist() == DAYS.tolist()
    assert rows.reading.date_order == order


@pytest.mark.parametrize("form", ["xlsx", "parquet", "frame"])
def test_typed_dates_stay_on_their_own_calendar(tmp_path, form):
    late = DAYS + pd.Timedelta(hours=23)
    frame = cases(late if form == "xlsx" else late.tz_localize("America/New_York"))
    if form == "xlsx":
        frame.to_excel(tmp_path / "cases.xlsx", index=False)
    if form == "parquet":
        frame.to_parquet(tmp_path / "cases.parquet")
    assert read(tmp_path, frame=frame if form == "frame" else None).table[DATE].tolist() == DAYS.tolist()


@pytest.mark.parametrize(
    ("dates", "message", "setting"),
    [
        (DAYS[:12].strftime("%d/%m/%Y"), "'Seen'.*two orders; set `data.date_format` to day_first or", "day_first"),
        (DAYS.strftime("%y-%m-%d"), "two orders.*year_first", "year_first"),
        (DAYS.strftime("%d%m%y"), "'Seen' that is not a date.*`data.date_format`", "%d%m%y"),
        (DAYS.strftime("%Y|%j 09:30"), "not a date", "%Y|%j %H:%M"),
    ],
)
def test_a_doubtful_column_is_refused_with_the_setting_that_settles_it(tmp_path, dates, message, setting):
    with pytest.raises(InputError, match=message):
        read(tmp_path, dates)
    assert read(tmp_path, date_format=setting).table[DATE].tolist() == DAYS[: len(dates)].tolist()


def test_mixed_orders_and_a_half_converted_column_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"Row 62 of .* no date with the day first"):
        read(tmp_path, [*DAYS.strftime("%d/%m/%Y"), "03/25/2024"])
    with pytest.raises(InputError, match="spreadsheet seems to have swapped"):
        read(tmp_path, [f"{day:%Y-%d-%m}" if day.day <= 12 else f"{day:%d/%m/%Y}" for day in DAYS])


def test_later_files_are_read_as_training_settled_unless_they_prove_otherwise(tmp_path):
    trained = {"trained_date_order": "day_first"}
    assert read(tmp_path, ["05/03/2024"] * 2, **trained).table[DATE][0] == pd.Timestamp("2024-03-05")
    assert read(tmp_path, DAYS.strftime("%m/%d/%Y"), **trained).table[DATE].tolist() == DAYS.tolist()
    with pytest.raises(InputError, match="no date with the day first"):
        read(tmp_path, ["05/03/2024", "03/25/2024"], **trained)


def test_a_stacked_file_takes_the_order_of_the_others(tmp_path):
    table = cases(DAYS.strftime("%d.%m.%Y"))
    table[:10].to_csv(tmp_path / "part_1.csv", index=False)
    table[10:].to_csv(tmp_path / "part_2.csv", index=False)
    assert read(tmp_path, table="part_*.csv").table[DATE].tolist() == DAYS.tolist()


def test_blank_dates_are_counted(tmp_path):
    rows = read(tmp_path, [*DAYS.astype(str), *["", "unknown", "1900-01-01", "-9"] * 3], absent=[-9])
    assert rows.table[DATE].isna().sum() == 12
    assert "12 rows have no date." in rows.notes


def test_a_new_patients_bad_date_is_noted_and_is_no_problem_of_the_row(tmp_path):
    rows = read(tmp_path, ["01/02/2024", "soon"], labelled=False)
    assert rows.table[DATE].isna().all()
    assert (rows.table["problem"] == "").all()
    assert any("`data.date_format` to day_first or month_first" in note for note in rows.notes)


def test_an_input_may_be_named_date(tmp_path):
    rows = read(tmp_path, DAYS, inputs={"date": {"kind": "number", "column": "age"}})
    assert (rows.table["date"] == 50).all()
    assert rows.table[DATE].tolist() == DAYS.tolist()


@pytest.mark.parametrize("data", [{"date_format": "dmy"}, {"date_format": "%Y%Q"}, {"date": "Admitted"}])
def test_a_wrong_setting_is_refused(tmp_path, data):
    with pytest.raises(InputError, match=r"date_format|no column 'Admitted'"):
        read(tmp_path, DAYS, **data)
