"""Turn a table's cells into ids, categories and numbers."""

from functools import cached_property
from numbers import Number
from pathlib import Path
from typing import Any, Literal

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
    """A table's cells, indexed by their row number in the file. An absent cell is NaN.

    A cell is text, or a number if its file or data frame says so. Such a number is taken as it is, and never parsed.

    Args:
        path: what messages call the table.
        decimal: the decimal mark of text that can be read both ways, such as 1,234.
        strict: whether a cell that cannot be parsed raises. If not, it becomes absent, and `problems` says why.
        separator: of a text file's cells, which hints at its decimal mark.
    """

    def __init__(
        self,
        cells: pd.DataFrame,
        path: Path | str,
        decimal: Literal[".", ","] | None = None,
        strict: bool = True,
        separator: str | None = None,
        *,
        keep_empty_rows: bool = False,
    ) -> None:
        self.cells = pd.DataFrame({name: _cleaned(cells[name]) for name in cells}, cells.index)
        if not keep_empty_rows:
            self.cells = self.cells.dropna(how="all")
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
        first = bad.idxmax()
        count = bad.sum()
        which = f"Row {first} of {self.path} has"
        if count > 1:
            which = f"{count:,} rows of {self.path}, the first of them row {first}, have"
        raise InputError(f"{which} {cause}.", self.cells[bad].reset_index(names="row in file"))

    def text(self, column: str) -> pd.Series:
        """Every cell as text. A whole number has no decimals, although a workbook keeps even ids as floats."""
        text, numbers = _parts(self.cells[column])
        if numbers.isna().all():
            return text
        return text.fillna(numbers.astype("str").str.removesuffix(".0"))

    def ids(self, column: str) -> pd.Series:
        """Text as it stands, leading zeros included."""
        ids = self.text(column).str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        rounded = ids.str.fullmatch(r"\d[.,]\d+[Ee]\+\d+", na=False)
        self.reject(rounded, f"an id in {column!r} that a spreadsheet has rounded; export that column as text")
        return ids

    def categories(self, column: str) -> pd.Series:
        """Spellings that differ only by letter case or spaces become the commonest of them."""
        cells = self.text(column)
        counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        chosen: dict[str, str] = {}
        spelling = {text: chosen.setdefault(fold(text), tidy(text)) for text in counts.index}
        return cells.map(spelling).astype("str")

    def numbers(self, column: str) -> pd.Series:
        """Floats. Text may have a decimal point or comma, with or without marks between thousands."""
        text, typed = _parts(self.cells[column])
        numbers = pd.Series(typed.to_numpy(np.float64, na_value=np.nan), typed.index)
        unreadable = np.isinf(numbers)
        if text.notna().any():
            parsed, not_a_number = self._parsed(_number_text(text), column)
            numbers = numbers.fillna(parsed)
            unreadable |= not_a_number
        self.reject(unreadable, f"a value in {column!r} that is not a number")
        return numbers.mask(unreadable)

    def _parsed(self, text: pd.Series, column: str) -> tuple[pd.Series, pd.Series]:
        """The numbers that `text` spells, and where it spells none."""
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
        return numbers, text.notna() & ~unclear & ~np.isfinite(numbers)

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
        """The decimal marks that the columns of text prove."""
        texts = (_parts(self.cells[name])[0] for name in self.cells)
        return {mark for text in texts if (mark := _decimal_mark(_number_text(text)))}


def _cleaned(cells: pd.Series) -> pd.Series:
    """A column as text, as numbers, or as a mix of the two; without stray spaces and words for an absent cell."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    text, numbers = _parts(cells)
    text = text.str.strip()
    text = text.mask(text.str.lower().isin(_ABSENT))
    return text if numbers.isna().all() else numbers.where(numbers.notna(), text.astype(object))


def _parts(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """A column's cells of text, and those that are numbers. Each has NaN in place of the others."""
    if pd.api.types.is_numeric_dtype(cells):
        return pd.Series(np.nan, cells.index, dtype="str"), cells
    if cells.dtype != object:
        return cells.astype("str"), pd.Series(np.nan, cells.index)
    is_number = cells.map(_is_number).astype(bool)
    return cells.mask(is_number).map(str, na_action="ignore").astype("str"), cells.where(is_number)


def _is_number(cell: Any) -> bool:
    return isinstance(cell, Number | np.bool_) and not isinstance(cell, complex)


def _number_text(cells: pd.Series) -> pd.Series:
    text = cells.str.lower().str.replace("\u2212", "-").str.replace("[\u00a0\u202f\u2009\u2019]", " ", regex=True)
    return text.mask(text.isin(_NO_NUMBER))


def _decimal_mark(text: pd.Series) -> str | None:
    """The mark that some numbers can only be read with, unless others need the other."""
    point = text.str.fullmatch(_NUMBER["."], na=False)
    comma = text.str.fullmatch(_NUMBER[","], na=False)
    marks = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    return marks[0] if len(marks) == 1 else None
