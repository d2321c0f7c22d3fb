"""`pipelines.sepsis_ava` of a study file."""

from typing import Self

from pydantic import Field, model_validator

from fusionlens.section import Section


class AvaSettings(Section):
    k: int = Field(5, ge=1, le=50)  # anchors for each patient
    m: int = Field(5, ge=1)  # the size of the gold set
    damping: float = Field(0.01, gt=0)
    explained: int = Field(1000, ge=2, le=20_000)  # the most test patients to explain
    folds: int = Field(5, ge=0, le=20)  # for cross-validation; 0 leaves it out

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.folds in (1, 2):
            raise ValueError("`folds` is 0, or at least 3: one to judge on, one to stop on and the rest to train on")
        return self
