"""The `table` source: any table with a row a case, and files that its cells point to."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fusionlens.cohort import FlowStep, SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs import Input, file_inputs
from fusionlens.inputs.paths import file_sizes
from fusionlens.section import Section
from fusionlens.sources.columns import input_columns, read_inputs
from fusionlens.sources.labels import Label
from fusionlens.sources.marker import is_stand_in
from fusionlens.sources.table_files import CellTable, find_table, read_table
from fusionlens.spelling import fold
from fusionlens.study import Study
from fusionlens.study.loading import source_settings

_MOST_CODES = 20  # a subgroup column of numbers with more values is a measurement
_TOTAL = r"(?:(?:grand |sub)?totals?|sum|mean|average|median):?"  # lines below a sheet's last patient
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class FileSettings(Section):
    """The settings of every source that can read a user's table."""

    table: str | None = None  # the file in the source folder; its only table by default
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None  # only for text that can be read both ways, such as 1,234


class TableSettings(FileSettings):
    id: str | None = None  # by default a column "id", else the rows are numbered
    patient: str = "patient"  # never optional: rows of one patient on both sides of a split would leak
    label: Label = Label()
    split: str | None = None

    @classmethod
    def plain(cls, settings: Section, label: Label | None = None) -> "TableSettings":
        """For a table whose ids, patients and labels have the default names, with the `FileSettings` of `settings`."""
        return cls(**settings.model_dump(include=set(FileSettings.model_fields)), label=label or Label())


@dataclass(frozen=True)
class CaseTable:
    """A table with a row a case, and the `folder` at which the paths in its cells start."""

    table: Path | pd.DataFrame
    folder: Path

    @property
    def files(self) -> list[Path]:
        return [self.table] if isinstance(self.table, Path) else []


def files(study: Study) -> Iterable[Path]:
    return table_and_its_files(study, source_settings(TableSettings, study))


def index(study: Study, work: Path, *, labelled: bool = True, frame: pd.DataFrame | None = None) -> SourceRows:
    return read_study_table(study, source_settings(TableSettings, study), labelled=labelled, frame=frame)


def table_and_its_files(study: Study, settings: TableSettings) -> list[Path]:
    """The study's table, and the files that it names and that exist."""
    cases = locate(study, settings)
    names = list(file_inputs(study.inputs))
    if not names:
        return cases.files
    rows = read_cases(cases, settings, study.inputs, labelled=False).table
    paths = pd.concat([rows[name].dropna() for name in names])
    return [*cases.files, *map(Path, paths[file_sizes(paths) >= 0])]


def read_study_table(
    study: Study, settings: TableSettings, *, labelled: bool, frame: pd.DataFrame | None = None
) -> SourceRows:
    """All of the study's inputs and subgroups from its table, or from `frame`."""
    cases = locate(study, settings, frame)
    rows = read_cases(cases, settings, study.inputs, study.subgroups, labelled=labelled)
    if labelled:
        for name, spec in file_inputs(study.inputs).items():
            refuse_shared_files(rows.table, name, spec.noun)
    return rows


def locate(study: Study, settings: TableSettings, frame: pd.DataFrame | None = None) -> CaseTable:
    """The table in the study's source, or else `frame`, whose paths then start from the source."""
    if study.source is None:
        raise InputError(f"Study {study.name!r} needs its data: add `source=<folder>` to --params.")
    folder = study.source if study.source.is_dir() else study.source.parent
    return CaseTable(find_table(study.source, settings.table) if frame is None else frame, folder)


def read_cases(
    cases: CaseTable,
    settings: TableSettings,
    inputs: Mapping[str, Input],
    subgroups: Iterable[str] = (),
    *,
    labelled: bool,
    may_lack: Collection[str] = (),
) -> SourceRows:
    """The table's ids, labels, splits, `inputs` and `subgroups`.

    Args:
        labelled: if not, these are new patients. They need no label and no column, and a fault stays with its row.
        may_lack: the inputs that need no column in any case.
    """
    columns = input_columns(inputs, labelled=labelled)
    needed = input_columns({name: spec for name, spec in inputs.items() if name not in may_lack}, labelled=labelled)
    groups = [name for name in subgroups if name not in inputs]
    id_column = settings.id or "id"
    required = [settings.id, settings.patient, *needed, *groups, settings.label.column, settings.split]
    aliases = {} if labelled else {settings.patient: ["patient"], id_column: ["id"]}
    for column, other_names in columns.items():
        aliases[column] = [*aliases.get(column, ()), *other_names]
    table = read_table(
        cases.table,
        [column for column in required if column and labelled],
        optional=[*columns, *groups, id_column, settings.patient],
        aliases=aliases,
        sheet=settings.sheet,
        decimal=settings.decimal,
        strict=labelled,
    )
    if not any(column in table for column in columns):
        raise InputError(f"{table.path} has a column for none of the inputs: {', '.join(map(repr, columns))}.")
    lacking = [column for column in needed if column not in table]
    notes = tuple(f"The table has no column {column!r}, so every patient lacks it." for column in lacking)

    values = _identities(table, settings) | read_inputs(table, inputs, cases.folder)
    values |= {name: _subgroup(table, name) for name in groups}
    flow = [FlowStep("Rows in the table", 0, len(table.cells))]
    if labelled:
        rows = pd.DataFrame(values | _labels_and_splits(table, settings, values["patient"]))
        unlabelled = rows[rows["label"].isna()]
        rows = rows.drop(unlabelled.index).astype({"label": int})
        rule = "No label, or an excluded one"
        flow.append(FlowStep(rule, len(unlabelled), len(rows), unlabelled["patient"].nunique()))
    else:
        totals = values["id"].str.fullmatch(_TOTAL, case=False) | values["patient"].str.fullmatch(_TOTAL, case=False)
        table.reject(totals, "the name of a total or an average for an id, so it is likely no patient")
        rows = pd.DataFrame(values | {"problem": table.problems})
    simulated = any(map(is_stand_in, cases.files))
    return SourceRows(
        rows.reset_index(drop=True), dict(inputs), settings.label.class_names, tuple(flow), notes, simulated
    )


def refuse_shared_files(rows: pd.DataFrame, name: str, noun: str) -> None:
    """One file under two patients could lie on both sides of a split."""
    shared = rows.loc[rows.groupby(name)["patient"].transform("nunique") > 1, ["id", "patient", name]]
    if len(shared):
        raise InputError(
            f"{len(shared):,} rows share their {name!r} {noun} with another patient, which would leak between splits.",
            shared,
        )


def _identities(table: CellTable, settings: TableSettings) -> dict[str, pd.Series]:
    """Each row's `id` and `patient`."""
    column = settings.id or "id"
    numbered = "row " + pd.Series(np.arange(len(table.cells)) + 1, table.cells.index).astype("str")
    ids = table.ids(column) if column in table else numbered
    table.reject(ids.isna(), f"no id in {column!r}")
    ids = ids.fillna(numbered)
    repeated = ids.duplicated(keep=False)
    table.reject(repeated, f"a duplicate id in {column!r}")
    ids = ids.mask(repeated, ids + " (" + numbered + ")")
    if settings.patient not in table:
        return {"id": ids, "patient": ids}

    patients = table.ids(settings.patient)
    if table.strict:
        table.reject(patients.isna(), f"no patient in {settings.patient!r}")
    # "p01" and "P01" are one patient, who must not land in two splits.
    patients = patients.groupby(patients.str.lower()).transform("first")
    return {"id": ids, "patient": patients.fillna(ids)}


def _labels_and_splits(table: CellTable, settings: TableSettings, patients: pd.Series) -> dict[str, pd.Series]:
    labels = settings.label.read(table, patients)
    if not settings.split:
        return {"label": labels}
    splits = table.categories(settings.split).map(fold, na_action="ignore").map(_SPLITS)
    table.reject(splits.isna() & labels.notna(), f"a value in {settings.split!r} that is not train, validation or test")
    return {"label": labels, "split": splits}


def _subgroup(table: CellTable, column: str) -> pd.Series:
    """Numbers with many different values are measurements, which the report divides into ranges."""
    if column not in table:
        return pd.Series(np.nan, table.cells.index, dtype="str")
    groups = table.categories(column)
    measured = groups.nunique() > _MOST_CODES and groups.dropna().str.fullmatch(r"-?[\d.,]+").all()
    return table.numbers(column) if measured else groups
