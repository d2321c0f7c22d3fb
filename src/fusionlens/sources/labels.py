"""How a column of a user's table gives the label."""

import re
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from fusionlens.errors import InputError
from fusionlens.sources.table_files import CellTable
from fusionlens.spelling import fold
from fusionlens.study import Section

MAX_CLASSES = 50
_SYNONYMS = {
    **dict.fromkeys(("true", "yes", "y", "positive", "pos"), "1"),
    **dict.fromkeys(("false", "no", "n", "negative", "neg"), "0"),
}


def _listed(value: Any) -> Any:
    """One value or several. YAML reads a bare yes or no as a Boolean."""
    values = value if isinstance(value, list | tuple) else [value]
    return [("yes" if item else "no") if isinstance(item, bool) else item for item in values]


Values = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Label(Section):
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
        return {"column": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.classes and (self.positive or self.negative or self.separator or len(self.classes) < 2):
            raise ValueError("`classes` lists two or more values, and excludes `positive`, `negative` and `separator`")
        if self.separator and (self.negative or not self.positive):
            raise ValueError("`separator` needs `positive`; every other list is negative")
        if self.names and len(set(self.names)) != (len(self.classes) or 2):
            raise ValueError("`names` needs a different name for each class")
        keys = [{_key(value) for value in values} for values in (self.positive, self.negative, self.exclude)]
        keys += [{_key(value)} for value in self.classes]
        if sum(map(len, keys)) != len(set().union(*keys)):
            raise ValueError("a value is listed twice")
        return self

    @property
    def class_names(self) -> tuple[str, ...]:
        plain = [_key(value) for value in self.positive] in ([], ["1"])
        positive = self.column if plain else " or ".join(self.positive)
        if positive == "label":
            return self.names or self.classes or ("negative", "positive")
        negative = self.negative[0] if len(self.negative) == 1 and not plain else f"no {positive}"
        return self.names or self.classes or (negative, positive)

    def read(self, table: CellTable) -> pd.Series:
        """Each row's class, as a position in `class_names`; NaN where the cell is empty or excluded."""
        cells = table.categories(self.column)
        values = list(cells.value_counts().index)
        codes = self._of_lists(values, table) if self.separator else self._of_values(values, table)
        return cells.map(codes).astype(float)

    def _of_lists(self, values: list[str], table: CellTable) -> dict[str, int]:
        positive, excluded = set(map(_key, self.positive)), set(map(_key, self.exclude))
        codes = {}
        for value in values:
            tokens = set(map(_key, value.split(self.separator)))
            if not tokens & positive and positive & set(map(_key, re.split("[|;,]", value))):
                raise InputError(
                    f"Some lists in {self.column!r} of {table.path} are not separated by {self.separator!r}."
                )
            if not tokens & excluded:
                codes[value] = int(bool(tokens & positive))
        return codes

    def _of_values(self, values: list[str], table: CellTable) -> dict[str, int]:
        values = [value for value in values if _key(value) not in map(_key, self.exclude)]
        binary = [self.negative, self.positive or ("1",)]
        groups: list[tuple[str, ...]] = [(value,) for value in self.classes] if self.classes else binary
        codes = {_key(value): code for code, group in enumerate(groups) for value in group}
        if not self.classes and not self.negative:
            others = {_key(value) for value in values} - codes.keys()
            if "1" in codes:
                codes.setdefault("0", 0)
            elif len(others) == 1:
                codes[others.pop()] = 0
        if unknown := [value for value in values if _key(value) not in codes]:
            # A column of many different values may be one of ids.
            few = len(values) <= min(12, len(table.cells) / 2)
            shown = f" Its values are {', '.join(map(repr, values))}." if few else ""
            raise InputError(
                f"Column {self.column!r} of {table.path} has {len(unknown)} value(s) that the study gives no class."
                f"{shown} List them under `data.label`: as `positive` and `negative`, as `classes`, or in `exclude`.",
                pd.DataFrame({self.column: unknown}),
            )
        return {value: codes[_key(value)] for value in values}


def _key(value: str) -> str:
    key = fold(value)
    return fold(str(float(key))) if re.fullmatch(r"-?\d\.\d*e[+-]\d+", key) else _SYNONYMS.get(key, key)
