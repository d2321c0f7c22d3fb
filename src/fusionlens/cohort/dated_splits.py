"""`split: {by: date}`: the earliest patients train, the next validate, and the latest test."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fusionlens.cohort.types import SPLITS, Cohort, FlowStep
from fusionlens.errors import InputError
from fusionlens.study.schema import DATE, SplitSettings

Starts = tuple[pd.Timestamp, pd.Timestamp]  # the first days of the validation and of the test period


def first_dates(table: pd.DataFrame) -> pd.Series:
    """Each patient's first date, which decides their split. Patients without any are left out.

    Raises:
        InputError: if the rows have no dates, or a split of their own.
    """
    if "split" in table:
        raise InputError("The source gives each row its split, so `split.by` cannot be date. Remove one of the two.")
    if DATE not in table or table[DATE].isna().all():
        raise InputError("`split.by` is date, but no row has one. Name the table's column of dates as `data.date`.")
    return table.groupby("patient")[DATE].min().dropna()


def period_starts(firsts: pd.Series, shares: SplitSettings) -> Starts:
    """The days that divide the patients most nearly into `shares`. No day is divided.

    Raises:
        InputError: if the patients were first seen on fewer than three days.
    """
    days, counts = np.unique(firsts, return_counts=True)
    if len(days) < len(SPLITS):
        raise InputError("`split.by` is date, but the patients' first dates fall on fewer than three days.")
    share_before = (counts.cumsum() - counts) / counts.sum()
    test = np.abs(share_before - (1 - shares.test)).argmin().clip(2)
    validation = np.abs(share_before - (1 - shares.test - shares.validation)).argmin().clip(1, test - 1)
    return pd.Timestamp(days[validation]), pd.Timestamp(days[test])


def splits_from(firsts: pd.Series, starts: Starts, known: pd.Series) -> pd.Series:
    """Each patient's split. One in `known` may move from test to validation and on to training, but never back."""
    places = (firsts >= starts[0]).astype(int) + (firsts >= starts[1])
    places = np.fmin(places, known.map(SPLITS.index).reindex(firsts.index).astype(float))
    return places.map(dict(enumerate(SPLITS))).astype("str").rename_axis("patient").rename("split")


def without_mixed_periods(cohort: Cohort, shares: SplitSettings) -> Cohort:
    """If the split is by date, the cohort in which every test row is later than every other row.

    Raises:
        InputError: if no patient is left to test.
    """
    if shares.by != "date":
        return cohort
    cohort = _without(cohort, cohort.table[DATE].isna(), "No date, which the split needs")
    dates, is_test = cohort.table[DATE], cohort.table["split"] == "test"
    if not is_test.any():
        raise InputError(
            "No patient is first seen in the test period, which never moves back. If the dates were wrong in an "
            "earlier run, give the study another name."
        )
    returning = ~is_test & (dates >= dates[is_test].min())
    return _without(cohort, returning, "An earlier patient's visit in the test period")


def _without(cohort: Cohort, rows: pd.Series, rule: str) -> Cohort:
    if not rows.any():
        return cohort
    step = FlowStep(rule, int(rows.sum()), int((~rows).sum()), cohort.table.loc[rows, "patient"].nunique())
    return replace(cohort.take(np.flatnonzero(~rows)), flow=(*cohort.flow, step))
