"""The reference patients, whose FFR is known: from the solver, or from a user's CFD or catheter results.

Either way they are a table with the columns `patient`, those of `MEASURES`, and `ffr`. The solver adds its
`mass_error`.
"""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import pandas as pd

from fusionlens.cohort import FlowStep
from fusionlens.simulation.coronary.cfd import SolvedCase
from fusionlens.simulation.coronary.settings import CoronarySettings
from fusionlens.sources.flow import Flow
from fusionlens.sources.identities import in_one_spelling
from fusionlens.sources.table_files import CellTable, read_table
from fusionlens.study import Study

# Wide enough for any coronary artery, and narrow enough to catch most wrong units.
MEASURES = {
    "flow": (0.001, 3, "m/s"),
    "stenosis_diameter": (0.05, 10, "mm"),
    "artery_diameter": (1, 10, "mm"),
    "stenosis_length": (0.2, 200, "mm"),
}
_HIGHEST_FFR = 1.1  # a pressure wire that drifts can read a little over 1


def solved_references(flows: Sequence[SolvedCase]) -> pd.DataFrame:
    """The simulated reference patients: a row for each solved case."""
    table = pd.DataFrame([astuple(flow.case) for flow in flows], columns=list(MEASURES))
    # Named by what they are, so that a case keeps its split when others are added.
    names = ["U{:g}-D{:g}-of-{:g}-L{:g}".format(*astuple(flow.case)) for flow in flows]
    return table.assign(patient=names, ffr=[flow.ffr for flow in flows], mass_error=[flow.mass_error for flow in flows])


def read_references(file: Path, study: Study, settings: CoronarySettings) -> tuple[pd.DataFrame, tuple[FlowStep, ...]]:
    """A user's results, a row a lesion, and the steps that left rows out.

    Without a patient column, each row is a patient.

    Raises:
        InputError: if a column is missing, or holds values that no coronary artery has.
    """
    columns = {name: name for name in MEASURES}
    aliases = {}
    for name in MEASURES.keys() & study.inputs.keys():
        preferred, *others = study.inputs[name].column_names(name)
        columns[name] = preferred
        aliases[preferred] = tuple(others)
    # A patient column that was named and is not there would let one patient's lesions into two splits.
    required_patient = [settings.patient] if "patient" in settings.model_fields_set else []
    table = read_table(
        file,
        [*columns.values(), settings.ffr, *required_patient],
        optional=[settings.patient],
        aliases=aliases,
        sheet=settings.sheet,
        decimal=settings.decimal,
        encoding=settings.encoding,
    ).without(settings.absent, [*columns.values(), settings.ffr])
    lesions = pd.DataFrame({name: table.numbers(column) for name, column in columns.items()})
    lesions["ffr"] = table.numbers(settings.ffr)
    for name, (low, high, unit) in MEASURES.items():
        outside = (lesions[name] < low) | (lesions[name] > high)
        table.reject(outside, f"a {columns[name]!r} outside {low:g} to {high:g}; it must be in {unit}")
    table.reject(lesions["stenosis_diameter"] > lesions["artery_diameter"], "a stenosis wider than its artery")
    impossible = (lesions["ffr"] <= 0) | (lesions["ffr"] > _HIGHEST_FFR)
    table.reject(impossible, f"a value in {settings.ffr!r} that is not a fraction between 0 and 1")
    cohort_flow = Flow("Lesions in the table", lesions.assign(patient=_patients(table, settings.patient)))
    cohort_flow.keep(lesions.notna().all(axis=1), "A measurement or the FFR is empty")
    return cohort_flow.rows.reset_index(drop=True), tuple(cohort_flow.steps)


def _patients(table: CellTable, column: str) -> pd.Series:
    if column not in table:
        return "lesion " + pd.Series(range(1, len(table.cells) + 1), table.cells.index).astype("str")
    patients = table.ids(column)
    table.reject(patients.isna(), f"no patient in {column!r}")
    return in_one_spelling(patients.str.lower())
