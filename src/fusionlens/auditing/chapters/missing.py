"""Goes once its importers use `fusionlens.auditing.questions.missing`."""

from fusionlens.auditing.questions.missing import missing_chapter as missing_chapter
