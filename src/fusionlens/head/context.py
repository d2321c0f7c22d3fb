"""What is known of rows but never shown to the model: their subgroups, other scores and dates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.head.rows import one_a_row


def as_groups(groups: Any, count: int, argument: str = "groups") -> pd.DataFrame | None:
    """The subgroups of `count` rows, from a data frame, a series or names to values. None if there are none."""
    return _as_frame(groups, count, argument, unnamed="group")


def as_against(against: Any, count: int) -> pd.DataFrame | None:
    """Other scores for `count` rows as columns of floats, with NaN for a gap. They come as for `as_groups`."""
    frame = _as_frame(against, count, "against", unnamed="the other score")
    if frame is None:
        return None
    return pd.DataFrame({name: _as_score(column, str(name)) for name, column in frame.items()})


def as_dates(dates: Any, count: int) -> np.ndarray | None:
    """The dates of `count` rows as `datetime64`, with NaT for a gap. Text must start with the year."""
    if dates is None:
        return None
    values = pd.Series(one_a_row(dates, count, "dates")).infer_objects()
    if pd.api.types.is_numeric_dtype(values):
        raise InputError("`dates` holds numbers. Convert them with `pandas.to_datetime`.")
    try:
        stamps = pd.to_datetime(values, format="ISO8601", utc=True)
    except (TypeError, ValueError):
        # The message of pandas would quote a patient's date.
        raise InputError(
            "`dates` must be dates, or text such as 2024-03-31. Convert other text with `pandas.to_datetime`, "
            "which can be told whether the day comes first."
        ) from None
    return stamps.dt.tz_localize(None).to_numpy()


def _as_frame(columns: Any, count: int, argument: str, unnamed: str) -> pd.DataFrame | None:
    if columns is None:
        return None
    if isinstance(columns, pd.Series):
        columns = columns.to_frame(unnamed if columns.name is None else columns.name)
    elif isinstance(columns, Mapping):
        columns = pd.DataFrame({name: _column(values, count, name) for name, values in columns.items()})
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
