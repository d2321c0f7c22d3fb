"""Divide dated rows into weeks, months, quarters or years that each have enough patients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.dates import days_covered

FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
MOST_PERIODS = 48
_FEWEST_MONTHS = 4  # a shorter span is shown by week
_USUAL_PATIENTS = 15  # of the rarest class in a typical period, so that few periods need joining


@dataclass(frozen=True)
class Periods:
    """Stretches of the calendar, in order. Each is one `unit`, or several in a row where patients are few.

    Attributes:
        table: a row each, with its name as `period`, and its first and last day as `start` and `end`.
        of_row: each row's period, from 0; -1 for a row without a date.
    """

    unit: str
    table: pd.DataFrame
    of_row: np.ndarray

    def __len__(self) -> int:
        return len(self.table)


def choose_periods(dates: np.ndarray, y: np.ndarray, patients: np.ndarray) -> Periods | None:
    """The finest periods in which every class has at least 11 patients. A row whose `y` is NaN is of no class.

    Returns:
        The periods; None if the rows cannot fill two.

    Example:
        >>> dates = pd.date_range("2024-01-01", "2024-12-31").to_numpy()
        >>> periods = choose_periods(dates, y=np.arange(366) % 5 == 0, patients=np.arange(366))
        >>> periods.table["period"].tolist()
        ['Q1 2024', 'Q2 2024', 'Q3 2024', 'Q4 2024']
    """
    rows = pd.DataFrame({"date": dates, "label": y, "patient": patients}).dropna(subset="date")
    classes = pd.Series(y).nunique()
    covered = days_covered(dates, patients)
    if covered is None:
        return None
    # A stray date would otherwise name a period, and its patient's month with it.
    rows["date"] = rows["date"].clip(*covered)
    for unit in _units_to_try(rows):
        cell_of_row, cells = pd.factorize(rows["date"].dt.to_period(FREQUENCIES[unit]), sort=True)
        runs = _runs_with_every_class(rows.assign(cell=cell_of_row), classes)
        if len(runs) > 1:
            of_row = np.full(len(dates), -1)
            of_row[rows.index] = np.searchsorted([run.stop for run in runs], cell_of_row, side="right")
            return Periods(unit, _period_table(cells, runs, unit), of_row)
    return None


def joined_runs(count: int, is_enough: Callable[[slice], bool]) -> list[slice]:
    """Runs of `count` items in order, each as short as `is_enough` allows. Items at the end may be left over.

    >>> joined_runs(5, lambda run: sum([9, 3, 20, 4, 2][run]) >= 11)
    [slice(0, 2, None), slice(2, 3, None)]
    """
    runs = []
    start = 0
    for stop in range(1, count + 1):
        if is_enough(slice(start, stop)):
            runs.append(slice(start, stop))
            start = stop
    return runs


def _period_table(cells: pd.PeriodIndex, runs: Sequence[slice], unit: str) -> pd.DataFrame:
    """The `Periods.table` of these runs of the calendar's `cells`."""
    ends = [(cells[run.start], cells[run.stop - 1]) for run in runs]
    lines = [(period_name(first, last, unit), first.start_time, last.end_time.normalize()) for first, last in ends]
    return pd.DataFrame(lines, columns=["period", "start", "end"])


def period_name(first: pd.Period, last: pd.Period, unit: str) -> str:
    """The name of the stretch from one day, week, month, quarter or year to another.

    >>> period_name(pd.Period("2024-01"), pd.Period("2024-03"), "month")
    'Jan to Mar 2024'
    """
    if unit in ("day", "week"):
        start, end = (f"{day.day} {day.month_name()[:3]} {day.year}" for day in (first.start_time, last.end_time))
    else:
        start, end = (_cell_name(cell, unit) for cell in (first, last))
    if start == end:
        return start
    return f"{start.removesuffix(end[-5:])} to {end}"  # without the year, if both have the same


def _cell_name(cell: pd.Period, unit: str) -> str:
    part = {"month": f"{cell.start_time.month_name()[:3]} ", "quarter": f"Q{cell.quarter} ", "year": ""}[unit]
    return f"{part}{cell.year}"


def _units_to_try(rows: pd.DataFrame) -> Iterator[str]:
    """First the units that the patients can fill, from the finest; then the others, from the coarsest."""
    days = rows["date"].value_counts()
    rarest = rows.groupby("label")["patient"].nunique().min()
    units = ["week", "month", "quarter", "year"]
    shares = {unit: days.groupby(days.index.to_period(FREQUENCIES[unit])).sum() / len(rows) for unit in units}
    if len(shares["month"]) >= _FEWEST_MONTHS:
        units.remove("week")
    # Dates that give only the month must not pass for those of a week.
    units = [unit for unit, coarser in pairwise([*units, ""]) if len(shares[unit]) > len(shares.get(coarser, ()))]
    typical = {unit: rarest * (shares[unit] ** 2).sum() for unit in units}  # in the period of a row drawn at random
    filled = [unit for unit in units if 1 < len(shares[unit]) <= MOST_PERIODS and typical[unit] >= _USUAL_PATIENTS]
    yield from filled
    yield from (unit for unit in reversed(units) if unit not in filled)


def _runs_with_every_class(rows: pd.DataFrame, classes: int) -> list[slice]:
    """Runs of the rows' `cell` that each have 11 patients of every class. The last takes what is left over."""
    sizes = np.bincount(rows["cell"])
    fewest_rows = len(rows) / MOST_PERIODS if len(sizes) > MOST_PERIODS else 0
    distinct = rows.dropna().drop_duplicates(["cell", "label", "patient"])
    witnesses = distinct.groupby(["cell", "label"]).head(privacy.SMALLEST_GROUP)  # more would change no answer
    cells, labels, patients = (witnesses[column].to_numpy() for column in ("cell", "label", "patient"))

    def is_enough(run: slice) -> bool:
        inside = (cells >= run.start) & (cells < run.stop)
        counts = [privacy.group_size(inside & (labels == label), patients) for label in np.unique(labels)]
        return sizes[run].sum() >= fewest_rows and len(counts) == classes and min(counts) >= privacy.SMALLEST_GROUP

    runs = joined_runs(len(sizes), is_enough)
    return [*runs[:-1], slice(runs[-1].start, len(sizes))] if runs else []
