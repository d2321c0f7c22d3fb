"""The one type that every source produces."""

from fusionlens.cohort.assembly import assemble
from fusionlens.cohort.types import SPLITS, Cohort, DecodedInputs, FlowStep, SourceRows, TableReading

__all__ = ["SPLITS", "Cohort", "DecodedInputs", "FlowStep", "SourceRows", "TableReading", "assemble"]
