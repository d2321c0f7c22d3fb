"""Do the importance methods find the truth? Train on the ten known-importance problems, and compare."""

from pathlib import Path

from kedro.pipeline import Node, Pipeline

from fusionlens.pipelines.steps import SPREAD, step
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


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(solve_known_problems, "study", "known_problems", name="solve_known_problems", tags=SPREAD),
            Node(
                report_validation, ["study", "known_problems"], "validate_importance_report", name="report_validation"
            ),
        ]
    )
