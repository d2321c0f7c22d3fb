"""From a table to the settings of a study that runs as it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.drafting import names, roles
from fusionlens.drafting.columns import FEW_VALUES, NO_FILES, Column, examine
from fusionlens.drafting.families import find_families
from fusionlens.drafting.files import FileColumn, find_files
from fusionlens.drafting.inputs import DraftInput, Namer, of_column, of_family, of_files
from fusionlens.drafting.labels import Outcome, draft_outcomes
from fusionlens.drafting.leaks import LeakSearch, suspect_by_name
from fusionlens.drafting.long_tables import series_beside
from fusionlens.drafting.whole_table import WholeTable, read_whole_table
from fusionlens.drafting.yaml_text import quoted
from fusionlens.errors import InputError
from fusionlens.sources.case_files import Saving
from fusionlens.sources.table import MAX_OUTCOMES
from fusionlens.study.schema import MAX_INPUTS, RESERVED_COLUMNS

_MOST_SUBGROUPS = 6


@dataclass(frozen=True)
class Draft:
    """A drafted study. It names no value of fewer than 11 patients, other than those that the user typed.

    Attributes:
        table: the file that it was drafted from.
        source: the study's `source`: that file, or the folder of its images if they lie elsewhere.
        data: the settings under `data`, but for the labels.
        remarks: by key of `data`, what was assumed.
        inputs: those with a `reason` are left out, and could be put back.
        unused: why each further column is no input.
    """

    table: Path
    source: Path
    data: dict[str, Any]
    remarks: dict[str, str]
    outcomes: list[Outcome]
    inputs: list[DraftInput]
    subgroups: list[str]
    unused: dict[str, str]


def draft_study(
    file: Path,
    labels: Sequence[str],
    *,
    patient: str | None = None,
    positive: Sequence[str] = (),
    images: Path | None = None,
    saving: Saving | None = None,
) -> Draft:
    """Examine a table with a row a case, and draft its study.

    Args:
        labels: each a column, or `COLUMN=VALUE` with its positive values between commas.
        patient: the column of patients; the likeliest by default.
        positive: the positive values of the labels that state none.
        images: the folder of the images, if it is not below or beside the table.
        saving: the sheet, encoding and decimal mark, where the file leaves them open.

    Returns:
        The draft, which `drafting.writing.study_text` turns into a study file.

    Raises:
        InputError: if the table cannot be read, lacks a label or a patient, or has no column that can be an input.

    Example:
        >>> cases = pd.DataFrame({"MRN": range(60), "Age": np.arange(60) % 7 + 50, "Sick": np.arange(60) % 2})
        >>> cases.to_csv("cases.csv", index=False)
        >>> draft = draft_study(Path("cases.csv"), ["Sick"])
        >>> draft.data["patient"], draft.inputs[0].settings
        ('MRN', {'kind': 'number', 'column': 'Age'})
    """
    saving = saving or Saving()
    file = file.parent.resolve() / file.name
    known = [name for label in labels for name in (label, label.rpartition("=")[0]) if name]
    table = read_whole_table(file, saving, known, patient)
    outcomes = _outcomes(table, labels, positive)
    labelled = np.any([outcome.classes.notna() for outcome in outcomes], axis=0)
    reserved = {table.patient, *(outcome.column for outcome in outcomes)}
    columns = {name: examine(table, name, labelled) for name in table.columns if name not in reserved}

    identifiers = [name for name, column in columns.items() if column.content == "identifier"]
    unusable = [name for name, column in columns.items() if column.content in ("unusable", "text")]
    files = find_files(table, [*identifiers, *unusable, table.patient], images and images.resolve())
    if images and not files:
        raise InputError(f"No column of {file} has the names of the images in {images}, or a part of them.")
    data, remarks = _data_settings(table, columns, identifiers, labelled, guessed_patient=patient is None)
    data |= saving.model_dump(exclude_none=True) | _decimal(columns)
    source = files[0].root if files and files[0].root != file.parent else file
    if source != file:
        data["table"] = str(file)

    in_data = {data.get(key) for key in ("id", "date", "split")}
    lost_files = {name: column.reason for name, column in columns.items() if column.reason == NO_FILES}
    columns = {name: column for name, column in columns.items() if name not in in_data}
    searches = [LeakSearch(outcome, table) for outcome in outcomes]
    columns = _without_repeats({name: _screened(column, searches) for name, column in columns.items()})
    inputs = _inputs(table, columns, files, searches, passed_over=[*reserved, *in_data])
    taken = {name for one in inputs for name in one.columns}
    reasons = {name: column.reason for name, column in columns.items()} | lost_files
    unused = {name: reason for name, reason in reasons.items() if name not in taken}
    if all(one.reason for one in inputs):
        listed = "".join(f"\n  {quoted(name)}: {reason}" for name, reason in list(reasons.items())[:FEW_VALUES])
        raise InputError(f"No column of {file} can be an input.{listed}")
    subgroups = _subgroups(table, columns, inputs)
    if source == file:
        namer = Namer([*table.columns, *(one.name for one in inputs)])
        inputs += series_beside(file, [data[key] for key in ("id", "patient") if key in data], namer)
    return Draft(file, source, data, remarks, outcomes, inputs, subgroups, unused)


def _outcomes(table: WholeTable, labels: Sequence[str], positive: Sequence[str]) -> list[Outcome]:
    outcomes = []
    for label in dict.fromkeys(labels):
        column, _, values = (label, "", "") if label in table.spellings else label.rpartition("=")
        if column not in table.spellings:
            listed = ", ".join(map(repr, table.columns[:40]))
            raise InputError(f"{table.file} has no column {column or label!r}. Its columns are {listed}.")
        if table.spellings[column] == table.patient:
            raise InputError(f"The column {column!r} cannot be both the label and the patient.")
        own_positive = [values] if values else positive
        outcomes += draft_outcomes(table, table.spellings[column], own_positive)
    if len(outcomes) > MAX_OUTCOMES:
        raise InputError(f"A study has at most {MAX_OUTCOMES} labels. Choose findings, as in --label COLUMN=VALUE.")
    if len(outcomes) > 1 and (many := [outcome for outcome in outcomes if len(outcome.class_names) > 2]):
        raise InputError(
            f"Each of several labels has two classes, and {many[0].column!r} has more. Name its positive values, "
            "as in --label COLUMN=VALUE,VALUE."
        )
    return outcomes


def _data_settings(
    table: WholeTable,
    columns: dict[str, Column],
    identifiers: list[str],
    labelled: np.ndarray,
    *,
    guessed_patient: bool,
) -> tuple[dict[str, Any], dict[str, str]]:
    """The id, patient, date and split, with remarks. Those of `columns` that could not serve get the reason."""
    data: dict[str, Any] = {"kind": "table"}
    remarks = {}
    if id_column := roles.likely_id(table, identifiers):
        data["id"] = id_column
    data["patient"] = table.patient
    if guessed_patient:
        rows = "has one row" if table.patient_count == len(table.patients) else "keeps their rows in one split"
        doubt = "" if names.is_patient(table.patient) else "No column is named as the patient's. "
        remarks["patient"] = (
            f"{doubt}{quoted(table.patient)} was taken for the patient, so each patient {rows}. If that is wrong, "
            "give --patient: a split by row lets the model meet its test patients in training."
        )
    date, faults = roles.likely_date(table, list(columns.values()))
    if date:
        data["date"] = date
        remarks["date"] = "The report follows performance over time by this date."
    for name, column in columns.items():
        if roles.is_split(column):
            fault = "It is a further split." if "split" in data else roles.split_fault(table, column, labelled)
            if fault:
                faults[name] = fault
            else:
                data["split"] = name
                remarks["split"] = "The table's own split is used. Remove the setting to have one drawn by patient."
    columns |= {name: Column(name, "unusable", reason=fault) for name, fault in faults.items()}
    return data, remarks


def _decimal(columns: dict[str, Column]) -> dict[str, str]:
    """The decimal mark that some numbers needed. A run reads fewer columns, and may lack the one that proved it."""
    marks = {column.decimal for column in columns.values() if column.decimal}
    return {"decimal": marks.pop()} if len(marks) == 1 else {}


def _screened(column: Column, searches: list[LeakSearch]) -> Column:
    """The column, left out if it is a likely leak."""
    if column.reason:
        return column
    reasons = (search.in_words(column) if column.content == "text" else search.reason(column) for search in searches)
    return column.left_out(suspect_by_name(column) or next(filter(None, reasons), ""))


def _without_repeats(columns: dict[str, Column]) -> dict[str, Column]:
    """The columns, with those left out that have the very values of an earlier one."""
    first_names: dict[int, str] = {}
    repeats = {}
    for name, column in columns.items():
        if not column.reason and len(column.values):
            content = hash(pd.util.hash_array(column.values.to_numpy()).tobytes())
            if (first := first_names.setdefault(content, name)) != name:
                repeats[name] = column.left_out(f"It repeats {quoted(first)}.")
    return columns | repeats


def _inputs(
    table: WholeTable,
    columns: dict[str, Column],
    files: list[FileColumn],
    searches: list[LeakSearch],
    passed_over: list[Any],
) -> list[DraftInput]:
    """Files first, and then cells in the table's order. No pattern takes the columns in `passed_over` in any case."""
    namer = Namer(table.columns)
    inputs = []
    for found in files:
        one = of_files(found, namer, alone=len(files) == 1)
        leaks = (search.by_gaps(found.paths.isna().to_numpy()) for search in searches)
        inputs.append(replace(one, reason=one.reason or next(filter(None, leaks), "")))
    in_paths = [found.column for found in files]
    columns = {name: column for name, column in columns.items() if name not in in_paths}

    numbers = {name: column for name, column in columns.items() if column.content == "number" and not column.reason}
    others = [name for name in table.columns if name not in numbers and name not in passed_over]
    families = find_families(list(numbers.values()), others)
    family_of = {column.name: family for family in families for column in family.columns}
    for name, column in columns.items():
        if name in family_of:
            if family_of[name].columns[0] is column:
                inputs.append(of_family(family_of[name], namer))
        elif column.content in ("number", "category", "text"):
            inputs.append(of_column(column, namer))

    kept = np.cumsum([not one.reason for one in inputs])
    too_many = f"A study has at most {MAX_INPUTS} inputs."
    return [
        replace(one, reason=one.reason or too_many) if count > MAX_INPUTS else one
        for one, count in zip(inputs, kept, strict=True)
    ]


def _subgroups(table: WholeTable, columns: dict[str, Column], inputs: list[DraftInput]) -> list[str]:
    """Age and sex, then origin, site and device. A column that is no input can still be reported by."""
    input_names = {one.columns[0]: one.name for one in inputs if len(one.columns) == 1 and not one.reason}
    chosen = []
    for name in sorted(columns, key=lambda name: not names.is_age_or_sex(name)):
        values = columns[name].values
        if not len(values) or not (names.is_age_or_sex(name) or names.says(name, names.SUBGROUP)):
            continue
        is_age = bool(names.AGE.fullmatch(names.phrase(name)))
        is_free = name not in (*RESERVED_COLUMNS, *input_names.values()) and "absent" not in columns[name].settings
        has_groups = 1 < values.nunique() <= 2 * FEW_VALUES and not privacy.common_values(values, table.patients).empty
        if (is_age or has_groups) and (name in input_names or is_free) and not suspect_by_name(columns[name]):
            chosen.append(input_names.get(name, name))
    return chosen[:_MOST_SUBGROUPS]
