"""The nodes of the `evaluate` pipeline."""

from pathlib import Path
from typing import Any

from fusionlens.auditing.stored import Audits
from fusionlens.by_outcome import first_of
from fusionlens.outcomes.scores import evaluate_outcomes
from fusionlens.pipelines.score.nodes import new_files
from fusionlens.project.overrides import Overrides
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.scoring.new_patients import read_patients


@step(watch=new_files)
def evaluate_model(audits: Audits, new: Any, overrides: Overrides, *, work: Path, scratch: Path) -> Report:
    audited = first_of(audits)
    changes = overrides.for_other_patients(audited.model.study)
    cohort = read_patients(audited, new, work, scratch, labelled=True, changes=changes)
    return evaluate_outcomes(audits, cohort)
