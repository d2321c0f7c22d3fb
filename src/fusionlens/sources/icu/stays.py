"""What every ICU reader shares: its settings, and the stays that it returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from fusionlens.cohort import FlowStep, SourceRows, TableReading
from fusionlens.errors import InputError
from fusionlens.sources.table import FileSettings
from fusionlens.study import Study

CLASSES = ("no sepsis", "sepsis")
UNTIMED = "Discharge codes do not time the onset of sepsis, so a model detects it as much as it predicts it."
OLDEST = 91.4  # all three sources hide ages over 89; this is the true median of that group in MIMIC-III


class IcuSettings(FileSettings):
    hours: int = Field(24, ge=1, le=168)  # the window, from ICU admission
    adult_age: float = Field(18, ge=0)  # for MIMIC, which has newborns
    label: Literal["explicit", "angus", "sepsis3"] = "explicit"  # for MIMIC
    sepsis3: Path | None = None  # a table of the septic stays; a relative path starts in the source folder
    simulated_stays: int = Field(6000, ge=100, le=1_000_000)  # when there is no source
    seed: int = Field(0, ge=0)  # of the simulated stays; the study's own seed never changes who they are

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.label == "sepsis3") != (self.sepsis3 is not None):
            raise ValueError("`label: sepsis3` and the table `sepsis3` go together")
        return self


@dataclass(frozen=True)
class Stays:
    """A row a stay, with the columns of `SourceRows.table` for every feature that the source has."""

    table: pd.DataFrame
    flow: tuple[FlowStep, ...]
    notes: tuple[str, ...] = ()
    reading: TableReading | None = None  # for a ready table

    def index(self, study: Study, *, simulated: bool = False) -> SourceRows:
        """The stays with those of the study's inputs that they have."""
        inputs = {name: spec for name, spec in study.inputs.items() if set(spec.fields(name)) <= set(self.table)}
        for name in study.inputs.keys() - inputs.keys():
            if offered := [column for column in self.table if column.partition(".")[0] == name]:
                raise InputError(f"The `columns` of input {name!r} do not fit the source, which gives {offered}.")
        if not inputs:
            raise InputError("The source has none of the study's inputs.")
        table = self.table.astype({"label": int} if "label" in self.table else {}).reset_index(drop=True)
        return SourceRows(table, inputs, CLASSES, self.flow, self.notes, simulated, reading=self.reading)
