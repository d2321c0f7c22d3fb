"""Make one table of several: one below the other, or side by side."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.sources.table_files.cells import CellTable
from fusionlens.spelling import patient_key


def stacked(tables: Sequence[CellTable], name: str) -> CellTable:
    """The rows of all `tables`, in order. `name` is what messages call them together.

    Raises:
        InputError: if the tables are strict, and some lack a column that others have.
    """
    if len(tables) == 1:
        return tables[0]
    whole = copy(tables[0])
    whole.path = name
    whole.found_as = {column: found for table in tables for column, found in table.found_as.items()}
    whole.notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    for column in whole.found_as:
        if lacking := [table.path for table in tables if column not in table]:
            if whole.strict:
                raise InputError(f"{lacking[0]} has no column {column!r}, which other files of {name} have.")
            whole.notes.append(f"Some of the stacked files have no column {column!r}, so their patients lack it.")

    index = pd.RangeIndex(1, sum(len(table.cells) for table in tables) + 1)
    whole.cells = pd.concat([_exact(table.cells) for table in tables]).set_axis(index)
    whole.absent_words = pd.concat([table.absent_words for table in tables]).set_axis(index)
    whole.problems = pd.concat([table.problems for table in tables]).set_axis(index)
    whole.totals = pd.concat([table.totals for table in tables]).set_axis(index)
    whole.origins = []
    start = 0
    for table in tables:
        places = pd.Series(table.cells.index, index[start : start + len(table.cells)])
        whole.origins.append(replace(table.origins[0], rows=places))
        start += len(places)
    return whole


def refuse_repeated_files(table: CellTable) -> None:
    """A pattern may fit a copy of a file, or exports that each include the last, whose rows would then count twice."""
    if len(table.origins) < 2:
        return
    text = pd.DataFrame({column: table.text(column) for column in table.cells})
    content = pd.util.hash_pandas_object(text, index=False)
    files = pd.concat([pd.Series(number, origin.rows.index) for number, origin in enumerate(table.origins)])
    first_files = files.groupby(content).transform("min")
    repeated = (first_files < files).groupby(files).mean()
    if repeated.max() > 0.5:
        later = repeated.idxmax()
        earlier = first_files[(files == later) & (first_files < later)].mode()[0]
        raise InputError(
            f"Most rows of {table.origins[later].path} are also in {table.origins[earlier].path}. Narrow `data.table`; "
            "or, if they are other cases, name the column that tells them apart as `data.id`."
        )


def joined(left: CellTable, right: CellTable, keys: Mapping[str, str]) -> tuple[CellTable, pd.Series]:
    """`left` with the further columns of `right`, and whether `right` has a row for each of its rows.

    Keys match as patient ids do, whatever their letter case or leading zeros.

    Args:
        keys: each column of `left` that the rows are matched by, with its name in `right`.

    Raises:
        InputError: if the tables are strict, and `right` has no row for any of `left`, several for one, or differs.
    """
    left_keys, right_keys = row_keys(left, right, keys)
    new_columns = [column for column in right.cells if column not in left and column not in keys.values()]
    shared = [column for column in right.cells if column in left and column not in keys.values()]
    distinct = right.cells[new_columns + shared].assign(**{"": right_keys}).dropna(subset="").drop_duplicates()[""]
    repeated = distinct[distinct.duplicated(keep=False)]

    whole = copy(left)
    named = " and ".join(map(repr, keys))
    several = left_keys.isin(repeated)
    whole.reject(several, f"several different rows in {right.path} with the same {named}; `using` must single one out")
    if left.strict and len(left_keys) and not left_keys.isin(distinct).any():
        raise InputError(f"No row of {left.path} has its {named} in {right.path}: the join is empty.")
    single = distinct.drop(repeated.index)
    places = pd.Index(single).get_indexer(left_keys)
    partners = pd.Series(single.index.to_numpy()[places[places >= 0]], left.cells.index[places >= 0])

    def aligned(values: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
        return values.loc[partners].set_axis(partners.index).reindex(left.cells.index)

    for column in shared:
        cause = f"another {column!r} in {right.path}; list under the join's `columns` those to take from there"
        whole.reject(_differ(left.text(column), aligned(right.text(column))), cause)
    whole.cells = left.cells.join(aligned(_exact(right.cells[new_columns])))
    whole.absent_words = left.absent_words.join(aligned(right.absent_words.filter(new_columns)))
    whole.problems = (left.problems + " " + aligned(right.problems).fillna("")).str.strip()
    whole.found_as = left.found_as | {column: right.found_as[column] for column in new_columns}
    whole.notes = list(dict.fromkeys([*left.notes, *right.notes]))
    whole.origins = left.origins + [
        replace(origin, rows=partners.map(origin.rows).dropna().astype(int), columns=origin.columns & set(new_columns))
        for origin in right.origins
    ]
    return whole, pd.Series(places >= 0, left.cells.index) | several


def row_keys(left: CellTable, right: CellTable, keys: Mapping[str, str]) -> tuple[pd.Series, pd.Series]:
    """One text for each row of either table; NaN where a key is empty."""
    left_keys, right_keys = pd.Series("", left.cells.index), pd.Series("", right.cells.index)
    for left_name, right_name in keys.items():
        ours, theirs = _plain_times(left.ids(left_name)), _plain_times(right.ids(right_name))
        spellings = pd.concat([ours, theirs]).dropna().unique()
        loose = pd.Series([patient_key(spelling) for spelling in spellings], spellings, dtype="str")
        # Where `right` tells 007 from 7, and `left` spells them as it does, they are two.
        exact = loose[theirs.dropna().unique()]
        told_apart = exact.index[exact.duplicated(keep=False)]
        told_apart = told_apart[told_apart.isin(ours)]
        twice = exact[told_apart].duplicated(keep=False)
        loose[told_apart[twice]] = "=" + told_apart[twice]
        left_keys = left_keys + "\t" + ours.map(loose).astype("str")
        right_keys = right_keys + "\t" + theirs.map(loose).astype("str")
    return left_keys, right_keys


def _plain_times(keys: pd.Series) -> pd.Series:
    """ISO dates without what a database adds to them: a T, midnight, or zeros after the seconds."""
    keys = keys.str.replace(r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?$", r"\1 \2", regex=True)
    return keys.str.removesuffix(" 00:00:00")


def _differ(ours: pd.Series, theirs: pd.Series) -> pd.Series:
    """Where `theirs` holds something else than `ours`, as text, as an id and as a number."""
    differ = theirs.notna() & (ours != theirs)
    pair = [cells[differ].fillna("").map(patient_key).astype("str") for cells in (ours, theirs)]
    numbers = [pd.to_numeric(cells.str.replace(",", "."), errors="coerce") for cells in pair]
    return ((pair[0] != pair[1]) & (numbers[0] != numbers[1])).reindex(ours.index, fill_value=False)


def _exact(cells: pd.DataFrame) -> pd.DataFrame:
    """With whole numbers as objects: beside an empty cell they would become floats, and long ids would lose digits."""
    return cells.astype(dict.fromkeys(cells.select_dtypes([np.integer, bool]).columns, object))
