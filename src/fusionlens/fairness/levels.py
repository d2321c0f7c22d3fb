"""The groups of a column, and of two columns crossed. None is a small group, or leaves one over."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fusionlens import privacy
from fusionlens.spelling import fold

UNKNOWN = "(not recorded)"
CROSS = " \N{MULTIPLICATION SIGN} "
# A column with one of these words in its name tells where or how care was given, and not what the patient has.
SETTINGS = (
    *("site", "hospital", "centre", "center", "clinic", "facility", "institution", "department", "ward", "source"),
    *("scanner", "device", "machine", "camera", "manufacturer", "vendor", "protocol", "view"),
)
_CODES = ("id", "code", "unit")  # whole numbers in a column with such a word in its name are no measurement
MOST_GROUPS = 50  # of one column
_MOST_CELLS = 36  # of two columns crossed
_MOST_JOINED = 3  # names, in the name of a group that was merged from several


@dataclass(frozen=True)
class Levels:
    """Rows divided into groups.

    Attributes:
        column: what divides them, such as "sex".
        codes: each row's group, as a position in `names`.
        names: such as "F".
        descriptions: each group as the end of a sentence "where ...", such as "sex is F".
    """

    column: str
    codes: np.ndarray
    names: tuple[str, ...]
    descriptions: tuple[str, ...]

    @classmethod
    def named(cls, column: str, codes: np.ndarray, names: list[str]) -> "Levels":
        """Groups that are the values `names` of one column."""
        spoken = {UNKNOWN: "not recorded", privacy.OTHER: "one of the rarer values"}
        return cls(column, codes, tuple(names), tuple(f"{column} is {spoken.get(name, name)}" for name in names))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def has_pool(self) -> bool:
        """Whether rare values were pooled."""
        return any(name == privacy.OTHER or name.endswith(" and a few others") for name in self.names)


def is_measurement(values: pd.Series) -> bool:
    """Whether a column holds so many different numbers that it is divided into ranges. Codes are not."""
    if not pd.api.types.is_numeric_dtype(values) or values.nunique() <= privacy.MOST_LEVELS:
        return False
    name = str(values.name)
    names_codes = names_a_setting(name) or any(word in _CODES for word in _words(name))
    return not (names_codes and (values.dropna() % 1 == 0).all())


def names_a_setting(column: str) -> bool:
    """Whether a column's name has one of the words of `SETTINGS`.

    >>> [names_a_setting(name) for name in ("HospitalID", "wardid", "View Position", "parasite")]
    [True, True, True, False]
    """
    return any(word.removesuffix("id") in SETTINGS for word in _words(column))


def _words(column: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)]


def group_levels(values: pd.Series, patients: np.ndarray) -> Levels:
    """A column's groups, in the order of a report: thirds of a measurement, or the commonest categories.

    >>> group_levels(pd.Series(np.arange(90.0), name="age"), patients=np.arange(90)).names
    ('under 29.7', '29.7 to under 59.3', '59.3 and over')
    """
    values = values.reset_index(drop=True).infer_objects()
    codes, names = _thirds(values) if is_measurement(values) else _categories(values)
    text = pd.Series(np.array([*names, UNKNOWN], object)[codes], dtype="str")
    pooled_codes, pooled_names = pd.factorize(privacy.pooled(text, patients, _most_named(text, patients)))

    # A level that took in rarer values has a new name, and stands where the first of its values would.
    places = {name: place for place, name in enumerate([*names, privacy.OTHER, UNKNOWN])}
    first_places = pd.Series(np.where(codes < 0, len(names) + 1, codes)).groupby(pooled_codes).min()
    order = np.argsort([places.get(name, first) for name, first in zip(pooled_names, first_places, strict=True)])
    return Levels.named(str(values.name), np.argsort(order)[pooled_codes], list(pooled_names[order]))


def crossed_levels(first: Levels, second: Levels, patients: np.ndarray) -> Levels | None:
    """The groups of two columns together; None if they add nothing to the columns alone.

    Withholding a small group would not hide it, as the columns' own counts give it away. So values are merged, the
    rarest first, until no crossed group is small and they are not too many.
    """
    sides = [first, second]
    merged: list[list[int]] = [[], []]
    while True:
        down, across = (_with_merged(side, codes) for side, codes in zip(sides, merged, strict=True))
        cells = down.codes * len(across) + across.codes
        sizes = patient_counts(cells, patients, len(down) * len(across)).reshape(len(down), len(across))
        if min(sizes.shape) < 2 or np.count_nonzero(sizes) == max(sizes.shape):  # or one is nested in the other
            return None
        small = (sizes > 0) & (sizes < privacy.SMALLEST_GROUP)
        if not small.any() and sizes.size <= _MOST_CELLS:
            break
        side, code = _next_to_merge(sides, merged, small[down.codes, across.codes])
        merged[side].append(code)

    kept, codes = np.unique(cells, return_inverse=True)
    pairs = [divmod(cell, len(across)) for cell in kept]
    return Levels(
        column=first.column + CROSS + second.column,
        codes=codes,
        names=tuple(down.names[i] + CROSS + across.names[j] for i, j in pairs),
        descriptions=tuple(f"{down.descriptions[i]} and {across.descriptions[j]}" for i, j in pairs),
    )


def patient_counts(codes: np.ndarray, patients: np.ndarray, groups: int) -> np.ndarray:
    """The number of patients who have a row in each group."""
    return np.bincount(pd.unique(patients * groups + codes) % groups, minlength=groups)


def _most_named(text: pd.Series, patients: np.ndarray) -> int:
    """How many of a column's values get a group of their own.

    Other tables name `privacy.MOST_LEVELS`. To name more, the pool must stand by itself: if it joined the commonest
    value, that group would differ from theirs by a small one.
    """
    common = privacy.common_values(text, patients).index
    if len(common) <= privacy.MOST_LEVELS:
        return privacy.MOST_LEVELS
    named = common[:MOST_GROUPS]
    return len(named) - privacy.is_small(privacy.group_size(~text.isin(named), patients))


def _next_to_merge(sides: list[Levels], merged: list[list[int]], in_small_cell: np.ndarray) -> tuple[int, int]:
    """The side and the code of the value to merge next: the rarest that has a small crossed group, else the rarest.

    A column with two values left is spared while the other has more, since merging those would end the crossing.
    """
    options = []
    for side, levels in enumerate(sides):
        rows = np.bincount(levels.codes)
        has_small_cell = np.bincount(levels.codes, in_small_cell) > 0
        is_last = len(levels) - max(len(merged[side]) - 1, 0) <= 2
        free = [code for code in range(len(levels)) if code not in merged[side]]
        options += [(is_last, not has_small_cell[code], rows[code], side, code) for code in free]
    *_, side, code = min(options)
    return side, code


def _with_merged(levels: Levels, merged: list[int]) -> Levels:
    """`levels` with the groups whose codes are in `merged` made one, which stands last."""
    if len(merged) < 2:
        return levels
    kept = [code for code in range(len(levels)) if code not in merged]
    new_codes = np.full(len(levels), len(kept))
    new_codes[kept] = np.arange(len(kept))
    joined = (
        " or ".join(levels.names[code] for code in sorted(merged)) if len(merged) <= _MOST_JOINED else privacy.OTHER
    )
    return Levels.named(levels.column, new_codes[levels.codes], [*(levels.names[code] for code in kept), joined])


def _thirds(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each number's third, or -1 for a gap, and the thirds' names in rising order."""
    numbers = values.to_numpy(float, na_value=np.nan)
    edges = sorted({rounded(edge) for edge in np.quantile(numbers[np.isfinite(numbers)], [1 / 3, 2 / 3])})
    middle = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    names = [f"under {edges[0]:g}", *middle, f"{edges[-1]:g} and over"]
    return np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, side="right")), names


def _categories(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each value's position, or -1 for a gap, and the values as text, in their own order or else the alphabet's.

    As in a study's table, spellings of one value are joined under the commonest, and blank text is a gap.
    """
    has_order = isinstance(values.dtype, pd.CategoricalDtype) or pd.api.types.is_numeric_dtype(values)
    codes, uniques = pd.factorize(values, sort=has_order)
    spellings = [as_text(value).strip() for value in uniques]
    rarest_first = np.argsort(np.bincount(codes[codes >= 0], minlength=len(uniques)), kind="stable")
    commonest = {fold(spellings[code]): spellings[code] for code in rarest_first} | {"": None}
    texts = np.array([commonest[fold(spelling)] for spelling in spellings], object)
    text_codes, names = pd.factorize(texts, sort=not has_order)
    return np.append(text_codes, -1)[codes], list(names)


def rounded(edge: float) -> float:
    """The end of a range, to three digits."""
    return float(f"{edge:.3g}")


def as_text(value: Any) -> str:
    """A category as a report names it. A code that a gap turned into a float loses its ".0"."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)
