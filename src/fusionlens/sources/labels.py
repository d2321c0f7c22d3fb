"""How a column of a user's table gives the label."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, Self

import pandas as pd
from pydantic import Field, model_validator

from fusionlens import privacy
from fusionlens.errors import InputError
from fusionlens.section import Section, Values
from fusionlens.sources.table_files import CellTable
from fusionlens.sources.table_files.words import ABSENT, NOT_KNOWN
from fusionlens.spelling import fold, plain

MAX_CLASSES = 50
_MOST_NAMED = 12
_BLANK = ""
_SYNONYMS = {
    **dict.fromkeys(("true", "yes", "y", "positive", "pos"), "1"),
    **dict.fromkeys(("false", "no", "n", "negative", "neg"), "0"),
}
_SEPARATORS = re.compile("[|;,/+&\n\r\t\u00b7\u30fb]|[.](?![0-9])")  # that people put between a list's items
_AROUND_ITEMS = " []{}'\"."  # as in ['mass', 'edema'], or a full stop after the last


class Label(Section):
    """The `data.label` of a study: a column, and which of its values mean what. "" is an empty cell."""

    column: str = "label"
    positive: Values = ()  # 1, yes or true by default
    negative: Values = ()  # needed if there are several other values
    exclude: Values = ()  # rows with these are left out
    exclude_others: bool = False  # whether rows with a value that has no class are left out too, or stop the run
    separator: str | None = Field(None, min_length=1)  # each cell is a list: positive if it holds a `positive`
    classes: Values = Field((), max_length=MAX_CLASSES)  # in place of the above, each class's value
    names: Values = ()  # what the report calls the classes, the negative one first
    allow_unused: bool = False  # whether values may be listed that the table never has, as in a whole set of codes

    @model_validator(mode="before")
    @classmethod
    def _column_alone(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.classes and (self.positive or self.negative or self.separator or len(self.classes) < 2):
            raise ValueError("`classes` lists two or more values, and excludes `positive`, `negative` and `separator`")
        needless = [value for value in self._negative_values if not _SEPARATORS.search(value)]
        if self.separator and (needless or not self.positive):
            raise ValueError(
                '`separator` needs `positive`. Every other list is negative, and with `negative: ""` an empty cell'
            )
        if self.separator and self.exclude_others:
            raise ValueError("`exclude_others` is not for lists: one without a `positive` value is negative")
        if self.names and len(set(self.names)) != (len(self.classes) or 2):
            raise ValueError("`names` needs a different name for each class")
        groups = [self.positive, self.negative, self.exclude, *((value,) for value in self.classes)]
        keys = [key for group in groups for key in _keys(group)]
        if len(keys) != len(set(keys)):
            raise ValueError("a value is listed twice")
        return self

    @property
    def class_names(self) -> tuple[str, ...]:
        """What the report calls the classes, the negative one first."""
        if self.names or self.classes:
            return self.names or tuple(value or "(empty)" for value in self.classes)
        is_yes_or_no = [value_key(value) for value in self.positive] in ([], ["1"])
        positive = self.column if is_yes_or_no else " or ".join(value or "(empty)" for value in self.positive)
        if positive == "label":
            return "negative", "positive"
        if len(self.negative) == len(self._negative_values) == 1 and not is_yes_or_no and not self.separator:
            return self.negative[0], positive
        return f"no {positive}", positive

    @property
    def _listed(self) -> tuple[str, ...]:
        return *self.positive, *self.negative, *self.exclude, *self.classes

    @property
    def _negative_values(self) -> list[str]:
        """Those of `negative` that are more than an empty cell."""
        return [value for value in self.negative if value_key(value) not in ABSENT]

    def read(self, table: CellTable, patients: pd.Series | None = None, absent: Sequence[str] = ()) -> pd.Series:
        """Each row's class, as a position in `class_names`; NaN where it has none or is excluded.

        Args:
            patients: each row's patient. Without them, a message names none of the column's values.
            absent: the table's codes for "not known". A value that the label lists is never one.

        Raises:
            InputError: if a value has no class, or a listed value is not in the table.
        """
        cells = self._cells(table, absent)
        values = list(cells.dropna().unique())
        items = {value: self.items(value) for value in values}
        # Values as the table spells them, a row for each of a list's.
        spelt = cells.map(items).explode().dropna()
        spelt = spelt[spelt != _BLANK]
        owners = None if patients is None else patients[spelt.index]
        common = [] if owners is None else _common_values(spelt, owners)
        present = _keys(item for listed in items.values() for item in listed)
        self._refuse_respelt_codes(present, table)

        if self.separator:
            classes = self._classes_of_lists(items, table)
            table.notes += self._near_misses(spelt.unique(), common)
        else:
            classes = self._classes_of_values(values, table, common, len(present - {_BLANK}))
        self._refuse_unused(present, table, common)
        return cells.map(classes).astype(float)

    def _cells(self, table: CellTable, absent: Sequence[str]) -> pd.Series:
        """The column as it is written, with NaN for what means "no label"."""
        cells = table.written(self.column)
        listed = _keys(self._listed)
        no_label = {*ABSENT, *(_keys(NOT_KNOWN) if self.separator else ()), *_keys(absent)} - listed
        unlisted = [value for value in cells.dropna().unique() if value_key(value) in no_label]
        # R writes an empty cell as NA, and people write NA for what they could not find out.
        words = [value for value in unlisted if value_key(value) in ABSENT and value_key(value) not in _keys(absent)]
        if words and _BLANK in listed - _keys(self.exclude):
            raise InputError(
                f"`data.label` gives empty cells a class, and column {self.column!r} of {table.path} also has "
                f"{words[0]!r}. List that beside the empty value, or in `exclude`."
            )
        return cells.mask(cells.isin(unlisted))

    def items(self, value: str) -> list[str]:
        """The values in one cell."""
        if not self.separator or value == _BLANK:
            return [value]
        items = (item.strip().strip(_AROUND_ITEMS) for item in plain(value).split(plain(self.separator)))
        return [item for item in items if item]

    def _classes_of_lists(self, items: dict[str, list[str]], table: CellTable) -> dict[str, int]:
        positive, exclude, listed = _keys(self.positive), _keys(self.exclude), _keys(self._listed)
        classes = {}
        for value, held in items.items():
            keys = _keys(held)
            unlisted = [item for item in held if value_key(item) not in listed]
            hidden = _keys(part.strip(_AROUND_ITEMS) for item in unlisted for part in _SEPARATORS.split(item))
            hidden.discard(_BLANK)
            if not keys & exclude and (hidden & exclude or (hidden & positive and not keys & positive)):
                raise InputError(
                    f"Some lists in {self.column!r} of {table.path} are not separated by {self.separator!r}. Mend "
                    "them; or, where an item holds a mark of its own, list it whole under `positive` or `negative`.",
                    pd.DataFrame({self.column: [value]}),
                )
            if not keys & exclude:
                classes[value] = int(bool(keys & positive))
        return classes

    def _classes_of_values(self, values: list[str], table: CellTable, common: list[str], count: int) -> dict[str, int]:
        values = [value for value in values if value_key(value) not in _keys(self.exclude)]
        not_known = _keys(NOT_KNOWN) - _keys(self._listed)
        answers = [value for value in values if value_key(value) not in not_known]
        if len(answers) < len(values) and len(_keys(answers)) > 1:  # as one of two values, such a word is a class
            table.notes.append(f'In {self.column!r}, words such as "unknown" or "not done" count as no label.')
            values = answers
        classes = self._classes_by_key(values)
        unknown = [value for value in values if value_key(value) not in classes]
        if unknown and not self.exclude_others:
            raise InputError(
                f"Column {self.column!r} of {table.path} has {len(_keys(unknown))} value(s) that the study gives no "
                f"class.{_values_sentence(common, count)} "
                "List them under `data.label`: as `positive` and `negative`, as `classes`, or in `exclude`.",
                pd.DataFrame({self.column: unknown}),
            )
        return {value: classes[value_key(value)] for value in values if value_key(value) in classes}

    def _classes_by_key(self, values: list[str]) -> dict[str, int]:
        if self.classes:
            return {value_key(value): position for position, value in enumerate(self.classes)}
        classes = dict.fromkeys(_keys(self.negative), 0) | dict.fromkeys(_keys(self.positive or ["1"]), 1)
        if not self._negative_values:
            others = _keys(values) - classes.keys()
            if "1" in classes:
                classes.setdefault("0", 0)
            elif len(others) == 1 and not self.negative and not self.exclude_others:
                classes[others.pop()] = 0
        return classes

    def _refuse_unused(self, present: set[str], table: CellTable, common: list[str]) -> None:
        """A misspelt value would leave its rows negative, or in the cohort."""
        unused = [value for value in self._listed if value_key(value) not in (*present, *ABSENT)]
        if not unused or self.allow_unused or table.cells.empty:
            return
        spellings = {value_key(value): value for value in common}
        alike = get_close_matches(value_key(unused[0]), list(spellings), n=1, cutoff=0.7)
        hint = f" Did you mean {spellings[alike[0]]!r}?" if alike else _values_sentence(common, len(present - {_BLANK}))
        raise InputError(
            f"`data.label` lists {', '.join(map(repr, unused[:_MOST_NAMED]))}, which column {self.column!r} of "
            f"{table.path} never has.{hint} If that is as it should be, set `data.label.allow_unused` to true."
        )

    def _refuse_respelt_codes(self, present: set[str], table: CellTable) -> None:
        """042 and 42 are different codes, but a spreadsheet turns one into the other, which would then be negative."""
        unlisted = {_number(key): key for key in present - _keys(self._listed) if _number(key) is not None}
        for code in self._listed:
            if value_key(code) not in present and _number(value_key(code)) in unlisted:
                raise InputError(
                    f"`data.label` lists the code {code}, which column {self.column!r} of {table.path} has only with "
                    "other zeros, as a spreadsheet leaves it. Export the column as text, or list the code as it is.",
                    pd.DataFrame({self.column: [unlisted[_number(value_key(code))]]}),
                )

    def _near_misses(self, items: Iterable[str], common: list[str]) -> list[str]:
        """A note for each positive value that the lists also have with a slip, or as a part of a longer item."""
        listed = _keys(self._listed)
        others = {_words(item): key for item in items if (key := value_key(item)) not in listed}
        without_digits = {key for key in others.values() if not re.search(r"\d", key)}
        spellings = {value_key(value): value for value in common}
        notes = []
        for value in self.positive:
            part = re.compile(rf"(?<!\w){re.escape(_words(value))}(?!\w)")
            alike = {key for words, key in others.items() if value and part.search(words)}
            if alike := alike.union(get_close_matches(value_key(value), without_digits, cutoff=0.88)):
                named = [repr(spelling) for key, spelling in spellings.items() if key in alike][:_MOST_NAMED]
                what = ", ".join(named) or "a rare value"
                notes.append(f"{self.column!r} also has {what}, spelt nearly as {value!r} is. That counts as negative.")
        return notes


def _common_values(spelt: pd.Series, patients: pd.Series) -> list[str]:
    """One spelling of each value that enough patients share for it to be named, the commonest first."""
    spelt = spelt.reset_index(drop=True)
    spellings = {value: value_key(value) for value in spelt.unique()}
    first = {key: value for value, key in reversed(spellings.items())}
    return [first[key] for key in privacy.common_values(spelt.map(spellings), patients).index]


def _values_sentence(common: list[str], count: int) -> str:
    """A sentence on the `common` ones of a column's `count` values."""
    named = common[:_MOST_NAMED]
    return f" Its values {'are' if len(named) == count else 'include'} {', '.join(map(repr, named))}." if named else ""


def _keys(values: Iterable[str]) -> set[str]:
    return {value_key(value) for value in values}


def value_key(value: str) -> str:
    """What two spellings of one value share. Zeros count, except in a whole number's decimals, as in 1.0."""
    key = re.sub(r"(?<!\d) | (?!\d)", "", _words(value))
    if re.fullmatch(r"-?\d\.\d*e[+-]\d+", key):  # as NumPy writes numbers
        return fold(str(float(key)))
    return _SYNONYMS.get(key, key)


def _words(value: str) -> str:
    return fold(re.sub(r"(?<=[^\W\d])-(?=[^\W\d])|_", " ", plain(value)))


def _number(key: str) -> Decimal | None:
    return Decimal(key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else None
