"""The columns that are no inputs but shape a study: the id of a row, its date and its split."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fusionlens.cohort import SPLITS
from fusionlens.drafting import names
from fusionlens.drafting.columns import Column
from fusionlens.drafting.whole_table import WholeTable
from fusionlens.errors import InputError
from fusionlens.sources import identities
from fusionlens.sources.table import SPLIT_NAMES
from fusionlens.sources.table_files.date_cells import read_dates
from fusionlens.spelling import fold


def likely_id(table: WholeTable, candidates: Sequence[str]) -> str | None:
    """The best-named of the `candidates` that has another value in every row, or else the patient's if it has.

    Raises:
        InputError: if none has, and a run would take a column named id that does not.
    """
    personal = [name for name in candidates if names.says(name, names.PERSONAL) or "name" in names.phrase(name).split()]
    by_name = sorted(candidates, key=lambda name: (not names.says(name, names.CASE), fold(name) != "id"))
    for name in [*(name for name in by_name if name not in personal or names.says(name, names.PICTURE)), table.patient]:
        with suppress(InputError):
            identities.read_ids(table.cells, name)
            return name
    if named_id := [name for name in table.columns if fold(name) == "id"]:
        raise InputError(
            f"A run would take the column {named_id[0]!r} of {table.file} for each row's id, but it has gaps or "
            "repeats. Give it another name, or add a column that numbers the rows."
        )
    return None


def likely_date(table: WholeTable, columns: Sequence[Column]) -> tuple[str | None, dict[str, str]]:
    """The column that dates the cases, if any; and why each better one cannot be read."""
    dates = [column.name for column in columns if column.content == "date"]
    dates = [name for name in dates if not names.says(name, names.LATER_DATE)]
    faults: dict[str, str] = {}
    for name in sorted(dates, key=lambda name: not names.says(name, names.CASE_DATE)):
        try:
            if read_dates(table.cells, name)[0].notna().mean() > 0.5:
                return name, faults
        except InputError as error:
            fault = str(error).replace(str(table.file), "the table")
            faults[name] = f"It is a date, and could be `data.date`, but cannot be read as it is. {fault}"
    return None, faults


def is_split(column: Column) -> bool:
    """Whether the column's values are train, test and the like."""
    return column.content == "category" and all(fold(value) in SPLIT_NAMES for value in column.values.dropna().unique())


def split_fault(table: WholeTable, column: Column, labelled: np.ndarray) -> str:
    """Why a column of splits cannot be `data.split`; empty if it can."""
    splits = column.values[labelled].map(fold, na_action="ignore").map(SPLIT_NAMES)
    if splits.isna().any() or set(splits) != set(SPLITS):
        return "It is a split, but `data.split` needs train, validation and test, and one of them in every row."
    if (splits.groupby(table.patients[labelled]).nunique() > 1).any():
        return "It is a split, but it has some patients on both sides."
    return ""
