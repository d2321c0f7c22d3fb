"""What the kinds share whose values stand in a long table of their own, with a line for each time."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, FiniteFloat, model_validator

from fusionlens.inputs.expectation import OneOrMore
from fusionlens.inputs.kind import CellKind
from fusionlens.inputs.number_format import NumberFormat
from fusionlens.section import Section, Values

if TYPE_CHECKING:
    from fusionlens.sources.table_files import CellTable

MAX_MEASUREMENTS = 200


@dataclass(frozen=True)
class Readings:
    """Patient data: the values inside the cases' windows, in order of case, measurement and time, one to a time.

    Attributes:
        cases: for each reading, the position of its case.
        measurements: its position in the input's `columns`.
        times: since the start of its window, as a share of the window.
    """

    cases: np.ndarray
    measurements: np.ndarray
    times: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, cases: np.ndarray, measurements: np.ndarray, times: np.ndarray, values: np.ndarray) -> Readings:
        """From readings in any order. One that is repeated counts once, and those that disagree are averaged.

        >>> Readings.of(*np.array([[0, 0, 0, 0], [0, 0, 0, 0], [0.5, 0, 0.5, 0.5], [70, 60, 90, 70]])).values.tolist()
        [60.0, 80.0]
        """
        readings = cls(cases, measurements, times, values).take(np.lexsort((values, times, measurements, cases)))
        readings = readings.take(run_starts(readings.cases, readings.measurements, readings.times, readings.values))
        starts = run_starts(readings.cases, readings.measurements, readings.times)
        single = readings.take(starts)
        return cls(single.cases, single.measurements, single.times, run_means(readings.values, starts))

    def take(self, kept: np.ndarray) -> Readings:
        """The readings at these positions, or in this mask."""
        return Readings(self.cases[kept], self.measurements[kept], self.times[kept], self.values[kept])


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """The positions at which any of the `keys` differs from the one before."""
    is_start = np.ones(len(keys[0]), bool)
    is_start[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(is_start)


def run_means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The mean of `values` from each of the `starts` to the next."""
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))


class Trained(Section):
    """What the training table settled about a long table. It is stored with the model."""

    formats: dict[str, NumberFormat] = Field(default_factory=dict)  # by column of the long table
    date_order: Literal["day_first", "month_first", "year_first"] | None = None
    shortest: float = 0  # the share of the window that nearly all records spanned, in tenths


class TimedKind(CellKind):
    """An input whose readings `sources.readings` finds, in a window of time that is as long for every case."""

    table: str  # the file in the source folder, or a pattern for several
    sheet: str | None = None
    # Columns of both tables; or the cases', each with its name in `table`. By default the id, or else the patient.
    using: dict[str, str] | Values = ()
    time: str
    columns: Annotated[Values, Field(min_length=1)]  # the measurements, as names or patterns
    names: str | None = None  # the column that says which measurement a line holds, if they have no columns
    values: str | None = None  # and the column of their values
    window: Annotated[FiniteFloat, Field(gt=0)]  # as the times count, or in `time_unit` if they are timestamps
    time_unit: Literal["minutes", "hours", "days"] = "hours"
    start: FiniteFloat | str | None = None  # of the window: a time, or the cases' column of times; 0 by default
    end: FiniteFloat | str | None = None  # in place of `start`; the window stops just before it
    outcome_time: OneOrMore[str] = ()  # the cases' columns; a case whose outcome precedes the window's end is left out
    lengths: Literal["match", "keep"] = "match"  # of labelled records, where they differ between the classes
    date_order: Literal["day_first", "month_first"] | None = None  # of timestamps that can be read both ways
    trained: Trained | None = None  # not for study files; with it, `columns` are never patterns

    shape_settings: ClassVar[frozenset[str]] = frozenset(
        {"columns", "window", "time_unit", "start", "end", "names", "values"}
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.start is not None and self.end is not None:
            raise ValueError("set `start` or `end`, and not both: `window` gives the other")
        if (self.names is None) != (self.values is None):
            raise ValueError("`names` and `values` go together: the column of measurements' names, and that of values")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("`columns` names a measurement twice")
        if self.time in self.columns and not self.names:
            raise ValueError("`columns` must not have the `time`, which would tell the length of a record")
        return self

    @property
    def keys(self) -> dict[str, str]:
        """Each of the cases' columns in `using`, with its name in the long table."""
        return self.using if isinstance(self.using, dict) else {column: column for column in self.using}

    @property
    def anchor(self) -> float | str:
        """The `start` or the `end`, whichever places the window."""
        return next(time for time in (self.start, self.end, 0.0) if time is not None)

    @property
    def time_columns(self) -> list[str]:
        """The columns of the cases' table that hold times."""
        return [*([self.anchor] if isinstance(self.anchor, str) else []), *self.outcome_time]

    def source_columns(self, name: str) -> dict[str, tuple[str, ...]]:
        return {}

    def read(self, name: str, table: CellTable, folder: Path) -> dict[str, pd.Series]:
        return {}

    def for_other_patients(self) -> Self:
        """A `table` whose path leaves the folder would lead back to the study's own patients."""
        table = Path(self.table)
        return self.model_copy(update={"table": table.name}) if table.is_absolute() or ".." in table.parts else self

    @abstractmethod
    def from_readings(self, name: str, readings: Readings, lengths: np.ndarray) -> pd.DataFrame:
        """The input's `fields`, with a row for each case. All are empty for a case without readings.

        Args:
            lengths: for each case, the share of the window that its record spanned before any was shortened.
        """
