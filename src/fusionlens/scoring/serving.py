"""Score the rows of a request. Files come with it: text from a client is never taken for a path."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.auditing.stored import AuditedModel
from fusionlens.cohort import SourceRows
from fusionlens.errors import InputError
from fusionlens.inputs import FileKind, path_inputs, table_inputs, timed_inputs
from fusionlens.scoring.scorer import Scorer
from fusionlens.sources.case_files import Saving
from fusionlens.sources.columns import input_columns, read_inputs
from fusionlens.sources.decoding import decoded_cohort
from fusionlens.sources.identities import PatientPart, in_one_spelling, patient_column, read_patients
from fusionlens.sources.readings import Cases, carrying_column, join_readings
from fusionlens.sources.table import FileSettings
from fusionlens.sources.table_files import read_table
from fusionlens.spelling import fold

MAX_ROWS = 100_000


def answer(scorer: Scorer, request: Any) -> pd.DataFrame:
    """The row of `scores.csv`, without the ids, for each row of `request`: a data frame or anything that makes one.

    Raises:
        InputError: if the request is no table, is too long, or holds none of the model's inputs.
    """
    frame = _as_frame(request)
    with TemporaryDirectory() as scratch:
        rows = _read_request(scorer.model, frame, Path(scratch))
        scores = scorer.score(decoded_cohort(rows, Path(scratch)))
    scores = scores.drop(columns=["id", "patient"]).set_axis(frame.index)
    # NaN is not JSON, and most clients refuse an answer that holds it. A nullable column gives null.
    return scores.astype({name: "Float64" for name in scores.select_dtypes("floating") if scores[name].hasnans})


def _as_frame(request: Any) -> pd.DataFrame:
    try:
        if isinstance(request, dict):
            # A list is a column, unless it stands beside a single value: then it is one row's files or numbers.
            # MLflow gives a single value as an array of no axes.
            request = {name: cell[()] if isinstance(cell, np.ndarray) else cell for name, cell in request.items()}
            axes = {np.asarray(cell, object).ndim for cell in request.values()}
            is_one_row = 0 in axes or 1 not in axes
            request = [request] if is_one_row else {name: list(cells) for name, cells in request.items()}
        frame = pd.DataFrame(request).rename(columns=str)
    except (ValueError, TypeError) as error:
        raise InputError("The request must be a table, with a row a case and a column an input.") from error
    if not 0 < len(frame) <= MAX_ROWS:
        raise InputError(f"The request has {len(frame):,} rows. It needs at least one, and at most {MAX_ROWS:,}.")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The request has more than one column named {repeated!r}.")
    return frame


def _read_request(audited: AuditedModel, frame: pd.DataFrame, folder: Path) -> SourceRows:
    """Cells are read as those of the study's table were. Files are written to `folder`."""
    model = audited.fitted
    decimal = getattr(audited.study.data, "decimal", None)
    absent = FileSettings(absent=getattr(audited.study.data, "absent", ())).absent
    in_cells = table_inputs(model.inputs)
    for name, kind in in_cells.items():
        frame = kind.request_cells(name, frame)
    columns = input_columns(in_cells, labelled=False)
    patient = getattr(audited.study.data, "patient", None) or "patient"
    patient = patient if isinstance(patient, str) else PatientPart.model_validate(patient)
    patient_columns = [name for name in dict.fromkeys([patient_column(patient), "patient"]) if name not in columns]
    timed = timed_inputs(model.inputs)
    table = read_table(
        frame,
        [],
        optional=[*columns, *patient_columns, *(column for spec in timed.values() for column in spec.time_columns)],
        aliases=columns,
        decimal=decimal,
        strict=False,
        frame_name="The request",
    )
    sent_files = {name: _file_column(frame, name, spec) for name, spec in path_inputs(model.inputs).items()}
    carries_lines = any(carrying_column(frame, name, spec) for name, spec in timed.items())
    if not (any(column in table for column in columns) or any(sent_files.values()) or carries_lines):
        raise InputError(f"The request has a column for none of the inputs: {', '.join(map(repr, model.inputs))}.")

    rows = pd.DataFrame(read_inputs(table, in_cells, folder, absent), table.cells.index)
    for number, (name, spec) in enumerate(path_inputs(model.inputs).items()):
        cells = frame[sent_files[name]].tolist() if sent_files[name] else [None] * len(frame)
        rows = rows.assign(**spec.read_request(name, cells, folder / str(number), rows.index))
    ids = pd.Series("row " + rows.index.astype("str"), rows.index)
    # Many rows of one patient are no evidence that an input has shifted.
    patients = in_one_spelling(read_patients(table, patient)).fillna(ids)
    cases = Cases(table, patients, Saving(decimal=decimal), frame=frame, absent=absent)
    rows = pd.concat([rows, *(one.fields for one in join_readings(timed, cases).values())], axis=1)
    rows = rows.assign(id=ids, patient=patients, problem=table.problems)
    return SourceRows(rows.reset_index(drop=True), model.inputs, model.classes)


def _file_column(frame: pd.DataFrame, name: str, spec: FileKind) -> str | None:
    names = {fold(spelling) for spelling in (name, *spec.column_names(name))}
    return next((column for column in frame if fold(column) in names), None)
