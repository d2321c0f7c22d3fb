"""The audit's questions, a file each. A new question is one file here and one line in `QUESTIONS`."""

from typing import Any

from fusionlens.auditing.question import Question
from fusionlens.auditing.questions import (
    baselines,
    benefit,
    calibration,
    failing_groups,
    importance,
    missing,
    performance,
    periods,
    reliability,
    separation,
    shortcuts,
    stability,
    subgroups,
    zones,
)

# In the order of the report, in which their findings also get the places on its first screen.
QUESTIONS: list[Question[Any]] = [
    performance.QUESTION,
    zones.QUESTION,
    calibration.QUESTION,
    separation.QUESTION,
    benefit.QUESTION,
    baselines.QUESTION,
    subgroups.QUESTION,
    shortcuts.QUESTION,
    failing_groups.QUESTION,
    periods.QUESTION,
    importance.QUESTION,
    missing.QUESTION,
    reliability.QUESTION,
    stability.QUESTION,
]
