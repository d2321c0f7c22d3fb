"""Goes once its importers use `fusionlens.auditing.questions.reliability`."""

from fusionlens.auditing.questions.reliability import calibration_caption as calibration_caption
from fusionlens.auditing.questions.reliability import calibration_sentence as calibration_sentence
from fusionlens.auditing.questions.reliability import calibration_summary as calibration_summary
from fusionlens.auditing.questions.reliability import calls_table as calls_table
