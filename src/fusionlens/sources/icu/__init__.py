"""Early ICU features and sepsis labels from MIMIC-III, MIMIC-IV, PhysioNet 2019 or a ready table."""

from fusionlens.sources.icu.source import files, index

__all__ = ["files", "index"]
