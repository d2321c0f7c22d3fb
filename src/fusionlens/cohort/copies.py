"""One file's content under several patients, which could lie on both sides of a split."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.cohort.types import DecodedInputs, FlowStep
from fusionlens.errors import InputError
from fusionlens.inputs import FileKind
from fusionlens.inputs.file_groups import FileGroups


def without_copies(
    table: pd.DataFrame, inputs: Mapping[str, FileKind], decoded: DecodedInputs
) -> tuple[np.ndarray, list[FlowStep]]:
    """A mask of the rows that each input's `copies` keeps, and a step of the cohort flow for each that drops some.

    Of the rows that have the same content, those of the patient who comes first in `table` stay.

    Raises:
        InputError: if an input has copies, and its setting is to stop.
    """
    kept = np.ones(len(table), bool)
    steps = []
    for name, originals in decoded.originals.items():
        spec = inputs[name]
        files, rows = FileGroups.of(decoded.pixels[name]).files_at(np.where(kept, decoded.positions[name], -1))
        contents = pd.Series(originals[files], table.index[rows])
        if spec.copies == "stop":
            cells = spec.files_of(table[name]).unique()[files] if spec.several else table[name].iloc[rows]
            refuse_copies(table, spec, pd.Series(np.asarray(cells), contents.index, name=name), contents)
        elif spec.copies == "drop":
            holders = table["patient"].iloc[rows]
            is_copy = holders != holders.groupby(contents.to_numpy()).transform("first")
            dropped = np.isin(np.arange(len(table)), rows[is_copy])
            kept &= ~dropped
            rule = f"The {spec.noun} of {name} is a copy of another patient's"
            patients = privacy.group_size(dropped, table["patient"])
            steps.append(FlowStep(rule, int(dropped.sum()), int(kept.sum()), patients))
    return kept, steps


def refuse_copies(table: pd.DataFrame, spec: FileKind, files: pd.Series, contents: pd.Series) -> None:
    """Stop if several patients have the same value in `contents`, which stands for each of `files`.

    Both are indexed by the rows of `table`, and `files` has the input's name.
    """
    name = str(files.name)
    holders = table.loc[files.index, ["id", "patient"]]
    shared = (holders["patient"].groupby(contents.to_numpy()).transform("nunique") > 1).to_numpy()
    if shared.any():
        rows = holders[shared].assign(**{name: files[shared].to_numpy()})
        rows.insert(0, "group", pd.factorize(contents[shared])[0] + 1)
        raise InputError(
            f"{rows.index.nunique():,} rows share their {name!r} {spec.noun} with another patient, as one file or "
            "as a copy of it, which would leak between splits. If they are one person, give them one id. Else set "
            f"`inputs.{name}.copies` to drop, which keeps the first patient's rows; or to keep, if they are alike by "
            "design, as simulated ones may be.",
            rows.sort_values("group", kind="stable"),
        )
