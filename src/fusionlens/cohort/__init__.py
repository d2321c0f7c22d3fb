"""The one type that every source produces."""

from fusionlens.cohort.assembly import assemble
from fusionlens.cohort.types import DATE, SPLITS, Cohort, DecodedInputs, FlowStep, SourceRows, TableReading

__all__ = ["DATE", "SPLITS", "Cohort", "DecodedInputs", "FlowStep", "SourceRows", "TableReading", "assemble"]
