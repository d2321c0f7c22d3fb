"""The nodes of the `validate_importance` pipeline."""

from pathlib import Path

from fusionlens.project.steps import step
from fusionlens.report import Report
from fusionlens.study import Study
from fusionlens.workflows.ingest import source_of
from fusionlens.workflows.validation import Validation, validate_importance, validation_report


@step(watch=lambda study: source_of(study).files(study))
def solve_known_problems(study: Study, *, work: Path, scratch: Path) -> Validation:
    return validate_importance(study, work, finished=scratch)


@step()
def report_validation(study: Study, validation: Validation) -> Report:
    return validation_report(study, validation)
