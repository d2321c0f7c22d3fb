"""Dates as people write them, and the period that they cover.

Only the day is kept, as it was written. A time and its zone are dropped, so a row stays on its ward's calendar.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from fusionlens import privacy

DateOrder = Literal["day_first", "month_first", "year_first"]

_PATTERNS: dict[DateOrder, tuple[str, ...]] = {
    "day_first": ("%d-%m-%Y", "%d-%m-%y", "%d%m%Y"),
    "month_first": ("%m-%d-%Y", "%m-%d-%y", "%m%d%Y"),
    "year_first": ("%y-%m-%d",),  # a year of four digits is known wherever it stands
}
ORDERS = tuple(_PATTERNS)

_ZONE = r"(?:Z\b|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?\b|\(?\b[A-Z]{1,4}T\b\)?|UTC|MES?Z|\[?[A-Z]\w+/\w+\]?)"
_CLOCK = r"(?:(?:^|[T ,_:])\d\d?:\d\d(?::\d\d)?| \d\d\.\d\d\.\d\d(?!\d))(?:[.,:]\d+)?"
_TIME = rf"{_CLOCK}(?: ?[AaPp]\.?[Mm]\b\.?)?(?: ?{_ZONE})*"
_BARE_CLOCK = r"^(\d+[-/.]\w+[-/.]\d+) (?:\d{4}|\d\d?h\d\d|\d\d? ?[AaPp][Mm])$"  # 0930, 9h30 or 9 AM
_WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+"
_MONTH = "(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DICOM_TIME = r"^(\d{8})[T _]?\d{4}(?:\d\d(?:\.\d+)?)?(?:Z|[+-]\d{4})?$"
_PLACEHOLDERS = r"0000-00-00|00-00-0000|0{8}|0|0001-01-01|1753-01-01|1899-12-3[01]|1900-01-0[01]|9999-12-31"
_PLACEHOLDERS += r"|0?1-0?1-1900|19000101|99991231|31-12-9999|12-31-9999"
_EXCEL_ORIGIN = "1899-12-30"
_FIRST_SERIAL = 29_221  # 1980. A lower number is more likely a count of days as R, SAS or Stata keep it
_YEARS = (1901, 2261)  # de-identified dates are often moved past 2100
_DAYS = "datetime64[ms]"  # the coarsest that Parquet keeps


@dataclass(frozen=True)
class DateReadings:
    """What each of a column's distinct cells can mean. All is indexed by the cell's text.

    Attributes:
        certain: the date of a cell that needs no order, such as 2024-01-31 or 31 Jan 2024.
        by_order: a column for each order: the date of a cell such as 01/02/2024, if it is one in that order.
        blank: whether the cell is what databases write for no date, such as 1900-01-01.

    Example:
        >>> readings = DateReadings.of(["01/02/2024", "31/01/2024 23:30", "45322"])
        >>> readings.possible_orders()
        ['day_first']
        >>> readings.dates("day_first").astype(str).tolist()
        ['2024-02-01', '2024-01-31', '2024-01-31']
    """

    certain: pd.Series
    by_order: pd.DataFrame
    blank: pd.Series

    @classmethod
    def of(cls, cells: Sequence[str] | pd.Index, pattern: str | None = None) -> Self:
        """Read distinct `cells`. With a `pattern` as for `strptime`, only ISO dates are tried besides."""
        text = pd.Series(cells, cells, dtype="str")
        days = without_times(text)
        digits = days.str.replace(r"[-/._ 年月日]+", "-", regex=True).str.strip("-")
        blank = digits.str.fullmatch(_PLACEHOLDERS)
        if pattern:
            typed = [] if pattern.startswith("%Y-") else ["%Y-%m-%d"]  # as a workbook or a data frame gives them
            certain = _parsed(days, [pattern, re.sub(r"[T ,_:]*%[HI].*", "", pattern), *typed])
            return cls(certain, pd.DataFrame(index=text.index, columns=ORDERS, dtype=_DAYS), blank)

        certain = _certain_dates(days, digits).mask(blank)
        digits = digits.mask(digits.str.fullmatch(r"\d{7}"), "0" + digits)  # a spreadsheet drops the leading zero
        open_cells = digits.where(certain.isna() & ~blank & digits.str.fullmatch(r"\d+-\d+-\d+|\d{8}"))
        return cls(certain, pd.DataFrame({order: _parsed(open_cells, _PATTERNS[order]) for order in ORDERS}), blank)

    def dates(self, order: DateOrder | None) -> pd.Series:
        """Each cell's date in that order; NaT where it has none."""
        return self.certain.fillna(self.by_order[order]) if order else self.certain

    def proofs(self, order: DateOrder, other: DateOrder) -> int:
        """The number of cells that are dates in `order`, but not in `other`."""
        return int((self.by_order[order].notna() & self.by_order[other].isna()).sum())

    def possible_orders(self) -> list[DateOrder]:
        """The orders that read the most cells: none if no cell needs one, and several if the cells do not tell."""
        counts = self.by_order[["day_first", "month_first"]].count()
        if not counts.any():
            return []
        orders = counts.index[counts == counts.max()].tolist()
        # Most dates like 24/01/31 are also dates with the year last, but are then strewn over decades.
        spans = self.by_order.max() - self.by_order.min()
        if self.by_order["year_first"].count() >= counts.max() and spans["year_first"] < spans[orders].min():
            orders.append("year_first")
        return orders

    def agree(self, orders: Sequence[DateOrder]) -> bool:
        """Whether every cell is the same date in all of `orders`, as 05/05/2024 is."""
        return all(self.by_order[order].equals(self.by_order[orders[0]]) for order in orders)


def without_times(text: pd.Series) -> pd.Series:
    """Cells without their weekday, their time of day and its zone.

    >>> without_times(pd.Series(["2024-01-31T23:30:00+01:00", "1/31/24 9:05 PM", "20240131233000.5"])).tolist()
    ['2024-01-31', '1/31/24', '20240131']
    """
    text = text.str.replace("[\u2010-\u2015\u2212]", "-", regex=True).str.replace("[\u00a0\u202f]", " ", regex=True)
    text = text.str.replace(_WEEKDAY, "", regex=True).str.replace(_DICOM_TIME, r"\1", regex=True)
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d)(?:Z|[+-]\d\d:\d\d)$", r"\1", regex=True)
    text = text.str.replace(r"^(\d{5})[.,]\d+$", r"\1", regex=True)  # the time of a serial number
    text = text.str.replace(r"^(\d{8})[.,]0+$", r"\1", regex=True)  # a column of such numbers that has gaps
    text = text.str.replace(_BARE_CLOCK, r"\1", regex=True)
    # A date such as 31.01.24 looks like a time, but stands first.
    return text.str.replace(_TIME, " ", regex=True).str.strip(" ,'")


def days_covered(dates: np.ndarray | pd.Series, patients: privacy.Column) -> tuple[pd.Timestamp, pd.Timestamp] | None:
    """The first and the last of the dates, but for ten patients at either end. None if too few patients have one.

    >>> [f"{day:%d %b}" for day in days_covered(pd.date_range("2024-01-01", "2024-01-31"), np.arange(31))]
    ['11 Jan', '21 Jan']
    """
    by_patient = pd.Series(np.asarray(dates)).groupby(np.asarray(patients))
    firsts = by_patient.min().dropna().nsmallest(privacy.SMALLEST_GROUP)
    lasts = by_patient.max().dropna().nlargest(privacy.SMALLEST_GROUP)
    if len(firsts) < privacy.SMALLEST_GROUP:
        return None
    return min(firsts.max(), lasts.min()), max(firsts.max(), lasts.min())


def _certain_dates(days: pd.Series, digits: pd.Series) -> pd.Series:
    named = days.where(days.str.contains(_MONTH) & days.str.contains(r"\d\D+\d|\d{4}"))
    serials = pd.to_numeric(days.where(days.str.fullmatch(r"\d{5}")))
    # 2024.1 may be January, October or a fraction of the year.
    year_and_month = digits.where(days.str.fullmatch(r"\d{4}[-/年]\d\d?月?|\d\d?[-/.]\d{4}|\d{4}|\d{6}"))
    readings = [
        _parsed(digits.where(digits.str.fullmatch(r"\d{4}-\d+-\d+|\d{8}")), ["%Y-%m-%d", "%Y%m%d"]),
        _parsed(year_and_month, ["%Y-%m", "%m-%Y", "%Y", "%Y%m"]),
        _parsed(named, ["mixed"]),
        pd.to_datetime(serials.where(serials >= _FIRST_SERIAL), unit="D", origin=_EXCEL_ORIGIN).astype(_DAYS),
    ]
    return pd.concat(readings, axis=1).min(axis=1)  # no cell has two


def _parsed(text: pd.Series, patterns: Sequence[str]) -> pd.Series:
    """Each cell's day by the first of `patterns` that gives a likely one."""
    days = pd.Series(pd.NaT, text.index, _DAYS)
    for pattern in patterns:
        stamps = pd.to_datetime(text.where(days.isna()), format=pattern, errors="coerce", utc=True)
        stamps = stamps.dt.tz_localize(None).dt.normalize().astype(_DAYS)
        days = days.fillna(stamps.where(stamps.dt.year.between(*_YEARS)))
    return days
