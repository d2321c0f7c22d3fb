"""Turn a table's cells into dates. Each file is read in the order of day and month that it proves."""

from collections.abc import Sequence
from typing import cast

import pandas as pd

from fusionlens.dates import ORDERS, DateOrder, DateReadings, without_times
from fusionlens.sources.table_files.cells import CellTable
from fusionlens.sources.table_files.words import NO_NUMBER
from fusionlens.spelling import fold

_PROOFS_AGAINST_TRAINING = 3  # distinct dates; fewer may be slips of the hand
_FEWEST_SWAPPED = 10  # distinct dates of either sort, before a column counts as half converted


def read_dates(
    table: CellTable, column: str, setting: str | None = None, trained: DateOrder | None = None
) -> tuple[pd.Series, DateOrder | None]:
    """Each row's day, NaT where it is blank; and the order of day and month, if the column settles one.

    Args:
        setting: `data.date_format`: an order, or a pattern as for `strptime`. It is obeyed.
        trained: the order that a model's training settled. It holds unless a file clearly proves the other.

    Raises:
        InputError: if the table is strict, and a cell is no date or could be two.
    """
    text = without_times(table.text(column))
    text = text.mask(text.isin([cell for cell in text.dropna().unique() if fold(cell) in NO_NUMBER]))
    pattern = None if setting in ORDERS else setting
    files = [(rows, DateReadings.of(text[rows].dropna().unique(), pattern)) for _, rows in table.files_with(column)]
    if setting in ORDERS:
        candidates = [[cast(DateOrder, setting)] for _ in files]
    else:
        candidates = [_orders_after_training(readings, trained) for _, readings in files]
    proven = {orders[0] for orders in candidates if len(orders) == 1}
    shared_order = proven.pop() if len(proven) == 1 else None

    dates = pd.Series(pd.NaT, text.index, "datetime64[ms]")
    for (rows, readings), orders in zip(files, candidates, strict=True):
        cells = text[rows].dropna().reindex(text.index)
        if shared_order in orders:
            orders = [shared_order]
        dates = dates.fillna(_dates_of_file(table, column, cells, readings, orders, guessing=setting is None))
    return dates, shared_order


def _orders_after_training(readings: DateReadings, trained: DateOrder | None) -> list[DateOrder]:
    orders = readings.possible_orders()
    if trained is None or not orders:
        return orders
    other = orders[0]
    is_proven = readings.proofs(other, trained) >= _PROOFS_AGAINST_TRAINING and not readings.proofs(trained, other)
    return orders if is_proven else [trained]


def _dates_of_file(
    table: CellTable,
    column: str,
    cells: pd.Series,
    readings: DateReadings,
    orders: Sequence[DateOrder],
    *,
    guessing: bool,
) -> pd.Series:
    """The dates of `cells`, which are NaN outside one file. `orders` are those that it may be in."""

    def among(distinct: pd.Series) -> pd.Series:
        return cells.isin(distinct.index[distinct])

    in_some_order = readings.by_order.notna().any(axis=1)
    cause = (
        f'a value in {column!r} that is not a date; list it under `data.absent` if it means "not known", '
        "or set `data.date_format` to its pattern, such as %d%m%y"
    )
    table.reject(among(readings.certain.isna() & ~in_some_order & ~readings.blank), cause, column)

    if not readings.agree(orders):
        ways = " or ".join(orders)
        cause = f"a date in {column!r} whose day, month and year can be read in two orders"
        table.reject(among(in_some_order), f"{cause}; set `data.date_format` to {ways}", column)
        return readings.certain.reindex(cells).set_axis(cells.index)

    order = orders[0] if orders else None
    dates = readings.dates(order)
    spelt = f"with the {order.replace('_', ' ')}" if order else "with the year last"
    cause = f"a value in {column!r} that is no date {spelt}, as the column is read; mend it, or set `data.date_format`"
    table.reject(among(dates.isna() & in_some_order), cause, column)

    if guessing and order and _is_half_converted(readings, order):
        cause = (
            f"a date in {column!r} whose day and month a spreadsheet seems to have swapped, as only dates after the "
            "12th were left as text; export the column again"
        )
        table.reject(among(readings.certain.notna()), cause, column)
        dates = readings.by_order[order]
    return dates.reindex(cells).set_axis(cells.index)


def _is_half_converted(readings: DateReadings, order: DateOrder) -> bool:
    """A spreadsheet that expects the other order converts the dates up to the 12th, wrongly, and leaves the rest."""
    converted = readings.certain.dropna().dt.day
    left = readings.by_order[order].dropna().dt.day
    return min(len(converted), len(left)) >= _FEWEST_SWAPPED and converted.max() <= 12 < left.min()
