"""The catalog's dataset types."""

from fusionlens.datasets.in_use import ModelInUseDataset, RegistryDataset
from fusionlens.datasets.pages import PatientFilesDataset, ReportDataset
from fusionlens.datasets.previews import PlottedDataset
from fusionlens.datasets.step import StepDataset
from fusionlens.datasets.study import StudyDataset

__all__ = [
    "ModelInUseDataset",
    "PatientFilesDataset",
    "PlottedDataset",
    "RegistryDataset",
    "ReportDataset",
    "StepDataset",
    "StudyDataset",
]
