"""One file's content under several patients, which could lie on both sides of a split."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.cohort.types import DecodedInputs, FlowStep
from fusionlens.errors import InputError
from fusionlens.inputs import FileKind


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
        positions = decoded.positions[name].to_numpy()
        contents = pd.Series(positions, table.index).map(pd.Series(originals)).where(kept)
        if spec.copies == "stop":
            refuse_copies(table, name, spec, contents)
        elif spec.copies == "drop":
            owners = table["patient"].groupby(contents).transform("first")
            dropped = (contents.notna() & (table["patient"] != owners)).to_numpy()
            kept &= ~dropped
            rule = f"The {spec.noun} of {name} is a copy of another patient's"
            patients = privacy.group_size(dropped, table["patient"])
            steps.append(FlowStep(rule, int(dropped.sum()), int(kept.sum()), patients))
    return kept, steps


def refuse_copies(table: pd.DataFrame, name: str, spec: FileKind, contents: pd.Series) -> None:
    """Stop if several patients have the same value in `contents`, which stands for each row's file of input `name`."""
    shared = table["patient"].groupby(contents).transform("nunique") > 1
    if shared.any():
        rows = table.loc[shared, ["id", "patient", name]]
        rows.insert(0, "group", pd.factorize(contents[shared])[0] + 1)
        raise InputError(
            f"{len(rows):,} rows share their {name!r} {spec.noun} with another patient, as one file or as a copy of "
            "it, which would leak between splits. If they are one person, give them one id. Else set "
            f"`inputs.{name}.copies` to drop, which keeps the first patient's rows; or to keep, if they are alike by "
            "design, as simulated ones may be.",
            rows.sort_values("group", kind="stable"),
        )
