"""Turn a table's cells into times: numbers as they are, and timestamps as seconds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusionlens.dates import DateOrder, DateReadings, without_times
from fusionlens.sources.table_files import CellTable

SORTS = ("a number", "a timestamp without a time zone", "a timestamp with a time zone")
NUMBER, LOCAL, ZONED = range(len(SORTS))
DAY = 86_400.0

_LIKE_A_STAMP = r"\d[-/:年]|\d\.\d+\.\d|[A-Za-z]{3}.*\d"
_CLOCK = (
    r"(?:[T ,_:](?P<hour>\d\d?):| (?P<dotted>\d\d)\.)(?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))?"
    r"(?: ?(?P<half>[AaPp])\.?[Mm]\b\.?)?"
)
_ZONE = r":\d\d(?:\.\d+)?(?: ?[AP]M)? ?(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?)$"
_YEARS = (1901, 2261)  # outside them lie what databases write for no date


@dataclass(frozen=True)
class Times:
    """A column of times.

    Attributes:
        values: NaN where a cell is empty or cannot be read.
        sorts: for each cell, its place in `SORTS`. Only times of one sort can be compared.
        whole_days: whether the column's timestamps all lack a time of day.
        order: of day and month, if the column proves one.
    """

    values: np.ndarray
    sorts: np.ndarray
    whole_days: bool = False
    order: DateOrder | None = None


def read_times(table: CellTable, column: str, name: str, order: DateOrder | None = None) -> Times:
    """The times of input `name` in `column`. `order` holds for dates that do not prove their own.

    Raises:
        InputError: if the table is strict, and a cell is no time or could be two.
    """
    sorts = np.full(len(table.cells), NUMBER, np.int8)
    if pd.api.types.is_numeric_dtype(table.cells[column]):
        return Times(table.numbers(column).to_numpy(float), sorts)
    places, distinct = pd.factorize(table.text(column))
    is_stamp = np.append(distinct.str.contains(_LIKE_A_STAMP), False)[places]
    values = np.full(len(sorts), np.nan)
    if not is_stamp.all():
        numbers = table.take(pd.Series(~is_stamp, table.cells.index))
        values[~is_stamp] = numbers.numbers(column)
        table.problems.update(numbers.problems[numbers.problems != ""])
    if not is_stamp.any():
        return Times(values, sorts)

    text = pd.Series(distinct, dtype="str")
    stamps, proven = _stamps(text[text.str.contains(_LIKE_A_STAMP)], order)
    cells = stamps.reindex(places[is_stamp])
    faults = {
        "unclear": f"a date in {column!r} that can be read in two orders; set `inputs.{name}.date_order`",
        "unreadable": f"a value in {column!r} that is no number, and no date with or without its time of day",
    }
    for fault, cause in faults.items():
        is_faulty = np.zeros(len(values), bool)
        is_faulty[is_stamp] = cells[fault]
        table.reject(pd.Series(is_faulty, table.cells.index), cause, column)
    values[is_stamp] = cells["seconds"]
    sorts[is_stamp] = np.where(cells["zoned"], ZONED, LOCAL)
    return Times(values, sorts, not stamps["has_clock"].any(), proven)


def _stamps(text: pd.Series, order: DateOrder | None) -> tuple[pd.DataFrame, DateOrder | None]:
    """What each of some distinct cells means, and the order of day and month that they prove."""
    is_iso = text.str.match(r"\d{4}-\d\d-\d\d")
    iso = pd.to_datetime(text.where(is_iso), format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)
    stamps = pd.DataFrame(
        {
            "seconds": _seconds(iso.where(iso.dt.year.between(*_YEARS))),
            "zoned": text.str.contains(_ZONE.replace("?P<hours>", "?:").replace("?P<minutes>", "?:")),
            "has_clock": text.str.len() > len("2024-01-31"),
            "unclear": False,
            "unreadable": False,
        }
    )
    if iso.notna().all():
        return stamps, None

    text = text[iso.isna()]
    days = without_times(text)
    readings = DateReadings.of(days.unique())
    orders = readings.possible_orders()
    proven = orders[0] if len(orders) == 1 else None
    order = proven or (orders[0] if orders and readings.agree(orders) else order)
    midnights = _seconds(days.map(readings.dates(order)).astype("datetime64[ms]"))
    clock = _clock_seconds(text)
    has_clock = text.str.contains(r"\d:\d\d") | clock.notna()
    seconds = midnights + clock.where(has_clock, 0) - _zone_seconds(text)
    unclear = days.map(readings.by_order.notna().any(axis=1)).astype(bool) & (order is None)
    stamps.loc[text.index, "seconds"] = seconds
    stamps.loc[text.index, "has_clock"] = has_clock
    stamps.loc[text.index, "unclear"] = unclear
    stamps.loc[text.index, "unreadable"] = seconds.isna() & ~unclear & ~days.map(readings.blank).astype(bool)
    return stamps, proven


def _seconds(stamps: pd.Series) -> pd.Series:
    return (stamps - pd.Timestamp(0)).dt.total_seconds()


def _clock_seconds(text: pd.Series) -> pd.Series:
    """The time of day; NaN where there is none, or an impossible one."""
    parts = text.str.extract(_CLOCK)
    hours, minutes = parts["hour"].fillna(parts["dotted"]).astype(float), parts["minute"].astype(float)
    hours = hours.where(parts["half"].isna(), hours % 12 + 12 * parts["half"].isin(["P", "p"]))
    seconds = 3600 * hours + 60 * minutes + parts["second"].astype(float).fillna(0)
    return seconds.where((seconds <= DAY) & (minutes < 60))


def _zone_seconds(text: pd.Series) -> pd.Series:
    """How far each cell's zone is ahead of UTC; 0 where it has none."""
    parts = text.str.extract(_ZONE).astype(float).fillna(0)
    return 3600 * parts["hours"] + 60 * np.copysign(parts["minutes"], parts["hours"])
