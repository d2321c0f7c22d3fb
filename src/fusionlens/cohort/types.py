"""A source's rows, their decoded files, and the two together as a cohort."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fusionlens.study import ImageInput, Input

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class FlowStep:
    """One line of the cohort flow table. The first line is what was read, and removes nothing."""

    rule: str
    removed: int
    left: int


@dataclass(frozen=True)
class SourceRows:
    """What a source found.

    `table` has a row a case, with the columns
        id, patient: text; ids are unique
        label: the position of the row's class in `classes`; left out for new patients
        split: optional, one of `SPLITS`, where the source dictates it
        problem: optional, what is wrong with a new patient's row, in words; empty if nothing is
        each input's `fields`: numbers as floats, categories as text, images as absolute paths or as positions in
            `arrays[input]`; empty where absent
        each of the study's subgroups that is not an input.
    Further columns are carried along and never reach the model.
    """

    table: pd.DataFrame
    inputs: dict[str, Input]  # those of the study that this source has
    classes: tuple[str, ...]  # for two classes, the negative one first
    flow: tuple[FlowStep, ...] = ()
    notes: tuple[str, ...] = ()  # for the report, so aggregates only
    simulated: bool = False
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # images made in memory, laid out as in `DecodedInputs`
    truth: dict[str, float] = field(default_factory=dict)  # each input's true importance, where it is known


@dataclass(frozen=True)
class DecodedInputs:
    """Decoded images, usually mapped from disk."""

    pixels: dict[str, np.ndarray]  # by input: (images, channels, size, size), uint8 or uint16 over the full range
    positions: pd.DataFrame  # a row for each row of the index, a column an input: where in `pixels`; -1 if absent
    problems: tuple[str, ...] = ()  # for new patients, one for each row: why an image could not be read, or ""


@dataclass(frozen=True)
class Cohort:
    """Checked rows, as in `SourceRows`. Image columns hold positions in `pixels`, and labelled rows have a `split`."""

    table: pd.DataFrame
    inputs: dict[str, Input]
    classes: tuple[str, ...]
    pixels: dict[str, np.ndarray] = field(default_factory=dict)
    flow: tuple[FlowStep, ...] = ()
    notes: tuple[str, ...] = ()
    simulated: bool = False
    truth: dict[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def missing(self) -> np.ndarray:
        """True where a row lacks an input: (rows, inputs)."""
        absent = [
            self.table[name] < 0 if isinstance(spec, ImageInput) else self.table[spec.fields(name)].isna().all(axis=1)
            for name, spec in self.inputs.items()
        ]
        return np.column_stack(absent)

    def rows_of(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.table["split"] == split)

    def take(self, rows: np.ndarray) -> "Cohort":
        """The cohort of the rows at these positions. Images are shared, not copied."""
        return replace(self, table=self.table.iloc[rows].reset_index(drop=True))

    def with_problems(self, problems: Iterable[str]) -> "Cohort":
        """The cohort with each row's text, where it has one, added to its `problem`."""
        earlier = self.table["problem"].fillna("") if "problem" in self.table else [""] * len(self)
        joined = [f"{old} {new}".strip() for old, new in zip(earlier, problems, strict=True)]
        return replace(self, table=self.table.assign(problem=joined))

    def with_inputs(self, inputs: dict[str, Input]) -> "Cohort":
        """The cohort as a model with these inputs sees it: those that the source lacks are absent in every row."""
        table, pixels = self.table.copy(deep=False), dict(self.pixels)
        for name, spec in inputs.items():
            if name not in self.inputs and isinstance(spec, ImageInput):
                table[name], pixels[name] = -1, np.empty((0, spec.channels, spec.size, spec.size), np.uint8)
            elif name not in self.inputs:
                table[spec.fields(name)] = np.nan
        return replace(self, table=table, inputs=inputs, pixels=pixels)
