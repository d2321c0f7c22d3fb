"""A source's rows, their decoded files, and the two together as a cohort."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fusionlens.cohort.outcomes import labelled_rows, with_one_label
from fusionlens.dates import DateOrder
from fusionlens.inputs import Input, file_inputs
from fusionlens.inputs.file_groups import Arrays
from fusionlens.inputs.number_format import NumberFormat

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class FlowStep:
    """One line of the cohort flow table. The first line is what was read, and removes nothing."""

    rule: str
    removed: int
    left: int
    patients: int | None = None  # those of the removed rows, where the rows say whose they are


@dataclass(frozen=True)
class TableReading:
    """How a user's table was read."""

    columns: tuple[str, ...]  # the names, of those that the study gives, under which columns were found
    formats: dict[str, NumberFormat]  # by field of an input
    date_order: DateOrder | None = None  # of day and month, where the dates settle one


@dataclass(frozen=True)
class SourceRows:
    """What a source found, before any file is decoded.

    `table` has a row a case, with the columns
        id, patient: text; ids are unique
        label: the position of the row's class in `classes`; left out for new patients
        split: optional, one of `SPLITS`, where the source dictates it
        `DATE`: optional, the row's day as `datetime64`; NaT where it is blank
        problem: optional, what is wrong with a new patient's row, in words; empty if nothing is
        each input's `fields`: numbers as floats, categories as text, files as absolute paths or as positions in
            `arrays[input]`; empty where absent
        each of the study's subgroups that is not an input.
    Further columns are carried along and never reach the model.
    """

    table: pd.DataFrame
    inputs: dict[str, Input]  # those of the study that this source has
    classes: tuple[str, ...]  # for two classes, the negative one first
    flow: tuple[FlowStep, ...] = ()
    notes: tuple[str, ...] = ()  # for the report, so they obey `privacy`
    simulated: bool = False
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # made in memory, laid out as in `DecodedInputs`
    truth: dict[str, float] = field(default_factory=dict)  # each input's true importance, where it is known
    subgroups: tuple[str, ...] = ()  # the inputs and other columns to report by
    reading: TableReading | None = None  # None for a source that is no table of the user's
    outcomes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each one's classes; see `cohort.outcomes`


@dataclass(frozen=True)
class DecodedInputs:
    """The files of a source's rows as arrays, usually mapped from disk."""

    pixels: dict[str, Arrays]  # by input: (files, ...); for images (files, channels, size, size)
    positions: pd.DataFrame  # a row for each of the source's, a column an input: where in `pixels`; -1 if absent
    problems: tuple[str, ...] = ()  # for new patients, one for each row: why a file could not be read, or ""
    # By input, for labelled rows: for each file of `pixels`, the position of the first with the same content.
    originals: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Cohort:
    """Checked rows, as in `SourceRows`. Columns of files hold positions in `pixels`, and rows may have a `split`."""

    table: pd.DataFrame
    inputs: dict[str, Input]
    classes: tuple[str, ...]
    pixels: dict[str, Arrays] = field(default_factory=dict)
    flow: tuple[FlowStep, ...] = ()
    notes: tuple[str, ...] = ()
    simulated: bool = False
    truth: dict[str, float] = field(default_factory=dict)
    subgroups: tuple[str, ...] = ()
    date_order: DateOrder | None = None
    outcomes: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of_one_empty_row(cls, inputs: dict[str, Input], classes: tuple[str, ...]) -> "Cohort":
        """A made-up patient who lacks every input."""
        return cls(pd.DataFrame(index=[0]), {}, classes).with_inputs(inputs)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def missing(self) -> np.ndarray:
        """True where a row lacks an input: (rows, inputs)."""
        columns = [spec.absent(name, self.table) for name, spec in self.inputs.items()]
        return np.column_stack(columns) if columns else np.zeros((len(self), 0), bool)

    def rows_of(self, split: str) -> np.ndarray:
        """The positions of the rows in `split`."""
        return np.flatnonzero(self.table["split"] == split)

    def take(self, rows: np.ndarray) -> "Cohort":
        """The cohort of the rows at these positions. `pixels` are shared, not copied."""
        return replace(self, table=self.table.iloc[rows].reset_index(drop=True))

    def for_outcome(self, name: str) -> "Cohort":
        """One of several `outcomes` as a cohort of its own: the rows that have its label, or all new patients."""
        rows = labelled_rows(self.table, name)
        flow = self.flow
        if len(rows) < len(self):
            patients = self.table["patient"].drop(self.table.index[rows]).nunique()
            flow = (*flow, FlowStep(f"No label for {name}", len(self) - len(rows), len(rows), patients))
        table = with_one_label(self.take(rows).table, name, self.outcomes)
        return replace(self, table=table, classes=self.outcomes[name], flow=flow, outcomes={})

    def with_problems(self, problems: Iterable[str]) -> "Cohort":
        """The cohort with each row's text, where it has one, added to its `problem`."""
        earlier = self.table["problem"].fillna("") if "problem" in self.table else [""] * len(self)
        joined = [f"{old} {new}".strip() for old, new in zip(earlier, problems, strict=True)]
        return replace(self, table=self.table.assign(problem=joined))

    def with_inputs(self, inputs: dict[str, Input]) -> "Cohort":
        """The cohort as a model with these inputs sees it: those that the source lacks are absent in every row."""
        lacking = {name: spec for name, spec in inputs.items() if name not in self.inputs}
        fills = {field: np.nan for name, spec in lacking.items() for field in spec.fields(name)}
        pixels = dict(self.pixels)
        for name, spec in file_inputs(lacking).items():
            fills[name] = -1
            pixels[name] = np.empty((0, *spec.shape), spec.stored_type([]))
        empty_columns = pd.DataFrame(fills, self.table.index)
        table = pd.concat([self.table.drop(columns=list(fills), errors="ignore"), empty_columns], axis=1)
        return replace(self, table=table, inputs=inputs, pixels=pixels)
