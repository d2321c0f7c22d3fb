"""Read every column of a user's table, and find the one that names the patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.drafting import names
from fusionlens.errors import InputError
from fusionlens.head.layout import MAX_COLUMNS
from fusionlens.sources import identities
from fusionlens.sources.case_files import Saving
from fusionlens.sources.table_files import CellTable, read_table
from fusionlens.sources.table_files.files import read_column_names

_MOST_ROWS_A_PATIENT = 200  # on average; a column with fewer values is a site or a category
_MOSTLY = 0.9


@dataclass(frozen=True, eq=False)
class WholeTable:
    """All the cells of a table, with each row's patient.

    Attributes:
        spellings: for each column that the user named, its name in the table.
        patient: the column of patients.
        patients: each row's patient, as a code from 0.
    """

    file: Path
    cells: CellTable
    spellings: dict[str, str]
    patient: str
    patients: np.ndarray

    @property
    def columns(self) -> list[str]:
        return list(self.cells.cells)

    @cached_property
    def patient_count(self) -> int:
        return int(self.patients.max()) + 1

    @cached_property
    def owners(self) -> pd.Series:
        """`patients`, indexed as the cells are."""
        return pd.Series(self.patients, self.cells.cells.index)

    def singles_out(self, values: pd.Series) -> bool:
        """Whether most of the `values` are one patient's alone, as ids are, and ages are not."""
        return bool((self.owners.groupby(values).nunique() == 1).mean() > _MOSTLY)

    def is_small(self, members: np.ndarray | pd.Series) -> bool:
        """Whether the rows in the mask `members` are those of too few patients to be named; or there are none."""
        return privacy.group_size(members, self.patients) < privacy.SMALLEST_GROUP


def read_whole_table(file: Path, saving: Saving, known: Sequence[str], patient: str | None) -> WholeTable:
    """The table whose header names some of the `known` columns. Without `patient`, that column is sought.

    Raises:
        InputError: if the file cannot be read, is too wide, has no rows, or no column gives every row's patient.
    """
    required = [patient] if patient else []
    header = read_column_names(file, [], optional=[*known, *required], sheet=saving.sheet, encoding=saving.encoding)
    if len(header.names) > MAX_COLUMNS:
        raise InputError(f"{file} has {len(header.names):,} columns; the limit is {MAX_COLUMNS:,}.")
    required = [header.spellings.get(column, column) for column in required]
    cells = read_table(file, [*header.names, *required], **saving.model_dump(exclude={"table"}))
    if cells.cells.empty:
        raise InputError(f"{file} has no rows under its header.")

    identifiers = required or [name for name in header.names if _rank_as_patient(name)]
    cells = cells.take(~identities.total_rows(cells, identifiers))
    labels = [header.spellings[column] for column in known if column in header.spellings]
    column = required[0] if required else _likely_patient(cells, [name for name in identifiers if name not in labels])
    patients = identities.in_one_spelling(identities.read_patients(cells, column))
    return WholeTable(file, cells, header.spellings, column, pd.factorize(patients)[0])


def _rank_as_patient(name: str) -> int:
    """How likely a column is to name the patient, by its own name; 0 if it is not."""
    if names.is_patient(name):
        return 4
    if names.says(name, names.CODED) and names.says(name, names.SUBGROUP):
        return 0
    if names.says(name, names.IDENTIFIER) or names.NUMBERING.fullmatch(names.phrase(name)):
        return 3 if names.says(name, names.PERSON) else 2
    is_numbering = names.says(name, names.CASE) and names.says(name, names.NUMBERING)
    return 1 if is_numbering or names.phrase(name).endswith("name") or names.says(name, names.PICTURE) else 0


def _likely_patient(cells: CellTable, candidates: list[str]) -> str:
    """Of the best-named columns, the one with the fewest values: a patient has several visits, and not the reverse."""
    ranked = []
    for name in candidates:
        text = cells.text(name)
        rank, count = _rank_as_patient(name), text.nunique()
        if rank > 2:  # a gap in such a column is a fault to report, and no reason to take another
            fits = text.notna().mean() > _MOSTLY and count * _MOST_ROWS_A_PATIENT >= len(text) and count > 2
        else:
            fits = text.notna().all() and count >= len(text) / (10 if rank == 2 else 2)
        if fits:
            ranked.append((-rank, count, name))
    if not ranked:
        raise InputError(
            f"No column of {cells.path} seems to identify the patient. Name it with --patient, as one patient's rows "
            "on both sides of a split would flatter the model. If every row is another patient, add a column that "
            "numbers them."
        )
    return min(ranked)[-1]
