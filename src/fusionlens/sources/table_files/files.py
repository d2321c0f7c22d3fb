"""Find the named columns in a CSV, Parquet or Excel file, as people save them, or in a data frame."""

import csv
import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from charset_normalizer import from_bytes

from fusionlens.cohort.assembly import MAX_ROWS
from fusionlens.errors import InputError
from fusionlens.sources.table_files.cells import CellTable
from fusionlens.spelling import fold

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 1_000_000_000
FRAME = "the data frame"
_HEADER_ROWS = 100  # how far down the header may be
_SEPARATORS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *_WORKBOOKS, *_PARQUET)

Aliases = Mapping[str, str | Sequence[str]]


def find_table(source: Path, name: str | None = None) -> Path:
    """`source` if it is a file; else the table `name` (wildcards allowed) in that folder, or its only table."""
    if source.is_file():
        return source
    if name and (source / name).is_file():
        return source / name
    tables = sorted(
        file for file in source.iterdir() if file.name.lower().endswith(_TABLES) and file.name[0] not in ".~"
    )
    named = [file for file in tables if name and file.match(name)]
    if len(named or tables) == 1:
        if name and not named:
            logger.info("%s has no %s; reading its only table.", source, name)
        return (named or tables)[0]
    if not tables:
        raise InputError(f"{source} holds no table{f' {name!r}' if name else ''}: no CSV, Parquet or Excel file.")
    unmatched = f", none of them {name!r}" if name and not named else ""
    raise InputError(f"{source} holds {len(named or tables)} tables{unmatched}. Name the file, or set `data.table`.")


def read_table(
    table: Path | pd.DataFrame,
    columns: Iterable[str],
    *,
    optional: Iterable[str] = (),
    aliases: Aliases | None = None,
    sheet: str | None = None,
    decimal: Literal[".", ","] | None = None,
    strict: bool = True,
    frame_name: str = FRAME,
) -> CellTable:
    """The `columns` of a table, and those of `optional` that it has, under the names asked for.

    The header is the row that names the most of them, in any letter case, which also settles the separator or the
    sheet. `aliases` gives other names that a column may go by. Unless `strict`, a bad cell is noted in
    `CellTable.problems` and does not raise. Messages call a data frame `frame_name`.
    """
    if isinstance(table, pd.DataFrame):
        cells = _frame(table, _Wanted(frame_name, tuple(columns), tuple(optional), aliases or {}))
        # A frame has no blank lines, and its caller expects a result for each row.
        return CellTable(cells, frame_name, decimal, strict, keep_empty_rows=not strict)
    path = table
    wanted = _Wanted(path, tuple(columns), tuple(optional), aliases or {})
    name = path.name.lower()
    if not path.is_file():
        raise InputError(f"The table {path} does not exist.")
    if name.endswith(_PARQUET):
        return CellTable(_parquet(path, wanted), path, decimal, strict)
    if name.endswith(_WORKBOOKS):
        return CellTable(_workbook(path, wanted, sheet), path, decimal, strict)
    cells, separator, overlong = _delimited(path, wanted)
    delimited = CellTable(cells, path, decimal, strict, separator)
    delimited.reject(
        pd.Series(delimited.cells.index.isin(overlong), delimited.cells.index),
        f"more cells than the header; a cell that holds {separator!r} needs quotes",
    )
    return delimited


@dataclass(frozen=True)
class _Wanted:
    """The columns to read, and the table's name for messages."""

    path: Path | str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    aliases: Aliases

    def places(self, row: Sequence[Any]) -> dict[str, list[int]]:
        """Where in `row` each column is named. An exact spelling wins over a loose one."""
        exact = [_written(cell).strip() for cell in row]
        loose = [_loose(cell) for cell in exact]
        places = {}
        for column in (*self.required, *self.optional):
            aliases = self.aliases.get(column, ())
            names = [column, *([aliases] if isinstance(aliases, str) else aliases)]
            tries = [(exact, column), *((loose, _loose(name)) for name in names)]
            for cells, name in tries:
                if name in cells:
                    places[column] = [at for at, cell in enumerate(cells) if cell == name]
                    break
        return places

    def best_row(self, rows: Iterable[Sequence[Any]]) -> tuple[int, int]:
        """How many columns the likeliest header names, and how many rows lie above it."""
        counts = [len(self.places(row)) for row in islice(rows, _HEADER_ROWS)] or [0]
        return max(counts), counts.index(max(counts))

    def locate(self, header: Sequence[Any]) -> dict[str, int]:
        places = self.places(header)
        if not places:  # then `header` may be a patient's row, and is not shown
            names = ", ".join(map(repr, dict.fromkeys(self.required or self.optional)))
            raise InputError(f"{self.path} has no header row that names any of the columns {names}.")
        if lacking := [column for column in dict.fromkeys(self.required) if column not in places]:
            present = ", ".join(repr(str(cell).strip()) for cell in header[:40] if str(cell).strip())
            # One match proves no header: in a file without any, a patient's label may be spelt like its column.
            shown = f" Its columns are {present}." if len(places) > 1 or not re.search(r"\d", present) else ""
            raise InputError(f"{self.path} has no column {', '.join(map(repr, lacking))}.{shown}")
        if twice := [column for column, at in places.items() if len(at) > 1]:
            raise InputError(f"{self.path} has more than one column named {twice[0]!r}.")
        return {column: at[0] for column, at in places.items()}


def _loose(name: str) -> str:
    return fold(re.sub(r"[_\ufeff]", " ", name))


def _delimited(path: Path, wanted: _Wanted) -> tuple[pd.DataFrame, str, list[int]]:
    text = io.StringIO(_text(path), newline="")
    top = list(islice(text, _HEADER_ROWS))
    text.seek(0)
    try:
        tried = {mark: wanted.best_row(csv.reader(top, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
        separator = max(tried, key=lambda mark: tried[mark][0])
        # Without `strict`, a quote that is never closed would swallow the rest of the file in silence.
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        cells, overlong = _body(islice(enumerate(reader, 1), tried[separator][1], None), wanted, "str")
    except csv.Error as error:
        line = text.getvalue().count("\n", 0, text.tell())
        raise InputError(f"{path} is not valid CSV: a quote is out of place at or above line {line}.") from error
    return cells, separator, overlong


def _text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(f"{path} holds more than {MAX_TEXT_BYTES / 1e9:g} GB of text. Save it as Parquet.")
    decoded = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if decoded is None:
        raise InputError(f"{path} is not text. Save it as CSV in UTF-8, as Parquet or as an Excel workbook.")
    return str(decoded)


def _workbook(path: Path, wanted: _Wanted, sheet: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [name for name in book.sheet_names if sheet is None or fold(name) == fold(sheet)]
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in names
            }
    except (CalamineError, OSError) as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from error
    if not sheets:
        raise InputError(f"{path} has no sheet {sheet!r}.")
    tried = {name: wanted.best_row(rows) for name, rows in sheets.items()}
    most = max(count for count, _ in tried.values())
    best = [name for name, (count, _) in tried.items() if count == most]
    if most and len(best) > 1:
        raise InputError(f"Sheets {best[0]!r} and {best[1]!r} of {path} both have the columns. Set `data.sheet`.")
    return _body(islice(enumerate(sheets[best[0]], 1), tried[best[0]][1], None), wanted, "object")[0]


def _written(cell: Any) -> str:
    """A header's cell as text. A workbook keeps a column named 2024 as a float."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _body(rows: Iterator[tuple[int, list[Any]]], wanted: _Wanted, dtype: str) -> tuple[pd.DataFrame, list[int]]:
    """The wanted cells below the header, which comes first, by row number; and the rows that are too long."""
    _, header = next(rows, (0, []))
    places = list(wanted.locate(header).items())
    width = len(header)
    kept = {}
    overlong = []
    for number, row in rows:
        if row == header:  # files that were joined repeat it
            continue
        if len(row) != width:
            if "".join(map(str, row[width:])).strip():
                overlong.append(number)
            row += [""] * (width - len(row))
        cells = [row[at] for _, at in places]
        if any(cell != "" for cell in cells):
            kept[number] = cells
        _check_length(wanted.path, len(kept))
    return pd.DataFrame(list(kept.values()), list(kept), [name for name, _ in places], dtype=dtype), overlong


def _parquet(path: Path, wanted: _Wanted) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def cells(column: pa.ChunkedArray) -> pd.Series:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_integer(column.type):  # as floats, long ids would lose digits
            return column.to_pandas(integer_object_nulls=True)
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type) or pa.types.is_boolean(column.type):
            return column.to_pandas()
        return column.cast(pa.string()).to_pandas()

    try:
        with pq.ParquetFile(path) as file:
            _check_length(path, file.metadata.num_rows)
            names = file.schema_arrow.names
            places = {column: names[at] for column, at in wanted.locate(names).items()}
            stored = file.read(list(set(places.values())))
        frame = pd.DataFrame({column: cells(stored[name]) for column, name in places.items()})
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet with plain columns: {error}") from error
    return frame.set_axis(frame.index + 1)


def _frame(frame: pd.DataFrame, wanted: _Wanted) -> pd.DataFrame:
    _check_length(wanted.path, len(frame))
    header = list(frame.columns)
    places = wanted.locate(header) if wanted.required or wanted.places(header) else {}
    numbered = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return pd.DataFrame({column: numbered.iloc[:, at] for column, at in places.items()}, numbered.index)


def _check_length(path: Path | str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
