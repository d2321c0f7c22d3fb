"""Check a source's rows and join them with their images and splits."""

import numpy as np
import pandas as pd

from fusionlens.cohort.types import SPLITS, Cohort, DecodedInputs, SourceRows
from fusionlens.errors import InputError
from fusionlens.study import CategoryInput, NumberInput

MAX_ROWS = 2_000_000
MAX_CATEGORIES = 200


def check_rows(index: SourceRows) -> SourceRows:
    """Refuse rows that break the contract of `SourceRows`, before any image is read."""
    table = index.table
    if table.empty:
        steps = "; ".join(f"{step.rule}: {step.left} left" for step in index.flow)
        raise InputError(f"The source gives no rows. {steps}".strip())
    if len(table) > MAX_ROWS:
        raise InputError(f"The source gives {len(table):,} rows; the limit is {MAX_ROWS:,}.")
    for column in ("id", "patient"):
        if (empty := table[column].isna()).any():
            raise InputError(f"{empty.sum()} rows have no {column}.", table[empty])
    if (twice := table["id"].duplicated(keep=False)).any():
        raise InputError(f"{twice.sum()} rows share their id with another row.", table.loc[twice, ["id", "patient"]])
    if "label" in table and not table["label"].isin(range(len(index.classes))).all():
        raise InputError(f"Some labels are none of the classes {', '.join(index.classes)}.")
    for name, spec in index.inputs.items():
        if isinstance(spec, NumberInput) and np.isinf(table[spec.fields(name)].to_numpy(float)).any():
            raise InputError(f"Input {name!r} holds infinite values.")
        if isinstance(spec, CategoryInput) and (levels := table[name].nunique()) > MAX_CATEGORIES:
            raise InputError(f"Input {name!r} has {levels} categories; the limit is {MAX_CATEGORIES}. Is it a number?")
    return index


def assemble(index: SourceRows, images: DecodedInputs | None = None, splits: pd.Series | None = None) -> Cohort:
    """The cohort of `index`. Without `splits` (patient -> split) it is for scoring or evaluation only."""
    table = check_rows(index).table.reset_index(drop=True)
    if images is not None:
        table = table.assign(**{name: images.positions[name].to_numpy() for name in images.pixels})
    if splits is not None:
        table["split"] = table["patient"].map(splits)
    pixels = {} if images is None else images.pixels
    cohort = Cohort(table, index.inputs, index.classes, pixels, index.flow, index.notes, index.simulated, index.truth)
    return cohort.with_problems(images.problems) if images is not None and any(images.problems) else cohort


def require_every_class(cohort: Cohort, splits: tuple[str, ...] = SPLITS) -> None:
    """A model cannot be trained, tuned or judged on a split that lacks a class."""
    for split in splits:
        counts = np.bincount(cohort.table["label"].to_numpy(int)[cohort.rows_of(split)], minlength=len(cohort.classes))
        if not counts.all():
            raise InputError(
                f"The {split} split has no row of class {cohort.classes[counts.argmin()]!r} among its "
                f"{counts.sum()} rows: the cohort is too small, or the label is not read as meant."
            )
