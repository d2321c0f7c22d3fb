"""The `table` source: any table with a row a case, and image files that its cells point to."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fusionlens.cohort import FlowStep, SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs.imaging.paths import file_sizes, fill_template, template_columns
from fusionlens.sources.labels import Label
from fusionlens.sources.marker import is_stand_in
from fusionlens.sources.table_files import CellTable, find_table, read_table
from fusionlens.spelling import fold
from fusionlens.study import ImageInput, Input, NumberInput, Section, Study
from fusionlens.study.loading import source_settings

_MOST_CODES = 20
_TOTAL = r"(?:(?:grand |sub)?totals?|sum|mean|average|median):?"  # lines below a sheet's last patient
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class TableSettings(Section):
    table: str | None = None  # the file in the source folder; its only table by default
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None  # only for numbers that can be read both ways, such as 1,234
    id: str | None = None  # by default a column "id", else the rows are numbered
    patient: str = "patient"  # never optional: rows of one patient on both sides of a split would leak
    label: Label = Label()
    split: str | None = None


def files(study: Study) -> Iterable[Path]:
    file = locate(study, _settings(study))
    images = {name: spec for name, spec in study.inputs.items() if isinstance(spec, ImageInput)}
    if not images:
        return [file]
    rows = index(study, Path(), labelled=False).table
    paths = pd.concat([rows[name].dropna() for name in images])
    return [file, *map(Path, paths[file_sizes(paths) >= 0])]


def index(study: Study, work: Path, *, labelled: bool = True) -> SourceRows:
    """Read `study.source`. For a study of another kind, that is a table with a column for each input."""
    found = read_cases(study, _settings(study), study.inputs, labelled=labelled)
    for name, spec in study.inputs.items():
        if labelled and isinstance(spec, ImageInput):
            refuse_shared_images(found.table, name)
    return found


def locate(study: Study, settings: TableSettings) -> Path:
    if study.source is None:
        raise InputError(f"Study {study.name!r} needs its data: add `source=<folder>` to --params.")
    return find_table(study.source, settings.table)


def read_cases(
    study: Study,
    settings: TableSettings,
    inputs: Mapping[str, Input],
    *,
    labelled: bool,
    may_lack: Collection[str] = (),
) -> SourceRows:
    """The table's ids, labels, splits, subgroups and `inputs`. Those in `may_lack` need no column."""
    file = locate(study, settings)
    columns = {name: _columns(name, spec) for name, spec in inputs.items()}
    groups = [name for name in study.subgroups if name not in study.inputs and name not in inputs]
    needed = [column for name, some in columns.items() if name not in may_lack for column in some]
    read = [*(column for some in columns.values() for column in some), *groups]
    required = [settings.id, settings.patient, *needed, *groups, settings.label.column, settings.split]
    aliases = {settings.patient: "patient", settings.id or "id": "id"}
    for name, spec in inputs.items():
        if not (isinstance(spec, ImageInput) and spec.path):
            aliases |= dict(zip(columns[name], spec.fields(name), strict=True))
    table = read_table(
        file,
        filter(None, required if labelled else []),
        optional=[*read, settings.id or "id", settings.patient],
        aliases=None if labelled else aliases,
        sheet=settings.sheet,
        decimal=settings.decimal,
        strict=labelled,
    )
    lacking = [column for column in dict.fromkeys(needed) if column not in table]
    if not any(column in table for some in columns.values() for column in some):
        raise InputError(f"{file} has a column for none of the inputs: {', '.join(map(repr, read))}.")
    notes = tuple(f"The table has no column {column!r}, so every patient lacks it." for column in lacking)
    for column in set(read) - set(table.cells):
        table.cells[column] = pd.Series(np.nan, table.cells.index, dtype="str")

    rows = _identities(table, settings)
    folder = study.source if study.source and study.source.is_dir() else file.parent
    for name, spec in inputs.items():
        rows |= _values(name, spec, table, folder)
    rows |= {name: _subgroup(table, name) for name in groups}
    flow = [FlowStep("Rows in the table", 0, len(table.cells))]
    if not labelled:
        totals = rows["id"].str.fullmatch(_TOTAL, case=False) | rows["patient"].str.fullmatch(_TOTAL, case=False)
        table.reject(totals, "the name of a total or an average for an id, so it is likely no patient")
        frame = pd.DataFrame({**rows, "problem": table.problems})
    else:
        rows["label"] = settings.label.read(table)
        if settings.split:
            rows["split"] = table.categories(settings.split).map(fold, na_action="ignore").map(_SPLITS)
            unknown = rows["split"].isna() & rows["label"].notna()
            table.reject(unknown, f"a value in {settings.split!r} that is not train, validation or test")
        frame = pd.DataFrame(rows).dropna(subset="label").astype({"label": int})
        flow.append(FlowStep("No label, or an excluded one", len(table.cells) - len(frame), len(frame)))
    return SourceRows(
        frame.reset_index(drop=True), dict(inputs), settings.label.class_names, tuple(flow), notes, is_stand_in(file)
    )


def _settings(study: Study) -> TableSettings:
    return source_settings(TableSettings, study) if study.data.kind == "table" else TableSettings()


def _columns(name: str, spec: Input) -> list[str]:
    if isinstance(spec, ImageInput) and spec.path:
        if not template_columns(spec.path):
            raise InputError(f"`inputs.{name}.path` must name a column in braces, as in images/{{file}}.png.")
        return template_columns(spec.path)
    return list(spec.columns) if isinstance(spec, NumberInput) and spec.columns else [spec.column or name]


def _identities(table: CellTable, settings: TableSettings) -> dict[str, pd.Series]:
    column = settings.id or "id"
    numbered = "row " + pd.Series(np.arange(len(table.cells)) + 1, table.cells.index).astype("str")
    ids = table.ids(column) if column in table else numbered
    table.reject(ids.isna(), f"no id in {column!r}")
    ids = ids.fillna(numbered)
    table.reject(twice := ids.duplicated(keep=False), f"a duplicate id in {column!r}")
    ids = ids.mask(twice, ids + " (" + numbered + ")")
    if settings.patient not in table:
        return {"id": ids, "patient": ids}
    patients = table.ids(settings.patient)
    if table.strict:
        table.reject(patients.isna(), f"no patient in {settings.patient!r}")
    # "p01" and "P01" are one patient, who must not land in two splits.
    patients = patients.groupby(patients.str.lower()).transform("first")
    return {"id": ids, "patient": patients.fillna(ids)}


def _values(name: str, spec: Input, table: CellTable, folder: Path) -> dict[str, pd.Series]:
    columns = _columns(name, spec)
    if isinstance(spec, ImageInput):
        return {name: fill_template(spec.path or f"{{{columns[0]}}}", table, folder)}
    parse = table.numbers if isinstance(spec, NumberInput) else table.categories
    return {field: parse(column) for field, column in zip(spec.fields(name), columns, strict=True)}


def _subgroup(table: CellTable, column: str) -> pd.Series:
    """Numbers with many different values are measurements, which the report divides into ranges."""
    groups = table.categories(column)
    measured = groups.nunique() > _MOST_CODES and groups.dropna().str.fullmatch(r"-?[\d.,]+").all()
    return table.numbers(column) if measured else groups


def refuse_shared_images(rows: pd.DataFrame, name: str) -> None:
    shared = rows.loc[rows.groupby(name)["patient"].transform("nunique") > 1, ["id", "patient", name]]
    if len(shared):
        raise InputError(
            f"{len(shared):,} rows share their {name!r} image with another patient, which would leak between splits.",
            shared,
        )
