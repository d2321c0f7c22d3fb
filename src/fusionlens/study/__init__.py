"""The schema of a study file."""

from fusionlens.study.schema import Study

__all__ = ["Study"]
