"""The lines of a long table, from its files or from the cells of a data frame that carries them."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.inputs.timelines.timed import TimedKind
from fusionlens.inputs.wildcards import fitting, is_pattern
from fusionlens.sources.case_files import Saving
from fusionlens.sources.table_files import CellTable, read_table
from fusionlens.sources.table_files.combining import row_keys
from fusionlens.sources.table_files.files import read_column_names
from fusionlens.spelling import fold

MAX_LINES = 10_000_000  # of one file
_CASE = "(case)"
_LISTS = (list, tuple, np.ndarray)


@dataclass(frozen=True)
class Lines:
    """Some lines of a long table, with a code from 0 for the key of each line and of each case; -1 for no match."""

    table: CellTable
    line_keys: np.ndarray
    case_keys: np.ndarray


def carrying_column(frame: pd.DataFrame | None, name: str, spec: TimedKind) -> str | None:
    """The column of a request or a data frame in which each case carries its own readings."""
    names = {fold(spelling) for spelling in (name, *spec.column_names(name))}
    return None if frame is None else next((column for column in frame if fold(str(column)) in names), None)


def carried_lines(name: str, spec: TimedKind, cells: pd.Series, cases: CellTable, saving: Saving) -> Lines:
    """The lines in `cells`, one for each of `cases`: a list of lines, a mapping of columns, or either as JSON."""
    wanted = _wanted(spec)
    lines: list[dict[str, Any]] = []
    is_faulty = pd.Series(False, cases.cells.index)
    for position, cell in enumerate(cells):
        own = _as_lines(cell)
        is_faulty.iloc[position] = own is None
        lines += [
            {fold(str(column)): value for column, value in line.items()} | {_CASE: position} for line in own or ()
        ]
        if len(lines) > MAX_LINES:
            raise InputError(f"The cases carry more than {MAX_LINES:,} lines of {name!r}, which is the limit.")
    cases.reject(is_faulty, f"a cell for {name!r} that is no list of lines, each with its {spec.time!r} and values")
    frame = pd.DataFrame(
        {column: pd.Series([line.get(fold(column)) for line in lines], dtype=object) for column in wanted}
    )
    frame = frame.set_axis(frame.index + 1)
    table = CellTable(frame, f"the lines of {name!r}", saving.decimal, cases.strict, keep_empty_rows=True)
    return Lines(table, np.array([line[_CASE] for line in lines], int), np.arange(len(cells)))


def file_lines(spec: TimedKind, files: Sequence[Path], cases: CellTable, saving: Saving) -> Iterator[Lines]:
    """The lines of each file in turn. `spec` has its keys, and no pattern for a column."""
    has_column = dict.fromkeys(() if spec.names else spec.columns, False)
    for file in files:
        table = read_table(
            file,
            [*spec.keys.values(), *(column for column in _wanted(spec) if column not in has_column)],
            optional=has_column,
            sheet=spec.sheet,
            decimal=saving.decimal,
            encoding=saving.encoding,
            strict=cases.strict,
            most_rows=MAX_LINES,
        )
        has_column |= {column: True for column in has_column if column in table}
        yield Lines(table, *_key_codes(table, cases, spec.keys))
    for column in (column for column, found in has_column.items() if not found):
        if cases.strict:
            raise InputError(f"{files[0] if len(files) == 1 else spec.table} has no column {column!r}.")
        cases.notes.append(f"{Path(spec.table).name} has no column {column!r}, so every patient lacks it.")


def with_found_columns(
    name: str, spec: TimedKind, files: Sequence[Path], saving: Saving, keys: Sequence[str], reserved: Collection[str]
) -> TimedKind:
    """The input with its `using`, and with the files' columns in place of its patterns.

    Args:
        keys: the cases' columns that could join the two tables, the preferred one first.
        reserved: columns that no pattern takes, such as the label.

    Raises:
        InputError: if the files have none of the `keys`, or a pattern fits no column.
    """
    has_patterns = not (spec.names or spec.trained) and any(map(is_pattern, spec.columns))
    if spec.using and not has_patterns:
        return spec
    kept_out = [spec.time, *keys, *spec.keys.values(), *reserved, *spec.keys, *spec.time_columns]
    options: dict[str, Any] = {
        "optional": [*kept_out, *_wanted(spec)],
        "sheet": spec.sheet,
        "encoding": saving.encoding,
    }
    header, *others = [read_column_names(file, [], **options) for file in (files if has_patterns else files[:1])]
    for other in others:
        header = header.together_with(other)
    using = spec.using or [key for key in keys if key in header.spellings][:1]
    if not using:
        raise InputError(
            f"{files[0]} has no column {' or '.join(map(repr, keys))} to join it to the cases by. "
            f"Set `inputs.{name}.using`, as in {{the cases' column: its name there}}."
        )
    barred = {header.spellings.get(column) for column in kept_out}
    free = [column for column in header.names if column not in barred]
    columns = matched_names(name, spec, free, header.spellings) if has_patterns else spec.columns
    return spec.model_copy(update={"using": using if isinstance(using, dict) else tuple(using), "columns": columns})


def matched_names(name: str, spec: TimedKind, offered: Sequence[str], spellings: Mapping[str, str]) -> tuple[str, ...]:
    """The input's `columns`, with each pattern replaced by the `offered` names that fit it.

    Args:
        spellings: for each of its `columns` that is a name in the table, how that spells it.
    """
    listed = {spellings[entry] for entry in spec.columns if entry in spellings}
    columns = []
    for entry in spec.columns:
        if entry in spellings or not is_pattern(entry):
            columns.append(entry)
        elif found := fitting(entry, offered):
            columns += [column for column in found if column not in listed]
        else:
            raise InputError(f"`inputs.{name}.columns` has {entry!r}, which fits no measurement in {spec.table}.")
    return tuple(dict.fromkeys(columns))


def _wanted(spec: TimedKind) -> list[str]:
    return [spec.time, *((spec.names, spec.values) if spec.names and spec.values else spec.columns)]


def _key_codes(lines: CellTable, cases: CellTable, keys: Mapping[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """Only the first line of each key is looked at, as a key stands on hundreds."""
    theirs = list(dict.fromkeys(keys.values()))
    groups = lines.cells.groupby(theirs, sort=False, dropna=False).ngroup()
    case_keys, first_keys = row_keys(cases, lines.take(~groups.duplicated()), keys)
    case_codes, known = pd.factorize(case_keys)
    return known.get_indexer(first_keys)[groups.to_numpy()], case_codes


def _as_lines(cell: Any) -> list[Mapping[Any, Any]] | None:
    """None if the cell is in no such form. Text is JSON, and never a path."""
    try:
        if isinstance(cell, str):
            cell = json.loads(cell) if cell.strip() else None
        if isinstance(cell, pd.DataFrame):
            cell = cell.to_dict("records")
        if isinstance(cell, Mapping) and all(isinstance(column, _LISTS) for column in cell.values()):
            cell = [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
    except (ValueError, RecursionError):
        return None
    if isinstance(cell, _LISTS):
        return list(cell) if all(isinstance(line, Mapping) for line in cell) else None
    return [] if pd.isna(cell) is True else None
