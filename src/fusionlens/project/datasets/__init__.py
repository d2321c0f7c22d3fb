"""The catalog's dataset types."""

from fusionlens.project.datasets.answers import AnswerDataset
from fusionlens.project.datasets.history import HistoryDataset
from fusionlens.project.datasets.in_use import ModelInUseDataset, RegistryDataset
from fusionlens.project.datasets.pages import PatientFilesDataset, ReportDataset
from fusionlens.project.datasets.step import StepDataset
from fusionlens.project.datasets.study import OverridesDataset, StudyDataset

__all__ = [
    "AnswerDataset",
    "HistoryDataset",
    "ModelInUseDataset",
    "OverridesDataset",
    "PatientFilesDataset",
    "RegistryDataset",
    "ReportDataset",
    "StepDataset",
    "StudyDataset",
]
