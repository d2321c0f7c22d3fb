"""The catalog's dataset types."""

from fusionlens.project.datasets.in_use import ModelInUseDataset, RegistryDataset
from fusionlens.project.datasets.pages import PatientFilesDataset, ReportDataset
from fusionlens.project.datasets.previews import PlottedDataset
from fusionlens.project.datasets.step import StepDataset
from fusionlens.project.datasets.study import OverridesDataset, StudyDataset

__all__ = [
    "ModelInUseDataset",
    "OverridesDataset",
    "PatientFilesDataset",
    "PlottedDataset",
    "RegistryDataset",
    "ReportDataset",
    "StepDataset",
    "StudyDataset",
]
