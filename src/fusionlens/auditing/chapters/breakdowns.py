"""Goes once its importers use `fusionlens.auditing.breakdown_chapters`."""

from fusionlens.auditing.breakdown_chapters import coverage_chapter as coverage_chapter
from fusionlens.auditing.breakdown_chapters import subgroup_chapters as subgroup_chapters
