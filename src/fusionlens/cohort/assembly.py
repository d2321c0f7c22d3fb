"""Check a source's rows and join them with their decoded files and splits."""

import numpy as np
import pandas as pd

from fusionlens.cohort.copies import refuse_copies, without_copies
from fusionlens.cohort.flow import flow_lines
from fusionlens.cohort.types import SPLITS, Cohort, DecodedInputs, SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs import file_inputs

MAX_ROWS = 2_000_000


def check_rows(rows: SourceRows) -> SourceRows:
    """Refuse rows that break the contract of `SourceRows`, before any file is read."""
    table = rows.table
    if table.empty:
        steps = "; ".join(f"{line.rule}: {line.left_text} left" for line in flow_lines(rows.flow))
        raise InputError(f"The source gives no rows. {steps}".strip())
    if len(table) > MAX_ROWS:
        raise InputError(f"The source gives {len(table):,} rows; the limit is {MAX_ROWS:,}.")
    for column in ("id", "patient"):
        empty = table[column].isna()
        if empty.any():
            raise InputError(f"{empty.sum()} rows have no {column}.", table[empty])
    repeated = table["id"].duplicated(keep=False)
    if repeated.any():
        message = f"{repeated.sum()} rows share their id with another row."
        raise InputError(message, table.loc[repeated, ["id", "patient"]])
    if "label" in table and not table["label"].isin(range(len(rows.classes))).all():
        raise InputError(f"Some labels are none of the classes {', '.join(rows.classes)}.")
    for name, spec in rows.inputs.items():
        spec.check(name, table)
    if "label" in table:
        for name, file_kind in file_inputs(rows.inputs).items():
            if file_kind.copies == "stop" and name in table and name not in rows.arrays:
                files = file_kind.files_of(table[name])
                refuse_copies(table, file_kind, files, files)
    return rows


def assemble(rows: SourceRows, decoded: DecodedInputs | None = None, splits: pd.Series | None = None) -> Cohort:
    """The cohort of `rows`. Without `splits`, each patient's split, it is for scoring or evaluation only.

    Raises:
        InputError: if the rows break the contract of `SourceRows`, or several patients have one file's content.
    """
    decoded = decoded or DecodedInputs({}, pd.DataFrame())
    table = check_rows(rows).table.reset_index(drop=True)
    kept, copy_steps = without_copies(table, file_inputs(rows.inputs), decoded)
    table = table.assign(**{name: decoded.positions[name].to_numpy() for name in decoded.pixels})
    if splits is not None:
        table["split"] = table["patient"].map(splits)
    cohort = Cohort(
        table,
        rows.inputs,
        rows.classes,
        decoded.pixels,
        (*rows.flow, *copy_steps),
        rows.notes,
        rows.simulated,
        rows.truth,
        rows.subgroups,
        rows.reading.date_order if rows.reading else None,
        rows.outcomes,
    )
    if any(decoded.problems):
        cohort = cohort.with_problems(decoded.problems)
    return cohort if kept.all() else cohort.take(np.flatnonzero(kept))


def require_every_class(cohort: Cohort, splits: tuple[str, ...] = SPLITS) -> None:
    """A model cannot be trained, tuned or judged on a split that lacks a class."""
    for split in splits:
        labels = cohort.table["label"].to_numpy(int)[cohort.rows_of(split)]
        counts = np.bincount(labels, minlength=len(cohort.classes))
        if not counts.all():
            raise InputError(
                f"The {split} split has no row of class {cohort.classes[counts.argmin()]!r} among its "
                f"{counts.sum()} rows: the cohort is too small, or the label is not read as meant."
            )
