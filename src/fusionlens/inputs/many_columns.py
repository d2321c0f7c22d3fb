"""What the kinds share whose values may stand in several columns, which are listed or fit a pattern."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

from fusionlens.inputs.expectation import OneOrMore
from fusionlens.inputs.kind import CellKind, InputKind
from fusionlens.inputs.wildcards import is_pattern


class ColumnList(InputKind):
    """A kind with the setting `columns`. A table's source puts the matching names in place of its patterns."""

    columns: OneOrMore[str] = ()  # names, or patterns such as lab_*; the input is absent when all are empty
    # Not for study files: training sets it where a column that it found has a wildcard in its very name.
    literal: bool = False

    shape_settings: ClassVar[frozenset[str]] = frozenset({"columns"})

    @staticmethod
    def from_format_1(settings: dict[str, Any]) -> dict[str, Any]:
        """Format 1 had no patterns."""
        return settings | {"literal": True} if any(map(is_pattern, settings.get("columns", ()))) else settings

    @property
    def patterns(self) -> list[str]:
        """The entries of `columns` that may stand for other names than their own."""
        return [] if self.literal else [entry for entry in self.columns if is_pattern(entry)]

    def with_columns(self, names: Iterable[str]) -> Self:
        """The input with exactly these columns, which are never read as patterns."""
        columns = tuple(dict.fromkeys(names))
        return self.model_copy(update={"columns": columns, "literal": any(map(is_pattern, columns))})


class ManyColumns(ColumnList, CellKind):
    """A kind whose `columns` are each a field of a cohort's table."""

    def fields(self, name: str) -> list[str]:
        return [f"{name}.{column}" for column in self.columns] or [name]

    def source_columns(self, name: str) -> dict[str, tuple[str, ...]]:
        return dict.fromkeys(self.columns, ()) or super().source_columns(name)
