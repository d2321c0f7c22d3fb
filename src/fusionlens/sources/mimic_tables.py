"""Find the tables of a MIMIC download and open them with DuckDB."""

import csv
import errno
import glob
import gzip
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from fusionlens.errors import InputError
from fusionlens.storage.damage import Fault, reading

_DEPTH = 6  # wget leaves physionet.org/files/mimiciv/3.1/hosp
_PATIENT_FOLDER = re.compile(r"p\d+")  # the image tree, far too large to walk
_ADVICE = "Use it as published, not as a spreadsheet saves it."


def find_tables(root: Path, name: str) -> list[Path]:
    """`name`.csv or `name`.csv.gz, in any letter case, from each folder at or below `root` that has one."""
    wanted = (f"{name.lower()}.csv", f"{name.lower()}.csv.gz")
    tables = []
    for folder, subfolders, files in os.walk(root, onerror=_raise_system_failure, followlinks=True):
        if len(Path(folder).relative_to(root).parts) >= _DEPTH:
            subfolders.clear()
        subfolders[:] = sorted(filter(_may_hold_tables, subfolders))
        spellings = [file for file in files if file.lower() in wanted]
        if spellings:
            tables.append(Path(folder, min(spellings, key=len)))
    return tables


def find_mimic_table(root: Path, name: str) -> Path | None:
    """The one table `name` at or below `root`, if there is one."""
    tables = find_tables(root, name)
    if len(tables) > 1:
        first, second = tables[:2]
        raise InputError(f"{root} holds `{name}` twice, in {first.parent} and {second.parent}. Name one release.")
    return tables[0] if tables else None


def require_table(root: Path, name: str) -> Path:
    """The one table `name` at or below `root`, which must be there."""
    if file := find_mimic_table(root, name):
        return file
    raise InputError(f"There is no {name}.csv or {name}.csv.gz in {root} or below it.")


def header(file: Path) -> list[str]:
    """The table's column names, in lower case."""

    def refusal(fault: Fault) -> InputError:
        if fault is Fault.DAMAGED:
            return InputError(f"{file} is damaged, or not a CSV table in UTF-8. Download it again.")
        return InputError(f"{file} {fault}.")

    opener = gzip.open if _is_gzipped(file) else open
    with reading(refusal), opener(file, "rb") as stream:
        first_line = stream.readline().decode("utf-8-sig")
        names = next(csv.reader(first_line.splitlines()), [])
    return [name.strip().lower() for name in names]


@contextmanager
def connect(memory: str = "1GB") -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that stays within `memory` and off the network, and turns a bad file into an `InputError`."""
    with TemporaryDirectory() as spill:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config={"memory_limit": memory, "temp_directory": spill, **offline}) as connection:
            connection.execute(f"SET enable_progress_bar = {sys.stdout.isatty()}")
            try:
                yield connection
            except duckdb.Error as error:
                if fault := _file_fault(error):
                    raise InputError(fault) from None
                raise
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # DuckDB's word for Ctrl-C
                    raise KeyboardInterrupt from None
                raise


def open_table(
    connection: duckdb.DuckDBPyConnection,
    file: Path,
    columns: Mapping[str, str],
    *,
    optional: Collection[str] = (),
    parallel: bool = True,
) -> duckdb.DuckDBPyRelation:
    """The `columns` (lower-case name -> SQL type) of `file`, read when queried. Absent `optional` ones are NULL.

    The dialect is stated because the first quoted cell can come long after the rows that DuckDB would sample.
    """
    names = header(file)
    if lacking := [name for name in columns if name not in names and name not in optional]:
        raise InputError(
            f"{file} has no column {', '.join(map(repr, lacking))}. "
            "MIMIC tables are read as published: separated by commas, with the header on the first line."
        )
    table = connection.read_csv(
        glob.escape(str(file)),
        auto_detect=False,
        header=True,
        sep=",",
        quotechar='"',
        escapechar='"',
        na_values=["", "NA", "N/A", "n/a", "NaN"],  # as R and spreadsheets save an empty cell
        compression="gzip" if _is_gzipped(file) else "none",
        hive_partitioning=False,
        parallel=parallel,
        columns={name or f"unnamed{place}": columns.get(name, "VARCHAR") for place, name in enumerate(names)},
    )
    selection = [
        duckdb.ColumnExpression(name) if name in names else duckdb.ConstantExpression(None).cast(kind).alias(name)
        for name, kind in columns.items()
    ]
    return table.select(*selection)


def checked_cast(file: Path, column: str, kind: str) -> str:
    """SQL that converts a text `column` of `file` to the type `kind`, and refuses a bad value without quoting it."""
    message = f"{file} cannot be read: column {column!r} holds a value of the wrong type. {_ADVICE}"
    quoted = message.replace("'", "''")
    return f"coalesce(try_cast({column} AS {kind}), CASE WHEN {column} IS NOT NULL THEN error('{quoted}') END)"


def _may_hold_tables(folder: str) -> bool:
    return not folder.startswith(".") and not _PATIENT_FOLDER.fullmatch(folder)


def _raise_system_failure(error: OSError) -> None:
    """A folder that is gone or closed to this user is passed over. After any other error, a table may well be there."""
    if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM):
        raise error


def _is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def _file_fault(error: duckdb.Error) -> str | None:
    """What `error` says is wrong with a table, or None if it is about something else, such as memory or the disk.

    DuckDB's message quotes the patient's row, so only the file, line and column are kept.
    """
    message = str(error)
    if message.endswith(_ADVICE):  # from `checked_cast`
        return message.removeprefix("Invalid Input Error: ")
    if isinstance(error, duckdb.IOException):
        if not re.search(r"gzip (stream|header|compression)", message, re.IGNORECASE):
            return None
        file = _part(r"GZIP stream: (.+\.gz)$", message) or "A gzipped MIMIC table"
        return f"{file} is damaged or cut short. Download it again."
    if not isinstance(error, duckdb.ConversionException) and not re.search("CSV (Error|Parser state)", message):
        return None
    file = _part(r"\n\s*file = (.+)", message) or "A MIMIC table"
    line = _part(r"CSV Error on Line: (\d+)", message)
    column = _part(r'converting column "([^"]+)"', message)
    if column:
        cause = f"column {column!r} holds a value of the wrong type"
    elif isinstance(error, duckdb.ConversionException):
        cause = "it holds a value of the wrong type"
    elif "Invalid unicode" in message:
        cause = "it is not in UTF-8"
    elif "unterminated quote" in message:
        cause = "a quote is never closed, so it is damaged or cut short"
    elif "Expected Number of Columns" in message:
        cause = "the row does not fit its header, so it is damaged or cut short"
    else:
        cause = "it is damaged or cut short"
    where = f" at line {line}" if line else ""
    return f"{file} cannot be read{where}: {cause}. {_ADVICE}"


def _part(pattern: str, message: str) -> str | None:
    match = re.search(pattern, message, re.IGNORECASE)
    return match[1] if match else None
