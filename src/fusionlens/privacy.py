"""The one rule on small groups.

Nothing shareable names or describes a group of fewer than `SMALLEST_GROUP` patients who share a value of an input or a
column, directly or by subtraction. Shareable are reports, summaries, logs, MLflow, previews and a stored `model/`.
Counts of right and wrong predictions are not meant.

`patients` is each row's patient, as an id or a code. A group's size is its number of patients, never of rows.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

SMALLEST_GROUP = 11
FEW = f"fewer than {SMALLEST_GROUP}"
OTHER = "(other)"
MOST_LEVELS = 12  # that a page names of one column. Tables that pooled differently would differ by a small group
COUNT_STEP = 10  # to which a stored model rounds its counts of rows
MOST_COUNTED_VALUES = 3  # of a column, whose counts follow from its mean and variance
_DOMINANT_SHARE = 0.5  # of a variance, if the largest small group holds it
_GLANCE = 200  # rows

Column: TypeAlias = np.ndarray | pd.Series


def is_small(size: int) -> bool:
    """Whether a group of `size` patients must not be described. A group of nobody may be.

    >>> is_small(0), is_small(10), is_small(11)
    (False, True, False)
    """
    return 0 < size < SMALLEST_GROUP


def group_size(members: Column, patients: Column) -> int:
    """The number of patients who have a row among `members`, a mask of rows."""
    return len(pd.unique(np.asarray(patients)[np.asarray(members, bool)]))


def may_count(members: Column, patients: Column) -> bool:
    """Whether the rows in the mask `members` may be counted: neither they nor the other rows are a small group."""
    members = np.asarray(members, bool)
    return not is_small(group_size(members, patients)) and not is_small(group_size(~members, patients))


def count_text(size: int) -> str:
    """A number of patients, for a sentence.

    >>> count_text(3), count_text(1250)
    ('fewer than 11', '1,250')
    """
    return FEW if is_small(size) else f"{size:,}"


def rows_text(members: Column, patients: Column) -> str:
    """The rows in the mask `members`, for a sentence: their number, if they may be counted.

    >>> rows_text(np.arange(100) < 20, np.arange(100)), rows_text(np.arange(100) < 2, np.arange(100))
    ('20 rows', 'fewer than 11 patients')
    """
    if may_count(members, patients):
        return f"{np.count_nonzero(members):,} rows"
    return f"{FEW} patients" if is_small(group_size(members, patients)) else f"all but {FEW} patients"


def hidden_groups(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Which counts to withhold, among groups that add up to a known total.

    Small groups are withheld. So are the next smallest, until the total no longer gives a small group away.

    >>> hidden_groups([200, 3, 40, 0]).tolist()
    [False, True, True, False]
    """
    sizes = np.asarray(sizes)
    hidden = (sizes > 0) & (sizes < SMALLEST_GROUP)
    for group in np.argsort(sizes, kind="stable"):
        if is_small(sizes[hidden].sum()) and sizes[group] > 0:
            hidden[group] = True
    return hidden


def common_values(values: pd.Series, patients: Column) -> pd.Series:
    """The number of patients who have each value that may be named, the commonest first. Empty cells are no value."""
    sizes = pd.Series(np.asarray(patients), values.index).groupby(values).nunique()
    return sizes[sizes >= SMALLEST_GROUP].sort_values(ascending=False, kind="stable")


def pooled(values: pd.Series, patients: Column, most: int | None = None) -> pd.Series:
    """Text `values` with the rare ones pooled, so that each remaining value may be named and counted.

    Values of a small group, and any past the `most` commonest, become `OTHER`. If that pool is itself a small group,
    it joins the commonest value, whose name then ends in "and a few others".

    >>> wards = pd.Series(["north"] * 30 + ["south"] * 20 + ["isolation"] * 2)
    >>> pooled(wards, np.arange(52)).value_counts().to_dict()
    {'north and a few others': 32, 'south': 20}
    """
    named = common_values(values, patients).index[:most]
    pool = ~values.isin(named)
    if named.empty or not is_small(group_size(pool, patients)):
        return values.mask(pool, OTHER)
    return values.mask(pool | (values == named[0]), f"{named[0]} and a few others")


def rounded_counts(counts: np.ndarray) -> np.ndarray:
    """Counts of training rows for a stored model. Were they exact, a report's count less theirs could be small.

    >>> rounded_counts(np.array([0, 3, 25, 276])).tolist()
    [0, 10, 20, 280]
    """
    steps = np.maximum(np.round(counts / COUNT_STEP), counts > 0)
    return steps.astype(int) * COUNT_STEP


def is_dominated(deviations: np.ndarray, patients: np.ndarray) -> bool:
    """Whether a small group holds most of the sum of squares of `deviations`. `patients` are codes from 0."""
    squares = np.bincount(patients, deviations**2)
    group = min(SMALLEST_GROUP - 1, len(squares))
    return bool(np.partition(squares, -group)[-group:].sum() > _DOMINANT_SHARE * squares.sum())


def for_statistics(values: np.ndarray, patients: Column) -> np.ndarray:
    """Numbers for a stored model's means and variances: `censored`, and with `rounded_counts` if they are codes.

    The result may have another length than `values`.
    """
    values = censored(values, patients)
    codes = pd.unique(values[~np.isnan(values)])
    if len(codes) > MOST_COUNTED_VALUES:
        return values
    codes.sort()
    return np.repeat(codes, rounded_counts(np.array([np.count_nonzero(values == code) for code in codes], int)))


def censored(values: np.ndarray, patients: Column) -> np.ndarray:
    """Numbers whose mean and variance tell nothing of a small group. NaN stands for an empty cell.

    A mean and a variance give away how many patients have each value of a column with up to three, or how many differ
    from a value that nearly all have. There, the values of small groups become the commonest one. Where no value is
    left that may be told, all become NaN.

    >>> censored(np.array([0.0] * 12 + [1.0]), np.arange(13)).max().item()
    0.0
    """
    # A quick answer for most columns: so many patients differ that no value is nearly everyone's.
    _, first_rows = np.unique(np.asarray(patients)[:_GLANCE], return_index=True)
    if len(pd.unique(values[first_rows])) > SMALLEST_GROUP + 2:
        return values

    recorded = ~np.isnan(values)
    if not recorded.any():
        return values
    numbers, owners = values[recorded], np.asarray(patients)[recorded]
    if (
        len(pd.unique(owners[numbers != np.median(numbers)])) >= SMALLEST_GROUP
        and len(pd.unique(numbers)) > MOST_COUNTED_VALUES
    ):
        return values
    common = common_values(pd.Series(numbers), owners).index
    commonest = common[0] if len(common) else np.nan
    return np.where(recorded & ~np.isin(values, common), commonest, values).astype(values.dtype)
