"""Read the hourly records of PhysioNet 2019: one .psv file a stay, in folders or archives."""

import hashlib
import io
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from fusionlens.errors import InputError
from fusionlens.inputs.paths import files_below
from fusionlens.sources.table_files import read_table
from fusionlens.storage.damage import Fault, reading

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_RECORD_BYTES = 10_000_000  # the longest published record has 336 hours, in 60 kB


class Record(NamedTuple):
    """One stay's file: its name without the suffix, and its content."""

    name: str
    text: bytes


def containers(source: Path) -> list[Path]:
    """The .psv files and the archives that `source` is or holds."""
    files = [source] if source.is_file() else files_below(source)
    return [file for file in files if file.name.lower().endswith((".psv", *ARCHIVES))]


def records(files: Iterable[Path]) -> Iterator[Record]:
    """Each stay once, also where an archive lies beside its unpacked files."""
    seen: dict[str, bytes] = {}
    for record in (record for file in files for record in _unpacked(file)):
        digest = hashlib.blake2b(b"".join(record.text.split())).digest()
        if record.name not in seen:
            seen[record.name] = digest
            yield record
        elif seen[record.name] != digest:
            raise InputError("Two different records have the same file name.", pd.DataFrame({"record": [record.name]}))


def hours_of(batch: Sequence[Record], columns: Sequence[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """The records' rows, indexed by record, with NaN for the `columns` that they lack; and why some cannot be read."""
    if (rows := _as_published(batch, columns)) is not None:
        return rows, {}
    parts, problems = {}, {}
    for record in batch:
        try:
            rows = _as_published([record], columns)
            parts[record.name] = _as_saved(record, columns) if rows is None else rows
        except InputError as error:
            problems[record.name] = str(error)
    empty = pd.DataFrame(columns=list(columns), dtype=float)
    return pd.concat([empty, *(rows.set_axis([name] * len(rows)) for name, rows in parts.items())]), problems


def _as_published(batch: Sequence[Record], columns: Sequence[str]) -> pd.DataFrame | None:
    """Parse files of one layout in one call, which is many times quicker. None if any departs from the format."""
    lines = [record.text.split() for record in batch]
    if not all(len(record_lines) > 1 and record_lines[0] == lines[0][0] for record_lines in lines):
        return None
    text = b"\n".join([lines[0][0], *(line for record_lines in lines for line in record_lines[1:]), b""])
    wanted = csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.float64()))
    try:
        table = csv.read_csv(io.BytesIO(text), None, csv.ParseOptions(delimiter="|", quote_char=False), wanted)
    except pa.ArrowInvalid:
        return None
    if any(table.column_names.count(column) != 1 for column in columns):
        return None
    rows = table.select(columns).to_pandas()
    rows.index = np.repeat([record.name for record in batch], [len(record_lines) - 1 for record_lines in lines])
    return None if np.isinf(rows.to_numpy()).any() else rows.dropna(how="all")


def _as_saved(record: Record, columns: Sequence[str]) -> pd.DataFrame:
    with TemporaryDirectory() as folder:
        (file := Path(folder, "record.psv")).write_bytes(record.text)
        try:
            table = read_table(file, [], optional=columns)
            rows = pd.DataFrame({column: table.numbers(column) for column in columns if column in table})
        except InputError as error:
            raise InputError(str(error).replace(str(file), "the record")) from None
    if rows.empty:
        raise InputError("the record has no rows.")
    return rows.reindex(columns=list(columns))


def _unpacked(file: Path) -> Iterator[Record]:
    def refusal(fault: Fault) -> InputError:
        subject = "A .psv file" if file.suffix.lower() == ".psv" else str(file)  # a record's name is a patient's id
        return InputError(f"{subject} {fault}.", pd.DataFrame({"file": [str(file)]}))

    with reading(refusal):
        if file.suffix.lower() == ".psv":
            if _is_record(file.name, file.stat().st_size):
                yield Record(file.stem, file.read_bytes())
        elif file.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as zipped:
                entries = (entry for entry in zipped.infolist() if _is_record(entry.filename, entry.file_size))
                yield from (Record(PurePosixPath(entry.filename).stem, zipped.read(entry)) for entry in entries)
        else:
            with tarfile.open(file) as tar:
                for member in tar:
                    if member.isfile() and _is_record(member.name, member.size) and (body := tar.extractfile(member)):
                        yield Record(PurePosixPath(member.name).stem, body.read())


def _is_record(path: str, size: int) -> bool:
    name = PurePosixPath(path).name
    if name.startswith(".") or not name.lower().endswith(".psv"):  # macOS adds a hidden twin of each file
        return False
    if size > MAX_RECORD_BYTES:
        message = f"A .psv file is larger than the limit of {MAX_RECORD_BYTES // 10**6} MB. Each must hold one stay."
        raise InputError(message, pd.DataFrame({"file": [path]}))
    return True
