import numpy as np
import pandas as pd
import pytest

from fusionlens.dates import DateReadings, days_covered
from fusionlens.errors import InputError
from fusionlens.head.context import as_dates

SPELLINGS = [
    *("2024-01-31", "2024/1/31", "2024.01.31", "2024. 01. 31.", "2024年1月31日", "20240131", "'20240131", "45322"),
    *("45322.98", "45322,5", "31/01/2024", "31.01.24", "1/31/24", "31-1-2024", "31012024", "1312024", "31 01 2024"),
    *("31 Jan 2024", "31-JAN-24", "January 31st, 2024", "31JAN2024:23:30:00", "Wed Jan 31 23:30:00 EST 2024"),
    *("2024-01-31T23:30:00-05:00", "2024-01-31 00:30:00.123456+0100", "2024-01-31T23:30Z", "2024-01-31+01:00"),
    *("1/31/2024 11:30:00 PM", "1/31/24, 9:05\u202fp.m.", "31-JAN-24 11.30.00.000000 PM", "31.01.2024 23:30 CET"),
    *("20240131233000.5-0500", "20240131T2330", "Wed, 31 Jan 2024 23:30:00 GMT", "2024\u201301\u201331"),
    *("2024-01-31T23:30:00+01:00[Europe/Paris]", "Wed 31.01.24", "20240131.0", "01/31/2024 0930"),
    *("31/01/2024 23h30", "2024-01-31 9am"),
]


@pytest.mark.parametrize("cell", SPELLINGS)
def test_every_spelling_gives_the_day_as_it_was_written(cell):
    readings = DateReadings.of([cell])
    (order,) = readings.possible_orders() or [None]
    assert readings.dates(order).tolist() == [pd.Timestamp("2024-01-31")]


def test_a_weekday_or_a_stray_word_does_not_settle_the_order():
    readings = DateReadings.of(["Thu 01/02/2024", "01/02/2024 at noon"])
    assert readings.certain.isna().all()
    assert readings.possible_orders() == ["day_first", "month_first"]


def test_what_is_no_date_gets_none():
    cells = ["today", "31 Jan", "Jan-24", "10:30", "2024.1", "19753", "2024-13-01", "30/02/2024", "3", "1706700000"]
    readings = DateReadings.of([*cells, "1900-01-01 00:00:00", "31/12/9999"])
    assert readings.certain.isna().all()
    assert readings.by_order.isna().all(axis=None)
    assert readings.blank.tolist() == [False] * len(cells) + [True, True]


def test_the_period_is_not_a_few_patients_own():
    dates = np.array(["1999-07-04"] * 30 + ["2024-02-10"] * 20 + ["2024-05-01"] * 20 + ["NaT"], "datetime64[D]")
    assert days_covered(dates, [0] * 30 + list(range(1, 42))) == (dates[30], dates[50])
    assert days_covered(dates[25:35], np.arange(10)) is None


def test_dates_from_python_are_read_as_a_tables_are():
    days = pd.date_range("2024-01-01", periods=31)
    late = (days + pd.Timedelta(hours=23)).tz_localize("America/New_York")
    for given in (days, pd.Series(late), days.date, days.strftime("%d/%m/%Y"), days.strftime("%Y%m%d").astype(float)):
        assert (as_dates(given, 31) == days).all()
    assert pd.isna(as_dates(["2024-01-31", None, ""], 3)).tolist() == [False, True, True]
    for given in (["01/02/2024", "03/04/2024"], [1, 2]):
        with pytest.raises(InputError, match=r"pandas\.to_datetime"):
            as_dates(given, 2)
