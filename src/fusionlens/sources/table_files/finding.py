"""Which files of a folder are the table."""

import logging
from collections.abc import Collection
from pathlib import Path

from fusionlens.errors import InputError

logger = logging.getLogger(__name__)

MAX_FILES = 1000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *WORKBOOKS, *PARQUET)
_TEXT = (".txt", ".tab", ".psv", ".dat")  # tables only when they are asked for, or there is no other


def find_tables(source: Path, name: str | None = None, besides: Collection[Path] = ()) -> list[Path]:
    """`source` if it is a file; else the tables that fit `name` in that folder, or its only table.

    Args:
        besides: files that are known to hold something else.

    Raises:
        InputError: if there is no table, or there are several and none fits `name`.
    """
    if source.is_file():
        return [source]
    named = matching_tables(source, name) if name else []
    if named:
        return [file for file in named if file not in besides] or named
    files = [file for file in source.iterdir() if file not in besides]
    tables = [file for file in files if _is_table(Path(file.name), _TABLES)]
    tables = tables or [file for file in files if _is_table(Path(file.name), _TEXT)]
    if not tables:
        raise InputError(f"{source} holds no table{f' {name!r}' if name else ''}: no CSV, text, Parquet or Excel file.")
    if len(tables) > 1:
        raise InputError(
            f"{source} holds {len(tables)} tables{f', none of them {name!r}' if name else ''}. "
            "Name the file, or set `data.table`. A pattern there, such as *.csv, stacks the files that fit."
        )
    if name:
        logger.info("%s has no %s; reading its only table.", source, name)
    return tables


def find_table(source: Path, name: str | None = None) -> Path:
    """As `find_tables`, for a source that takes one file only."""
    tables = find_tables(source, name)
    if len(tables) > 1:
        raise InputError(f"{source} holds {len(tables)} tables that fit {name!r}, and this source reads only one.")
    return tables[0]


def matching_tables(folder: Path, name: str) -> list[Path]:
    """The file `name`, or the tables that fit it as a pattern such as `site_*/cases.csv`, in order.

    Raises:
        InputError: past `MAX_FILES`.
    """
    path = folder / name
    if path.is_file():
        return [path]
    start, pattern = (Path(path.anchor), path.relative_to(path.anchor)) if Path(name).is_absolute() else (folder, name)
    suffixes = _TABLES + _TEXT if name.lower().endswith(_TEXT) else _TABLES
    try:
        files = sorted(start.glob(str(pattern)))
    except ValueError as error:
        raise InputError(f"{name!r} is no pattern for files: {error}.") from error
    tables = [file for file in files if _is_table(file.relative_to(start), suffixes)]
    if len(tables) > MAX_FILES:
        raise InputError(f"{len(tables):,} files in {folder} fit {name!r}; the limit is {MAX_FILES:,}.")
    return tables


def _is_table(file: Path, suffixes: tuple[str, ...]) -> bool:
    """`file` starts from the source. What is hidden or in a hidden folder is none, nor is Excel's lock file."""
    hidden = any(part.startswith((".", "~")) and part != ".." for part in file.parts)
    return file.name.lower().endswith(suffixes) and not hidden
