"""Goes once its importers use `fusionlens.auditing.questions.performance`."""

from fusionlens.auditing.questions.performance import FEW_PATIENTS as FEW_PATIENTS
