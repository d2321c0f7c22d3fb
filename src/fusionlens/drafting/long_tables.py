"""Tables beside the cases' own that have a line for each time, and so could be a series."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fusionlens.drafting import names
from fusionlens.drafting.inputs import DraftInput, Namer
from fusionlens.errors import InputError
from fusionlens.sources.table_files import matching_tables, read_table
from fusionlens.sources.table_files.files import read_column_names

_MOST_TABLES = 20
_MOST_BYTES = 20_000_000  # of a table whose lines are counted; a larger one is taken to be long
_LINES_A_KEY = 3
_TIME = re.compile(r"\w*time(stamp)?\b|\b(hours?|minutes?|offset|iculos)\b")
_NAMES = re.compile(r"(item|test|lab|variable|parameter|measurement|concept|analyte)( ?(name|id|code))?|name")
_VALUES = re.compile(r"(value|result)( ?num\w*)?")
_REASON = (
    "It has a line for each time. Set a `window` that ends before the outcome, and keep in `columns` only what is "
    "known by then. For timestamps, name the cases' column as `start` or `end`."
)


def series_beside(file: Path, keys: Sequence[str], namer: Namer) -> Iterator[DraftInput]:
    """An input for each long table beside `file` with one of its `keys`. Each is left out, for lack of a window."""
    others = [other for other in matching_tables(file.parent, "*") if other != file]
    for other in others[:_MOST_TABLES]:
        with suppress(InputError):
            if settings := _settings(other, keys):
                yield DraftInput(namer.name(other.name.partition(".")[0]), settings, (other.name,), reason=_REASON)


def _settings(file: Path, keys: Sequence[str]) -> dict[str, Any] | None:
    header = read_column_names(file, [], optional=keys)
    key = next((key for key in keys if key in header.spellings), None)
    phrases = {name: names.phrase(name) for name in header.names if name not in header.spellings.values()}
    time = next((name for name, phrase in phrases.items() if _TIME.search(phrase)), None)
    if not (key and time and len(phrases) > 1):
        return None
    if file.stat().st_size <= _MOST_BYTES:
        owners = read_table(file, [key], strict=False).text(key)
        if len(owners) < _LINES_A_KEY * owners.nunique():
            return None
    settings: dict[str, Any] = {"kind": "series", "table": file.name, "using": key, "time": time, "columns": "*"}
    labels, values = ([name for name in phrases if words.fullmatch(phrases[name])] for words in (_NAMES, _VALUES))
    if labels and values:
        settings |= {"names": labels[0], "values": max(values, key=len)}  # `valuenum` rather than `value`
    return settings | {"window": 24}
