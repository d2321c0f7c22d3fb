"""How a column of a user's table gives the label."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from fusionlens import privacy
from fusionlens.errors import InputError
from fusionlens.section import Section
from fusionlens.sources.table_files import CellTable
from fusionlens.spelling import fold

MAX_CLASSES = 50
_MOST_NAMED = 12
_SYNONYMS = {
    **dict.fromkeys(("true", "yes", "y", "positive", "pos"), "1"),
    **dict.fromkeys(("false", "no", "n", "negative", "neg"), "0"),
}


def _listed(value: Any) -> Any:
    """One value or several. A study file gives true and false as Booleans."""
    values = value if isinstance(value, list | tuple) else [value]
    return [("yes" if item else "no") if isinstance(item, bool) else item for item in values]


Values = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Label(Section):
    """The `data.label` of a study: a column, and which of its values mean what."""

    column: str = "label"
    positive: Values = ()  # 1, yes or true by default
    negative: Values = ()  # needed if there are several other values
    exclude: Values = ()  # rows with these are left out
    separator: str | None = Field(None, min_length=1)  # each cell is a list: positive if it holds a `positive`
    classes: Values = Field((), max_length=MAX_CLASSES)  # in place of the above, each class's value
    names: Values = ()  # what the report calls the classes, the negative one first

    @model_validator(mode="before")
    @classmethod
    def _column_alone(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.classes and (self.positive or self.negative or self.separator or len(self.classes) < 2):
            raise ValueError("`classes` lists two or more values, and excludes `positive`, `negative` and `separator`")
        if self.separator and (self.negative or not self.positive):
            raise ValueError("`separator` needs `positive`; every other list is negative")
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
            return self.names or self.classes
        is_yes_or_no = [_key(value) for value in self.positive] in ([], ["1"])
        positive = self.column if is_yes_or_no else " or ".join(self.positive)
        if positive == "label":
            return "negative", "positive"
        if len(self.negative) == 1 and not is_yes_or_no:
            return self.negative[0], positive
        return f"no {positive}", positive

    def read(self, table: CellTable, patients: pd.Series | None = None) -> pd.Series:
        """Each row's class, as a position in `class_names`; NaN where the cell is empty or excluded.

        Args:
            patients: each row's patient. Without them, an error names none of the column's values.

        Raises:
            InputError: if a value has no class, or a listed code seems to have lost or gained zeros in the table.
        """
        cells = table.categories(self.column)
        values = list(cells.value_counts().index)
        self._refuse_respelt_codes(values, table)
        if self.separator:
            return cells.map(self._classes_of_lists(values, table)).astype(float)

        values = [value for value in values if _key(value) not in _keys(self.exclude)]
        classes = self._classes_by_key(values)
        unknown = [value for value in values if _key(value) not in classes]
        if unknown:
            raise InputError(
                f"Column {self.column!r} of {table.path} has {len(unknown)} value(s) that the study gives no class."
                f"{_name_common_values(cells, patients)} "
                "List them under `data.label`: as `positive` and `negative`, as `classes`, or in `exclude`.",
                pd.DataFrame({self.column: unknown}),
            )
        return cells.map({value: classes[_key(value)] for value in values}).astype(float)

    def _classes_of_lists(self, values: list[str], table: CellTable) -> dict[str, int]:
        positive = _keys(self.positive)
        classes = {}
        for value in values:
            items = _keys(value.split(self.separator))
            if not items & positive and positive & _keys(re.split("[|;,]", value)):
                raise InputError(
                    f"Some lists in {self.column!r} of {table.path} are not separated by {self.separator!r}."
                )
            if not items & _keys(self.exclude):
                classes[value] = int(bool(items & positive))
        return classes

    def _classes_by_key(self, values: list[str]) -> dict[str, int]:
        if self.classes:
            return {_key(value): position for position, value in enumerate(self.classes)}
        classes = dict.fromkeys(_keys(self.negative), 0) | dict.fromkeys(_keys(self.positive or ["1"]), 1)
        if not self.negative:
            others = _keys(values) - classes.keys()
            if "1" in classes:
                classes.setdefault("0", 0)
            elif len(others) == 1:
                classes[others.pop()] = 0
        return classes

    def _refuse_respelt_codes(self, values: list[str], table: CellTable) -> None:
        """042 and 42 are different codes, but a spreadsheet turns one into the other, which would then be negative."""
        if self.separator:
            values = [item for value in values for item in value.split(self.separator)]
        present = _keys(values)
        listed = (*self.positive, *self.negative, *self.exclude, *self.classes)
        unlisted = {_number(key): key for key in present - _keys(listed) if _number(key) is not None}
        for code in listed:
            if _key(code) not in present and _number(_key(code)) in unlisted:
                raise InputError(
                    f"`data.label` lists the code {code}, which column {self.column!r} of {table.path} has only with "
                    "other zeros, as a spreadsheet leaves it. Export the column as text, or list the code as it is.",
                    pd.DataFrame({self.column: [unlisted[_number(_key(code))]]}),
                )


def _name_common_values(cells: pd.Series, patients: pd.Series | None) -> str:
    """A sentence on the values that enough patients share to be named."""
    if patients is None:
        return ""
    common = privacy.common_values(cells, patients).index[:_MOST_NAMED]
    if common.empty:
        return ""
    verb = "are" if len(common) == cells.nunique() else "include"
    return f" Its values {verb} {', '.join(map(repr, common))}."


def _keys(values: Iterable[str]) -> set[str]:
    return {_key(value) for value in values}


def _key(value: str) -> str:
    """What two spellings of one value share. Zeros count, except in a whole number's decimals, as in 1.0."""
    key = fold(value)
    if re.fullmatch(r"-?\d\.\d*e[+-]\d+", key):  # as NumPy writes numbers
        return fold(str(float(key)))
    return _SYNONYMS.get(key, key)


def _number(key: str) -> Decimal | None:
    return Decimal(key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else None
