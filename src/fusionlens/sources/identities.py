"""Which case and which patient each row of a user's table is."""

import re

import numpy as np
import pandas as pd

from fusionlens.section import Section
from fusionlens.sources.table_files import CellTable
from fusionlens.sources.table_files.words import TOTAL
from fusionlens.spelling import patient_key


class PatientPart(Section):
    """A patient's id as part of a column, such as a folder in an image's path."""

    column: str
    pattern: re.Pattern[str]  # the id is its first group in brackets, or else all that it matches

    def extract(self, cells: pd.Series) -> pd.Series:
        def part(cell: str) -> str | None:
            match = self.pattern.search(cell.replace("\\", "/"))
            return (match and match[min(self.pattern.groups, 1)]) or None

        return cells.map(part, na_action="ignore").astype("str")


def patient_column(patient: str | PatientPart) -> str:
    return patient if isinstance(patient, str) else patient.column


def total_rows(table: CellTable, columns: list[str]) -> pd.Series:
    """The rows that sum up the others: one of the id `columns` says so, or all are empty and another cell does."""
    named = pd.Series(False, table.cells.index)
    unnamed = table.totals
    for column in columns:
        if column in table:
            ids = table.text(column)
            named |= ids.str.fullmatch(TOTAL.pattern, case=False, na=False)
            unnamed = unnamed & ids.isna()
    return named | unnamed


def read_ids(table: CellTable, column: str) -> pd.Series:
    """A different text for each row. Without the column, the rows are numbered."""
    numbered = "row " + pd.Series(np.arange(len(table.cells)) + 1, table.cells.index).astype("str")
    ids = table.ids(column) if column in table else numbered
    table.reject(ids.isna(), f"no id in {column!r}", column)
    ids = ids.fillna(numbered)
    repeated = ids.duplicated(keep=False)
    table.reject(repeated, f"a duplicate id in {column!r}", column)
    return ids.mask(repeated, ids + " (" + numbered + ")")


def read_patients(table: CellTable, patient: str | PatientPart) -> pd.Series:
    """Each row's patient as it is spelt there. New patients may have none, or a plain column `patient`."""
    column = patient_column(patient)
    if column not in table:
        return table.ids("patient") if "patient" in table else pd.Series(np.nan, table.cells.index, dtype="str")
    patients = table.ids(column)
    cause = f"no patient in {column!r}"
    if isinstance(patient, PatientPart):
        patients = patient.extract(patients)
        cause = f"nothing in {column!r} that fits `data.patient.pattern`"
    if table.strict:
        table.reject(patients.isna(), cause, column)
    return patients


def in_one_spelling(patients: pd.Series) -> pd.Series:
    """Each patient as their first row spells them. 000123 and 123 are one patient, who must not land in two splits."""
    spellings = pd.Series(patients.dropna().unique(), dtype="str")
    first = spellings.groupby([patient_key(spelling) for spelling in spellings], sort=False).transform("first")
    return patients if first.equals(spellings) else patients.map(first.set_axis(spellings)).astype("str")
