"""The one type that every source produces."""

from fusionlens.cohort.assembly import assemble
from fusionlens.cohort.types import SPLITS, Cohort, DecodedInputs, FlowStep, SourceRows, TableReading
from fusionlens.study.schema import DATE

__all__ = ["DATE", "SPLITS", "Cohort", "DecodedInputs", "FlowStep", "SourceRows", "TableReading", "assemble"]
