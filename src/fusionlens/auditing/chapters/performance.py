"""Goes once its importers use `fusionlens.auditing.questions.performance`."""

from fusionlens.auditing.questions.performance import FEW_PATIENTS as FEW_PATIENTS
from fusionlens.auditing.questions.performance import performance_chapter as performance_chapter
from fusionlens.auditing.questions.performance import roc_figure as roc_figure
