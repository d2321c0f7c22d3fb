"""Score the rows of a request. Images come with it: text from a client is never taken for a path."""

import binascii
from base64 import b64decode
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.auditing.stored import AuditedModel
from fusionlens.cohort import Cohort, assemble
from fusionlens.errors import InputError
from fusionlens.inputs.imaging.cache import prepare_images
from fusionlens.scoring import Scorer
from fusionlens.sources.table import TableSettings, read_cases
from fusionlens.spelling import fold
from fusionlens.study import ImageInput

MAX_ROWS = 100_000
_PLACE = "place in the request"


def answer(scorer: Scorer, request: Any) -> pd.DataFrame:
    """The row of `scores.csv` for each row of `request`, which is a data frame or anything that makes one."""
    rows = _frame(request)
    with TemporaryDirectory() as scratch:
        scores = scorer.score(_cohort(scorer.model, rows.reset_index(drop=True), Path(scratch)))
    scores = scores.drop(columns=["id", "patient"]).set_axis(rows.index)
    # NaN is not JSON, and most clients refuse an answer that holds it. A nullable column gives null.
    return scores.astype({name: "Float64" for name in scores.select_dtypes("floating") if scores[name].hasnans})


def _frame(request: Any) -> pd.DataFrame:
    if isinstance(request, dict) and not any(np.ndim(cell) == 1 for cell in request.values()):
        request = [request]
    elif isinstance(request, dict):
        request = {name: list(cells) for name, cells in request.items()}
    try:
        rows = pd.DataFrame(request).rename(columns=str)
    except (ValueError, TypeError) as error:
        raise InputError("The request must be a table, with a row a case and a column an input.") from error
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(f"The request has {len(rows):,} rows. It needs at least one, and at most {MAX_ROWS:,}.")
    if rows.columns.has_duplicates:
        raise InputError(f"The request has more than one column named {rows.columns[rows.columns.duplicated()][0]!r}.")
    return rows


def _cohort(model: AuditedModel, rows: pd.DataFrame, folder: Path) -> Cohort:
    """The cells go through the reader of users' tables, so that they mean here what they mean in a file."""
    inputs, files, sent = dict(model.fitted.inputs), {}, []
    for position, (name, spec) in enumerate(model.fitted.inputs.items()):
        if isinstance(spec, ImageInput):
            inputs[name] = spec.model_copy(update={"path": None, "column": None})
            columns = [column for column in rows if fold(column) in (fold(name), fold(spec.column or name))]
            cells = rows[columns[0]] if columns else [None] * len(rows)
            files[name] = [_image_file(cell, name, folder / f"{position}-{row}") for row, cell in enumerate(cells)]
            rows = rows.drop(columns=columns)
            sent += [name] * bool(columns)
    text = rows.map(str, na_action="ignore").astype("string")
    text = text.assign(**dict.fromkeys(sent, ""), **{_PLACE: rows.index.astype(str)})
    text.to_parquet(table := folder / "request.parquet", index=False)
    study = model.study.model_copy(update={"source": table, "subgroups": ()})
    try:
        index = read_cases(study, TableSettings(id=_PLACE), inputs, labelled=False)
    except InputError as error:
        raise InputError(str(error).replace(str(table), "The request")) from None
    for name, paths in files.items():  # whatever the reader made of the request's text is dropped
        index.table[name] = pd.Series(paths, dtype="str")
    return assemble(index, prepare_images(index, folder, strict=False))


def _image_file(cell: Any, name: str, file: Path) -> str | None:
    if isinstance(cell, Path):  # which only a caller in this process can pass
        return str(cell)
    if isinstance(cell, list | np.ndarray):
        np.save(file := file.with_suffix(".npy"), _pixels(cell, name), allow_pickle=False)
        return str(file)
    if isinstance(cell, str):
        try:
            cell = b64decode("".join(cell.split()), validate=True)
        except (binascii.Error, ValueError):
            cell = False
    if isinstance(cell, bytes):
        return str(file) if file.write_bytes(cell) else None
    if pd.isna(cell) is True:
        return None
    raise InputError(
        f"Input {name!r} takes an image file's content, as base64 text or bytes, or an array of pixels. "
        "Text is never read as a path; from Python, pass a pathlib.Path."
    )


def _pixels(cell: list[Any] | np.ndarray, name: str) -> np.ndarray:
    try:
        pixels = np.asarray(cell)
    except ValueError:
        pixels = np.empty(0)
    if pixels.dtype.kind not in "iufb" or not pixels.size:
        raise InputError(f"The pixels of input {name!r} must be numbers, in rows of one length.")
    # JSON has one kind of whole number, and an 8-bit picture read as 12 bits would be all but black.
    eight_bit = pixels.dtype == np.int64 and pixels.min() >= 0 and pixels.max() <= 255
    return pixels.astype(np.uint8) if eight_bit else pixels
