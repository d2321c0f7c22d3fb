"""The one type that every source produces."""

from fusionlens.cohort.assembly import assemble
from fusionlens.cohort.types import SPLITS, Cohort, FlowStep, Images, Index

__all__ = ["SPLITS", "Cohort", "FlowStep", "Images", "Index", "assemble"]
