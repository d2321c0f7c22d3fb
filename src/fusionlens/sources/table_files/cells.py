"""Turn a table's text into ids, categories and numbers."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fusionlens.errors import InputError
from fusionlens.spelling import fold, tidy

_ABSENT = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n")
# As categories these can mean something: a smoking history of "none", a test result of "-".
_NO_NUMBER = ("none", "unknown", "missing", "nc", "np", "nd", "-", "--", "\u2013", "\u2014", ".", "?")


def _number_pattern(decimal: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class CellTable:
    """Columns of text, indexed by their row number in the file. An absent cell is NaN.

    A cell that cannot be parsed raises if `strict`. Otherwise it becomes absent, and `problems` says why.
    """

    def __init__(
        self,
        cells: pd.DataFrame,
        path: Path,
        decimal: Literal[".", ","] | None = None,
        strict: bool = True,
        separator: str | None = None,
    ) -> None:
        cells = cells.apply(lambda column: column.str.strip()) if len(cells) else cells
        absent = {name: cells[name].str.lower().isin(_ABSENT) for name in cells}
        self.cells = cells.mask(pd.DataFrame(absent)).dropna(how="all")
        self.path, self.strict = path, strict
        self.problems = pd.Series("", self.cells.index, dtype="str")
        self._decimal, self._separator = decimal, separator

    def __contains__(self, column: object) -> bool:
        return column in self.cells

    def reject(self, bad: pd.Series, cause: str) -> None:
        """Raise for the `bad` rows, or note their problem. `cause` completes "this row has ..."."""
        if not bad.any():
            return
        if not self.strict:
            self.problems[bad] = (self.problems[bad] + f" The row has {cause}.").str.strip()
            return
        first, count = bad.idxmax(), bad.sum()
        which = f"Row {first} of {self.path} has"
        if count > 1:
            which = f"{count:,} rows of {self.path}, the first of them row {first}, have"
        raise InputError(f"{which} {cause}.", self.cells[bad].reset_index(names="row in file"))

    def ids(self, column: str) -> pd.Series:
        """Text as it stands, leading zeros included."""
        ids = self.cells[column].str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        rounded = ids.str.fullmatch(r"\d[.,]\d+[Ee]\+\d+", na=False)
        self.reject(rounded, f"an id in {column!r} that a spreadsheet has rounded; export that column as text")
        return ids

    def categories(self, column: str) -> pd.Series:
        """Spellings that differ only by letter case or spaces become the commonest of them."""
        counts = self.cells[column].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        chosen: dict[str, str] = {}
        spelling = {text: chosen.setdefault(fold(text), tidy(text)) for text in counts.index}
        return self.cells[column].map(spelling).astype("str")

    def numbers(self, column: str) -> pd.Series:
        """Floats, written with a decimal point or comma, with or without marks between thousands."""
        text = _number_text(self.cells[column])
        fits = {mark: text.str.fullmatch(pattern, na=False) for mark, pattern in _NUMBER.items()}
        values = {
            mark: text.where(fit).str.replace(f"[^0-9e+\\-{mark}]", "", regex=True).str.replace(",", ".").astype(float)
            for mark, fit in fits.items()
        }
        numbers = values["."].fillna(values[","])
        unclear = fits["."] & fits[","] & (values["."] != values[","])  # such as 1,234
        if unclear.any():
            if mark := self._decimal or _decimal_mark(text) or self._decimal_of_file(text[unclear]):
                numbers[unclear] = values[mark][unclear]
            else:
                self.reject(
                    unclear, f"a number in {column!r} whose mark may be for decimals or thousands; set `data.decimal`"
                )
                numbers[unclear] = np.nan
        bad = text.notna() & ~unclear & ~np.isfinite(numbers)
        self.reject(bad, f"a value in {column!r} that is not a number")
        return numbers.mask(bad)

    def _decimal_of_file(self, unclear: pd.Series) -> str | None:
        commas = unclear.str.contains(",", regex=False).any()
        if self._separator in (None, ",") and not commas:
            return "."
        if len(self._marks) == 1:
            return next(iter(self._marks))
        # Semicolons are what spreadsheets save where the comma is the decimal mark.
        if self._separator == ";":
            return "," if commas else None
        return None if commas else "."

    @cached_property
    def _marks(self) -> set[str]:
        return {mark for name in self.cells if (mark := _decimal_mark(_number_text(self.cells[name])))}


def _number_text(cells: pd.Series) -> pd.Series:
    text = cells.str.lower().str.replace("\u2212", "-").str.replace("[\u00a0\u202f\u2009\u2019]", " ", regex=True)
    return text.mask(text.isin(_NO_NUMBER))


def _decimal_mark(text: pd.Series) -> str | None:
    """The mark that some numbers can only be read with, unless others need the other."""
    point, comma = (text.str.fullmatch(pattern, na=False) for pattern in _NUMBER.values())
    marks = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    return marks[0] if len(marks) == 1 else None
