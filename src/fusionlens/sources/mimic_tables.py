"""Find the tables of a MIMIC download and open them with DuckDB."""

import csv
import glob
import gzip
import os
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from fusionlens.errors import InputError

_DEPTH = 6  # wget leaves physionet.org/files/mimiciv/3.1/hosp
_PATIENT_FOLDER = re.compile(r"p\d+")  # the image tree, far too large to walk


def find_tables(root: Path, name: str) -> list[Path]:
    """`name`.csv or `name`.csv.gz, in any letter case, from each folder at or below `root` that has one."""
    found = []
    for folder, below, files in os.walk(root, followlinks=True):
        deep = len(Path(folder).relative_to(root).parts) >= _DEPTH
        below[:] = [] if deep else sorted(b for b in below if not _PATIENT_FOLDER.fullmatch(b) and b[0] != ".")
        spellings = [file for file in files if file.lower() in (f"{name.lower()}.csv", f"{name.lower()}.csv.gz")]
        if spellings:
            found.append(Path(folder, min(spellings, key=len)))
    return found


def find_table(root: Path, name: str) -> Path | None:
    """The one table `name` at or below `root`, if there is one."""
    found = find_tables(root, name)
    if len(found) > 1:
        raise InputError(f"{root} holds `{name}` twice, in {found[0].parent} and {found[1].parent}. Name one release.")
    return found[0] if found else None


def require_table(root: Path, name: str) -> Path:
    if file := find_table(root, name):
        return file
    raise InputError(f"There is no {name}.csv or {name}.csv.gz in {root} or below it.")


def header(file: Path) -> list[str]:
    """The table's column names, in lower case."""
    try:
        with (gzip.open if _gzipped(file) else open)(file, "rt", encoding="utf-8-sig", newline="") as text:
            return [name.strip().lower() for name in next(csv.reader(text), [])]
    except (OSError, EOFError, UnicodeError, csv.Error, zlib.error) as error:
        raise InputError(f"{file} is damaged, or not a CSV table in UTF-8. Download it again.") from error


@contextmanager
def connect(memory: str = "1GB") -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that stays within `memory` and off the network, and turns a bad file into an `InputError`."""
    with TemporaryDirectory() as spill:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config={"memory_limit": memory, "temp_directory": spill, **offline}) as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                yield connection
            except (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.IOException) as error:
                raise InputError(_without_rows(str(error))) from None


def open_table(
    connection: duckdb.DuckDBPyConnection, file: Path, columns: Mapping[str, str], *, optional: Collection[str] = ()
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
        compression="gzip" if _gzipped(file) else "none",
        hive_partitioning=False,
        columns={name or f"unnamed{at}": columns.get(name, "VARCHAR") for at, name in enumerate(names)},
    )
    return table.select(
        *(
            duckdb.ColumnExpression(name) if name in names else duckdb.ConstantExpression(None).cast(kind).alias(name)
            for name, kind in columns.items()
        )
    )


def _gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def _without_rows(message: str) -> str:
    """DuckDB's message quotes the patient's row, so only the file, line and column are kept."""
    file, line, column = (
        match[1] if (match := re.search(pattern, message)) else None
        for pattern in (r"\n\s*file = (.+)", r"CSV Error on Line: (\d+)", r'converting column "([^"]+)"')
    )
    cause = f"column {column!r} holds a value of the wrong type" if column else "it is damaged or cut short"
    where = f" at line {line}" if line else ""
    return (
        f"{file or 'A MIMIC table'} cannot be read{where}: {cause}. Use it as published, not as a spreadsheet saves it."
    )
