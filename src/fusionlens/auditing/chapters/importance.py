"""Goes once its importers use `fusionlens.auditing.questions.importance`."""

from fusionlens.auditing.questions.importance import METHOD_NAMES as METHOD_NAMES
from fusionlens.auditing.questions.importance import agreement_tables as agreement_tables
