"""Tell rows of units, codes or further names, under a table's header, from its first patients."""

import re
from collections import Counter
from collections.abc import Sequence

from fusionlens.sources.table_files.number_text import INFINITIES, LIMIT, MARKS, number_pattern
from fusionlens.sources.table_files.words import ABSENT, NO_NUMBER
from fusionlens.spelling import fold

_SAMPLE = 50  # rows
_NUMBER = re.compile("|".join(number_pattern(mark) for mark in MARKS))
_NO_VALUE = frozenset((*ABSENT, *NO_NUMBER))


def legend_rows(rows: Sequence[Sequence[str]], most: int) -> int:
    """How many of the first of `rows`, which are of one length, explain the columns and hold no patient.

    >>> legend_rows([["", "(years)"], ["P1", "61"], ["P2", "48"]], 3)
    1
    >>> legend_rows([["P0", "sixty"], ["P1", "61"], ["P2", "48"]], 3)
    0
    """
    count = 0
    while count < min(most, len(rows) - 1) and _is_legend(rows[count], rows[count + 1 : count + 1 + _SAMPLE]):
        count += 1
    return count


def _is_legend(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """It has words where the others have numbers, nothing like theirs, and more of that than one typo would give."""
    words = 0  # in columns of numbers
    usual = 0  # cells like those below
    explains = lacks_id = False
    for at, written in enumerate(row):
        cell = fold(written)
        if cell in _NO_VALUE:
            lacks_id |= not cell and all(other[at] for other in below[len(below) // 2 :])
            continue
        if _is_number(cell):
            usual += 1
            continue
        others = [value for other in below if (value := fold(other[at])) not in _NO_VALUE]
        among_numbers = bool(others) and 2 * sum(map(_is_number, others)) >= len(others)
        if cell in others or (not among_numbers and _has_usual_shape(cell, others)):
            usual += 1
        elif among_numbers or _explains(cell):
            words += 1
            explains |= _explains(cell)
    return words > 0 and usual <= words // 10 and (words > 1 or explains or lacks_id)


def _is_number(cell: str) -> bool:
    return cell in INFINITIES or bool(_NUMBER.fullmatch(re.sub(LIMIT, "", cell)))


def _explains(cell: str) -> bool:
    """As in (years) or 0 = no."""
    return bool(re.fullmatch(r"[(\[{].*[)\]}]|.*\w ?= ?\w.*", cell))


def _has_usual_shape(cell: str, others: list[str]) -> bool:
    """Whether letters, digits and marks follow each other as in many of `others`, which is so for ids and dates."""
    shapes = Counter(map(_shape, others))
    return "9" in _shape(cell) and 3 * shapes[_shape(cell)] >= len(others) > 0


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))
