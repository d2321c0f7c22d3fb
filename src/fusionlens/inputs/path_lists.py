"""Each row's several files: those that a wildcard fits, those in a folder, or those that a cell lists."""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from fusionlens.inputs.paths import files_below, filled, template_columns

if TYPE_CHECKING:
    from fusionlens.sources.table_files import CellTable

_WILDCARD = re.compile(r"(\*\*/|\*+|\?)(?![^{]*\})")  # not in a column's name
_EXPRESSIONS = {"**/": "(?:.*/)?", "?": "[^/]"}
_NOT_WITHIN_A_NUMBER = r"(?!(?<=\d)\d)"
_SEPARATORS = (r"[\r\n;|]", ",", r"(?<=\.[A-Za-z]{3})\s+|(?<=\.[A-Za-z]{4})\s+")  # the first that a cell has
_FILE_ENDING = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}(?=[\s;|,'\"\]]|$)")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")


class _Pattern(NamedTuple):
    """A path as its literal `pieces`, and a regular expression for each of the `gaps` between them."""

    pieces: tuple[str, ...]
    gaps: tuple[str, ...]


def listed_files(template: str, table: CellTable, folder: Path, is_wanted: Callable[[Path], bool]) -> pd.Series:
    """Absolute paths, indexed by their rows, in any number for each.

    A cell that leads to no file as it stands is read as a list. An entry that is named outright is given even if it
    does not exist, so that its lack is noticed.

    Args:
        template: as for `fill_template`, with `*`, `?` and `**/` anywhere. If it is only a field, cells may have those.
        is_wanted: whether a file counts, of those in a folder or that a wildcard fits.
    """
    cells = pd.DataFrame({column: table.ids(column) for column in template_columns(template)}).dropna()
    patterns = _patterns(template, cells, folder)
    # As it stands, a list would give its last file to a field that ends in `:name`.
    is_list = cells.map(lambda cell: len(_FILE_ENDING.findall(cell)) > 1).any(axis=1)
    found = [[] if listed else files for files, listed in zip(_matches(patterns, is_wanted), is_list, strict=True)]

    entries = cells.loc[[not files for files in found]].map(entries_of)
    for column in entries:
        entries = entries.explode(column)
    entries = entries.dropna().astype("str")
    entry_patterns = _patterns(template, entries.reset_index(drop=True), folder)
    is_in_a_list = entries.index.duplicated(keep=False)
    entry_files = _matches(entry_patterns, is_wanted)
    for_entries = [
        files or ([_lacking(pattern)] if listed or _names_a_file(pattern, is_wanted) else [])
        for pattern, files, listed in zip(entry_patterns, entry_files, is_in_a_list, strict=True)
    ]
    paths = pd.Series(found + for_entries, cells.index.append(entries.index), dtype=object)
    return paths.explode().dropna().astype("str")


def entries_of(cell: str) -> list[str]:
    """The entries of a list, as people and programs write one in a cell.

    >>> entries_of("a.png; b, c.png"), entries_of("['a.png', 'b.png']"), entries_of("a 1.png b.png"), entries_of("[]")
    (['a.png', 'b, c.png'], ['a.png', 'b.png'], ['a 1.png', 'b.png'], [])
    """
    if cell[0] + cell[-1] in ("[]", "()", "{}"):
        with suppress(ValueError, TypeError):
            return [str(entry) for entry in json.loads(cell) if entry is not None]
        if re.search("['\"]", cell):
            return [entry for parts in _QUOTED.findall(cell[1:-1]) if (entry := "".join(parts))]
        cell = cell[1:-1]
    separator = next((one for one in _SEPARATORS if re.search(one, cell)), _SEPARATORS[0])
    return [entry.strip() for entry in re.split(separator, cell) if entry.strip()]


def _patterns(template: str, cells: pd.DataFrame, folder: Path) -> list[_Pattern]:
    """For each row of `cells`. A `*` beside a field does not go on with its number: 1 must not get 10's files."""
    if re.fullmatch(r"\{[^{}]+\}", template):
        texts = filled(template, cells.__getitem__, cells.index)
        parts = [_WILDCARD.split(text) for text in texts]
        relative = [_Pattern(tuple(one[::2]), tuple(map(_expression, one[1::2]))) for one in parts]
    else:
        parts_of_all = _WILDCARD.split(template)
        literals = parts_of_all[::2]
        gaps = tuple(
            _expression(wildcard, after_field=before.endswith("}"), before_field=after.startswith("{"))
            for before, wildcard, after in zip(literals, parts_of_all[1::2], literals[1:], strict=False)
        )
        columns = [filled(literal, cells.__getitem__, cells.index).tolist() for literal in literals]
        relative = [_Pattern(pieces, gaps) for pieces in zip(*columns, strict=True)]
    start = folder.absolute()
    # The "x" keeps a slash at the end of the first piece, which a Path would drop.
    return [one._replace(pieces=(str(start / f"{one.pieces[0]}x")[:-1], *one.pieces[1:])) for one in relative]


def _expression(wildcard: str, *, after_field: bool = False, before_field: bool = False) -> str:
    if wildcard in _EXPRESSIONS:
        return _EXPRESSIONS[wildcard]
    return f"{_NOT_WITHIN_A_NUMBER if after_field else ''}[^/]*{_NOT_WITHIN_A_NUMBER if before_field else ''}"


def _lacking(pattern: _Pattern) -> str:
    return "*".join(pattern.pieces)


def _names_a_file(pattern: _Pattern, is_wanted: Callable[[Path], bool]) -> bool:
    path = pattern.pieces[0]
    return not pattern.gaps and not os.path.isdir(path) and is_wanted(Path(path))  # noqa: PTH112 - which never raises


def _matches(patterns: list[_Pattern], is_wanted: Callable[[Path], bool]) -> list[list[str]]:
    """Each pattern's files. A folder stands for the files below it."""
    found: dict[_Pattern, list[str]] = {}
    by_root: dict[str, list[_Pattern]] = defaultdict(list)
    for pattern in dict.fromkeys(patterns):
        path = pattern.pieces[0]
        if pattern.gaps:
            by_root[path.rpartition("/")[0]].append(pattern)
        elif os.path.isdir(path):  # noqa: PTH112
            found[pattern] = [str(file) for file in files_below(Path(path)) if is_wanted(file)]
        else:
            found[pattern] = [path] if os.path.exists(path) else []  # noqa: PTH110
    for root, alike in by_root.items():
        for pattern, files in _fitting(alike, map(str, files_below(Path(root)))).items():
            found[pattern] = [file for file in files if is_wanted(Path(file))]
    return [found[pattern] for pattern in patterns]


def _fitting(patterns: list[_Pattern], files: Iterable[str]) -> dict[_Pattern, list[str]]:
    """The `files` that fit each pattern, or lie in a folder that does, in any letter case.

    Trying every pattern on every file would take their product. So each is tried only where its rarest piece occurs.
    """
    uses = Counter(piece.lower() for pattern in patterns for piece in pattern.pieces)
    keys = {
        pattern: min((piece.lower() for piece in pattern.pieces if piece), key=lambda piece: (uses[piece], -len(piece)))
        for pattern in patterns
    }
    candidates: dict[str, list[str]] = {key: [] for key in keys.values()}
    lengths = {len(key) for key in candidates}
    for file in files:
        text = file.lower()
        runs = {text[start : start + length] for length in lengths for start in range(len(text) - length + 1)}
        for key in candidates.keys() & runs:
            candidates[key].append(file)

    fitting = {}
    for pattern, key in keys.items():
        pairs = zip(pattern.pieces, (*pattern.gaps, ""), strict=True)
        expression = "".join(re.escape(piece) + gap for piece, gap in pairs).removesuffix("/") + "(?:/.*)?"
        fitting[pattern] = [file for file in candidates[key] if re.fullmatch(expression, file, re.IGNORECASE)]
    return fitting
