"""The nodes of the `evaluate` pipeline."""

from pathlib import Path
from typing import Any

from fusionlens.auditing.stored import StoredAudit
from fusionlens.pipelines.score.nodes import new_files
from fusionlens.project.overrides import Overrides
from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.scoring.evaluation import evaluate_cohort
from fusionlens.scoring.new_patients import read_patients


@step(watch=new_files)
def evaluate_model(audited: StoredAudit, new: Any, overrides: Overrides, *, work: Path, scratch: Path) -> Report:
    changes = overrides.for_other_patients(audited.model.study)
    cohort = read_patients(audited, new, work, scratch, labelled=True, changes=changes)
    return evaluate_cohort(audited, cohort)
