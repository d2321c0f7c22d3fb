"""What is known of rows but never shown to the model: their subgroups, other scores and dates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.dates import DateReadings, without_times
from fusionlens.errors import InputError
from fusionlens.head.rows import one_a_row


def as_groups(groups: Any, count: int, argument: str = "groups") -> pd.DataFrame | None:
    """The subgroups of `count` rows, from a data frame, one column or names to values. None if there are none."""
    return _as_frame(groups, count, argument, unnamed="group")


def as_against(against: Any, count: int) -> pd.DataFrame | None:
    """Other scores for `count` rows as columns of floats, with NaN for a gap. They come as for `as_groups`."""
    frame = _as_frame(against, count, "against", unnamed="the other score")
    if frame is None:
        return None
    return pd.DataFrame({name: _as_score(column, str(name)) for name, column in frame.items()})


def as_dates(dates: Any, count: int) -> np.ndarray | None:
    """The days of `count` rows as `datetime64`, with NaT for a gap. Text is read as a table's is."""
    if dates is None:
        return None
    values = pd.Series(one_a_row(dates, count, "dates")).infer_objects()
    if pd.api.types.is_datetime64_any_dtype(values):
        return values.dt.tz_localize(None).dt.normalize().to_numpy()
    text = without_times(values.astype("str").str.replace(r"^(\d+)\.0$", r"\1", regex=True)).replace("", None)
    readings = DateReadings.of(text.dropna().unique())
    orders = readings.possible_orders()
    days = readings.dates(orders[0] if orders else None)
    if not readings.agree(orders):
        raise InputError(
            "The day, month and year of `dates` can be read in two orders. Convert them with `pandas.to_datetime`, "
            "which can be told the format."
        )
    if (days.isna() & ~readings.blank).any():
        raise InputError("`dates` holds values that are no dates. Convert them with `pandas.to_datetime`.")
    return days.reindex(text).to_numpy()


def _as_frame(columns: Any, count: int, argument: str, unnamed: str) -> pd.DataFrame | None:
    if columns is None:
        return None
    if isinstance(columns, pd.Series):
        columns = columns.to_frame(unnamed if columns.name is None else columns.name)
    elif isinstance(columns, Mapping):
        columns = pd.DataFrame({name: _column(values, count, name) for name, values in columns.items()})
    elif np.ndim(columns) == 1 and len(columns) == count:
        columns = pd.DataFrame({unnamed: _column(columns, count, argument)})
    elif not isinstance(columns, pd.DataFrame):
        raise InputError(f"`{argument}` must be a data frame, or a dictionary of names to a value for each row.")
    if columns.columns.empty:
        return None
    if len(columns) != count:
        raise InputError(f"There are {count} rows, but `{argument}` has {len(columns)}.")
    if not columns.columns.is_unique:
        raise InputError(f"`{argument}` has two columns of one name.")
    return columns.rename(columns=str).reset_index(drop=True)


def _column(values: Any, count: int, name: str) -> Any:
    """The values by position. A series keeps its type, such as the order of its categories."""
    array = one_a_row(values, count, f"values of {name!r}")
    return values.array if isinstance(values, pd.Series) else array


def _as_score(column: pd.Series, name: str) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column.cat.codes.where(column.notna()).to_numpy(float)
    try:
        return pd.to_numeric(column.astype(object) if column.dtype == "category" else column).to_numpy(
            float, na_value=np.nan
        )
    except (TypeError, ValueError):
        raise InputError(
            f"The score {name!r} in `against` holds text. Give numbers, or a `pandas.Categorical` that is ordered."
        ) from None
