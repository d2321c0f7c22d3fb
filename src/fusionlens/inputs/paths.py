"""Build each row's file path from a template such as `images/{Patient ID}/{Image Index:stem}.jpg`."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from stat import S_ISREG
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from fusionlens.sources.table_files import CellTable

_FIELD = re.compile(r"\{([^{}]+?)(?::(stem|name|0\d+))?\}")
_ANY_FOLDER, _ANY_SUFFIX = "**/", ".*"


def template_columns(template: str) -> list[str]:
    """The columns that the template names."""
    return [field[1] for field in _FIELD.finditer(template)]


def fill_template(
    template: str,
    table: CellTable,
    folder: Path,
    suffixes: tuple[str, ...],
    noun: str,
    *,
    folders: bool = False,
    advice: str = "",
) -> pd.Series:
    """Absolute paths, absent where a cell is.

    A field may end in `:name` (no folders), `:stem` (nor suffix) or `:05` (padded with zeros). A template that
    begins with `**/` looks in every folder below `folder`, and one that ends in `.*` takes any of `suffixes`.

    Args:
        noun: what a message calls one file.
        folders: whether such a search finds folders too.
        advice: a further sentence for a row that several files fit.
    """
    folder = folder.absolute()
    pattern = template.removeprefix(_ANY_FOLDER).removesuffix(_ANY_SUFFIX)
    paths = filled(pattern, table.ids, table.cells.index)
    if pattern != template:
        any_suffix = suffixes if template.endswith(_ANY_SUFFIX) else None
        paths, ambiguous = _search(paths, folder, template.startswith(_ANY_FOLDER), any_suffix, folders)
        cause = f"more than one {noun} file that fits the template; make `path` more exact"
        table.reject(ambiguous, f"{cause}. {advice}" if advice and table.strict else cause)
    return paths.map(lambda path: str(folder / path), na_action="ignore").astype("str")


def filled(template: str, cells_of: Callable[[str], pd.Series], rows: pd.Index) -> pd.Series:
    """For each of `rows`, the template with its fields filled in. `cells_of` gives a column's cells."""
    paths = pd.Series("", rows, dtype="str")
    end = 0
    for field in _FIELD.finditer(template):
        paths = paths + template[end : field.start()] + _part(cells_of(field[1]), field[2])
        end = field.end()
    return (paths + template[end:]).str.replace("\\", "/")


def files_below(folder: Path) -> Iterator[Path]:
    """Every file that is not hidden, in a fixed order. Links to folders are followed, each once."""
    seen = set()
    for parent, below, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        below[:] = [] if real in seen else sorted(name for name in below if not name.startswith("."))
        if real not in seen:
            yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        seen.add(real)


def file_sizes(paths: Iterable[str]) -> np.ndarray:
    """In bytes; -1 for what is no file or cannot be looked up, as the system's error would quote a patient's path."""

    def size(path: str) -> int:
        try:
            status = os.stat(path)  # noqa: PTH116 - making the Path would take longer than the call
        except (OSError, ValueError):
            return -1
        return status.st_size if S_ISREG(status.st_mode) else -1

    return np.fromiter(map(size, paths), np.int64)


def _part(cells: pd.Series, modifier: str | None) -> pd.Series:
    if modifier is None:
        return cells
    if modifier.isdigit():
        return cells.str.zfill(int(modifier))
    names = cells.str.replace(r"^.*[/\\]", "", regex=True)
    return names if modifier == "name" else names.str.replace(r"\.[A-Za-z][A-Za-z0-9]*(\.gz)?$", "", regex=True)


def _search(
    paths: pd.Series, folder: Path, any_folder: bool, suffixes: tuple[str, ...] | None, folders: bool
) -> tuple[pd.Series, pd.Series]:
    """The file below `folder` that each path stands for, and where several fit. With `suffixes`, paths have none."""
    files_by_path = defaultdict(list)
    files = list(files_below(folder))
    if folders and suffixes is None:
        parents = {file.parent for file in files}
        files += sorted({one for parent in parents for one in (parent, *parent.parents) if folder in one.parents})
    for file in files:
        ending = "" if suffixes is None else next(filter(file.name.lower().endswith, suffixes), None)
        if ending is not None:
            parts = (*file.parts[len(folder.parts) : -1], file.name[: len(file.name) - len(ending)])
            for start in range(len(parts) if any_folder else 1):
                files_by_path["/".join(parts[start:]).casefold()].append(str(file))
    matches = [files_by_path.get(path.casefold(), [path]) if isinstance(path, str) else [None] for path in paths]
    ambiguous = pd.Series([len(files) > 1 for files in matches], paths.index, dtype=bool)
    return pd.Series([files[0] for files in matches], paths.index, dtype="str").mask(ambiguous), ambiguous
